"""How many labels a question needs."""

import math
from dataclasses import replace

from llmeval.analysis.plan.basis import Basis, assumed, of_difference, of_models, positive
from llmeval.analysis.plan.result import Mix, Plan
from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.rows import (
    AnalysisOptions,
    Pair,
    ScoreTable,
    Table,
    as_items_like_these,
    offering_a_judge,
    open_table,
)
from llmeval.stats.options import Alternative, Options, Population
from llmeval.stats.planning.sizing import MOST_LABELS, Sizer
from llmeval.text import counted

# The normal quantile at 0.9, for the 80% range of the need.
_Z_OF_RANGE = 1.2816


def plan(
    table: ScoreTable | None = None,
    *,
    width: float | None = None,
    gap: float | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
    model: str | None = None,
    baseline: str | None = None,
    candidate: str | None = None,
    available: float | None = None,
    population: Population = "infinite",
    bounds: Bounds | None = None,
    label_price: float | None = None,
    judge_price: float | None = None,
    accuracy: float | None = None,
    disagreement: float | None = None,
    sd: float | None = None,
    correlation: float | None = None,
) -> Plan:
    """Count the random labels needed for an interval of a given width, or to detect a gap.

    Give one goal, `width` or `gap`. Give a pilot `table`, or else one of `accuracy`, `disagreement` and `sd`.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame, optional
        A score table with some labels, from which the variances are measured. 100 make a fair pilot.
    width : float, optional
        The interval's whole width: 0.04 is ±0.02. It is for the model that needs most, unless you name a
        `model` or a pair.
    gap : float, optional
        The true difference between two models to detect.
    power : float, default 0.8
        The chance of detecting `gap`.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        The test that is to detect `gap`. A width is always two-sided.
    model : str, optional
        Plan the width for this model only.
    baseline, candidate : str, optional
        The model in use, and the new one. If the table has two models and neither is named, the first is the
        baseline.
    available : float, optional
        The rows or items that can be judged, or infinity. By default the table's, or without limit if all are
        labeled.
    population : {"infinite", "finite"}, default "infinite"
        Whether the answer is about items like these, or about exactly these: with fresh tries if they have
        several samples, and else these responses only.
    bounds : (float, float), optional
        The range that a label can take. By default 0 to 1 for marks on that scale, and else unknown.
    label_price, judge_price : float, optional
        The prices of labeling and of judging one response. With both, the plan has the cheapest mix.
    accuracy : float, optional
        The assumed mean of labels that are 0 or 1.
    disagreement : float, optional
        The assumed share of items that just one of two models gets right.
    sd : float, optional
        The assumed standard deviation of a label, or of an item's difference.
    correlation : float, optional
        The judge's assumed correlation with the label. By default there is no judge.

    Returns
    -------
    Plan
        The need with the judges, `labels`, and without them, `labels_alone`.

    Notes
    -----
    With n of N judged rows labeled, the estimate's variance is

        R / n + (S - R) / N

    where S is the variance of a label, and R that of its residual: the label less its prediction.

    Examples
    --------
    >>> result = plan(width=0.1, accuracy=0.8, correlation=0.7)
    >>> result.labels, result.labels_alone
    (147, 245)
    """
    options = AnalysisOptions.among(locals())
    _check_goal(width, gap, power, options)
    if (label_price is None) != (judge_price is None):
        raise InputError("The cheapest mix needs both prices: of a label, and of judging a response.")
    if available is not None and not available >= 2:
        raise InputError(f"available is the number of rows there are: give 2 or more, not {available}.")
    prices, design = None, options.design
    if label_price is not None:
        prices = positive("label_price", label_price), positive("judge_price", judge_price)
    compares = gap is not None or options.names_a_model
    if table is None:
        if model is not None or options.names_a_model:
            raise InputError("Models are named only with a pilot table. Give one, or leave out the names.")
        bases = [assumed(gap, accuracy, disagreement, sd, correlation)]
    elif any(figure is not None for figure in (accuracy, disagreement, sd, correlation)):
        raise InputError("Give a pilot table or assumed figures, not both.")
    elif compares and model is not None:
        raise InputError("A comparison takes a baseline and a candidate, not a model.")
    else:
        opened = open_table(table, options, views=True, every_judge=True)
        if opened.asked.fresh_tries:
            opened = as_items_like_these(opened, "A plan does not count the noise between samples apart")
        options = replace(options, population=opened.asked.population)
        with offering_a_judge(opened):
            bases = [of_difference(Pair.of(opened))] if compares else of_models(opened, model)
        bases = [replace(basis, notes=(*_missing_notes(opened, basis), *basis.notes)) for basis in bases]
        design = opened.asked.design
        _check_scale(width, gap, opened.options.bounds, compares)
    if accuracy is not None or disagreement is not None:
        _check_scale(width, gap, (0, 1), bases[0].unit == "item")

    plans = [
        _plan(basis, Sizer(basis.figures, options, width, gap, power), available, prices) for basis in bases
    ]
    hardest = max(plans, key=lambda found: (found.labels is None, found.labels or found.labels_alone))
    notes = list(hardest.notes)
    if len(plans) > 1:
        values = "scores" if design.judge else "labels"
        most = f"Of the {len(plans)} models, {hardest.models[0]} needs most."
        notes.insert(0, f"{most} Each needs {values} of its own.")
    return replace(hardest, notes=tuple(map(design.worded, notes)), opinion_of=design.judge)


