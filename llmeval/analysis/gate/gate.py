"""One verdict from several checks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.gate.change import Change, change_in
from llmeval.analysis.gate.decision import Decision, Outcome
from llmeval.analysis.slices import Slice, on_slice, sliced_by_item, split_by, uncompared_note
from llmeval.arrays import Bounds
from llmeval.checks.check import Check, Checks, read_checks
from llmeval.errors import InputError
from llmeval.read import read_scores
from llmeval.rows import (
    FAILURE_RATE,
    RESOURCES,
    AnalysisOptions,
    Coded,
    ScoreTable,
    Table,
    hypothesis_of,
    is_automatic,
    measuring,
    missing_notes,
    n_missing,
    open_table,
    per_item,
)
from llmeval.scores.clean import stray_labels
from llmeval.scores.schema import is_judge_name, standard_name
from llmeval.stats.estimator import MIN_LABELED
from llmeval.stats.options import Failures
from llmeval.text import listing

# A column that never comes nearer to 1 than this holds small amounts, such as dollars, and not rates.
_SMALL = 0.1
_WORST_FIRST = ("fail", "undecided", "pass")


def gate(
    table: ScoreTable,
    baseline: str,
    candidate: str,
    checks: Checks,
    *,
    alpha: float = 0.05,
    sequential: bool = False,
    failures: Failures = "unknown",
    bounds: Bounds | None = None,
    macro: bool = False,
    seed: int = 0,
) -> Decision:
    """Decide whether the candidate may replace the baseline, by a list of checks that must all pass.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it, with the columns that the checks name.
    baseline, candidate : str
        The model in use, and the new one.
    checks : list of dict, or path of a TOML file of [[check]] tables
        Each may have these keys:

        - `metric`: the column, "label" by default. It may have values on some rows or all, and gets its own
          calibration from the judges. "failed" is the share of requests that failed.
        - `must_be`: "not worse" (the default) and "better" pass once they are shown. "not shown worse" is an
          alarm, which passes unless harm is shown.
        - `margin`: the loss that you accept, in the metric's units, or as a share of the baseline: "10%".
        - `lower_is_better`: by default True for failed, cost, latency and token counts, and else False.
          It must be given for a name that only suggests a harm, such as "latency_ms" or "toxicity".
        - `quantile`, `pass_at` or `pass_all`: measure that quantile, pass@k or pass^k in place of the mean.
        - `by`: make the check within each value of this column.
        - `bounds`: the metric's range. `name`: what to call the check.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    sequential : bool, default False
        Use tests that stay valid however often you look. They cannot check a quantile, or a metric whose
        range is neither 0 to 1 nor given.
    failures : {"unknown", "wrong", "ignore"}, default "unknown"
        How failed requests count: at their worst for each end of an interval, as the worst value, or not.
    bounds : (float, float), optional
        The range of the column `label`.
    macro : bool, default False
        Count each task the same, and not each item.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    Decision
        The `verdict`, which is "pass", "fail" or "undecided", and a table of the `checks`.

    Raises
    ------
    InputError
        If the table or a check cannot be used. Too few labels are no error: the check is undecided.

    Notes
    -----
    The gate passes only if every check does, so a candidate that truly misses one passes no more often than
    that check alone would let it, and the checks need no correction for their number. Any alarm can fail the
    gate, so each of m alarm slices is tested at alpha / m.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": [*range(40)] * 2, "model": ["old"] * 40 + ["new"] * 40})
    >>> rows = rows.assign(label=[0] * 15 + [1] * 65, cost=[1, 2] * 20 + [2, 3] * 20)
    >>> decision = gate(rows, "old", "new", [{"must_be": "better"}, {"metric": "cost", "margin": "10%"}])
    >>> decision.verdict, decision.checks["verdict"].tolist()
    ('fail', ['pass', 'fail'])
    """
    return decide(table, read_checks(checks), AnalysisOptions.among(locals()))


def columns_of(checks: Sequence[Check]) -> list[str]:
    """The columns that a table must be read with."""
    return [name for check in checks for name in (check.metric, check.by) if name]


def decide(source: ScoreTable, checks: Sequence[Check], options: AnalysisOptions) -> Decision:
    """`gate`, for checks that have been read."""
    if options.baseline is None or options.candidate is None:
        raise InputError("A gate must know which model is new. Give --baseline and --candidate.")
    if not checks:
        raise InputError("A gate needs at least one check.")
    by = list(dict.fromkeys(standard_name(check.by) for check in checks if check.by))
    if "model" in by:
        raise InputError("by takes a column that describes the items, such as their category.")
    if not hasattr(source, "npartitions") and not isinstance(source, pd.DataFrame):
        keep = [*columns_of(checks), *options.covariates, "response_digest"]
        source = read_scores(source, bounds=options.bounds, keep=keep, apart=True)
    if FAILURE_RATE in columns_of(checks) and FAILURE_RATE in getattr(source, "columns", ()):
        raise InputError(
            "The metric failed is the share of rows whose status is failed, but the table also has a column "
            "of that name. Rename the column."
        )
    opened = open_table(source, options, by, [check.metric for check in checks], views=True)
    models = hypothesis_of(opened).models
    table_of = cache(partial(_measuring, opened, models))
    tables = [_asking(table_of(check.metric), check) for check in checks]
    if options.sequential:
        _require_sequential(checks, tables)
    tables = [
        sliced_by_item(table, standard_name(check.by), models[0]) if check.by else table
        for check, table in zip(checks, tables, strict=True)
    ]
    slices = [
        split_by(table, standard_name(check.by)) if check.by else [(None, table)]
        for check, table in zip(checks, tables, strict=True)
    ]
    n_alarms = sum(len(own) for check, own in zip(checks, slices, strict=True) if check.is_alarm)
    records, remarks = [], []
    for number, (check, table, own) in enumerate(zip(checks, tables, slices, strict=True), 1):
        found = [_run(check, *it, n_alarms if check.is_alarm else len(own)) for it in own]
        records += _records(number, check, found)
        remarks += [(check.title, note) for note in _notes(check, table, found)]
    rows = pd.DataFrame(records)
    verdict: Any = min(rows["verdict"], key=_WORST_FIRST.index)
    notes = _said_once(remarks, {check.title for check in checks})
    return Decision(verdict, rows, *models, options.alpha, options.sequential, notes)


def _measuring(opened: Table, models: tuple[str, str], metric: str) -> Table:
    """The two models' rows with `metric` as the label, and without the columns that it has no use for."""
    table = measuring(opened, metric)
    small = 0 < table.label_range[1] < _SMALL and metric != "label" and not is_judge_name(metric)
    table = replace(table, open_scale=small or metric.casefold() in RESOURCES)
    waiting = table.parts.collect(lambda part: (np.isnan(part.rows.labels) & ~part.failed).any())
    judges = 0 if any(waiting) else sum(column.kind == "judge" for column in table.columns)

    def trimmed(part: Coded) -> Coded:
        return replace(part, metrics={}, rows=replace(part.rows, x=part.rows.x[:, judges:]))

    table = replace(table, parts=table.parts.map(trimmed), columns=table.columns[judges:])
    table = table.having("model", models)
    return replace(table, parts=table.parts.kept())


