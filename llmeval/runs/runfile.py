"""A run as a TOML file."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from llmeval.definitions import builtin_files, read_definition
from llmeval.errors import InputError
from llmeval.judges.load import load_judge
from llmeval.runs.model import Model
from llmeval.stats.options import Until
from llmeval.tasks.load import load_task


class JudgeEntry(BaseModel, extra="forbid"):
    name: str
    alias: str | None = None
    model: Model | None = None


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

    def arguments(self) -> dict[str, Any]:
        """The arguments of `run`."""
        given = dict(self)
        split, data = given.pop("split"), given.pop("data")
        if self.task is None and (split or data):
            raise InputError("--split and --data say where a task's items are, so name the task too.")
        given["judges"] = [load_judge(judge.name, judge.model, judge.alias) for judge in self.judges]
        given["task"] = self.task and load_task(self.task, split or "test", data)
        return given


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
        ``baseline``, ``history``, ``margin``, ``width`` and ``alpha`` as in `run`;
        ``models``, a list of `Model`; and ``judges``, each with a ``name``, an ``alias`` and a ``model``.

    Raises
    ------
    InputError
        If the file cannot be read, is not TOML, or has an unknown key or a value of the wrong type.

    Examples
    --------
    >>> table = llmeval.run(**read_run_file("run.toml").arguments())  # doctest: +SKIP
    """
    file, folder = read_definition(Path(path), RunFile), Path(path).parent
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
    return file
