"""The question that a rater is asked, and the buttons and keys that answer it."""

from typing import NamedTuple

from llmeval.labels.criteria import Criterion


class Wording(NamedTuple):
    """`asked` is the owner's own question about the label."""

    asked: str | None = None
    higher_is_better: bool = True

    def question(self, label: Criterion, battle: bool) -> str:
        """
        >>> Wording(higher_is_better=False).question(Criterion("label"), battle=False)
        'Is it bad?'
        """
        if self.asked or label.name != "label":
            return self.asked or label.name.replace("_", " ")
        if battle:
            return "Which is better?"
        if (label.low, label.high) == (0, 1):
            return "Is it good?" if self.higher_is_better else "Is it bad?"
        return f"Rating ({label.high if self.higher_is_better else label.low:g} is best)"


class Choice(NamedTuple):
    """The first of the `keys` is shown on the button."""

    value: float
    caption: str
    keys: tuple[str, ...]


def choices_for(criterion: Criterion, battle: bool) -> list[Choice]:
    """Empty if the scale has too many steps for the digits, so that the value must be typed.

    >>> [choice.keys[0] for choice in choices_for(Criterion("fluency", 1, 10), battle=False)][-2:]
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
    return [Choice(mark, str(mark), (str(mark % 10),)) for mark in range(int(low), int(high) + 1)]
