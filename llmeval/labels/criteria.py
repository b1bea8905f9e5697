"""What raters are asked about each view."""

import math
import re
from dataclasses import dataclass

from llmeval.arrays import Bounds
from llmeval.errors import InputError

_WITH_SCALE = re.compile(r"(.*):\s*(-?[0-9.]+)\s*(?:-|\.\.)\s*(-?[0-9.]+)\s*")


@dataclass(frozen=True)
class Criterion:
    """The name of a column of labels, and the ends of its scale."""

    name: str
    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if not self.name or not -math.inf < self.low < self.high < math.inf:
            raise InputError(
                f"The criterion {self.name!r} needs a name, and a scale from a low to a higher number, "
                "as in --criterion fluency:1-5."
            )

    @classmethod
    def parse(cls, text: str, bounds: Bounds) -> "Criterion":
        """
        >>> Criterion.parse("tone:-2..2", (0, 1)).low, Criterion.parse("safe", (0, 1)).high
        (-2.0, 1)
        """
        if ":" not in text:
            return cls(text.strip(), *bounds)
        try:
            name, low, high = found.groups() if (found := _WITH_SCALE.fullmatch(text)) else ("", "", "")
            ends = float(low), float(high)
        except ValueError:
            raise InputError(f"Cannot read the scale in {text!r}. Write it as in fluency:1-5.") from None
        return cls(name.strip(), *ends)

    def check(self, value: float) -> None:
        if not self.low <= value <= self.high:
            raise InputError(f"{self.name} is a number from {self.low:g} to {self.high:g}, not {value:g}.")
