"""A gate's verdict at the top of a report, and the items that got worse."""

import pandas as pd

from llmeval.analysis.diff import SIDES, changes_in
from llmeval.analysis.gate.decision import HEADER, Decision, table_line
from llmeval.errors import InputError
from llmeval.report.blocks import Block, Bullets, Grid, Paragraph, Quotation, Section
from llmeval.report.findings import Findings
from llmeval.report.judging import abridged
from llmeval.scores.schema import is_judge_name


def verdict(decision: Decision) -> Section:
    header = [title.capitalize() for title in HEADER]
    header[:2] = header[1::-1]

    def grid(lines: list[list[str]], folded: str = "") -> Grid:
        return Grid(header, [[subject, outcome, *rest] for outcome, subject, *rest in lines], 1, folded)

    blocks: list[Block] = [grid(decision.lines), Bullets(decision.notes)]
    if slices := decision.checks[decision.checks["by"].notna()].to_dict("records"):
        blocks.append(grid([table_line(row) for row in slices], "Every slice"))
    story = f"Changes are from {decision.baseline} to {decision.candidate}. {decision.validity}"
    return Section(decision.headline, [*blocks, Paragraph(story, aside=True)])


def losses(findings: Findings, most: int) -> Section | None:
    try:
        changes = changes_in(findings.table, findings.options)
    except InputError:
        return None
    worse = changes.rows[changes.rows["change"] == "worse"]
    if worse.empty:
        return None
    blocks: list[Block] = [Paragraph(f"{changes.summary} The command llmeval diff lists them all.")]
    for row in worse.head(most).to_dict("records"):
        known = {str(name): value for name, value in row.items() if pd.isna(value) is not True}
        texts = [(name.capitalize(), known.get(name)) for name in ("question", "prompt", "reference")]
        texts = texts[:1] + texts[2:] if "question" in known else texts
        for side in SIDES:
            own = {name.removeprefix(f"{side}_"): it for name, it in known.items() if name.startswith(side)}
            texts.append((side.capitalize(), own.get("response")))
            reasons = [it for name, it in own.items() if is_judge_name(name) and isinstance(it, str)]
            texts += [(f"Judge on the {side}", reason) for reason in reasons]
        if shown := [(name, abridged(str(text))) for name, text in texts if text is not None]:
            place = f"Item {row['item']}" + (f" of {known['task']}" if "task" in known else "")
            labels = f"Label {row['baseline_label']:.4g}, then {row['candidate_label']:.4g}"
            blocks.append(Quotation(place, labels, shown))
    return Section("What got worse", blocks, background=True)
