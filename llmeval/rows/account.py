"""What was done with a table's rows on the way to a result."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from llmeval.rows.design import Design
from llmeval.text import Displayed, aligned

# Every automatic rule that can act on a result. The manual has a row for each, and a test holds it to that.
Rule = Literal[
    "unit",
    "failed requests",
    "skipped labels",
    "recorded draw",
    "early stop",
    "equal views",
    "moved scores",
    "unshared items",
    "changing split",
    "uneven labels",
    "labels taken as random",
    "blank labels",
    "absent rows",
    "unlabeled group",
    "labeled part",
    "judge equals labels",
    "mix of raters",
    "order of ids",
    "order of times",
    "lost rows",
    "versions of a judge",
    "opinion of a judge",
    "these responses",
    "fresh tries",
]
# The rules that say what a result is about. No output may leave their findings out.
SCOPE_RULES: tuple[Rule, ...] = ("opinion of a judge", "these responses", "fresh tries")
OPINION = "This measures the judge's opinion, which no labels have corrected."


@dataclass(frozen=True)
class Finding:
    """One rule that acted on a result.

    Parameters
    ----------
    rule : str
        Its name, as in the manual's table of automatic rules.
    rows : int
        How many rows it concerns.
    action : str
        What was found and done, in sentences.
    width : float or None
        How much wider it made the interval, where that was measured.
    second_reading : bool
        Whether it gave the rows a second reading, under which a verdict must hold too.
    """

    rule: Rule
    rows: int
    action: str
    width: float | None = field(default=None, compare=False)
    second_reading: bool = False


@dataclass(frozen=True, repr=False)
class Account(Displayed):
    """Which rows count for a result, and how.

    Parameters
    ----------
    unit : str
        What was taken as one independent draw: "item", "question", "cluster" or a column such as "user_id".
    findings : tuple of Finding
        Each rule that acted, with its `rule`, `rows`, `action` and `width`.
    design : Design
        The facts that the result rests on, each given, recorded or default.
    """

    unit: str = "item"
    findings: tuple[Finding, ...] = ()
    design: Design = field(default_factory=Design, compare=False)

    def noting(self, findings: Iterable[Finding]) -> "Account":
        """This account with more findings. One that it has already is not repeated."""
        by_action = {finding.action: finding for finding in (*self.findings, *findings)}
        return replace(self, findings=tuple(by_action.values()))

    def pricing_missing_values(self, width: float) -> "Account":
        """This account with the width that missing values add, divided among their findings by rows."""
        missing = [
            finding for finding in self.findings if finding.rule in ("failed requests", "skipped labels")
        ]
        total = sum(finding.rows for finding in missing)
        if not math.isfinite(width):
            return self
        return self.noting(replace(finding, width=width * finding.rows / total) for finding in missing)

    @property
    def notes(self) -> list[str]:
        """The findings as sentences. Every result states its unit on a line of its own."""
        return [self.design.worded(finding.action) for finding in self.findings if finding.rule != "unit"]

    @property
    def scope(self) -> list[str]:
        """Those of the `notes` that say what the result is about."""
        return [finding.action for finding in self.findings if finding.rule in SCOPE_RULES]

    def __str__(self) -> str:
        lines = [f"One independent draw: each {self.unit}."]
        origins = self.design.origins
        if stated := [name for name in self.design.facts() if origins.get(name, "default") != "default"]:
            facts = (f"{name} {getattr(self.design, name)} ({origins[name]})" for name in stated)
            lines.append(f"Design: {', '.join(facts)}.")
        if not self.findings:
            return "\n".join([*lines, "No automatic rule acted."])
        cells = [
            [finding.rule, f"{finding.rows:,}", "-" if finding.width is None else f"{finding.width:.3g}"]
            for finding in self.findings
        ]
        table = aligned(["rule", "rows", "added width"], cells)
        actions = (self.design.worded(finding.action) for finding in self.findings)
        return "\n".join([*lines, "", table, "", *actions])
