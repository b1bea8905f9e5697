"""What a table's rows cannot tell: facts that the user gives, or that llmeval has recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Literal

from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.stats.options import Blanks, Failures, MeanOver

Origin = Literal["given", "recorded", "default"]


@dataclass(frozen=True, kw_only=True)
class Design:
    """How a table's rows came about, and what their mean is to stand for. None means that nobody has said.

    Parameters
    ----------
    unit : str or None
        The column whose equal values make one independent draw.
    time : str or None
        The column that puts the rows in time order.
    bounds : (float, float) or None
        The range that the metric can take.
    higher_is_better : bool or None
        The metric's direction.
    mean_over : {"items", "units"} or None
        What counts the same in a mean.
    failures : {"unknown", "wrong", "ignore"} or None
        How failed requests count.
    blanks : {"random", "skipped"} or None
        Why some rows have no label.
    origins : dict
        For each of these that has a value: whether it was "given", "recorded", or is the "default".
    """

    unit: str | None = None
    time: str | None = None
    bounds: Bounds | None = None
    higher_is_better: bool | None = None
    mean_over: MeanOver | None = None
    failures: Failures | None = None
    blanks: Blanks | None = None
    origins: Mapping[str, Origin] = field(default_factory=dict, compare=False)

    def facts(self) -> dict[str, object]:
        """The fields that have a value."""
        names = [entry.name for entry in fields(self) if entry.name != "origins"]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def filled_from(self, other: "Design", origin: Origin) -> "Design":
        """This design, with `other`'s value wherever it has none."""
        origins = {**dict.fromkeys(other.facts(), origin), **self.origins}
        return Design(**other.facts() | self.facts(), origins=origins)  # type: ignore[arg-type]


def ask_direction(metric: str, remedy: str) -> InputError:
    return InputError(f"Is less of {metric} better? {remedy}")
