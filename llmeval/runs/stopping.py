"""A run as a pool whose values are graded calls: which items to ask, and when to stop asking."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from llmeval.arrays import Floats, Ints
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.betting.pool.predict import steering
from llmeval.errors import InputError
from llmeval.read import read_scores
from llmeval.rows import find_unit
from llmeval.runs.history import History
from llmeval.runs.job import Job, Row
from llmeval.runs.provenance import Record
from llmeval.runs.recorded import POSITION, item_hash
from llmeval.runs.store import RunStore
from llmeval.sampling.series import Parts
from llmeval.scores.schema import UNIT_IDS, folded, standard_name
from llmeval.scores.stopped import unit_values, with_draws
from llmeval.text import counted

# A stopped run may have sent so many times its concurrency in requests that it did not need.
_ROUNDS_AHEAD = 2
# Stands for a server's address in the seed, so that the same run on another host makes the same draws.
_ANYWHERE = "http://anywhere.invalid"


def contenders(job: Job, goal: Goal, baseline: str | None) -> list[str]:
    """The models that the goal is about, the baseline first. Refuses a run that cannot have this goal."""
    if not job.models:
        raise InputError("--until saves calls to live models. Give --model, or remove it.")
    if job.task is None or not all(map(job.is_graded, job.items)):
        raise InputError(
            "--until needs a task whose grader can label every item: each by its reference, or with --grader."
        )
    if job.recorded and "label" in job.recorded.rows and job.recorded.rows["label"].notna().any():
        raise InputError("With --until, give responses that have labels as --history, not as --responses.")
    if goal.until == "verdict" and baseline is None:
        raise InputError(
            "--until verdict needs --baseline: the model in use, from the run or from --history."
        )
    models = list(dict.fromkeys([baseline, *job.names] if baseline else job.names))
    if goal.until == "verdict" and len(models) == 1:
        raise InputError(
            f"The baseline {baseline!r} is the run's only model. Add the candidate with --model. If it is "
            "the same model with another prompt, give it a name of its own: --model ALIAS=NAME."
        )
    goal.require_models(len(models))
    if goal.until == "width" and len(models) > 1 and not baseline:
        raise InputError("--until width takes one model. For the width of a difference, name the --baseline.")
    if goal.until == "best" and any(getattr(column.judge, "against", None) for column in job.judges):
        raise InputError("A race drops models, so its judges cannot compare with one. Remove that judge.")
    return models


class Stopper:
    """Draws a run's units until its goal is reached.

    A unit is an item, or the items that share a cluster, a user or a question, as in an analysis.
    """

    def __init__(
        self,
        job: Job,
        goal: Goal,
        models: Sequence[str],
        history: History | None,
        baseline: pd.DataFrame | None,
        seed: int,
        store: RunStore,
    ) -> None:
        self._job, self.models, self._store = job, list(models), store
        positions, units = list(job.items), _units(job, models)
        self._unit_of = dict(zip(positions, units.tolist(), strict=True))
        sizes = np.bincount(units)
        self.members: list[list[int]] = [[] for _ in sizes]
        for position, unit in self._unit_of.items():
            self.members[unit].append(position)
        # By end, unit and model, what the baseline's rows say. The ends differ where a request failed.
        self._given = np.full((2, len(sizes), len(models)), np.nan)
        if baseline is not None:
            item, labels = baseline[POSITION].to_numpy(), baseline["label"].to_numpy(float)
            cell = np.array([self._unit_of[position] for position in item.tolist()])
            self._given[..., :1] = [unit_values(cell, item, labels, (len(sizes), 1), end) for end in (0, 1)]
        known = np.where(self._given[0] == self._given[1], self._given[0], np.nan)
        earlier = pd.DataFrame(history.labels(positions) if history else np.zeros((len(positions), 0)))
        asked = _what_is_asked(job)
        identities = [model.identity() for model in job.models]
        plan = [goal.until, seed, self.models, asked, identities, known.tolist()]
        self._plan = f"{_digest(plan):x}"
        record = store.draws(self._plan)
        self._stored = len(record)
        steer = steering(earlier.groupby(units).mean().to_numpy(float))
        # People fix the failures that they have read, so a changed model or prompt must get fresh draws.
        self.pool = Pool(goal, known, weights=sizes, seed=_digest([seed, asked]), record=record, **steer)

    @property
    def finished(self) -> bool:
        """Whether no further item will be drawn."""
        return self.pool.answer.ending is not None or len(self.pool.draws) >= self.pool.answer.limit

    def must_wait(self, concurrency: int) -> bool:
        job, racing = self._job, self.pool.answer.racing
        live = sum(racing[self.models.index(model.label)] for model in job.models)
        requests = max(live, 1) * job.samples * len(job.items) / len(self.members)
        return self.pool.is_too_far_ahead(max(int(_ROUNDS_AHEAD * concurrency / requests) - 1, 1))

    def draw(self) -> list[int]:
        """The next unit, if there is one. Its draw is stored before anything is asked."""
        units: list[int] = self.pool.draw().tolist()
        entries = self.pool.record(self._stored)
        self._store.add_draws(self._plan, self._stored, entries)
        self._stored += len(entries)
        return units

    def asked_in(self, unit: int) -> list[str]:
        return [name for name, wanted in zip(self.models, self.pool.wanted(unit), strict=True) if wanted]

    def give(self, unit: int, rows: Sequence[Row]) -> None:
        cell = np.array([self.models.index(row.model) for row in rows], dtype=np.int64)
        item = np.array([row.position for row in rows], dtype=np.int64)
        labels = np.array([row.label for row in rows], dtype=float)
        if len(stray := labels[(labels < 0) | (labels > 1)]):
            raise InputError(
                f"--until needs labels from 0 to 1, and the grader gave {stray[0]:g}. Rescale them."
            )
        shape = (1, len(self.models))
        ends: Floats = np.array([unit_values(cell, item, labels, shape, end)[0] for end in (0, 1)])
        self.pool.give(unit, *np.where(np.isnan(ends), self._given[:, unit], ends))

    def progress(self) -> str:
        answer = self.pool.answer
        found = answer.headline()
        style = "+.3f" if len(self.models) == 2 and answer.goal.until != "best" else ".3f"
        interval = f"{found.estimate:{style}} [{found.low:{style}}, {found.high:{style}}]"
        if answer.goal.until == "best":
            return f"{answer.racing.sum()} racing, {self.models[answer.leader]} {interval}"
        return f"difference {interval}" if len(self.models) == 2 else interval

    def recorded_in(self, table: pd.DataFrame) -> pd.DataFrame:
        unit_of = {self._job.items[position].id: unit for position, unit in self._unit_of.items()}
        units = table["item"].map(unit_of).to_numpy(np.int64)
        return with_draws(table, units, self.models, self.pool, run=True)

    def describe(self, rows: Sequence[Row]) -> Record:
        """What run.json says of the stop. The tokens that were saved are estimated from each model's mean."""
        job, answer = self._job, self.pool.answer
        made = tokens_saved = 0.0
        for model in job.models:
            own = [row for row in rows if row.model == model.label]
            tokens = [(row.tokens or 0) + (row.prompt_tokens or 0) for row in own]
            made += len(tokens)
            tokens_saved += sum(tokens) * (len(job.items) * job.samples / max(len(tokens), 1) - 1)
        return {
            "goal": vars(answer.goal),
            "ending": answer.ending,
            "verdict": answer.verdict,
            "best": None if answer.best is None else self.models[answer.best],
            "draws": answer.tally.count,
            "calls": int(made),
            "calls_of_whole_run": len(job.items) * job.samples * len(job.models),
            "tokens_saved": round(tokens_saved),
        }


