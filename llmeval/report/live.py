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
    steps = Counter(it.next_step for it in statuses[1:])
    others = [f"{count:,} {_NEEDS[step]}" for step, count in steps.items()]
    return _advice(statuses[0]) + (f" Of the other candidates: {listing(others)}." if others else "")


def _advice(status: Status) -> str:
    if status.sample_ratio_mismatch:
        return "Next: find out why the models' shares of the traffic are not those that were planned."
    if status.next_step == "ship":
        return "Next: ship it." + " Every guardrail holds." * bool(status.guardrails)
    if status.next_step == "roll back":
        return "Next: roll it back."
    if status.verdict != "inconclusive":
        unsettled = listing([*dict.fromkeys(it.metric for it in status.guardrails if it.verdict != "pass")])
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
            it.candidate,
            it.next_step,
            "breaches a guardrail" if any(own.verdict == "fail" for own in it.guardrails) else it.verdict,
            units.gap(it.estimate),
            NOTHING if math.isnan(it.estimate) else units.gap_span(it.low, it.high, it.alternative),
            f"{it.n_labeled:,}",
        ]
        for it in statuses
    ]
    story = (
        f"Each is compared with the baseline, {statuses[0].baseline}, and not with the others. "
        "The top of the page is about the first."
    )
    notes = [
        (it.candidate, note) for it in statuses[1:] for note in it.notes if note not in statuses[0].notes
    ]
    grid = Grid(header, rows, tones=[STEP_TONES[it.next_step] for it in statuses])
    return Section("Candidates", [Paragraph(story), grid, *remarks(notes)])


def guardrails(findings: Findings) -> Section | None:
    found = [(status.candidate, it) for status in findings.statuses for it in status.guardrails]
    if not found:
        return None
    several = len(findings.statuses) > 1
    header = ["Candidate"] * several + ["Measure", "Verdict", "Required", "Baseline", "Change", "Range"]
    rows = [[name] * several + _guardrail(it) for name, it in found]
    story = "Limits that a candidate must keep to before it ships. They are measured on traffic, not labels."
    grid = Grid(header, rows, 1 + several, tones=[TONES[it.verdict] for _, it in found])
    return Section("Guardrails", [Paragraph(story), grid])


def _guardrail(it: Guardrail) -> list[str]:
    """A limit in percent of the baseline gets its change in percent too."""
    relative = it.requirement.endswith("%") and it.baseline != 0
    width = it.high - it.low
    digits = max(0, 1 - math.floor(math.log10(width))) if 1e-12 < width < math.inf else 3
    scale, style = (abs(it.baseline), "+.1%") if relative else (1, f"+,.{digits}f")
    change, low, high = (number(value / scale, style) for value in (it.estimate, it.low, it.high))
    span = f"{low} to {high}" if math.isfinite(width) else "too little traffic yet"
    name = it.metric if it.slice is None else f"{it.metric} for {it.slice}"
    return [name, _STATES[it.verdict], it.requirement, number(it.baseline, f",.{digits}f"), change, span]


def progress(findings: Findings) -> Section | None:
    if not findings.statuses:
        return None
    status = findings.statuses[0]
    corrected = (
        f"{status.corrections_for_candidate:,} in favour of the candidate, "
        f"{status.corrections_for_baseline:,} in favour of the baseline"
    )
    changes = [
        f"{it.verdict.capitalize()} on {moment(datetime.fromisoformat(it.time))}, with "
        f"{counted(it.n_labeled, 'labeled item')}."
        for it in status.history
    ]
    facts = {
        "Traffic so far": counted(status.n_labeled + status.n_unlabeled, "item"),
        "Labeled": counted(status.n_labeled, "item"),
        "Waiting for a label": counted(status.pending, "item"),
        "Holding the verdict back": counted(len(status.holding_back), "missing label")
        * bool(status.holding_back),
        "Room for more labels": f"The traffic so far allows {status.blocks_ready:,} more to be drawn."
        if status.blocks_ready
        else "None, until more traffic comes.",
        "Corrected labels": corrected
        * bool(status.corrections_for_candidate + status.corrections_for_baseline),
        "Not counted": f"{counted(status.unrequested_labels, 'label')} that nobody requested"
        * bool(status.unrequested_labels),
        "Withdrawn unseen": counted(status.written_off, "item") * bool(status.written_off),
        "Verdicts on record": " ".join(changes),
    }
    blocks: list[Block] = [NamedValues([(name, fact) for name, fact in facts.items() if fact])]
    return Section("Traffic and labels", blocks)
