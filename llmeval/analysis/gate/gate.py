"""One verdict from several checks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from llmeval.analysis.gate.choice import best_of, pointer_to_the_choice
from llmeval.analysis.gate.decision import WORST_FIRST, Decision
from llmeval.analysis.slices import Slice, on_slice, uncompared_note
from llmeval.arrays import Bounds
from llmeval.checks.check import Check, Checks, columns_of, read_checks
from llmeval.checks.effect import Effect, Looks, Outcome
from llmeval.checks.evaluate import SILENCED_ALARM, evaluate
from llmeval.checks.of_table import TablePair
from llmeval.errors import InputError
from llmeval.read import read_scores
from llmeval.rows import (
    Account,
    AnalysisOptions,
    Declared,
    Readings,
    ReadTable,
    ScoreTable,
    Table,
    account_of,
    hypothesis_of,
    is_automatic,
    n_missing,
    per_item,
    split_by,
)
from llmeval.scores.clean import stray_labels
from llmeval.scores.directions import FAILURE_RATE
from llmeval.scores.schema import SETTINGS, folded, is_judge_name, standard_name
from llmeval.stats.estimator import MIN_LABELED
from llmeval.stats.options import Blanks, Failures, MeanOver
from llmeval.text import listing


def gate(
    table: ScoreTable,
    baseline: str,
    candidate: str | Sequence[str],
    checks: Checks | None = None,
    *,
    alpha: float = 0.05,
    sequential: bool = False,
    failures: Failures | None = None,
    blanks: Blanks | None = None,
    mean_over: MeanOver | None = None,
    bounds: Bounds | None = None,
    macro: bool = False,
    seed: int = 0,
) -> Decision:
    """Decide whether the candidate may replace the baseline, by a list of checks that must all pass.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it, with the columns that the checks name.
    baseline : str
        The model in use.
    candidate : str or list of str
        The new model; or several, of which the best is gated, with the choice among them allowed for.
    checks : list of dict, or path of a TOML file of [[check]] tables, optional
        By default, those in the llmeval.toml of the table's project. Each may have these keys:

        - `metric`: the column, "label" by default. It may have values on some rows or all, and gets its own
          calibration from the judges. "failed" is the share of requests that failed.
        - `must_be`: "not worse" (the default) and "better" pass once they are shown. "not shown worse" is an
          alarm, which passes unless harm is shown.
        - `margin`: the loss that you accept, in the metric's units, or as a share of the baseline: "10%".
        - `lower_is_better`: by default as the metric was declared or asked for; else True for failed, cost,
          latency and token counts, and False for most others. It must be given for a name that only
          suggests a harm, such as "latency_ms" or "toxicity".
        - `quantile`, `pass_at` or `pass_all`: measure that quantile, pass@k or pass^k in place of the mean.
        - `by`: make the check within each value of this column.
        - `bounds`: the metric's range. `name`: what to call the check.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    sequential : bool, default False
        Use tests that stay valid however often you look. They cannot check the mean of a metric whose range
        is neither 0 to 1 nor given.
    failures : {"unknown", "wrong", "ignore"}, default "unknown"
        How failed requests count: at their worst for each end of an interval, as the worst value, or not.
    blanks : {"random", "skipped"}, optional
        Why some rows have no label: chance alone, or raters passed over them, so that they count at their
        worst. If you do not say, and something predicts which rows are blank, a verdict must hold either way.
    mean_over : {"items", "units"}, default "items"
        What counts the same in the mean: each item, or each unit such as a user, however many items it has.
    bounds : (float, float), optional
        The range of the column `label`.
    macro : bool, default False
        Count each task the same, and not each item.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    Decision
        The `verdict`, which is "pass", "fail" or "undecided", the `candidate` that it is about, and a
        table of the `checks`.

    Raises
    ------
    InputError
        If the table or a check cannot be used. Too few labels are no error: the check is undecided.

    Notes
    -----
    The gate passes only if every check does, so a candidate that truly misses one passes no more often than
    that check alone would let it, and the checks need no correction for their number. Any alarm can fail the
    gate, so each of m alarm slices is tested at alpha / m. Any of k candidates could pass by luck, so each is
    tested at alpha / k.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": [*range(40)] * 2, "model": ["old"] * 40 + ["new"] * 40})
    >>> rows = rows.assign(label=[0] * 15 + [1] * 65, cost=[1, 2] * 20 + [2, 3] * 20)
    >>> decision = gate(rows, "old", "new", [{"must_be": "better"}, {"metric": "cost", "margin": "10%"}])
    >>> decision.verdict, decision.checks["verdict"].tolist()
    ('fail', ['pass', 'fail'])
    """
    return decide(table, checks, AnalysisOptions.among(locals() | {"candidate": None}), candidate)[0]


def decide(
    source: ScoreTable, checks: Checks | None, options: AnalysisOptions, candidate: str | Sequence[str] | None
) -> tuple[Decision, Sequence[Check]]:
    """`gate`, and its checks as they were read."""
    if hasattr(candidate, "columns"):
        raise InputError("candidate is a model's name. To compare two tables, pass them in one list.")
    several = isinstance(candidate, Iterable) and not isinstance(candidate, str)
    named = [] if candidate is None else list(candidate) if several else [candidate]
    candidates = list(dict.fromkeys(map(str, named)))
    if options.baseline is None or not candidates:
        raise InputError("A gate must know which model is new. Give --baseline and --candidate.")
    if isinstance(source, pd.DataFrame) and SETTINGS in source and "design" not in source.attrs:
        source = read_scores(source, bounds=options.bounds, apart=True)  # Only its column knows its project.
    if checks is None:
        checks = Declared.at(source).checks
        # An export carries its checks.
        if not checks and not hasattr(source, "npartitions") and not isinstance(source, pd.DataFrame):
            checks = Declared.at(read_scores(source, keep=[], apart=True)).checks
    if not (columns := columns_of(checks)):
        raise InputError(
            "A gate needs at least one check. Write each under [[check]] in llmeval.toml, or give --config."
        )
    if not hasattr(source, "npartitions") and not isinstance(source, pd.DataFrame):
        keep = [*columns, *options.covariates, "response_digest"]
        source = read_scores(source, bounds=options.bounds, keep=keep, apart=True)
    if FAILURE_RATE in columns and FAILURE_RATE in getattr(source, "columns", ()):
        raise InputError(
            "The metric failed is the share of rows whose status is failed, but the table also has a column "
            "of that name. Rename the column."
        )
    declared = Declared.at(source)
    checks = [_on_column(check, declared, source) for check in read_checks(checks, declared.direction)]
    by = list(dict.fromkeys(standard_name(check.by) for check in checks if check.by))
    if "model" in by:
        raise InputError("by takes a column that describes the items, such as their category.")
    read = ReadTable.of(source, options, by, [check.metric for check in checks], views=True, compares=True)
    decisions = [
        _decision(read, checks, replace(options, candidate=name), len(candidates)) for name in candidates
    ]
    if len(decisions) > 1:
        return best_of(decisions, checks), checks
    [decision] = decisions
    return replace(decision, notes=(*decision.notes, *pointer_to_the_choice(read, decision, checks))), checks


def _on_column(check: Check, declared: Declared, source: ScoreTable) -> Check:
    """The check on the column `label`, if it names the column that has become that."""
    columns = set(map(folded, getattr(source, "columns", ())))
    if folded(check.metric) != folded(declared.label) or folded(check.metric) in columns:
        return check
    return replace(check, metric="label", name=check.title)


def _decision(
    read: ReadTable, checks: Sequence[Check], options: AnalysisOptions, n_candidates: int
) -> Decision:
    models = str(options.baseline), str(options.candidate)

    @cache
    def readings_of(metric: str) -> Readings:
        return Readings.of(read.table(options, metric))

    wholes = [_for_check(readings_of(check.metric), check) for check in checks]
    if options.sequential:
        _require_ranges(checks, [whole.first for whole in wholes])
    splits: list[tuple[dict[object, Readings], list[str]]] = [
        split_by(whole.map(lambda table: table.having("model", models)), standard_name(check.by), models[0])
        if check.by
        else ({None: whole}, [])
        for check, whole in zip(checks, wholes, strict=True)
    ]
    n_alarms = sum(len(slices) for check, (slices, _) in zip(checks, splits, strict=True) if check.is_alarm)
    looks, records, remarks = Looks(options.alpha, options.sequential), [], []
    account = Account(wholes[0].first.unit, design=account_of(wholes[0].first).design)
    for number, (check, whole, (slices, notes)) in enumerate(zip(checks, wholes, splits, strict=True), 1):
        # Any slice may fail, so a failure gets a share of alpha. So does a pass, which any candidate may get.
        to_fail = looks.shared_by(n_alarms if check.is_alarm else max(len(slices), n_candidates))
        to_pass = to_fail if check.is_alarm else looks.shared_by(n_candidates)
        found = [_evaluated(check, value, rows, to_pass, to_fail) for value, rows in slices.items()]
        records += _records(number, check, found)
        own = found[0].result.account if found[0].result and not check.by else _account_of(whole, models)
        account = account.noting(own.findings)
        remarks += [(check.title, note) for note in (*_notes(check, own, found), *notes)]
    rows = pd.DataFrame(records)
    verdict: Any = min(rows["verdict"], key=WORST_FIRST.index)
    said = _said_once(remarks, {check.title for check in checks})
    return Decision(verdict, rows, *models, options.alpha, options.sequential, said, account)


def _for_check(readings: Readings, check: Check) -> Readings:
    """The readings with the check's own range and direction, once the check is seen to fit them."""
    readings = readings.map(
        lambda table: table.asking(
            higher_is_better=not check.lower_is_better,
            bounds=check.bounds or table.asked.bounds,
            pass_at=check.pass_at,
            pass_all=check.pass_all,
        )
    )
    table = readings.first
    try:
        unchecked = check.metric != "label" and not is_automatic(table.metric) and not table.asked.bounds
        if unchecked and len(stray := stray_labels(table.labels_seen)):
            raise InputError(
                f"{stray[0]:g} stands apart from the other values of {check.metric}. If it is a slip or "
                "means no value, correct it. If it is on the scale, give the check bounds = [LOW, HIGH]."
            )
        hypothesis = replace(hypothesis_of(table), margin=check.margin)
        if table.options.bounds and not check.relative:
            hypothesis.require_margin_within(*table.options.bounds)
        if table.asked.k:
            per_item(table)
    except InputError as error:
        raise InputError(f"The check on {check.title}: {error}") from None
    return readings