def saving_note(stop: Record) -> str:
    made, whole = stop["calls"], stop["calls_of_whole_run"]
    if stop["ending"] == "exhausted":
        return "The run went through every item before it could stop."
    why = {
        "verdict": f"the verdict is known ({stop['verdict']})",
        "best": f"{stop['best']} has won",
        "width": "the interval is narrow enough",
    }[stop["goal"]["until"]]
    tokens = f" and about {stop['tokens_saved']:,} tokens" if stop["tokens_saved"] else ""
    return (
        f"Stopped after {made:,} of {counted(whole, 'call')}, since {why}. That saved "
        f"{counted(whole - made, 'call')}{tokens}. The same command without --until completes the run."
    )


def _what_is_asked(job: Job) -> list[object]:
    """The items, the prompt and the models, wherever those are served."""
    requests = job.generations(next(iter(job.items.values())))
    first = [[one.messages, one.inputs] if one.inputs else one.messages for one in requests]
    models = [
        (model if model.function else replace(model, base_url=_ANYWHERE)).identity() for model in job.models
    ]
    return [job.task and job.task.fingerprint, list(job.items), job.samples, first, models]


def _digest(data: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(data).encode()).digest())


def _units(job: Job, models: Sequence[str]) -> Ints:
    """Each item's unit, as an analysis of the whole run would find it."""
    items = list(job.items.values())
    names = {name for item in items for name in item.columns}
    columns = {
        name: [item.columns.get(name) or None for item in items]
        for name in sorted(names)
        if standard_name(name) == "cluster" or folded(name) in UNIT_IDS
    }
    hashes = [item_hash(item) for item in items]
    # Of the models, only their number matters.
    ids = {"item": list(job.items), "model": np.resize(models, len(items)), "question_hash": hashes}
    table = read_scores(pd.DataFrame(columns | ids).assign(label=0.0))
    table = find_unit(Parts([table]), table.columns.tolist()).assign(table)
    return np.asarray(table.get("cluster", table["item"]).factorize()[0], np.int64)
