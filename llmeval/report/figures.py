"""Write figures as a reader expects them: rates in percent, and other scores in their own units."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from llmeval.report.findings import Findings

NOTHING = "–"
# Digits beyond these are rounding error, and would not fit a table.
_MOST_DIGITS = 8


@dataclass(frozen=True)
class Units:
    noun: str
    percent: bool
    digits: int

    @classmethod
    def of(cls, findings: Findings) -> "Units":
        """The units of a report, with enough digits to tell apart the ends of the narrowest interval."""
        labels, estimates = findings.table["label"].dropna(), findings.estimates
        unit_range = tuple(findings.options.bounds or (0, 1)) == (0, 1)
        percent = bool(unit_range and len(labels) and labels.isin([0, 0.5, 1]).all())
        widths = (
            np.empty(0) if isinstance(estimates, str) else (estimates["high"] - estimates["low"]).to_numpy()
        )
        narrowest = min(widths[widths > 0], default=0.1) * (100 if percent else 1)
        digits = max(1, math.ceil(-math.log10(narrowest / (3 if percent else 20))))
        noun = "win rate" if percent and "opponent" in findings.table else "score"
        return cls(noun, percent, min(digits, _MOST_DIGITS))

    def level(self, value: float) -> str:
        if not math.isfinite(value):
            return NOTHING
        text = self._number(value, "")
        return f"{text}%" if self.percent else text

    def span(self, low: float, high: float) -> str:
        return NOTHING if math.isnan(low) else f"{self.level(low)} to {self.level(high)}"

    def gap(self, value: float, sign: str = "+", unit: bool = True) -> str:
        """A difference. One that is not zero never reads as zero, since its sign may decide."""
        if math.isnan(value):
            return NOTHING
        size, digits = abs(value) * (100 if self.percent else 1), self.digits
        while size > 10**-_MOST_DIGITS and round(size, digits) == 0:
            digits += 1
        text = self._number(value, sign, digits)
        return f"{text} points" if self.percent and unit else text

    def margin(self, value: float) -> str:
        """The margin with the digits that the user gave, however many the estimates have."""
        if not self.percent:
            return f"{value:g}"
        return f"{float(f'{100 * value:.6g}')} points"

    @property
    def in_notes(self) -> str:
        """A sentence that explains the widths in the commands' notes, which are never in percent."""
        return f" In a note on the {self.noun}, a width of 0.01 is one point." if self.percent else ""

    def gap_span(self, low: float, high: float, alternative: str = "two-sided") -> str:
        if alternative == "two-sided":
            return f"{self.gap(low, unit=False)} to {self.gap(high)}"
        return f"at least {self.gap(low)}" if alternative == "greater" else f"at most {self.gap(high)}"

    def _number(self, value: float, sign: str, digits: int | None = None) -> str:
        return number(value * (100 if self.percent else 1), f"{sign}z,.{digits or self.digits}f")


def number(value: float, style: str) -> str:
    return NOTHING if math.isnan(value) else format(value, style).replace("-", "−")


def moment(time: datetime) -> str:
    """
    >>> moment(datetime(2026, 3, 4, 9, 5, tzinfo=UTC))
    '4 March 2026, 09:05 UTC'
    """
    time = time.astimezone(UTC)
    return f"{time.day} {time:%B %Y, %H:%M} UTC"


def e_value(log_e: float) -> str:
    """
    >>> e_value(math.log(20)), e_value(1000), e_value(-50)
    ('20', 'over 1,000,000', 'under 0.001')
    """
    if log_e > math.log(1e6):
        return "over 1,000,000"
    value = math.exp(log_e)
    return "under 0.001" if value < 0.001 else format(value, ",.0f" if value >= 100 else ".3g")
