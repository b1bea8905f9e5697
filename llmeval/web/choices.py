"""The buttons and keys that answer a criterion."""

from typing import NamedTuple

from llmeval.labeling.criteria import Criterion


class Choice(NamedTuple):
    """The first of the `keys` is shown on the button."""

    value: float
    caption: str
    keys: tuple[str, ...]


def choices_for(criterion: Criterion, battle: bool) -> list[Choice]:
    """None if the scale has too many steps for the digits, so that the value must be typed.

    >>> [it.keys[0] for it in choices_for(Criterion("fluency", 1, 10), battle=False)][-2:]
    ['9', '0']
    """
    low, high = criterion.low, criterion.high
    if battle:
        return [
            Choice(1, "A is better", ("a", "arrowleft")),
            Choice(0.5, "Tie", ("t", "=")),
            Choice(0, "B is better", ("b", "arrowright")),
        ]
    if (low, high) == (0, 1):
        return [Choice(1, "Yes", ("1", "y")), Choice(0, "No", ("0", "n"))]
    if low % 1 or high % 1 or low < 0 or high > 10 or (low, high) == (0, 10):
        return []
    return [Choice(it, str(it), (str(it % 10),)) for it in range(int(low), int(high) + 1)]
