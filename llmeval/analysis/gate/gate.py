"""One verdict from several checks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pandas as pd

from llmeval.analysis.gate.choice import best_of, pointer_to_the_choice
from llmeval.analysis.gate.commands import Commands
from llmeval.analysis.gate.decision import WORST_FIRST, Decision, subject_of
from llmeval.analysis.gate.needs import Need, needs_of
from llmeval.analysis.gate.steps import steps_for
from llmeval.analysis.slices import Slice, on_slice, uncompared_note
from llmeval.arrays import Bounds
from llmeval.checks.check import Check, Checks, columns_of, read_checks
from llmeval.checks.effect import Effect, Looks, Outcome
from llmeval.checks.evaluate import SILENCED_ALARM, evaluate
from llmeval.checks.of_model import table_for_model
from llmeval.checks.of_table import measurable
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
    judge_offer,
    n_missing,
    per_item,
    require_model,
    split_by,
)
from llmeval.scores.clean import stray_labels
from llmeval.scores.directions import FAILURE_RATE
from llmeval.scores.schema import SETTINGS, folded, is_judge_name, standard_name
from llmeval.scores.unfinished import require_finished
from llmeval.stats.estimator import MIN_LABELED
from llmeval.stats.options import Blanks, Failures, MeanOver, Population
from llmeval.text import listing


def gate(
    table: ScoreTable,
    baseline: str | None = None,
    candidate: str | Sequence[str] | None = None,
    checks: Checks | None = None,
    *,
    alpha: float = 0.05,
    sequential: bool = False,
    failures: Failures | None = None,
    blanks: Blanks | None = None,
    mean_over: MeanOver | None = None,
    bounds: Bounds | None = None,
    population: Population = "infinite",
    macro: bool = False,
    seed: int = 0,
) -> Decision:
    """Decide whether the candidate may ship, by a list of checks that must all pass.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it, with the columns that the checks name.
    baseline : str or None
        The model in use. Checks with `at_least` or `at_most` need none.
    candidate : str or list of str, optional
        The new model; or several, of which the best is gated, with the choice among them allowed for. A
        table's only model need not be named.
    checks : list of dict, or path of a TOML file of [[check]] tables, optional
        By default, those in the llmeval.toml of the table's project. Each may have these keys:

        - `metric`: the column, "label" by default. It may have values on some rows or all, and gets its own
          calibration from the judges. "failed" is the share of requests that failed.
        - `at_least` or `at_most`: a limit for the candidate's own value, in the metric's units. It gives the
          direction, and takes no margin. Without one, the check is about the change from the baseline.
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
    population : {"infinite", "finite"}, default "infinite"
        Whether the checks of means are about items like these, or about exactly these items.
    macro : bool, default False
        Count each task the same, and not each item.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    Decision
        The `verdict`, which is "pass", "fail" or "undecided", the `candidate` that it is about, and a
        table of the `checks`. In a test, call its `require()`.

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
    >>> gate(rows, None, "new", [{"at_least": 0.9}, {"metric": "cost", "at_most": 3}]).verdict
    'pass'
    """
    require_finished(table)
    return decide(table, checks, AnalysisOptions.among(locals() | {"candidate": None}), candidate)[0]


def decide(
    source: ScoreTable,
    checks: Checks | None,
    options: AnalysisOptions,
    candidate: str | Sequence[str] | None,
    commands: Commands | None = None,
) -> tuple[Decision, Sequence[Check]]:
    """`gate`, and its checks as they were read. A caller that has read the files passes their `commands`."""
    commands = commands or Commands.of(source)
    if hasattr(candidate, "columns"):
        raise InputError("candidate is a model's name. To compare two tables, pass them in one list.")
    several = isinstance(candidate, Iterable) and not isinstance(candidate, str)
    named = [] if candidate is None else list(candidate) if several else [candidate]
    candidates = list(dict.fromkeys(map(str, named)))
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
    written = read_checks(checks, declared.direction, limits=True)
    checks = [_on_column(check, declared, source) for check in written]
    by = list(dict.fromkeys(standard_name(check.by) for check in checks if check.by))
    if "model" in by:
        raise InputError("by takes a column that describes the items, such as their category.")
    read = ReadTable.of(source, options, by, [check.metric for check in checks], views=True, compares=True)
    candidates = _candidates(read, checks, options.baseline, candidates)
    decisions = [
        _decision(read, checks, replace(options, candidate=name), len(candidates), commands)
        for name in candidates
    ]
    if len(decisions) > 1:
        return best_of(decisions, checks), checks
    [decision] = decisions
    return replace(decision, notes=(*decision.notes, *pointer_to_the_choice(read, decision, checks))), checks


def _candidates(
    read: ReadTable, checks: Sequence[Check], baseline: str | None, named: list[str]
) -> list[str]:
    """The models to gate, once it is seen that the checks have all the models that they need."""
    if baseline is None and (changes := [check.title for check in checks if check.limit is None]):
        raise InputError(
            f"A gate must know which model is new to measure a change in {listing(changes)}. Give --baseline "
            "and --candidate, or give each check a limit with at_least or at_most."
        )
    if not named and (baseline is not None or len(read.models) > 1):
        models = ", ".join(read.models)
        raise InputError(f"A gate must know which model is new. Give --candidate. The models are: {models}.")
    for name in (baseline, *named):
        require_model(None if name is None else str(name), read.models)
    return named or read.models


def _on_column(check: Check, declared: Declared, source: ScoreTable) -> Check:
    """The check on the column `label`, if it names the column that has become that.

    A judge's column keeps its name there, so that nobody takes it for labels.
    """
    if check.metric == "label" and is_judge_name(standard_name(declared.label)):
        return replace(check, name=replace(check, metric=declared.label).title)
    columns = set(map(folded, getattr(source, "columns", ())))
    if folded(check.metric) != folded(declared.label) or folded(check.metric) in columns:
        return check
    return replace(check, metric="label", name=check.title)


def _decision(
    read: ReadTable, checks: Sequence[Check], options: AnalysisOptions, n_candidates: int, commands: Commands
) -> Decision:
    baseline, candidate = None if options.baseline is None else str(options.baseline), str(options.candidate)

    @cache
    def readings_of(metric: str, compared: bool) -> Readings:
        if compared:
            return Readings.of(read.table(options, metric))
        return Readings.of(table_for_model(read, options, metric), compared=False)

    opened = [readings_of(check.metric, check.limit is None) for check in checks]
    wholes = [_for_check(readings, check) for readings, check in zip(opened, checks, strict=True)]
    if options.sequential:
        _require_ranges(checks, [whole.first for whole in wholes])
    splits = [_slices(check, whole) for check, whole in zip(checks, wholes, strict=True)]
    n_alarms = sum(len(slices) for check, (slices, _) in zip(checks, splits, strict=True) if check.is_alarm)
    looks, records, remarks = Looks(options.alpha, options.sequential), [], []
    needs: dict[str, list[tuple[str, Need]]] = {outcome: [] for outcome in WORST_FIRST}
    account = Account(wholes[0].first.unit, design=account_of(wholes[0].first).design)
    for number, (check, whole, (slices, notes)) in enumerate(zip(checks, wholes, splits, strict=True), 1):
        # Any slice may fail, so a failure gets a share of alpha. So does a pass, which any candidate may get.
        to_fail = looks.shared_by(n_alarms if check.is_alarm else max(len(slices), n_candidates))
        to_pass = to_fail if check.is_alarm else looks.shared_by(n_candidates)
        found = [_evaluated(check, value, rows, to_pass, to_fail) for value, rows in slices.items()]
        own_records = _records(number, check, found)
        records += sorted(own_records, key=partial(_badness, check))
        n_rows = opened[number - 1].first.count("model").total()
        for record, piece in zip(own_records, found, strict=True):
            own_needs = _needs(check, record["verdict"], piece, n_rows, to_pass)
            needs[record["verdict"]] += [(subject_of(record), need) for need in own_needs]
        own = found[0].result.account if found[0].result and not check.by else _account_of(check, whole)
        account = account.noting(own.findings)
        remarks += [(check.title, own.design.worded(note)) for note in (*_notes(check, own, found), *notes)]
    rows = pd.DataFrame(records)
    verdict: Any = min(rows["verdict"], key=WORST_FIRST.index)
    said = _said_once(remarks, {check.title for check in checks})
    steps = steps_for(needs[verdict], commands, baseline, candidate)
    return Decision(
        verdict, rows, baseline, candidate, options.alpha, options.sequential, said, account, steps
    )


def _needs(check: Check, outcome: Outcome, found: Slice[Effect], n_rows: int, looks: Looks) -> list[Need]:
    rows = found.rows.map(lambda table: table.having("model", _models(check, table)))

    def again(readings: Readings) -> Effect | None:
        return _on_slice(check, found.value, readings, looks).result

    if outcome == "undecided":
        return list(needs_of(check, replace(found, rows=rows), n_rows, again))
    # `diff` lists what the labels and the judges hold against the candidate, and knows no other metric.
    is_listed = check.limit is None and (check.metric == "label" or rows.first.asked.design.judge)
    return [Need("read")] if outcome == "fail" and is_listed else []


def _models(check: Check, table: Table) -> tuple[str, ...]:
    """The models that the check is about, with the candidate last."""
    return hypothesis_of(table).models if check.limit is None else (str(table.asked.candidate),)


def _slices(check: Check, whole: Readings) -> tuple[dict[object, Readings], list[str]]:
    if check.by is None:
        return {None: whole}, []
    models = _models(check, whole.first)
    return split_by(
        whole.map(lambda table: table.having("model", models)), standard_name(check.by), models[0]
    )


def _for_check(readings: Readings, check: Check) -> Readings:
    """The readings with the check's own range and direction, once the check is seen to fit them."""
    if check.limit is not None:
        readings = readings.map(lambda table: table.having("model", _models(check, table)))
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
        unchecked = check.metric != "label" and not table.automatic and not table.asked.bounds
        if unchecked and len(stray := stray_labels(table.labels_seen)):
            raise InputError(
                f"{stray[0]:g} stands apart from the other values of {check.metric}. If it is a slip or "
                "means no value, correct it. If it is on the scale, give the check bounds = [LOW, HIGH]."
            )
        if check.limit is None:
            hypothesis = replace(hypothesis_of(table), margin=check.margin)
            if table.options.bounds and not check.relative:
                hypothesis.require_margin_within(*table.options.bounds)
        elif table.options.bounds and len(table.labels_seen):
            _require_limit_within(check, *table.options.bounds)
        if table.asked.k:
            per_item(table)
    except InputError as error:
        raise InputError(f"The check on {check.title}: {error}") from None
    return readings