def _require_ranges(checks: Sequence[Check], tables: Sequence[Table]) -> None:
    reasons = [
        f"{check.title} has no known range; give the check bounds = [LOW, HIGH]"
        for check, table in zip(checks, tables, strict=True)
        if check.quantile is None and table.asked.bounds is None and table.options.bounds != (0, 1)
    ]
    if reasons:
        raise InputError(
            "A sequential gate cannot make these checks. Change them, or leave out --sequential."
            + "".join(f"\n- {reason}." for reason in dict.fromkeys(reasons))
        )


def _evaluated(check: Check, value: object, rows: Readings, to_pass: Looks, to_fail: Looks) -> Slice[Effect]:
    found = on_slice(lambda own: evaluate(check, TablePair(own), to_pass), value, rows)
    if to_fail != to_pass and _outcome(check, found) == "fail":
        return on_slice(lambda own: evaluate(check, TablePair(own), to_fail), value, rows)
    return found


def _outcome(check: Check, found: Slice[Effect]) -> Outcome:
    """The slice's outcome. A small slice that cannot be compared passes an alarm."""
    if found.result:
        return found.result.outcome
    return "pass" if check.is_alarm and check.by and not _could_hide_harm(found.rows.first) else "undecided"


def _account_of(readings: Readings, models: tuple[str, str]) -> Account:
    """The account of rows that were measured slice by slice, or not at all."""
    doubts = (replace(finding, second_reading=True) for finding, _ in readings.others)
    return account_of(readings.first.having("model", models)).noting(doubts)