def _missing_notes(table: Table, basis: Basis) -> list[str]:
    """A caution if values are missing, since labels cannot narrow the room that is left for those."""
    own = table.having("model", basis.models)
    skipped = own.count("model", where=lambda part: part.skipped).total()
    failed = own.count("model", where=lambda part: part.failed).total()
    first = [f"fill in the {counted(skipped, 'skipped label')}"] if skipped else []
    if failed:
        first.append(f"repeat the run to retry the {counted(failed, 'failed request')}")
    note = f"This holds only once you {' and '.join(first)}. Until then the interval is wider than planned."
    return [note] if first else []


def _check_goal(width: float | None, gap: float | None, power: float, options: Options) -> None:
    if (width is None) == (gap is None):
        raise InputError("Give one goal: the interval's width, or the gap between two models to detect.")
    positive(*(("width", width) if gap is None else ("gap", gap)))
    if not 0.5 <= power < 1:
        raise InputError(f"power must be at least 0.5 and below 1, such as 0.8, not {power}.")
    if gap is None and options.alternative != "two-sided":
        raise InputError("A one-sided interval has no width. Leave out the alternative, or give a gap.")


def _check_scale(width: float | None, gap: float | None, bounds: Bounds | None, compares: bool) -> None:
    name, value = ("width", width) if gap is None else ("gap", gap)
    if bounds and value and value >= (bounds[1] - bounds[0]) * (2 if compares and gap is None else 1):
        raise InputError(
            f"A {name} of {value:g} spans all labels, which lie from {bounds[0]:g} to {bounds[1]:g}. "
            "Give it in label units, such as 0.02 for two points of accuracy."
        )


def _plan(basis: Basis, goal: Sizer, available: float | None, prices: tuple[float, float] | None) -> Plan:
    # The whole difference is that on the unequal items, times their share.
    width, gap = (None if size is None else size / basis.share for size in (goal.width, goal.gap))
    sizer, available = replace(goal, width=width, gap=gap), available and max(available * basis.share, 2)
    options, finite = sizer.options, sizer.options.population == "finite"
    if available is None:
        available = basis.rows if finite or basis.rows > basis.n_labeled else math.inf
    if finite and available == math.inf:
        raise InputError("A finite population has a size. Give it as available.")
    rows = available if available == math.inf else math.floor(available)
    labels, alone = sizer.labels(rows), sizer.labels_alone(rows)
    if alone >= MOST_LABELS:
        raise InputError(f"That would take over {MOST_LABELS:,} labels. Choose a larger width or gap.")
    reachable = labels <= rows
    low = high = None
    if reachable and basis.n_labeled:
        factors = (math.exp(side * _Z_OF_RANGE * basis.figures.error) for side in (-1, 1))
        low, high = (replace(sizer, figures=basis.figures.scaled(factor)).labels(rows) for factor in factors)
    mix = None
    if prices:
        per_label, per_call = prices[0] * (basis.views or basis.responses), prices[1] * basis.responses
        n, judged = sizer.cheapest(per_label, per_call, rows if reachable else math.inf)
        mix = Mix(
            labels=n, judged=judged, cost=n * per_label + judged * per_call, cost_alone=alone * per_label
        )
    return Plan(
        width=goal.width,
        gap=goal.gap,
        power=None if sizer.gap is None else sizer.power,
        alpha=options.alpha,
        alternative=options.alternative,
        population=options.population,
        models=basis.models,
        unit=basis.unit,
        labels=labels if reachable else None,
        views=math.ceil(labels * (basis.views or basis.responses)) if reachable else None,
        labels_alone=alone,
        labels_unlimited=labels if finite else sizer.labels(math.inf),
        labels_low=low,
        labels_high=high,
        n_labeled=basis.n_labeled,
        available=None if rows == math.inf else int(rows),
        judges=basis.judges,
        cheapest=mix,
        notes=basis.notes,
    )