def _require_limit_within(check: Check, low: float, high: float) -> None:
    if not low <= check.null <= high or check.null == (high if check.lower_is_better else low):
        raise InputError(
            f'Its values run from {low:g} to {high:g}, so "{check.requirement}" tells no two models apart. '
            "Give the limit in the metric's units, as 0.9 for 90%, or give the check bounds = [LOW, HIGH]."
        )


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
    found = _on_slice(check, value, rows, to_pass)
    if to_fail != to_pass and _outcome(check, found) == "fail":
        return _on_slice(check, value, rows, to_fail)
    return found


def _on_slice(check: Check, value: object, rows: Readings, looks: Looks) -> Slice[Effect]:
    def effect(own: Readings) -> Effect:
        return evaluate(check, measurable(check, own), looks)

    if check.limit is None:
        return on_slice(effect, value, rows)
    # With the range seen as its bounds, any small slice would meet a limit beyond that range. So only many
    # values that are all equal, such as a fixed price, get those bounds.
    if check.quantile is None and rows.first.items_labeled()[0] >= MIN_LABELED:
        return replace(on_slice(effect, None, rows), value=value)
    try:
        return Slice(value, rows, effect(rows))
    except InputError as error:
        return Slice(value, rows, None, str(error))


def _outcome(check: Check, found: Slice[Effect]) -> Outcome:
    """The slice's outcome. A small slice that cannot be compared passes an alarm."""
    if found.result:
        return found.result.outcome
    passed_over = check.is_alarm and check.by and not _could_hide_harm(check, found.rows.first)
    return "pass" if passed_over else "undecided"


