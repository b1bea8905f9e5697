"""The same stopping for Inspect, through its `EarlyStopping` protocol.

Inspect takes samples in its dataset's order, so they are shuffled beforehand and drawn with even chances.
"""

import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.betting.pool.predict import steering
from llmeval.errors import InputError
from llmeval.runs.history import History
from llmeval.runs.recorded import POSITION
from llmeval.scores.formats.write import write_table
from llmeval.scores.harnesses.inspect_log import STOPPING_MANAGER, score_value
from llmeval.scores.source import Tables
from llmeval.scores.stopped import unit_values, with_draws
from llmeval.stats.options import Until
from llmeval.tasks.task import Item, Task

InspectTask = TypeVar("InspectTask")
# Inspect never reports a sample that ended in an error. One that so many times the first round of samples
# have overtaken counts as missing, which can only delay the stop.
_OVERDUE_ROUNDS = 10


def stop_early(
    task: InspectTask,
    until: Until,
    out: str | PathLike[str],
    *,
    baseline: str | None = None,
    history: Tables | None = None,
    margin: float = 0.0,
    width: float | None = None,
    alpha: float = 0.05,
    scorer: str | None = None,
    seed: int | None = None,
) -> InspectTask:
    """Make an Inspect task skip its remaining samples once the answer is known.

    It needs ``pip install "llmeval-toolkit[inspect]"``. The task's samples are put in a random order.

    Parameters
    ----------
    task : inspect_ai.Task
        The task, which is changed and returned. Its scores must lie from 0 to 1.
    until : {"verdict", "width"}
        As in `run`. Inspect runs each model apart, so it cannot race them.
    out : str or Path
        A folder, which gets a score table for each model. The table records the draws, and the log does not,
        so analyse the table. The log's ``results.early_stopping.metadata`` has the answer and its path.
    baseline : str, optional
        The model in use, whose results on every sample are in `history`.
    history : DataFrame, path, or a list of them, optional
        Earlier logs, runs or score tables of this task.
    margin : float, default 0
        The loss that you accept: 0.02 is two points of accuracy.
    width : float, optional
        With ``until="width"``, the distance between the interval's two ends.
    alpha : float, default 0.05
        The chance that the answer differs from the whole run's.
    scorer : str, optional
        The scorer that decides, if the task has several.
    seed : int, optional
        The seed of the order. By default it is new each time, so that a model whose failures you have read
        and fixed is not judged on the same samples again.

    Returns
    -------
    inspect_ai.Task
        The same task.

    Examples
    --------
    >>> stop_early(task, "verdict", "out", baseline="openai/old", history="logs")  # doctest: +SKIP
    >>> inspect_ai.eval(task, model="openai/new")  # doctest: +SKIP
    """
    goal, given = Goal(until=until, margin=margin, width=width, alpha=alpha), cast(Any, task)
    if until == "best":
        raise InputError('Inspect runs each model apart, so it cannot race them. Use llmeval.run for "best".')
    if (until == "verdict" or baseline) and (baseline is None or history is None):
        raise InputError("A verdict needs baseline=, and history= with that model's results on every sample.")
    # A sample without an id gets its place as one, which must be its place before the shuffle.
    for place, sample in enumerate(given.dataset, 1):
        sample.id = place if sample.id is None else sample.id
    given.dataset.shuffle(seed)
    given.early_stopping = _Manager(_Arguments(goal, Path(out).expanduser(), baseline, history, scorer))
    return task


@dataclass(frozen=True)
class _Arguments:
    goal: Goal
    out: Path
    baseline: str | None
    history: Tables | None
    scorer: str | None


class _Manager:
    """Inspect's `EarlyStopping`.

    One task may run on several models at once, so each context has its own pool.
    """

    def __init__(self, arguments: _Arguments) -> None:
        self._arguments, self._current = arguments, ContextVar[_Evaluation]("evaluation")

    async def start_task(self, task: Any, samples: Sequence[Any], epochs: int) -> str:
        self._current.set(_Evaluation(self._arguments, task, samples, epochs))
        return STOPPING_MANAGER

    async def schedule_sample(self, id: str | int, epoch: int) -> Any:
        from inspect_ai.util import EarlyStop

        if self._current.get().schedule():
            return None
        return EarlyStop(id=id, epoch=epoch, reason="The answer is known.")

    async def complete_sample(self, id: str | int, epoch: int, scores: dict[str, Any]) -> None:
        self._current.get().complete(str(id), epoch, self._label(scores))

    async def complete_task(self) -> dict[str, Any]:
        return self._current.get().finish()

    def _label(self, scores: dict[str, Any]) -> float:
        name = self._arguments.scorer
        if name is None and len(scores) > 1:
            raise InputError(
                f"The task has the scorers {', '.join(scores)}. Name one in stop_early's scorer=."
            )
        if name is not None and scores and name not in scores:
            raise InputError(f"The task has no scorer {name!r}. Its scorers are: {', '.join(scores)}.")
        if not scores:
            return np.nan
        label = score_value(scores[name or next(iter(scores))].score.value)
        if not isinstance(label, int | float):
            raise InputError(
                f"The score {label!r} is not a number. Name another scorer in stop_early's scorer=."
            )
        return float(label)


