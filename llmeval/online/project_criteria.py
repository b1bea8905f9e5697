"""What the project around an experiment's file says of its label and its guardrails' measures."""

from pathlib import Path

from llmeval.project import find_project
from llmeval.rows import Declared


def declared_around(path: Path | None) -> Declared:
    """The directions and scales of `llmeval.toml` and the folder. An experiment in memory has no project."""
    project = None if path is None else find_project([path])
    if project is None or not (project.settings_file.is_file() or project.labels_folder.is_dir()):
        return Declared("label", {}, {})
    from llmeval.labels.criteria import ProjectCriteria

    criteria, label = ProjectCriteria(project), project.columns.get("label", "label")
    facts = {name: criteria.facts(name) for name in (*criteria.declared, *criteria.recorded)}
    return Declared(label, project.declared, facts | {"label": criteria.facts(label)})
