"""The commands that a gate suggests, written for the files and options with which it was called."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from llmeval.scores.schema import RUN_FOLDER


@dataclass(frozen=True)
class Commands:
    """For a table's `files`, with the options for `reading` them. A table in memory gets calls in Python.

    `gate` holds the gate's own options, if it was called from a shell.
    """

    files: Sequence[str] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)
    gate: Mapping[str, Any] | None = None

    @classmethod
    def of(
        cls, source: object, reading: Mapping[str, Any] | None = None, gate: Mapping[str, Any] | None = None
    ) -> "Commands":
        given = source if isinstance(source, list | tuple) else [source]
        # Labels that are drawn for a run's folder are there the next time; those for a DataFrame are not.
        given = [getattr(entry, "attrs", {}).get(RUN_FOLDER, entry) for entry in given]
        files = [fspath(entry) for entry in given if isinstance(entry, str | PathLike)]
        return cls(files if len(files) == len(given) else (), reading or {}, gate)

    def gate_with(self, **options: str) -> str:
        if self.gate is None:
            return _in_python("gate", "...", options)
        return self._in_a_shell("gate", {**self.gate, **options})

    def select(self, criterion: str, **options: Any) -> str:
        """It draws rows for labels of the `criterion`, to a sheet that does not exist yet."""
        if not self.files:
            table = (
                "table" if criterion == "label" else f"llmeval.read_scores(table, label_column={criterion!r})"
            )
            return _in_python("select", table, options)
        stem = "-".join(filter(str.isidentifier, ("to", options.get("goal", "compare"), criterion)))
        sheets = (f"{stem}-{number}.csv" for number in count(1))
        column = {} if criterion == "label" else {"label_column": criterion, "criterion": criterion}
        return self._in_a_shell(
            "select", {**column, **options, "out": next(name for name in sheets if not Path(name).exists())}
        )

    def label(self, criterion: str, **options: Any) -> str:
        """It serves the labeling page, which needs files."""
        column = {} if criterion == "label" else {"label_column": criterion}
        return self._in_a_shell("label", column | options) if self.files else ""

    def diff(self, **options: Any) -> str:
        return self._in_a_shell("diff", options) if self.files else _in_python("diff", "table", options)

    def _in_a_shell(self, command: str, options: Mapping[str, Any]) -> str:
        words = ["llmeval", command, *self.files]
        for name, value in {**self.reading, **options}.items():
            option = "--" + name.replace("_", "-").replace("-columns", "-column")
            if value is True:
                words.append(option)
            elif isinstance(value, tuple):
                words += [option, *map(str, value)]
            elif value is not None and value is not False:
                words += [
                    word
                    for each in (value if isinstance(value, list) else [value])
                    for word in (option, str(each))
                ]
        return shlex.join(words)


def _in_python(function: str, first: str, options: Mapping[str, Any]) -> str:
    keywords = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"llmeval.{function}({', '.join([first, *keywords])})"
