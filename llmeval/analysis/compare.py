"""Whether one model is better than another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.comparison import Comparison, Hypothesis
from llmeval.analysis.estimate import listed
from llmeval.analysis.table.coded import SIDE, Coded
from llmeval.analysis.table.groups import Group, differences, linked_groups
from llmeval.analysis.table.opening import Table, open_table
from llmeval.arrays import Bools, Bounds
from llmeval.errors import InputError
from llmeval.sampling.series import Rows
from llmeval.stats.contrast import Joint
from llmeval.stats.estimator import Fit, fit_series
from llmeval.stats.mean import selection_note, summarise
from llmeval.stats.options import Options, Regressor


def compare(
    table: Any,
    baseline: str | None = None,
    candidate: str | None = None,
    margin: float = 0.0,
    alternative: str = "two-sided",
    bounds: Bounds | None = None,
    higher_is_better: bool = True,
    sequential: bool = False,
    seed: int = 0,
    *,
    alpha: float = 0.05,
    assume: str | None = None,
    method: str | Regressor = "auto",
    interval: str = "score",
    population: str = "infinite",
    covariates: Sequence[str] = (),
    macro: bool = False,
    min_bin_size: int = 1,
) -> Comparison:
    """Candidate minus baseline, paired on the items that they share, with a verdict.

    With two models and no names, the first in the table is the baseline. A loss within `margin` counts as
    "not worse". The result holds for one look at the data; with `sequential` it holds however often you
    look, and `assume` then picks the "label-shift" or "concept-shift" test. The options from `method` on are
    those of `estimate`, for one look only.

    >>> rows = pd.DataFrame({"item": [*range(40)] * 2, "model": ["old"] * 40 + ["new"] * 40})
    >>> compare(rows.assign(label=[0] * 15 + [1] * 65), "old", "new").verdict
    'better'
    """
    shared: dict[str, Any] = {"alpha": alpha, "alternative": alternative, "bounds": bounds}
    options = Options(
        method=method,
        interval=interval,
        population=population,
        min_bin_size=min_bin_size,
        seed=seed,
        **shared,
    )
    if sequential and (options != Options(seed=seed, **shared) or covariates or macro):
        raise InputError(
            "A sequential test takes no method, interval, population, covariates, macro or min_bin_size."
        )
    if assume is not None and not sequential:
        raise InputError(
            "The shift assumptions belong to sequential tests. Add --sequential (sequential=True)."
        )
    opened = open_table(table, options, covariates=listed(covariates))
    baseline, candidate = two_models(opened, baseline, candidate)
    hypothesis = Hypothesis(
        baseline=baseline, candidate=candidate, margin=margin, higher_is_better=higher_is_better, **shared
    )
    if opened.options.bounds:
        hypothesis.require_margin_within(*opened.options.bounds)
    relevant, notes = relevant_rows(opened, baseline, candidate)
    answered, failures = opened.where(relevant).answered()
    for model in {baseline, candidate} - {model for (model,) in answered.count("model")}:
        raise InputError(f"Every request of {model} failed, so there is nothing to compare. Resume the run.")
    notes += hypothesis.direction_notes
    if margin:
        notes.append("The p-value tests a loss of exactly the margin, and not a tie.")
    if sequential:
        result = _compare_sequentially(opened, relevant, hypothesis, assume)
    else:
        result = _compare_once(answered, hypothesis, macro)
    return replace(result, notes=(*notes, *failures, *result.notes))


def two_models(table: Table, baseline: object, candidate: object) -> tuple[str, str]:
    models = table.models if table.frame is None else table.frame["model"].unique().tolist()
    if isinstance(baseline, pd.DataFrame):
        raise InputError("baseline is a model's name. To compare two tables, pass them in one list.")
    names = [None if name is None else str(name) for name in (baseline, candidate)]
    for name in names:
        if name is not None and name not in models:
            raise InputError(f"The table has no model {name!r}. Its models are: {', '.join(models)}.")
    if len(models) < 2:
        raise InputError(f"A comparison needs two models, and the table has only {models[0]!r}.")
    others = iter([model for model in models if model not in names])
    if None in names and (len(models) > 2 or (table.frame is None and names == [None, None])):
        raise InputError(f"Name the baseline and the candidate. The models are: {', '.join(models)}.")
    return names[0] or next(others), names[1] or next(others)


def relevant_rows(table: Table, *pair: str) -> tuple[Callable[[Coded], Bools], list[str]]:
    """The two models' rows. Pairwise labels are comparable only against the same opponent."""
    if "opponent" not in table.levels:
        return lambda part: part.having("model", pair), []
    met = table.count("model", "opponent")
    opponents: Sequence[str] = pair
    note = "From their battles with each other: the difference is twice the candidate's win rate, less 1."
    if not met[pair]:
        common = [name for model, name in met if model == pair[0] and met[pair[1], name]]
        if not common:
            raise InputError(f"{pair[0]} and {pair[1]} have met neither each other nor a common opponent.")
        opponents = [max(sorted(common), key=lambda name: min(met[model, name] for model in pair))]
        note = f"They have not met, so these are their results against {opponents[0]}."
    return lambda part: part.having("model", pair) & part.having("opponent", opponents), [note]


