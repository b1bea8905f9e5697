"""A run as a TOML file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationInfo, field_validator

from llmeval.definitions import builtin_files, read_definition
from llmeval.errors import InputError
from llmeval.grading.grader import GRADERS
from llmeval.judges.functions import RowFunction
from llmeval.judges.load import load_function, load_judge
from llmeval.judges.protocol import Judge
from llmeval.judges.scorers import BUILT_IN
from llmeval.runs.imports import FunctionName, import_function
from llmeval.runs.model import Model
from llmeval.stats.options import Until
from llmeval.tasks.load import load_task

_ALIAS = re.compile(r"(\w+)=")


class JudgeEntry(BaseModel, extra="forbid"):
    name: str
    alias: str | None = None
    model: Model | None = None

    @field_validator("model", mode="before")
    @classmethod
    def _import(cls, model: Any, info: ValidationInfo) -> Any:
        return _with_function(model, info.context)

    def load(self, folder: Path | None) -> Judge:
        if name := function_named(self.name):
            function = name.load(folder)
            return load_judge(function, self.model, self.alias or name.short, version=name.version)
        return load_judge(self.name, self.model, self.alias)


class RunFile(BaseModel, extra="forbid"):
    task: str | None = None
    split: str | None = None
    data: Path | None = None
    responses: list[Path] | Path = []
    prompt_column: str | None = None
    response_column: str | None = None
    out: Path | None = None
    samples: int = 1
    shots: int = 0
    limit: int | None = None
    keep_labels: int | None = None
    seed: int = 0
    token_budget: int | None = None
    until: Until | None = None
    baseline: str | None = None
    history: list[Path] | Path = []
    margin: float = 0.0
    width: float | None = None
    alpha: float = 0.05
    models: list[Model] = []
    judges: list[JudgeEntry] = []
    grader: str | None = None
    scorers: list[str] = []
    _folder: Path | None = None

    @field_validator("models", mode="before")
    @classmethod
    def _import(cls, models: Any, info: ValidationInfo) -> Any:
        return (
            [_with_function(model, info.context) for model in models] if isinstance(models, list) else models
        )

    def arguments(self) -> dict[str, Any]:
        """The arguments of `run`."""
        given = dict(self)
        split, data = given.pop("split"), given.pop("data")
        if self.task is None and (split or data):
            raise InputError("--split and --data say where a task's items are, so name the task too.")
        given["judges"] = [judge.load(self._folder) for judge in self.judges]
        given["scorers"] = [_row_function(scorer, "scorer", self._folder) for scorer in self.scorers]
        if self.grader and self.grader not in GRADERS:
            given["grader"] = _row_function(self.grader, "grader", self._folder)
        given["task"] = self.task and load_task(self.task, split or "test", data)
        return given


def function_named(text: str) -> FunctionName | None:
    """The function that names a judge or a scorer, unless the text is like `pairwise:old` or `regex:yes`."""
    first = text.partition(":")[0]
    is_ours = first in BUILT_IN or first in builtin_files("judges") or first.endswith(".toml")
    return None if is_ours else FunctionName.parse(text)


def _row_function(text: str, role: str, folder: Path | None) -> RowFunction:
    """A built-in function or a user's, after an optional `NAME=`."""
    alias, given = text.split("=", 1) if _ALIAS.match(text) else ("", text)
    if name := function_named(given):
        return RowFunction(alias or name.short, name.load(folder), name.version)
    function = load_function(given, role)
    return replace(function, name=alias or function.name)


def _with_function(model: Any, folder: Path | None) -> Any:
    """A model's fields, with the function that `function` names in place of its name."""
    if not isinstance(model, dict) or not isinstance(text := model.get("function"), str):
        return model
    return {"name": text.rpartition(":")[2], **model, "function": import_function(text, folder)}


def read_run_file(path: str | Path) -> RunFile:
    """Read a run's settings from a TOML file, as ``llmeval run --config`` does.

    Parameters
    ----------
    path : str or Path
        The run file. Paths in it are relative to it.

    Returns
    -------
    RunFile
        Its ``arguments()`` loads the task and the judges, and gives the keywords of `run`. The fields are
        the file's keys: ``task``, ``split`` and ``data`` as in `load_task`; ``responses``,
        ``prompt_column``, ``response_column``, ``out``,
        ``samples``, ``shots``, ``limit``, ``keep_labels``, ``seed``, ``token_budget``, ``until``,
        ``baseline``, ``history``, ``margin``, ``width``, ``alpha``, ``grader`` and ``scorers`` as in `run`;
        ``models``, a list of `Model`; and ``judges``, each with a ``name``, an ``alias`` and a ``model``.
        A function is written as ``package.module:function``.

    Raises
    ------
    InputError
        If the file cannot be read, is not TOML, or has an unknown key or a value of the wrong type.

    Examples
    --------
    >>> table = llmeval.run(**read_run_file("run.toml").arguments())  # doctest: +SKIP
    """
    folder = Path(path).parent
    file = read_definition(Path(path), RunFile, folder)
    file._folder = folder
    file.grader = file.grader and _beside(file.grader, folder)
    file.scorers = [_beside(scorer, folder) for scorer in file.scorers]
    file.responses, file.history = (
        [folder / source.expanduser() for source in (given if isinstance(given, list) else [given])]
        for given in (file.responses, file.history)
    )
    file.data, file.out = (given and folder / given.expanduser() for given in (file.data, file.out))
    if file.task and file.task not in builtin_files("tasks"):
        file.task = str(folder / file.task)
    for judge in file.judges:
        if ".toml" in judge.name:
            judge.name = str(folder / judge.name)
        judge.name = _beside(judge.name, folder)
    return file


def _beside(name: str, folder: Path) -> str:
    """The name of a built-in function, with its schema's path taken from the run file's folder."""
    found = re.fullmatch(r"((?:\w+=)?json_schema:)(.+)", name)
    return f"{found[1]}{folder / Path(found[2]).expanduser()}" if found else name
