"""Run the analyses that a report shows. Where one refuses, its reason takes the place of its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from llmeval.analysis.compare import compare_table
from llmeval.analysis.diagnostics import diagnose_table
from llmeval.analysis.estimate import estimate_table
from llmeval.analysis.gate.commands import Commands
from llmeval.analysis.gate.decision import Decision
from llmeval.analysis.gate.gate import decide
from llmeval.analysis.rank import Ranking, rank_table
from llmeval.checks.check import Check, Checks
from llmeval.checks.comparison import Comparison
from llmeval.errors import InputError
from llmeval.online.experiment import ABTest
from llmeval.online.status import Status
from llmeval.rows import (
    Account,
    AnalysisOptions,
    Design,
    Hypothesis,
    Readings,
    Stopped,
    Table,
    account_of,
    hypothesis_of,
    open_table,
)

Result = TypeVar("Result")
_OF_A_PAIR = {"baseline", "candidate", "sequential", "margin", "alternative"}
_OF_A_CHECK = {"margin", "alternative", "higher_is_better"}
_NO_ESTIMATE_YET = "No model has an estimate yet. That takes the labels that were requested first."


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A `str` is the reason for a missing result, and None means that the analysis does not apply.

    `gate` decides if there is one, and else `comparison`; `evidence` is the sequential test. `table` has all
    rows, and `opened` those that count, as their `account` tells. `statuses` has an experiment's
    candidates, with the one in `comparison` first. `stopped` is the early stop behind the headline.
    """

    options: AnalysisOptions
    table: pd.DataFrame
    opened: Table | None = None
    account: Account = field(default_factory=Account)
    comparison: Comparison | str | None = None
    evidence: Comparison | str | None = None
    estimates: pd.DataFrame | str
    labels_alone: pd.DataFrame | None = None
    by_task: pd.DataFrame | None = None
    diagnosis: pd.DataFrame | str | None = None
    ranking: Ranking | str | None = None
    gate: Decision | None = None
    checks: Sequence[Check] = ()
    statuses: Sequence[Status] = ()
    stopped: Stopped | None = None

    @property
    def live(self) -> bool:
        return bool(self.statuses)

    @property
    def pair(self) -> tuple[str, str] | None:
        """The baseline and the candidate, if the page is about two models."""
        baseline, candidate = self.options.baseline, self.options.candidate
        return None if baseline is None or candidate is None else (baseline, candidate)

    def worded(self, text: str) -> str:
        """One of the report's own sentences or titles, in words that fit what was measured."""
        return self.account.design.worded(text)

    @cached_property
    def models(self) -> list[str]:
        sides = [self.table[name].dropna().unique() for name in ("model", "opponent") if name in self.table]
        return list(dict.fromkeys(model for side in sides for model in side))


def findings_of_table(
    table: pd.DataFrame,
    options: AnalysisOptions,
    checks: Checks | None = None,
    commands: Commands | None = None,
) -> Findings:
    """Run a report's analyses on a table that comes from `read_scores`."""
    if checks is not None:
        return _with_gate(table, options, checks, commands)
    # What opening refuses, such as an unknown column, no analysis could take.
    opened = open_table(table, options, views=True, compares=True).directed()
    comparison: Comparison | str | None = None
    evidence: Comparison | str | None = None
    if len(opened.models) == 2 or options.chosen().keys() & _OF_A_PAIR:
        baseline, candidate = hypothesis_of(opened).models
        opened = opened.asking(baseline=baseline, candidate=candidate)
        comparison = evidence = _attempt(compare_table, opened)
        if options.macro or options.population == "finite":
            evidence = "It weighs items equally and takes them as a sample, so it asks another question."
        elif not options.sequential and not opened.stopped:
            evidence = _attempt(compare_table, opened.asking(sequential=True, method="auto", covariates=()))
    described = _descriptions(table, opened)
    return Findings(options=opened.asked, table=table, comparison=comparison, evidence=evidence, **described)


