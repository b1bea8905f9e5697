"""What a table's rows cannot tell: facts that the user gives, or that llmeval has recorded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Literal

from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.stats.options import Blanks, Failures, MeanOver

Origin = Literal["given", "recorded", "default"]
# The word alone, and not as part of a name such as n_labeled or labeled-only.
_LABELED = re.compile(r"(?<![\w/-])([Uu]nl|[Ll])abeled(?![\w/-])")
_JUDGED = {"l": "judged", "L": "Judged", "unl": "unjudged", "Unl": "Unjudged"}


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
    judge : str or None
        The measured column, if it holds a judge's scores. The result is then that judge's opinion.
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
    judge: str | None = None
    origins: Mapping[str, Origin] = field(default_factory=dict, compare=False)

    def facts(self) -> dict[str, object]:
        """The fields that have a value."""
        names = [entry.name for entry in fields(self) if entry.name != "origins"]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def worded(self, text: str) -> str:
        """One of our own sentences, with "judged" for "labeled" if the values are a judge's.

        >>> Design(judge="judge_tone").worded("30 labeled items and 5 unlabeled")
        '30 judged items and 5 unjudged'
        """
        return _LABELED.sub(lambda match: _JUDGED[match[1]], text) if self.judge else text

    def filled_from(self, other: "Design", origin: Origin) -> "Design":
        """This design, with `other`'s value wherever it has none."""
        origins = {**dict.fromkeys(other.facts(), origin), **self.origins}
        return Design(**other.facts() | self.facts(), origins=origins)  # type: ignore[arg-type]


def ask_direction(metric: str, remedy: str) -> InputError:
    return InputError(f"Is less of {metric} better? {remedy}")
