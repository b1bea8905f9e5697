"""What an undecided check lacks, and about how much of it."""

import math
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from llmeval.analysis.slices import Slice
from llmeval.checks.check import Check
from llmeval.checks.effect import Effect
from llmeval.rows import Readings, Stopped, Table, ToldApart, hypothesis_of, n_missing, passed_over
from llmeval.scores.directions import FAILURE_RATE
from llmeval.stats.estimator import MIN_LABELED

Action = Literal[
    "label",
    "add items",
    "add samples",
    "retry",
    "fill in",
    "finish",
    "declare",
    "correct",
    "reconsider",
    "read",
]
# It evaluates the same check on other readings of the same slice.
Again = Callable[[Readings], Effect | None]

# With just the data at which an end would reach the limit, half of all checks would stay undecided.
_SPARE = 2
# Beyond both this growth and this many items, the estimate is too near the limit to say what would do.
_MOST_GROWTH, _MOST_ITEMS = 25, 1000
# Of each model, where no estimate says how many are needed. They give an interval of about ±0.1.
_FIRST_LABELS = 100
# This many times the draws halve an interval.
_AFTER_A_STOP = 4
# A cause is worth naming if it makes up this share of the interval.
_NOTABLE = 0.2


class Need(NamedTuple):
    """`kind` is the goal, rule or reason behind the action, and `detail` a column or a sentence.

    Labels have a `reason` if raters must be shown more than they were.
    """

    action: Action
    kind: str = ""
    detail: str = ""
    amount: int = 0
    reason: str = ""


def needs_of(check: Check, found: Slice[Effect], n_rows: int, again: Again) -> Iterator[Need]:
    """The causes that keep a slice undecided, each taken away in turn until it is decided.

    A round of labels for this check would be spread over `n_rows`.
    """
    table, effect = found.rows.first, found.result
    if unseen := _unseen_by_raters(check, found):
        # More labels or items would be as blind, and the draw starts afresh once raters see more.
        yield Need("label", _goal(check), check.metric, _FIRST_LABELS, unseen)
        return
    if effect and (
        doubts := [doubt for doubt in effect.account.findings if doubt.second_reading and doubt.width]
    ):
        alone = again(Readings(table))
        if _matters(effect, alone):
            yield from (Need("declare", doubt.rule, doubt.action) for doubt in doubts)
        effect = alone
    if effect and effect.outcome != "undecided":
        return
    if table.stopped:
        yield _after_an_early_stop(check, table, table.stopped)
        return
    if table.undrawn or (check.limit is not None and table.count("model", where=passed_over)):
        yield _labels(check, table, n_rows, _FIRST_LABELS)
        return
    if n_missing(table):
        known = again(Readings(table.without_missing_values()))
        if effect is None or _matters(effect, known):
            yield from _missing_values(check, table, again)
        if known is None and not _can_be_labeled(table):
            return
        effect = known
    if effect is None or effect.outcome == "undecided":
        yield from _more_data(check, table, n_rows, effect, found.refusal)


def _unseen_by_raters(check: Check, found: Slice[Effect]) -> str:
    """What shows that a judge has seen more than raters do, as a clause; or "" if nothing does."""
    table = found.rows.first
    findings = found.result.account.findings if found.result else ()
    if any(finding.rule == "moved scores" for finding, _ in found.rows.others):
        return "A judge's scores of one model have moved since it was labeled"
    if check.limit is not None or (found.result is None and not _can_be_labeled(table)):
        return ""
    apart = ToldApart.of(table, hypothesis_of(table).models)
    if apart.n_items and (found.result is None or apart.finding.action in {one.action for one in findings}):
        return apart.reason
    return ""


def _matters(with_cause: Effect, without: Effect | None) -> bool:
    if without is None or without.outcome != "undecided":
        return True
    return without.high - without.low < (1 - _NOTABLE) * (with_cause.high - with_cause.low)


def _after_an_early_stop(check: Check, table: Table, stopped: Stopped) -> Need:
    """A run that stopped has no other responses, and a labeling page has left them without labels."""
    if not (np.isnan(stopped.labels) & ~stopped.failed).any():
        return Need("finish")
    criterion = "label" if check.metric == FAILURE_RATE else check.metric
    if check.limit is not None:
        return Need("label", "estimate", criterion, _FIRST_LABELS * len(table.models))
    budget = max(_AFTER_A_STOP * len(stopped.record.draws), _FIRST_LABELS)
    return Need("label", "page", criterion, min(budget, stopped.record.start.units))


