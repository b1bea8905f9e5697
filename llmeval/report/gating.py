"""A gate's verdict at the top of a report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from llmeval.analysis.gate.decision import Decision, table_line
from llmeval.checks.check import Check
from llmeval.report.elements import Block, Bullets, Grid, Paragraph, Section, Tone
from llmeval.report.figures import Units
from llmeval.report.findings import Findings
from llmeval.report.lettering import brief
from llmeval.report.which_rows import cautions
from llmeval.scores.directions import FAILURE_RATE
from llmeval.text import counted, listing

TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "undecided": "open"}
_MEANINGS = {
    "pass": "meets every requirement that was set for it.",
    "fail": "misses a requirement, by more than chance explains.",
    "undecided": "is not cleared yet: the data are too thin to show that it meets every requirement.",
}
# More notes would bury the table of checks, so they get a section of their own.
_MOST_NOTES_AT_THE_TOP = 3


def notes(findings: Findings, units: Units) -> Section | None:
    if findings.gate is None or len(findings.gate.notes) <= _MOST_NOTES_AT_THE_TOP:
        return None
    blocks: list[Block] = [Bullets(findings.gate.notes), Paragraph(units.in_notes.strip(), aside=True)]
    return Section("Notes on the checks", blocks, background=True)


def verdict(decision: Decision, findings: Findings, units: Units) -> Section:
    lines, slices, outcomes = [], [], Counter[str]()
    for check, (_, rows) in zip(findings.checks, decision.checks.groupby("check"), strict=True):
        is_rate = check.metric == FAILURE_RATE or (check.metric == "label" and units.percent)
        in_points = is_rate and not check.relative and check.quantile is None
        unit = "" if not in_points else " points" if check.limit is None else "%"
        if in_points:
            rows = rows.assign(**{name: 100 * rows[name] for name in ("estimate", "low", "high", "limit")})
            rows = rows.assign(required=_in_points(check))
        lines += [_cells(line, unit) for line in replace(decision, checks=rows).lines]
        slices += [_cells(table_line(row), unit) for row in rows.to_dict("records") if check.by]
        outcomes[rows["verdict"].iloc[0]] += 1  # The worst slice comes first.
    words = {"fail": "failed", "undecided": "undecided", "pass": "passed"}
    tally = listing([f"{outcomes[name]:,} {word}" for name, word in words.items() if outcomes[name]])
    story = f"The candidate, {brief(decision.candidate)}, {_MEANINGS[decision.verdict]}"
    story += f" Of {counted(len(findings.checks), 'check')}: {tally}."
    legend = []
    if any(check.limit is None for check in findings.checks):
        legend.append("A change is from the baseline to the candidate, and its range allows for chance.")
    if any(check.limit is not None for check in findings.checks):
        legend.append("A value that is held against a limit is the candidate's own.")
    if any(check.title == "label" for check in findings.checks):
        legend.append(f"“label” is the {units.noun} that the labels give the responses.")
    quantiles = (check.quantile for check in findings.checks if check.quantile and not check.name)
    if quantile := next(quantiles, None):
        legend.append(f"p{100 * quantile:g} is the value that {100 * quantile:g}% of requests stay under.")
    if any(check.is_alarm for check in findings.checks):
        legend.append("A check for “clear” harm is an alarm: it passes unless harm is shown.")
    if decision.checks["judge"].any():
        legend.append("A check on a judge measures its opinion, which no labels have corrected.")
    said = decision.notes if len(decision.notes) <= _MOST_NOTES_AT_THE_TOP else cautions(findings)
    header = [
        "Check",
        "Verdict",
        "Required",
        decision.header[3].capitalize(),
        f"{findings.options.level} range",
    ]
    blocks: list[Block] = [Paragraph(story), _grid(header, lines)]
    if decision.next_steps:
        steps = [f"{step.text} {step.command}".strip() for step in decision.next_steps]
        blocks += [Paragraph(f"{decision.steps_title}:"), Bullets(steps)]
    blocks += [Paragraph(" ".join([*legend, decision.validity]), aside=True), Bullets(said)]
    blocks += [_grid(header, slices, "Every slice")] if slices else []
    return Section(decision.headline, blocks, tone=TONES[decision.verdict])


def _in_points(check: Check) -> str:
    if check.limit is not None:
        limit: dict[str, Any] = {"at_most" if check.lower_is_better else "at_least": 100 * check.limit}
        return f"{replace(check, **limit).requirement}%"
    requirement = replace(check, margin=100 * check.margin).requirement
    if not check.margin:
        return requirement
    return f"{requirement} point" if check.margin == 0.01 else f"{requirement} points"


def _cells(line: Sequence[str], unit: str) -> list[str]:
    outcome, subject, required, *figures = line
    figures = [figure if figure in ("", "-") else f"{figure}{unit}" for figure in figures]
    return [subject, outcome, required, *(figure.replace("-", "−") for figure in figures)]


def _grid(header: Sequence[str], lines: list[list[str]], folded: str = "") -> Grid:
    return Grid(header, lines, 1, folded, [TONES[line[1]] for line in lines])