def _account_of(check: Check, readings: Readings) -> Account:
    """The account of rows that were measured slice by slice, or not at all."""
    doubts = (replace(finding, second_reading=True) for finding, _ in readings.others)
    table = readings.first.having("model", _models(check, readings.first))
    return (account_of(table) if check.limit is None else measurable(check, readings).account).noting(doubts)


def _could_hide_harm(check: Check, table: Table) -> bool:
    """Whether a slice that cannot be compared has enough labels or missing rows to hide a loss."""
    answered = table.count("model", where=lambda part: ~part.failed)
    unanswered = 0 if answered[_models(check, table)[-1],] else answered.total()
    return max(n_missing(table), table.items_labeled()[0], unanswered) >= MIN_LABELED


def _records(number: int, check: Check, found: Sequence[Slice[Effect]]) -> list[dict[str, Any]]:
    nothing_compared = all(piece.result is None for piece in found)
    design = found[0].rows.first.asked.design
    counts = [
        piece.result.n_labeled if piece.result else piece.rows.first.items_labeled()[0] for piece in found
    ]
    return [
        {
            "check": number,
            "name": check.title,
            "required": check.requirement,
            "metric": check.metric,
            "by": check.by,
            "slice": piece.value,
            **{name: getattr(piece.result, name, math.nan) for name in ("estimate", "low", "high")},
            "relative": check.relative,
            "limit": math.nan if check.limit is None else check.limit,
            "verdict": "undecided" if nothing_compared else _outcome(check, piece),
            "n_labeled": 0 if design.judge else count,
            "note": design.worded(" ".join(piece.result.notes) if piece.result else piece.refusal),
            "judge": design.judge is not None,
            "n_judged": count if design.judge else 0,
        }
        for piece, count in zip(found, counts, strict=True)
    ]


def _badness(check: Check, record: dict[str, Any]) -> tuple[int, float]:
    gain = record["estimate"] * (-1 if check.lower_is_better else 1)
    return WORST_FIRST.index(record["verdict"]), math.inf if math.isnan(gain) else gain


def _notes(check: Check, account: Account, found: Sequence[Slice[Effect]]) -> Iterator[str]:
    yield from (finding.action for finding in account.findings)
    if check.metric == "label" and (offer := judge_offer(found[0].rows.first)):
        yield offer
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
