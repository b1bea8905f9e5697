"""Run the analyses that a report shows. Where one refuses, its reason takes the place of its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import pandas as pd

from llmeval.analysis.compare import compare
from llmeval.analysis.comparison import Comparison, Hypothesis
from llmeval.analysis.diagnostics import diagnose
from llmeval.analysis.estimate import estimate
from llmeval.analysis.rank import Ranking, rank
from llmeval.analysis.table.rounds import as_drawn
from llmeval.arrays import Bounds
from llmeval.errors import InputError, require_choice
from llmeval.online.experiment import ABTest
from llmeval.scores.schema import TEXTS, judge_columns
from llmeval.stats.options import Options, Regressor

Result = TypeVar("Result")
SHOWN_TEXTS = (*TEXTS, "opponent_response", "reference", "answer")
_ESTIMATOR = ("method", "population", "covariates", "macro")


@dataclass(frozen=True, kw_only=True)
class Question:
    """What the report is asked, in `compare`'s terms."""

    baseline: str | None = None
    candidate: str | None = None
    margin: float = 0.0
    alternative: str = "two-sided"
    higher_is_better: bool = True
    sequential: bool = False
    alpha: float = 0.05
    bounds: Bounds | None = None
    method: str | Regressor = "auto"
    population: str = "infinite"
    covariates: Sequence[str] = ()
    macro: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        # A mistyped option must stop the report, and not pass for a refusal that the data caused.
        Options(**self.picked("alpha", "alternative", "bounds", "method", "population", "seed"))
        Hypothesis(baseline="a", candidate="b", margin=self.margin)
        if self.sequential and (unusable := [name for name in self.chosen() if name in _ESTIMATOR]):
            raise InputError(f"A sequential test takes no {' or '.join(unusable)}. Leave out either.")

    def picked(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def chosen(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return self.picked(*(it.name for it in fields(self) if getattr(self, it.name) != it.default))

    @property
    def estimator(self) -> dict[str, Any]:
        return self.picked(*_ESTIMATOR, "alpha", "bounds", "seed")

    @property
    def level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A `str` is the reason for a missing result, and None means that the analysis does not apply.

    `comparison` is the one test that decides, and `evidence` the sequential test, which may be the same.
    """

    question: Question
    table: pd.DataFrame
    comparison: Comparison | str | None
    evidence: Comparison | str | None
    estimates: pd.DataFrame | str
    labels_alone: pd.DataFrame | None = None
    by_task: pd.DataFrame | str | None = None
    diagnosis: pd.DataFrame | str | None = None
    ranking: Ranking | str | None = None
    live: bool = False
    left_out: Sequence[str] = ()

    @property
    def models(self) -> list[str]:
        return _models(self.table)


def findings_of_table(table: pd.DataFrame, question: Question) -> Findings:
    """`table` comes from `read_scores`."""
    table, left_out = as_drawn(table)
    models = _models(table)
    question = _with_pair(question, models)
    scores = table.drop(columns=[it for it in SHOWN_TEXTS if it in table and it not in question.covariates])
    # What `estimate` refuses outright, such as an unknown column, no other analysis could take.
    estimates = estimate(scores, **question.estimator)
    comparison: Comparison | str | None = None
    evidence: Comparison | str | None = None
    ranking: Ranking | str | None = None
    if question.baseline is not None:
        comparison = evidence = _attempt(compare, scores, **vars(question))
        if question.macro or question.population == "finite":
            evidence = "It weighs items equally and takes them as a sample, so it asks another question."
        elif not question.sequential:
            watching = replace(question, sequential=True, method="auto", covariates=())
            evidence = _attempt(compare, scores, **vars(watching))
    if len(models) > 2:
        ranking = _attempt(rank, scores, higher_is_better=question.higher_is_better, **question.estimator)
    return Findings(
        question=question,
        table=table,
        comparison=comparison,
        evidence=evidence,
        ranking=ranking,
        left_out=left_out,
        **_details(scores, estimates, question),
    )


def findings_of_experiment(experiment: ABTest, asked: Question) -> Findings:
    """The experiment's own test decides. The estimates describe the first blocks, whose labels are in."""
    design = {it.name: getattr(experiment.design, it.name) for it in fields(Hypothesis)}
    question = Question(**design, seed=experiment.design.seed, sequential=True)
    for name, value in asked.chosen().items():
        if value != getattr(question, name):
            raise InputError(
                f"The experiment's {name} was fixed at {getattr(question, name)!r} when it began. "
                "Leave that option out."
            )
    status, table, drawn = experiment.status(), experiment.table(every_row=True), experiment.table()
    described: dict[str, Any] = {
        "estimates": "No model has an estimate yet. That takes the labels of the first blocks requested."
    }
    if len(drawn):
        described = _details(drawn, _attempt(estimate, drawn, **question.estimator), question)
    return Findings(
        question=question, table=table, comparison=status, evidence=status, live=True, **described
    )


def _models(table: pd.DataFrame) -> list[str]:
    sides = [table[name].dropna().unique() for name in ("model", "opponent") if name in table]
    return list(dict.fromkeys(model for side in sides for model in side))


def _with_pair(question: Question, models: list[str]) -> Question:
    """With both models named, as `compare` would pick them; or neither, if no pair is to be compared."""
    named = {role: str(it) for role, it in question.picked("baseline", "candidate").items() if it is not None}
    for role, model in named.items():
        require_choice(role, model, models)
    if len(models) == 2:
        others = (model for model in models if model not in named.values())
        named = {role: named.get(role) or next(others) for role in ("baseline", "candidate")}
    if len(named) == 2:
        Hypothesis(baseline=named["baseline"], candidate=named["candidate"])
        return replace(question, baseline=named["baseline"], candidate=named["candidate"])
    if named or question.chosen().keys() & {"sequential", "margin", "alternative"}:
        raise InputError(
            f"A comparison needs a baseline and a candidate. Name both; the models are: {', '.join(models)}."
        )
    return question


def _details(scores: pd.DataFrame, estimates: pd.DataFrame | str, question: Question) -> dict[str, Any]:
    found: dict[str, Any] = {"estimates": estimates}
    if judge_columns(scores):
        alone = _attempt(estimate, scores, **question.estimator | {"method": "labeled-only"})
        found["labels_alone"] = None if isinstance(alone, str) else alone
        found["diagnosis"] = _attempt(_diagnosis, scores, estimates, question)
    if "task" in scores and scores["task"].nunique(dropna=False) > 1 and scores["label"].notna().any():
        found["by_task"] = _attempt(estimate, scores, "task", **question.estimator)
    return found


def _diagnosis(scores: pd.DataFrame, estimates: pd.DataFrame | str, question: Question) -> pd.DataFrame:
    """A judge that shares the labels' scale on one model gets its bias on all, even where a score strays."""
    found = diagnose(scores, bounds=question.bounds, seed=question.seed)
    if found.empty:
        raise InputError("There is no response for a judge to score.")
    if isinstance(estimates, str) or question.macro:
        return found
    shares_scale = found["bias"].notna().groupby(found["judge"]).transform("any")
    bias = found["judge_mean"] - found["model"].map(estimates.set_index("model")["estimate"])
    return found.assign(bias=bias.where(shares_scale))


def _attempt(analysis: Callable[..., Result], *arguments: Any, **options: Any) -> Result | str:
    try:
        return analysis(*arguments, **options)
    except InputError as error:
        return str(error)
