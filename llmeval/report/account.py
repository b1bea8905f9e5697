"""Which rows count, as every command sorts them."""

from operator import attrgetter

import numpy as np

from llmeval.report.elements import Block, Bullets, Facts, Grid, Section
from llmeval.report.figures import Units
from llmeval.report.findings import Findings
from llmeval.rows import missing_notes, n_missing


def cautions(findings: Findings) -> list[str]:
    """The gist, for the top of a page where no test's own notes give it."""
    if findings.opened is None:
        return []
    missing = n_missing(findings.opened)
    note = f"Failed requests and skipped labels, {missing:,} in all, count at their worst."
    return [*findings.opened.left_out, *[note] * bool(missing)]


def account(findings: Findings, units: Units) -> Section | None:
    opened = findings.opened
    # An experiment's status has its own account, of all traffic.
    if opened is None or findings.live:
        return None
    better = "Higher" if opened.asked.higher_is_better else "Lower"
    together = "" if opened.unit == "item" else f" Rows with the same {opened.unit} count as one."
    facts = [
        (f"The {units.noun}", f"The column “{opened.metric}”. {better} values count as better."),
        ("One independent draw", f"Each {opened.unit}.{together}"),
    ]
    counts = {
        "Responses": opened.count("model"),
        "Labeled": opened.count("model", where=lambda part: ~np.isnan(part.rows.labels) & ~part.failed),
        "Failed": opened.count("model", where=attrgetter("failed")),
        "Skipped": opened.count("model", where=attrgetter("skipped")),
    }
    blocks: list[Block] = [Facts(facts)]
    if models := [it for it in opened.models if counts["Failed"][it,] or counts["Skipped"][it,]]:
        columns = {title: [f"{count[it,]:,}" for it in models] for title, count in counts.items()}
        blocks.append(Grid.of({"Model": models, **columns}))
    else:
        facts.append(("Missing values", "No request failed, and no label was skipped."))
    notes = [*opened.left_out, *missing_notes(opened)]
    return Section("Which rows count", [*blocks, Bullets(notes)], background=True)
