"""The items that got worse, and those with a change that their responses hide, as `diff` lists them."""

from typing import Any

from llmeval.analysis.diff import SIDES, Listing, changes_in, sides_of
from llmeval.analysis.excerpts import further_texts
from llmeval.errors import InputError
from llmeval.report.elements import Block, Grid, Paragraph, Quotation, Section
from llmeval.report.findings import Findings
from llmeval.report.quoting import Texts, item_texts, pair_texts, present
from llmeval.scores.schema import KNOWN_LABEL
from llmeval.scores.stopped import stopped_early
from llmeval.scores.transcripts import attached_columns
from llmeval.text import counted


def changed_items(findings: Findings, most: int) -> list[Section | None]:
    table = findings.table
    if findings.pair is None or "item" not in table:
        return []
    if not attached_columns(table.columns) and not further_texts(table):
        # Only labels show that an item got worse, and most items of a large table have none.
        labeled = table.filter(["label", KNOWN_LABEL]).notna().any(axis=1)
        if not (wanted := table["item"].isin(table["item"][labeled].unique())).all():
            table = table[wanted]
    try:
        found = changes_in(table, findings.options, quoted=most)
    except InputError:
        return []
    return [_losses(findings, found, most), _hidden_changes(findings, found, most)]


def _losses(findings: Findings, found: Listing, most: int) -> Section | None:
    rows = found.changes.rows
    worse = rows[rows["change"] == "worse"]
    if worse.empty:
        return None
    value = "judge's score" if findings.account.design.judge else "label"
    story = (
        f"Where both models have a {value}, the candidate did worse on {counted(len(worse), 'item')} and "
        f"better on {(rows['change'] == 'better').sum():,}. Single items prove nothing, but can show why."
    )
    if stopped_early(findings.table):
        story += " The draws favoured items on which the models were likely to differ."
    if 0 < most < len(worse):
        story += " These fell most."
    chosen = [present(row) for row in worse.head(most).to_dict("records")]
    lines = [[_place(row), *(f"{row[f'{side}_label']:.4g}" for side in SIDES)] for row in chosen]
    blocks: list[Block] = (
        [Grid(["Item", f"Baseline's {value}", f"Candidate's {value}"], lines)] if lines else []
    )
    if any(_texts(row, found) for row in chosen):
        blocks = [
            Quotation(
                f"Item {place}", f"{value.capitalize()}s: baseline {old}, candidate {new}", _texts(row, found)
            )
            for row, (place, old, new) in zip(chosen, lines, strict=True)
        ]
    return Section("What got worse", [Paragraph(story + _pointer(findings)), *blocks], background=True)


def _hidden_changes(findings: Findings, found: Listing, most: int) -> Section | None:
    if not found.hidden_notes:
        return None
    story = " ".join([*found.hidden_notes, "That alone does not say which model is better."])
    rows = found.changes.rows[found.hidden]
    chosen = map(present, rows[rows["change"] == "changed"].head(most).to_dict("records"))
    blocks = [
        Quotation(f"Item {_place(row)}", f"Differs in: {row['differs_in']}", _texts(row, found))
        for row in chosen
    ]
    return Section("What changed besides the responses", [Paragraph(story + _pointer(findings)), *blocks])


def _pointer(findings: Findings) -> str:
    return "" if findings.live else " The command llmeval diff lists them all."


def _place(row: dict[str, Any]) -> str:
    return f"{row['item']} of {row['task']}" if "task" in row else str(row["item"])


def _texts(row: dict[str, Any], found: Listing) -> Texts:
    old, new = sides_of(row)
    return item_texts(row) + pair_texts(old, new, found.shown)