def _asking(table: Table, check: Check) -> Table:
    table = table.asking(
        higher_is_better=not check.lower_is_better,
        margin=0.0,  # A run's table may bring its own, and the check's is applied to the interval.
        bounds=check.bounds or table.asked.bounds,
        pass_at=check.pass_at,
        pass_all=check.pass_all,
    )
    try:
        unchecked = check.metric != "label" and not is_automatic(table.metric) and not check.bounds
        if unchecked and len(stray := stray_labels(table.labels_seen)):
            raise InputError(
                f"{stray[0]:g} stands apart from the other values of {check.metric}. If it is a slip or "
                "means no value, correct it. If it is on the scale, give the check bounds = [LOW, HIGH]."
            )
        if table.options.bounds and not check.relative:
            replace(hypothesis_of(table), margin=check.margin).require_margin_within(*table.options.bounds)
        if table.asked.k:
            per_item(table)
    except InputError as error:
        raise InputError(f"The check on {check.title}: {error}") from None
    return table


def _require_sequential(checks: Sequence[Check], tables: Sequence[Table]) -> None:
    reasons = []
    for check, table in zip(checks, tables, strict=True):
        if check.quantile is not None:
            reasons.append(f"{check.title} is a quantile; check a 0/1 column that marks values over a limit")
        elif table.asked.bounds is None and table.options.bounds != (0, 1):
            reasons.append(f"{check.title} has no known range; give the check bounds = [LOW, HIGH]")
    if reasons:
        raise InputError(
            "A sequential gate cannot make these checks. Change them, or leave out --sequential."
            + "".join(f"\n- {reason}." for reason in dict.fromkeys(reasons))
        )


