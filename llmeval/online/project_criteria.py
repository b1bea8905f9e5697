"""What the project around an experiment's file says of its design, its label and its guardrails' measures."""

from pathlib import Path

from llmeval.project import Project, find_project
from llmeval.rows import Declared


def project_around(path: Path | None) -> Project | None:
    """The project of an experiment's file, if there is one. An experiment in memory has none."""
    project = None if path is None else find_project([path])
    return project if project and project.exists else None


def declared_in(project: Project | None) -> Declared:
    """The settings of `llmeval.toml`, with the directions and scales of that file and the folder."""
    if project is None:
        return Declared("label", {}, {})
    from llmeval.labels.criteria import ProjectCriteria

    criteria, label = ProjectCriteria(project), project.columns.get("label", "label")
    facts = {name: criteria.facts(name) for name in (*criteria.declared, *criteria.recorded)}
    return Declared(label, project.declared, facts | {"label": criteria.facts(label)})
