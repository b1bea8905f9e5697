"""The items that got worse, as `diff` lists them."""

from typing import Any

from llmeval.analysis.diff import SIDES, changes_in, sides_of
from llmeval.errors import InputError
from llmeval.report.elements import Block, Grid, Paragraph, Quotation, Section
from llmeval.report.findings import Findings
from llmeval.report.quoting import Texts, item_texts, pair_texts, present
from llmeval.scores.schema import KNOWN_LABEL
from llmeval.scores.stopped import stopped_early
from llmeval.text import counted


def losses(findings: Findings, most: int) -> Section | None:
    table = findings.table
    if findings.pair is None or "item" not in table:
        return None
    # Only labels show that an item got worse, and most items of a large table have none.
    labeled = table.filter(["label", KNOWN_LABEL]).notna().any(axis=1)
    if not (wanted := table["item"].isin(table["item"][labeled].unique())).all():
        table = table[wanted]
    try:
        rows = changes_in(table, findings.options, quoted=most).rows
    except InputError:
        return None
    worse = rows[rows["change"] == "worse"]
    if worse.empty:
        return None
    story = (
        f"Where both models have a label, the candidate did worse on {counted(len(worse), 'item')} and "
        f"better on {(rows['change'] == 'better').sum():,}. Single items prove nothing, but can show why."
    )
    if stopped_early(findings.table):
        story += " The draws favoured items on which the models were likely to differ."
    if 0 < most < len(worse):
        story += " These fell most."
    if not findings.live:
        story += " The command llmeval diff lists them all."
    chosen = [present(row) for row in worse.head(most).to_dict("records")]
    lines = [[_place(row), *(f"{row[f'{side}_label']:.4g}" for side in SIDES)] for row in chosen]
    blocks: list[Block] = [Grid(["Item", "Baseline's label", "Candidate's label"], lines)] if lines else []
    if any(map(_texts, chosen)):
        blocks = [
            Quotation(f"Item {place}", f"Labels: baseline {old}, candidate {new}", _texts(row))
            for row, (place, old, new) in zip(chosen, lines, strict=True)
        ]
    return Section("What got worse", [Paragraph(story), *blocks], background=True)


def _place(row: dict[str, Any]) -> str:
    return f"{row['item']} of {row['task']}" if "task" in row else str(row["item"])


def _texts(row: dict[str, Any]) -> Texts:
    return item_texts(row) + pair_texts(*sides_of(row))