def _run(check: Check, value: object, table: Table, shares: int) -> Slice[Change]:
    """Any slice may fail, so a failure gets one of the `shares` of alpha. A pass gets all of it."""
    measure, strict = partial(change_in, check), table.asking(alpha=table.asked.alpha / shares)
    if shares > 1 and not check.is_alarm:
        found = on_slice(measure, value, table)
        if _verdict(check, found) != "fail":
            return found
    return on_slice(measure, value, strict)


def _verdict(check: Check, found: Slice[Change]) -> Outcome:
    change = found.result
    if change is None:
        return "pass" if check.is_alarm and check.by and not _could_hide_harm(found.table) else "undecided"

    def gains(low: float, high: float) -> Bounds:
        return (-high, -low) if check.lower_is_better else (low, high)

    least, most = gains(change.low, change.high)
    if most < -check.margin:
        return "fail"
    if not check.is_alarm:
        return "pass" if least > -check.margin else "undecided"
    # Missing values widen an interval, and must not silence an alarm by that.
    return "undecided" if change.if_unlucky and gains(*change.if_unlucky)[1] < -check.margin else "pass"


def _could_hide_harm(table: Table) -> bool:
    """Whether a slice that cannot be compared is more than just small, or short of labels."""
    answered = table.count("model", where=lambda part: ~part.failed)
    baseline, candidate = (answered[model,] for model in hypothesis_of(table).models)
    return max(n_missing(table), table.items_labeled()[0], 0 if candidate else baseline) >= MIN_LABELED


def _records(number: int, check: Check, found: Sequence[Slice[Change]]) -> list[dict[str, Any]]:
    blind = all(it.result is None for it in found)
    records = [
        {
            "check": number,
            "name": check.title,
            "required": check.requirement,
            "metric": check.metric,
            "by": check.by,
            "slice": it.value,
            **{name: getattr(it.result, name, math.nan) for name in ("estimate", "low", "high")},
            "relative": check.relative,
            "verdict": "undecided" if blind else _verdict(check, it),
            "n_labeled": it.result.n_labeled if it.result else it.table.items_labeled()[0],
            "note": " ".join(it.result.notes) if it.result else it.refusal,
        }
        for it in found
    ]

    def badness(row: dict[str, Any]) -> tuple[int, float]:
        gain = row["estimate"] * (-1 if check.lower_is_better else 1)
        return _WORST_FIRST.index(row["verdict"]), math.inf if math.isnan(gain) else gain

    return sorted(records, key=badness)


def _notes(check: Check, table: Table, found: Sequence[Slice[Change]]) -> Iterator[str]:
    if is_judge_name(standard_name(check.metric)):
        yield "This measures the judge's opinion, which no labels have corrected."
    yield from table.left_out
    if table.unit != "item":
        yield f"Rows with the same {table.unit} count as one draw."
    if any(table.parts.collect(lambda part: (part.failed | part.skipped).any())):
        yield from missing_notes(table)
    if check.by is None:
        yield from found[0].result.notes if found[0].result else [found[0].refusal]
    elif blind := [(it.value, it.refusal) for it in found if it.result is None]:
        yield uncompared_note(check.by, blind)
    if check.is_alarm and any(it.result and _verdict(check, it) == "undecided" for it in found):
        yield "The missing values could hide a loss that would raise the alarm."


def _said_once(remarks: Sequence[tuple[str, str]], titles: set[str]) -> tuple[str, ...]:
    """Each note with the checks that it is about, unless that is all of several."""
    subjects: dict[str, dict[str, None]] = {}
    for title, note in remarks:
        subjects.setdefault(note, {})[title] = None
    return tuple(
        note if own.keys() == titles else f"{listing(list(own))}: {note}" for note, own in subjects.items()
    )
