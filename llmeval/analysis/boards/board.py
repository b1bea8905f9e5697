"""What a leaderboard is made of, whatever it ranks by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from llmeval.arrays import Floats
from llmeval.errors import InputError
from llmeval.stats.mean import Estimate


@dataclass(frozen=True)
class Board:
    """`models` are ordered by their `values`. Entry (a, b) of `floors` is the lower end for a minus b.

    `estimates` are the models' own, where the values are just those. `gaps` replaces the differences of the
    values, where each pair was compared on ground of its own.
    """

    models: Sequence[str]
    values: Floats
    floors: Floats
    notes: Sequence[str]
    estimates: Sequence[Estimate] | None = None
    gaps: Floats | None = None


class UnrankableError(InputError):
    """Some models must leave the board before the others can be ranked. `reasons` says why, by model."""

    def __init__(self, reasons: Mapping[str, object]) -> None:
        self.notes = {model: f"{model} is not ranked: {reason}" for model, reason in reasons.items()}
        super().__init__(" ".join(self.notes.values()))
