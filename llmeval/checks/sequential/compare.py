"""The sequential tests of a table, which assume nothing about the judges."""

from dataclasses import replace

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds, Ints
from llmeval.betting.replay import replay
from llmeval.checks.effect import Measurement
from llmeval.checks.sequential.evidence import METHOD, Evidence, label_bounds
from llmeval.checks.sequential.samples import Term, term_beyond, terms_of
from llmeval.errors import InputError
from llmeval.rows import Coded, Hypothesis, Pair, Table, uneven_labels
from llmeval.sampling.series import Parts
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import ROW_KEY
from llmeval.text import counted

# The stakes must allow for the largest unit, which starts to tell once it is this many times the average.
_HEAVY = 4


def compare_sequentially(pair: Pair) -> Measurement:
    """Replay two models' rows as block bets in a seeded random order.

    A table's order cannot be trusted and its user may rerun this as it grows, so the verdict, interval and
    p-value all come from the final wealth. `first_crossing` and `path` only describe the replay.
    """
    hypothesis, bounds = pair.hypothesis, label_bounds(pair.hypothesis)
    table = _in_order_of_ids(pair.common, pair.frame, bounds)
    n_labels = int(np.sum(~np.isnan(table.whole.rows.labels)))
    labeled = table.count("model", where=lambda part: ~np.isnan(part.rows.labels))
    if bare := [model for model in pair.models if not labeled[model,]]:
        raise InputError(f"{bare[0]} has no labels on the items compared. Draw some with `llmeval select`.")
    terms, together = terms_of(replace(pair, common=table), bounds)
    bets, scale, steps = replay([term.sample for term in terms], together, pair.options.seed)

    labels, n_counted = _labels_counted(table.whole, terms, steps)
    evidence = Evidence(bets, hypothesis, scale)
    path = evidence.path(labels, np.ones(len(labels), bool)).reset_index(drop=True)
    estimate, low, high = path[["estimate", "low", "high"]].iloc[-1].tolist()
    notes = []
    if unused := n_labels - n_counted:
        notes.append(
            f"Not counted: {counted(unused, 'label')}, since the other model has none on their items."
        )
    verdict, first_crossing = hypothesis.verdict_for(low, high), evidence.first_crossing(labels)
    if first_crossing and verdict == "inconclusive":
        notes.append("The evidence has fallen since. Only that of all the labels counts.")
    sizes = terms[0].sample.mass
    if verdict == "inconclusive" and table.unit != "item" and sizes.max() > _HEAVY * sizes.mean():
        notes.append(
            f"One {table.unit} has {sizes.max() / sizes.sum():.1%} of the rows, which slows this test. To "
            "ask about the average one in place of the average item, pass --mean-over units."
        )
    return Measurement(
        estimate=estimate,
        low=low,
        high=high,
        p_value=evidence.wealth.final_p_value,
        e_value=evidence.wealth.e_value,
        first_crossing=first_crossing,
        method=METHOD,
        paired=pair.paired,
        n_labeled=int(labels.sum()),
        n_unlabeled=table.items_labeled()[1] - int(labels.sum()),
        judges=tuple(sorted({judge for term in terms for judge in term.group.judges})),
        findings=uneven_labels([term.chances for term in terms], n_labels),
        notes=tuple(notes),
        path=path,
    )


def mean_sequentially(table: Table, limit: float) -> Measurement:
    """The mean of a table's only model, by the same replay: of bets on how far it lies from the `limit`."""
    if table.frame is None:
        raise InputError("A sequential test needs the table on one machine. Pass a file or a DataFrame.")
    options = table.options
    hypothesis = Hypothesis(baseline="limit", candidate="model", alpha=options.alpha, bounds=options.bounds)
    bounds = label_bounds(hypothesis)
    table = _in_order_of_ids(table, table.frame.take(table.whole.position), bounds)
    term = term_beyond(table, limit, bounds)
    bets, scale, _ = replay([term.sample], False, options.seed)
    evidence = Evidence(bets, hypothesis, scale)
    low, high = (limit + evidence.ends(np.array([evidence.n_steps]))[:, 0]).clip(*bounds).tolist()
    labeled, items = table.items_labeled()
    return Measurement(
        estimate=min(max(limit + evidence.estimate(), low), high),
        low=low,
        high=high,
        p_value=evidence.wealth.final_p_value,
        e_value=evidence.wealth.e_value,
        method=METHOD,
        n_labeled=labeled,
        n_unlabeled=items - labeled,
        judges=term.group.judges,
        findings=uneven_labels([term.chances], term.group.n_labeled),
    )


def _in_order_of_ids(table: Table, frame: pd.DataFrame, bounds: Bounds) -> Table:
    """The rows of `frame`, checked, and numbered in an order that does not depend on the file's."""
    coded = table.whole
    rows = coded.rows
    if (outside := (rows.labels < bounds[0]) | (rows.labels > bounds[1])).any():
        raise InputError(
            f"The label {rows.labels[outside][0]:g} ({describe_row(frame, int(outside.argmax()))}) lies "
            f"outside {bounds[0]:g} to {bounds[1]:g}. A sequential comparison never infers the range: give "
            "it with --bounds LOW HIGH."
        )
    if rows.label_prob is not None and pd.Series(rows.label_prob).nunique() <= 1:
        rows = replace(rows, label_prob=None)
    if rows.label_prob is not None and (blank := ~(rows.label_prob > 0)).any():
        raise InputError(
            f"label_prob is empty or 0 for {describe_row(frame, int(blank.argmax()))}. A sequential "
            "comparison needs every row's chance of being labeled, above 0, also where it was not drawn. "
            "Fill it in, or label a round of `llmeval select`, which does."
        )
    coded = replace(coded, rows=rows)
    if "item" in frame:
        coded = coded[
            np.lexsort([frame[key].factorize(sort=True)[0] for key in ROW_KEY[::-1] if key in frame])
        ]
    item, unit = (pd.factorize(codes)[0] for codes in (coded.item, coded.rows.units))
    return replace(table, parts=Parts([replace(coded, item=item, rows=replace(coded.rows, unit=unit))]))


def _labels_counted(coded: Coded, terms: list[Term], steps: list[Ints]) -> tuple[Ints, int]:
    """The labeled items in each step, and the labeled rows in all."""
    unit = coded.rows.units
    step_of_unit = np.full(unit.max() + 1, -1)
    for term, step in zip(terms, steps, strict=True):
        step_of_unit[term.units[term.sample.labeled]] = step[term.sample.labeled]
    used = ~np.isnan(coded.rows.labels) & (step_of_unit[unit] >= 0)
    first = np.unique(coded.item[used], return_index=True)[1]
    return np.bincount(step_of_unit[unit[used][first]], minlength=steps[0].max() + 1), int(used.sum())
