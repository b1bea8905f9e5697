"""The sequential comparison of a table, which assumes nothing about the judges."""

import numpy as np
import pandas as pd

from llmeval.analysis.comparison import Comparison, Hypothesis
from llmeval.analysis.sequential.evidence import METHOD, Evidence, label_bounds
from llmeval.analysis.sequential.samples import Arm, Arranger
from llmeval.analysis.table.coded import Coded, code_table, renumbered
from llmeval.analysis.table.pair import Pair
from llmeval.analysis.table.rounds import has_rounds
from llmeval.arrays import Ints
from llmeval.betting.replay import Sample, replay
from llmeval.errors import InputError
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import ROW_KEY, judge_columns
from llmeval.text import counted

_POSITION = "position in the file"


def compare_sequentially(pair: Pair) -> Comparison:
    """Replay two models' rows as block bets in a seeded random order.

    A table's order cannot be trusted and its user may rerun this as it grows, so the verdict, interval and
    p-value all come from the final wealth. `first_crossing` and `path` only describe the replay.
    """
    table, hypothesis, paired, seed = pair.answered_frame, pair.hypothesis, pair.paired, pair.options.seed
    _refuse_unusable(table, hypothesis)
    coded, notes = _in_order_of_ids(pair), []
    arms = [_arm(coded, name, hypothesis) for name in (hypothesis.baseline, hypothesis.candidate)]
    if not paired and "cluster" in table.columns:
        _refuse_shared_clusters(coded)
    judges = judge_columns(table)
    arranger = Arranger(arms[0], arms[1], judges, coded.levels.get("task", ["any"]), has_rounds(table))
    if paired:
        samples, together = arranger.paired()
    else:
        (samples, arms), together = arranger.unpaired(), False
    bets, scale, steps = replay(samples, together, seed)

    labels, n_rows_counted = _labels_counted(arms, samples, steps, paired)
    evidence = Evidence(bets, hypothesis, scale)
    path = evidence.path(labels, np.ones(len(labels), bool)).reset_index(drop=True)
    estimate, low, high = path[["estimate", "low", "high"]].iloc[-1].tolist()
    if unused := int(np.sum(~np.isnan(coded.rows.labels))) - n_rows_counted:
        reason = (
            "the other model has none on their items" if paired else "only one model served at their time"
        )
        notes.append(f"Not counted: {counted(unused, 'label')}, since {reason}.")
    verdict, first_crossing = hypothesis.verdict_for(low, high), evidence.first_crossing(labels)
    if first_crossing and verdict == "inconclusive":
        notes.append("That earlier peak depends on the order of the replay. Only the final e-value counts.")
    n_items = sum(int(arm.item.max()) + 1 for arm in arms[paired:])
    return Comparison(
        **vars(hypothesis),
        estimate=estimate,
        low=low,
        high=high,
        p_value=evidence.wealth.final_p_value,
        e_value=evidence.wealth.e_value,
        first_crossing=first_crossing,
        verdict=verdict,
        method=METHOD,
        paired=paired,
        n_labeled=int(labels.sum()),
        n_unlabeled=n_items - int(labels.sum()),
        judges=tuple(name for name in judges if table[name].notna().any()),
        notes=tuple(notes),
        path=path,
    )


def _refuse_unusable(table: pd.DataFrame, hypothesis: Hypothesis) -> None:
    if "weight" in table.columns and table["weight"].nunique() > 1:
        raise InputError(
            "A sequential comparison weighs all items alike, and the table has a column 'weight'. "
            "Remove it, or compare without --sequential."
        )
    low, high = label_bounds(hypothesis)
    for row in np.flatnonzero((table["label"] < low) | (table["label"] > high))[:1]:
        raise InputError(
            f"The label {table['label'].iloc[row]:g} ({describe_row(table, row)}) lies outside {low:g} to "
            f"{high:g}. A sequential comparison never infers the range: give it with --bounds LOW HIGH."
        )
    if "label_prob" in table.columns and not _labels_are_uniform(table):
        for row in np.flatnonzero(~(table["label_prob"] > 0))[:1]:
            raise InputError(
                f"label_prob is empty or 0 for {describe_row(table, row)}. A sequential comparison needs "
                "every row's chance of being labeled, above 0, also where it was not drawn. Fill it in, "
                "or label a round of `llmeval select`, which does."
            )


def _labels_are_uniform(table: pd.DataFrame) -> bool:
    """Whether the table records no chances, or the same one wherever it records any."""
    return "label_prob" not in table.columns or table["label_prob"].nunique() <= 1


def _in_order_of_ids(pair: Pair) -> Coded:
    """The rows that can be compared, in an order that does not depend on the file's."""
    common = pair.answered_frame.index.isin(pair.common.whole.position)
    table = pair.answered_frame.reset_index(drop=True)
    table = table.assign(**{_POSITION: table.index})
    if _labels_are_uniform(table):
        table = table.drop(columns="label_prob", errors="ignore")
    if "item" in table.columns:
        # Numbered once, the ids need not be hashed again to sort and to code them.
        table["item"] = table["item"].factorize(sort=True)[0]
        table = table.sort_values([name for name in ROW_KEY if name in table.columns])
    coded = code_table(table, [name for name in ("model", "task") if name in table.columns], [_POSITION])
    return coded[common[table.index]]


def _arm(coded: Coded, name: str, hypothesis: Hypothesis) -> Arm:
    own = coded[coded.having("model", [name])]
    if np.isnan(own.rows.labels).all():
        raise InputError(f"{name} has no labels on the items compared. Draw some with `llmeval select`.")
    low, high = label_bounds(hypothesis)
    return Arm(
        name=name,
        item=renumbered(own.item),
        unit=renumbered(own.rows.units),
        task=np.asarray(own.codes.get("task", np.zeros(len(own))), int),
        position=own.rows.x[:, -1],
        scores=own.rows.x[:, :-1],
        labels=(own.rows.labels - low) / (high - low),
        label_prob=own.rows.label_prob,
    )


def _refuse_shared_clusters(coded: Coded) -> None:
    units, first = coded.rows.units, coded.codes["model"] == coded.codes["model"][0]
    if np.isin(units[first], units[~first]).any():
        raise InputError(
            "The models answered different items of the same clusters, which a sequential comparison cannot "
            "treat as paired or as independent. Use the cluster as the item, or compare without --sequential."
        )


def _labels_counted(
    arms: list[Arm], samples: list[Sample], steps: list[Ints], paired: bool
) -> tuple[Ints, int]:
    """The labeled items in each step, and the labeled rows in all."""
    known = [~np.isnan(sample.values) for sample in samples]
    if len(samples) == 1:  # Its parts are items, where two samples have rows.
        known, steps = [known[0][arm.item] for arm in arms], steps * 2
    by_step = np.zeros(steps[0].max() + 1, int)
    counted_already = np.zeros(max(arm.item.max() for arm in arms) + 1, bool)
    for arm, step, rows in zip(arms, steps, known, strict=True):
        rows = rows & ~counted_already[arm.item]
        items, first = np.unique(arm.item[rows], return_index=True)
        by_step += np.bincount(step[arm.unit[rows][first]], minlength=len(by_step))
        counted_already[items] = paired
    return by_step, int(sum(rows.sum() for rows in known))
