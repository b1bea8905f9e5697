"""Find the project that some tables belong to, and read its `llmeval.toml`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmeval.definitions import read_toml

LABELS_FOLDER = "llmeval-labels"
SETTINGS_FILE = "llmeval.toml"


@dataclass(frozen=True)
class Project:
    """The folder `root`, and the three parts of its settings as they are written. No command writes those."""

    root: Path
    design: Mapping[str, Any] = field(default_factory=dict)
    criteria: Mapping[str, Any] = field(default_factory=dict)
    checks: Sequence[Any] = ()

    @property
    def labels_folder(self) -> Path:
        return self.root / LABELS_FOLDER

    @property
    def settings_file(self) -> Path:
        return self.root / SETTINGS_FILE


def find_project(tables: Sequence[Path]) -> Project:
    """The project of these files or folders, of which there is at least one. Nothing is created."""
    root = _root(tables)
    if not (root / SETTINGS_FILE).is_file():
        return Project(root)
    design = read_toml(root / SETTINGS_FILE)
    criteria, checks = design.pop("criterion", {}), design.pop("check", ())
    return Project(root, design, criteria, checks)


def _root(tables: Sequence[Path]) -> Path:
    """Look upward from the tables, as git does. Failing that, the working directory or the tables' own."""
    places = sorted(path.expanduser().resolve() for path in tables)
    for place in places:
        for folder in (place, *place.parents):
            if (folder / LABELS_FOLDER).is_dir() or (folder / SETTINGS_FILE).is_file():
                return folder
    working = Path.cwd().resolve()
    if all(place.is_relative_to(working) for place in places):
        return working
    return Path(os.path.commonpath([place.parent for place in places]))