def _compare_sequentially(
    table: Table, relevant: Callable[[Coded], Bools], hypothesis: Hypothesis, assume: str | None
) -> Comparison:
    if table.frame is None:
        raise InputError(
            "A sequential comparison needs the table on one machine. Pass a file or a DataFrame."
        )
    [chosen] = table.parts.collect(lambda part: relevant(part) & ~part.failed)
    rows = table.frame[chosen].drop(columns=["opponent", SIDE], errors="ignore")
    if assume is not None:
        from llmeval.analysis.shift.streaming import compare_assuming

        return compare_assuming(rows, hypothesis, assume, table.options.seed)
    from llmeval.analysis.sequential.compare import compare_sequentially

    return compare_sequentially(rows, hypothesis, table.options.seed)


def _compare_once(table: Table, hypothesis: Hypothesis, macro: bool) -> Comparison:
    pair, options = (hypothesis.baseline, hypothesis.candidate), table.options
    table, paired, notes = table.on_common_ground(pair)
    mix = task_mix(macro, paired)
    effective = None
    gaps = differences(table, *pair, mix) if paired and options.method == "auto" else None
    if gaps is not None:
        found, options = [gaps], options.for_differences()
        with naming(f"{pair[1]} minus {pair[0]}, on the items that both answered"):
            fits = [fit_series(gaps.series, options)]
        difference = Joint(fits, options).mean()
        effective = summarise(fits[0], difference).effective_labels
    else:
        found, rest = linked_groups(table, mix)
        fits = [_fit(group, options) for group in found]
        names = [group.key[0] for group in found]
        difference = Joint(fits, options, rest).difference(names.index(pair[1]), names.index(pair[0]))
    low, high = difference.interval()
    labeled, items = np.sum(table.parts.collect(lambda part: _count_items(part.item, part.rows)), axis=0)
    return Comparison(
        **vars(hypothesis),
        estimate=difference.reported,
        se=difference.se,
        low=low,
        high=high,
        p_value=difference.p_value(hypothesis.margin * (-1 if hypothesis.higher_is_better else 1)),
        verdict=hypothesis.verdict_for(low, high),
        method=" and ".join(dict.fromkeys(fit.calibration.method for fit in fits)),
        paired=paired,
        n_labeled=int(labeled),
        n_unlabeled=int(items - labeled),
        effective_labels=effective,
        judges=tuple(sorted({judge for group in found for judge in group.judges})),
        notes=(*notes, *dict.fromkeys(filter(None, map(selection_note, fits)))),
    )


def task_mix(macro: bool, paired: bool) -> str | None:
    """Models that answered different items must be compared on the same mix of tasks."""
    return "equal" if macro else None if paired else "pooled"


def _count_items(item: Any, rows: Rows) -> tuple[int, int]:
    labeled = item[~np.isnan(rows.labels)]
    return int(np.count_nonzero(np.bincount(labeled))), int(np.count_nonzero(np.bincount(item)))


def _fit(group: Group, options: Options) -> Fit:
    with naming(group.key[0]):
        return fit_series(group.series, options)


@contextmanager
def naming(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