def _could_hide_harm(table: Table) -> bool:
    """Whether a slice that cannot be compared has enough labels or missing rows to hide a loss."""
    answered = table.count("model", where=lambda part: ~part.failed)
    baseline, candidate = (answered[model,] for model in hypothesis_of(table).models)
    return max(n_missing(table), table.items_labeled()[0], 0 if candidate else baseline) >= MIN_LABELED


def _records(number: int, check: Check, found: Sequence[Slice[Effect]]) -> list[dict[str, Any]]:
    nothing_compared = all(piece.result is None for piece in found)
    records = [
        {
            "check": number,
            "name": check.title,
            "required": check.requirement,
            "metric": check.metric,
            "by": check.by,
            "slice": piece.value,
            **{name: getattr(piece.result, name, math.nan) for name in ("estimate", "low", "high")},
            "relative": check.relative,
            "verdict": "undecided" if nothing_compared else _outcome(check, piece),
            "n_labeled": piece.result.n_labeled if piece.result else piece.rows.first.items_labeled()[0],
            "note": " ".join(piece.result.notes) if piece.result else piece.refusal,
        }
        for piece in found
    ]

    def badness(row: dict[str, Any]) -> tuple[int, float]:
        gain = row["estimate"] * (-1 if check.lower_is_better else 1)
        return WORST_FIRST.index(row["verdict"]), math.inf if math.isnan(gain) else gain

    return sorted(records, key=badness)


def _notes(check: Check, account: Account, found: Sequence[Slice[Effect]]) -> Iterator[str]:
    if is_judge_name(standard_name(check.metric)):
        yield "This measures the judge's opinion, which no labels have corrected."
    yield from (finding.action for finding in account.findings)
    if check.by is None:
        yield from found[0].result.notes if found[0].result else [found[0].refusal]
        return
    if refusals := [(piece.value, piece.refusal) for piece in found if piece.result is None]:
        yield uncompared_note(check.by, refusals)
    if any(piece.result and SILENCED_ALARM in piece.result.notes for piece in found):
        yield SILENCED_ALARM


def _said_once(remarks: Sequence[tuple[str, str]], titles: set[str]) -> tuple[str, ...]:
    """Each note with the checks that it is about, unless that is all of several."""
    subjects: dict[str, dict[str, None]] = {}
    for title, note in remarks:
        subjects.setdefault(note, {})[title] = None
    return tuple(
        note if own.keys() == titles else f"{listing(list(own))}: {note}" for note, own in subjects.items()
    )
