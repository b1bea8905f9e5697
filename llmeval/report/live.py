"""What a live experiment adds to a comparison: the next step, its candidates, guardrails and labeling."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from llmeval.online.guardrails import Guardrail
from llmeval.online.status import Status
from llmeval.report.elements import Block, Grid, NamedValues, Paragraph, Section, Tone, remarks
from llmeval.report.figures import NOTHING, Units, moment, number
from llmeval.report.findings import Findings
from llmeval.report.gating import TONES
from llmeval.text import counted, listing

STEP_TONES: dict[str, Tone] = {
    "ship": "good",
    "roll back": "bad",
    "wait for traffic": "open",
    "label more": "open",
}
_NEEDS = {
    "ship": "ready to ship",
    "roll back": "to roll back",
    "wait for traffic": "waiting for traffic",
    "label more": "waiting for labels",
}
_STATES = {"pass": "holds", "fail": "breached", "undecided": "undecided"}


def advice(statuses: Sequence[Status]) -> str:
    """The next step for the first candidate, and a word on the others."""
    steps = Counter(status.next_step for status in statuses[1:])
    others = [f"{count:,} {_NEEDS[step]}" for step, count in steps.items()]
    return _advice(statuses[0]) + (f" Of the other candidates: {listing(others)}." if others else "")


def _advice(status: Status) -> str:
    if status.sample_ratio_mismatch:
        return "Next: find out why the models' shares of the traffic are not those that were planned."
    if status.next_step == "ship":
        return "Next: ship it. Every guardrail holds." if status.guardrails else "Next: ship it."
    if status.next_step == "roll back":
        return "Next: roll it back."
    if status.verdict != "inconclusive":
        if any(guardrail.held_open for guardrail in status.guardrails):
            return f"Next: {status.advice}."
        unsettled = listing(
            [
                *dict.fromkeys(
                    guardrail.metric for guardrail in status.guardrails if guardrail.verdict != "pass"
                )
            ]
        )
        return f"Next: wait for more traffic, since the guardrail on {unsettled} is not settled yet."
    step = "label more responses" if status.next_step == "label more" else "wait for more traffic"
    if status.labels_needed is None:
        return f"Next: {step}."
    return f"Next: {step}. At this gap, a verdict needs roughly {status.labels_needed:,} more labeled items."


def candidates(findings: Findings, units: Units) -> Section | None:
    statuses = findings.statuses
    if len(statuses) < 2:
        return None
    header = ["Candidate", "Next step", "Verdict", "Difference", f"{findings.options.level} range", "Labels"]
    rows = [
        [
            status.candidate,
            status.next_step,
            "breaches a guardrail"
            if any(own.verdict == "fail" for own in status.guardrails)
            else status.verdict,
            units.gap(status.estimate),
            NOTHING
            if math.isnan(status.estimate)
            else units.gap_span(status.low, status.high, status.alternative),
            f"{status.n_labeled:,}",
        ]
        for status in statuses
    ]
    story = (
        f"Each is compared with the baseline, {statuses[0].baseline}, and not with the others. "
        "The top of the page is about the first."
    )
    notes = [
        (status.candidate, note)
        for status in statuses[1:]
        for note in status.notes
        if note not in statuses[0].notes
    ]
    grid = Grid(header, rows, tones=[STEP_TONES[status.next_step] for status in statuses])
    return Section("Candidates", [Paragraph(story), grid, *remarks(notes)])


def guardrails(findings: Findings) -> Section | None:
    found = [(status.candidate, guardrail) for status in findings.statuses for guardrail in status.guardrails]
    if not found:
        return None
    header = ["Measure", "Verdict", "Required", "Baseline", "Change", "Range"]
    rows, n_names = [_guardrail(guardrail) for _, guardrail in found], 1
    if len(findings.statuses) > 1:
        header, n_names = ["Candidate", *header], 2
        rows = [[name, *_guardrail(guardrail)] for name, guardrail in found]
    story = "Limits that a candidate must keep to before it ships. They are measured on traffic, not labels."
    grid = Grid(header, rows, n_names, tones=[TONES[guardrail.verdict] for _, guardrail in found])
    return Section("Guardrails", [Paragraph(story), grid])


def _guardrail(guardrail: Guardrail) -> list[str]:
    """One guardrail's cells. A limit in percent of the baseline gets its change in percent too."""
    relative = guardrail.requirement.endswith("%") and guardrail.baseline != 0
    width = guardrail.high - guardrail.low
    digits = max(0, 1 - math.floor(math.log10(width))) if 1e-12 < width < math.inf else 3
    scale, style = (abs(guardrail.baseline), "+.1%") if relative else (1, f"+,.{digits}f")
    change, low, high = (
        number(value / scale, style) for value in (guardrail.estimate, guardrail.low, guardrail.high)
    )
    spans = {
        (True, True): f"{low} to {high}",
        (True, False): f"{low} or more",
        (False, True): f"{high} or less",
    }
    unknown = "too many failed requests" if guardrail.held_open else "too little traffic yet"
    span = spans.get((math.isfinite(guardrail.low), math.isfinite(guardrail.high)), unknown)
    name = guardrail.metric if guardrail.slice is None else f"{guardrail.metric} for {guardrail.slice}"
    return [
        name,
        _STATES[guardrail.verdict],
        guardrail.requirement,
        number(guardrail.baseline, f",.{digits}f"),
        change,
        span,
    ]


def _if_any(count: int, noun: str, ending: str = "") -> str:
    return counted(count, noun) + ending if count else ""


def progress(findings: Findings) -> Section | None:
    if not findings.statuses:
        return None
    status = findings.statuses[0]
    corrected = (
        f"{status.corrections_for_candidate:,} in favour of the candidate, "
        f"{status.corrections_for_baseline:,} in favour of the baseline"
    )
    changes = [
        f"{record.verdict.capitalize()} on {moment(datetime.fromisoformat(record.time))}, with "
        f"{counted(record.n_labeled, 'labeled item')}."
        for record in status.history
    ]
    facts = {
        "Traffic so far": counted(status.n_labeled + status.n_unlabeled, "item"),
        "Labeled": counted(status.n_labeled, "item"),
        "Waiting for a label": counted(status.pending, "item"),
        "Holding the verdict back": _if_any(len(status.holding_back), "missing label"),
        "Room for more labels": f"The traffic so far allows {status.blocks_ready:,} more to be drawn."
        if status.blocks_ready
        else "None, until more traffic comes.",
        "Corrected labels": corrected
        if status.corrections_for_candidate or status.corrections_for_baseline
        else "",
        "Not counted": _if_any(status.unrequested_labels, "label", " that nobody requested"),
        "Withdrawn unseen": _if_any(status.written_off, "item"),
        "Verdicts on record": " ".join(changes),
    }
    blocks: list[Block] = [NamedValues([(name, fact) for name, fact in facts.items() if fact])]
    return Section("Traffic and labels", blocks)
