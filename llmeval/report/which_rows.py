"""Which rows count, as every command sorts them."""

from operator import attrgetter

import numpy as np

from llmeval.report.elements import Block, Bullets, Grid, NamedValues, Section
from llmeval.report.figures import Units
from llmeval.report.findings import Findings
from llmeval.rows import n_missing

_SHOWN_ELSEWHERE = ("unit", "failed requests", "skipped labels")


def other_findings(findings: Findings) -> list[str]:
    """What the rules did, besides choosing the unit and counting missing values."""
    shown = (finding for finding in findings.account.findings if finding.rule not in _SHOWN_ELSEWHERE)
    return [findings.worded(finding.action) for finding in shown]


def cautions(findings: Findings) -> list[str]:
    """The notes on which rows count, for the top of a page whose test has no notes of its own."""
    if findings.opened is None:
        return []
    missing = n_missing(findings.opened)
    others = other_findings(findings)
    note = f"Failed requests and skipped labels, {missing:,} in all, count at their worst."
    return [*others, note] if missing else others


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
        findings.worded("Labeled"): opened.count(
            "model", where=lambda part: ~np.isnan(part.rows.labels) & ~part.failed
        ),
        "Failed": opened.count("model", where=attrgetter("failed")),
        "Skipped": opened.count("model", where=attrgetter("skipped")),
    }
    blocks: list[Block] = [NamedValues(facts)]
    if models := [model for model in opened.models if counts["Failed"][model,] or counts["Skipped"][model,]]:
        columns = {title: [f"{count[model,]:,}" for model in models] for title, count in counts.items()}
        blocks.append(Grid.of({"Model": models, **columns}))
    else:
        facts.append(("Missing values", "No request failed, and no label was skipped."))
    return Section("Which rows count", [*blocks, Bullets(findings.account.notes)], background=True)