def _with_gate(
    table: pd.DataFrame, options: AnalysisOptions, written: Checks, commands: Commands | None
) -> Findings:
    if unused := options.chosen().keys() & _OF_A_CHECK:
        raise InputError(
            f"With --config each check has its own margin and direction. Leave out {min(unused)}."
        )
    gate, checks = decide(table, written, options, options.candidate, commands)
    opened = open_table(table, options)
    if directions := [not check.lower_is_better for check in checks if check.metric == "label"]:
        opened = opened.asking(higher_is_better=all(directions))
    described = _descriptions(table, opened)
    return Findings(options=opened.asked, table=table, gate=gate, checks=checks, **described)


def findings_of_experiment(experiment: ABTest, asked: AnalysisOptions) -> Findings:
    """The experiment's own test decides. The estimates describe the earliest traffic, whose labels are in."""
    names = [asked.candidate] if asked.candidate else experiment.design.candidates
    sign = 1 if experiment.design.higher_is_better else -1
    # Of several candidates, show one that may ship, or else the leader of those still in the running.
    statuses = sorted(
        map(experiment.status, names),
        key=lambda status: (
            status.next_step != "ship",
            status.next_step == "roll back",
            -sign * np.nan_to_num(status.estimate),
        ),
    )
    status, design = statuses[0], experiment.design
    options = AnalysisOptions(
        **Hypothesis.fields_of(status),
        failures=design.failures,
        mean_over=status.account.design.mean_over or "items",
        seed=design.seed,
        sequential=True,
    )
    stated = {
        name: value for name, value in asked.design.facts().items() if name in ("mean_over", "failures")
    }
    for name, value in (asked.chosen() | stated).items():
        if value != getattr(options, name):
            raise InputError(
                f"The experiment's {name} was fixed at {getattr(options, name)!r} when it began. "
                "Leave that option out."
            )
    table, drawn = experiment.table(every_row=True), experiment.table()
    opened = _attempt(open_table, drawn, options) if len(drawn) else _NO_ESTIMATE_YET
    described: dict[str, Any] = (
        {"estimates": opened} if isinstance(opened, str) else _descriptions(drawn, opened, ranked=False)
    )
    return Findings(
        options=options,
        table=table,
        comparison=status,
        evidence=status,
        statuses=statuses,
        checks=design.checks,
        **described,
    )


def _descriptions(table: pd.DataFrame, opened: Table, ranked: bool = True) -> dict[str, Any]:
    """The findings on each model. Their intervals have two ends and hold for one look, whatever decides."""
    # Naming a pair narrows a table to their rows and their draws, which `estimate` does not do.
    options = replace(opened.asked, baseline=None, candidate=None, alternative="two-sided", sequential=False)
    stated = Design(higher_is_better=options.higher_is_better)
    options = replace(options, design=options.design.filled_from(stated, "default"))
    stopped, opened, named = opened.stopped, replace(opened, asked=options), opened.asked.names_a_model
    # Of several draws that stopped, the whole table is read by the newest, which may lack one of the pair.
    if named and set((whole := open_table(table, options)).models) >= set(opened.models):
        opened = whole
    readings = Readings.of(opened, compared=ranked and len(opened.models) > 2)
    found: dict[str, Any] = {"opened": readings.first, "estimates": estimate_table(readings)}
    found["stopped"] = stopped
    found["account"] = account_of(readings.first).noting(finding for finding, _ in readings.others)
    if opened.judges:
        found["labels_alone"] = estimate_table(readings.map(lambda rows: rows.asking(method="labeled-only")))
        found["diagnosis"] = _attempt(_diagnosis, opened)
    if len(opened.levels.get("task", ())) > 1 and table["label"].notna().any():
        found["by_task"] = estimate_table(readings, ["task"])
    if ranked and len(opened.models) > 2:
        found["ranking"] = _attempt(rank_table, readings)
    return found


def _diagnosis(opened: Table) -> pd.DataFrame:
    found = diagnose_table(opened)
    if found.empty:
        raise InputError("There is no response for a judge to score.")
    return found


def _attempt(analysis: Callable[..., Result], *arguments: Any) -> Result | str:
    try:
        return analysis(*arguments)
    except InputError as error:
        return str(error)
