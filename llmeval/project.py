"""Find the project that some tables belong to, and read its `llmeval.toml`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from llmeval.definitions import read_toml
from llmeval.errors import InputError, require_choice
from llmeval.scores.schema import folded
from llmeval.stats.options import Blanks, Failures, MeanOver, Options

LABELS_FOLDER = "llmeval-labels"
SETTINGS_FILE = "llmeval.toml"
# The options of `read_scores` that name a column, and that a team would otherwise repeat.
COLUMN_KEYS = tuple(
    f"{role}_column"
    for role in ("label", "item", "model", "task", "cluster", "timestamp", "prompt", "response")
)
_CHOICES = {"mean_over": get_args(MeanOver), "failures": get_args(Failures), "blanks": get_args(Blanks)}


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

    @property
    def exists(self) -> bool:
        """Whether there is a folder of labels or a file of settings yet."""
        return self.labels_folder.is_dir() or self.settings_file.is_file()

    @property
    def columns(self) -> dict[str, str]:
        """The declared name of each column, by the part that it plays."""
        return {key.removesuffix("_column"): self.design[key] for key in COLUMN_KEYS if key in self.design}

    @property
    def declared(self) -> dict[str, Any]:
        """The design with the checks, as a table that was read carries them."""
        return {**self.design, "check": list(self.checks)} if self.checks else dict(self.design)


def find_project(tables: Sequence[Path]) -> Project:
    """The project of these files or folders, of which there is at least one. Nothing is created."""
    root = _root(tables)
    if not (root / SETTINGS_FILE).is_file():
        return Project(root)
    design = read_toml(root / SETTINGS_FILE)
    criteria, checks = design.pop("criterion", {}), design.pop("check", ())
    try:
        for key, value in design.items():
            _check_setting(key, value)
        if not isinstance(checks, list | tuple) or not all(isinstance(check, dict) for check in checks):
            raise InputError("Write each check under a line [[check]], with two pairs of brackets.")
    except InputError as error:
        raise InputError(f"{root / SETTINGS_FILE}: {error}") from None
    return Project(root, design, criteria, checks)


def is_own_label(design: Mapping[str, Any], column: str) -> bool:
    """Whether this is the column that the design's `bounds` and `lower_is_better` are about."""
    return folded(column) == folded(design.get("label_column", "label"))


def _check_setting(key: str, value: Any) -> None:
    if key in COLUMN_KEYS:
        if not isinstance(value, str) or not value.strip():
            raise InputError(f"{key} must be one column's name in quotes, not {value!r}.")
    elif key in _CHOICES:
        require_choice(key, value, _CHOICES[key])
    elif key == "lower_is_better":
        if not isinstance(value, bool):
            raise InputError(f"lower_is_better is true or false, unquoted, not {value!r}.")
    elif key == "bounds":
        if not isinstance(value, list) or not all(type(end) in (int, float) for end in value):
            raise InputError(f"bounds must be two numbers, low then high, such as [1, 5], not {value!r}.")
        Options(bounds=tuple(value))
    else:
        keys = [*COLUMN_KEYS, *_CHOICES, "lower_is_better", "bounds", "criterion", "check"]
        near = get_close_matches(key.casefold(), keys, 1)
        remedy = f"Did you mean {near[0]}?" if near else f"The keys are: {', '.join(keys)}."
        raise InputError(f"There is no setting {key!r}. {remedy}")


def _root(tables: Sequence[Path]) -> Path:
    """The nearest folder above the tables with labels or settings; else the working directory or theirs."""
    places = sorted(path.expanduser().resolve() for path in tables)
    for place in places:
        for folder in (place, *place.parents):
            if Project(folder).exists:
                return folder
    working = Path.cwd().resolve()
    if all(place.is_relative_to(working) for place in places):
        return working
    return Path(os.path.commonpath([place.parent for place in places]))