class _Evaluation:
    """One model's pool. Its units are the samples, in the order in which Inspect takes them."""

    def __init__(self, arguments: _Arguments, spec: Any, samples: Sequence[Any], epochs: int) -> None:
        items = tuple(
            Item(str(sample.id), sample.input if isinstance(sample.input, str) else sample.input[-1].text)
            for sample in samples
        )
        self._arguments, self._task, self._name = arguments, Task(spec.task, "test", items, None), spec.model
        if arguments.baseline == self._name:
            raise InputError(f"The baseline and the model are both {self._name!r}. Rename it in the history.")
        self._unit_of, units = {item.id: unit for unit, item in enumerate(items)}, range(len(items))
        history = None if arguments.history is None else History.read([arguments.history], self._task)
        self._baseline = pd.DataFrame()
        self._given = np.full((2, len(items), 1 + bool(arguments.baseline)), np.nan)
        if history and arguments.baseline:
            self._baseline = history.baseline(
                arguments.baseline, units, [self._name], "or run it in full first"
            )
            at, labels = self._baseline[POSITION].to_numpy(), self._baseline["label"].to_numpy(float)
            self._given[..., :1] = [unit_values(at, at, labels, (len(items), 1), end) for end in (0, 1)]
        known = np.where(self._given[0] == self._given[1], self._given[0], np.nan)
        self._pool = Pool(
            arguments.goal, known, shuffled=True, **steering(history.labels(units)) if history else {}
        )
        self._labels = np.full((len(items), epochs), np.nan)
        self._reported = np.zeros(len(items), dtype=np.int64)
        self._next = self._first_round = 0

    def schedule(self) -> bool:
        self._first_round += not self._reported.any()
        return self._pool.answer.ending != "reached"

    def complete(self, item: str, epoch: int, label: float) -> None:
        unit, epochs = self._unit_of[item], self._labels.shape[1]
        if unit >= self._next:
            self._labels[unit, epoch - 1] = label
        self._reported[unit] += 1
        overdue = unit - _OVERDUE_ROUNDS * self._first_round if epoch == epochs else 0
        while self._next < len(self._labels) and (
            self._reported[self._next] >= epochs or self._next < overdue
        ):
            if not self._count_next():
                return

    def _count_next(self) -> bool:
        """Give the pool the next sample's value, and return whether it wanted one.

        The order is fixed, so a draw can wait until its value is there, and use all earlier ones.
        """
        if not len(self._pool.draw()):
            return False
        ends = self._given[:, self._next].copy()
        ends[:, -1] = [np.nan_to_num(self._labels[self._next], nan=end).mean() for end in (0, 1)]
        self._pool.give(self._next, *ends)
        self._next += 1
        return True

    def finish(self) -> dict[str, Any]:
        while self._reported[self._next :].any() and self._count_next():
            pass
        arguments, answer = self._arguments, self._pool.answer
        count = len(self._labels) if answer.ending == "exhausted" else answer.tally.count
        unit, sample = np.indices(self._labels[:count].shape).reshape(2, -1)
        own = pd.DataFrame(
            {POSITION: unit, "model": self._name, "sample": sample, "label": self._labels[unit, sample]}
        )
        earlier = [self._baseline] if arguments.baseline else []
        rows = pd.concat([*earlier, own], ignore_index=True)[own.columns]
        units = rows.pop(POSITION).to_numpy()
        rows.insert(0, "item", [self._task.items[at].id for at in units.tolist()])
        rows = rows.assign(task=self._task.name, status=np.where(rows["label"].isna(), "failed", "ok"))
        path = arguments.out / (re.sub(r"[^\w.-]+", "_", f"{self._task.name}_{self._name}") + ".parquet")
        arguments.out.mkdir(parents=True, exist_ok=True)
        write_table(
            with_draws(rows, units, [*filter(None, [arguments.baseline]), self._name], self._pool, run=True),
            path,
        )
        found = {"verdict": answer.verdict, **vars(answer.headline())} if answer.ending == "reached" else {}
        return {"ending": answer.ending, "samples_counted": count, "table": str(path), **found}