def _missing_values(check: Check, table: Table, again: Again) -> Iterator[Need]:
    failed, skipped = (table.count("model", where=attrgetter(flag)).total() for flag in ("failed", "skipped"))
    if failed and table.asked.failures != "ignore":
        as_wrong = again(Readings(table.asking(failures="wrong")))
        yield Need("retry", "or wrong" if as_wrong and as_wrong.outcome != "undecided" else "")
    # A round of labels asks again for the drawn rows that raters skipped.
    if drawn := table.count("model", where=lambda part: part.skipped & part.has_chance).total():
        yield Need("label", _goal(check), check.metric, drawn)
    if skipped > drawn:
        yield Need("fill in", detail=table.metric)


def _can_be_labeled(table: Table) -> bool:
    by_people = not table.automatic and table.metric != FAILURE_RATE
    return by_people and bool(
        table.count("model", where=lambda part: ~part.labeled & ~part.failed & ~part.skipped)
    )


def _goal(check: Check) -> str:
    return "compare" if check.limit is None else "estimate"


def _labels(check: Check, table: Table, n_rows: int, items: float, tied: int = 0) -> Need:
    """A round that gives this many more of the slice's items a label. A comparison's is counted in items.

    The `tied` items need none.
    """
    labeled, n_items = table.items_labeled()
    items, own_rows = min(items, max(n_items - labeled - tied, 0)) or n_items, table.count("model").total()
    size = items * n_rows / (own_rows if check.limit is None else n_items)
    return Need("label", _goal(check), check.metric, math.ceil(size))


def _more_data(
    check: Check, table: Table, n_rows: int, effect: Effect | None, refusal: str
) -> Iterator[Need]:
    (labeled, items), unlabeled = table.items_labeled(), _can_be_labeled(table)
    findings = effect.account.findings if effect and check.limit is None else ()
    tied = sum(finding.rows for finding in findings if finding.rule == "equal views") // 2
    if unlabeled and (effect is None or labeled < MIN_LABELED):
        yield _labels(check, table, n_rows, _FIRST_LABELS, tied)
        return
    if effect is None:
        has_range = table.options.bounds or not len(table.labels_seen)
        remedy = "" if has_range else " If you know the range, give the check bounds = [LOW, HIGH]."
        yield Need("correct", detail=refusal + remedy)
        return
    growth = _growth(check, effect, labeled, table.options.tail)
    finite = table.asked.population == "finite" and check.quantile is None
    precision = effect.effective_labels or labeled
    if finite and unlabeled:
        yield _labels(check, table, n_rows, _labels_for(_SPARE * growth, labeled, items) - labeled, tied)
    elif growth > _MOST_GROWTH and growth * labeled > _MOST_ITEMS:
        yield Need("reconsider", _why_out_of_reach(check, table))
    elif finite:
        models = len(table.count("model"))
        yield Need(
            "add samples", amount=math.ceil(_SPARE * growth * table.count("model").total() / models / items)
        )
    else:
        # The error of the items stays, and labels shrink only that of the judge's predictions.
        wanted = _SPARE * growth * min(precision, items)
        if unlabeled:
            shrink = (1 / precision - 1 / items) / (1 / wanted - 1 / items) if wanted < items else math.inf
            yield _labels(check, table, n_rows, _labels_for(shrink, labeled, items) - labeled, tied)
        if not unlabeled or growth * precision > items:
            yield Need("add items", amount=math.ceil(wanted - items))


def _labels_for(shrink: float, labeled: int, items: int) -> float:
    """The labels at which a variance in proportion to 1 / labels - 1 / items is `shrink` times smaller."""
    return 1 / (1 / items + (1 / labeled - 1 / items) / max(shrink, 1))


def _growth(check: Check, effect: Effect, labeled: int, tail: float) -> float:
    """How many times the data would bring an end of the interval to the limit, if the estimate stayed.

    An end x of a score interval solves (x - estimate)² = variance(x) / n. The two ends give that variance as
    a straight line in x, so this also holds near the end of a range, where the interval is lopsided.
    """
    gap = abs(effect.estimate - check.null)
    reaches = effect.estimate - effect.low, effect.high - effect.estimate
    towards, away = reaches if effect.estimate > check.null else reaches[::-1]
    if not gap > 0:
        return math.inf
    if math.isinf(towards):  # A quantile's end is open until some value is sure to lie beyond it.
        level = check.quantile or 0.5
        return max(math.log(tail) / math.log(max(level, 1 - level)) / labeled, 1.0)
    away = away if math.isfinite(away) else towards
    return max((towards * away + (towards - away) * gap) / gap**2, 1.0)


def _why_out_of_reach(check: Check, table: Table) -> str:
    if check.limit is None:
        return "margin" if check.margin else "better" if check.must_be == "better" else "no margin"
    if check.limit not in (table.options.bounds or ()):
        return "limit"
    # Only a list of single responses, all with values, can be known to have no exception.
    is_list = table.items_labeled()[0] == table.count("model").total() and not table.asked.sequential
    return "perfect, or these" if is_list else "perfect"
