"""The one rule that chooses the independent unit, for tables and for live experiments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from llmeval.arrays import Bools, Ints
from llmeval.scores.schema import PROMPT_COLUMNS, QUESTION_COLUMNS, QUESTION_IDS, USER_COLUMNS, folded

# A question this many times commoner than the typical row's is a fixed part of the traffic, such as a
# greeting. Any other sample would hold it too, so its rows are separate draws.
_POPULAR = 10
# A column of prompts with fewer values names templates, not questions.
_FEWEST_QUESTIONS = 10


@dataclass(frozen=True)
class Sharing:
    """How a column ties items together.

    `sizes` holds the number of items that have each of its values, blanks aside. It `varies` if some model's
    rows have more than one value.
    """

    column: str
    sizes: Ints
    varies: bool

    @property
    def popular(self) -> Bools:
        """By value, whether it is a question so common that its items stay separate draws."""
        if folded(self.column) in USER_COLUMNS or not len(self.sizes):
            return np.zeros(len(self.sizes), bool)
        # Among many questions, the commonest may be a placeholder such as "N/A" that fills most rows.
        usual = np.sort(self.sizes)[:-1] if len(self.sizes) > _FEWEST_QUESTIONS else self.sizes
        typical = np.quantile(usual, 0.5, weights=usual, method="inverted_cdf")
        return np.asarray(self.sizes > _POPULAR * typical)

    @property
    def describes_items(self) -> bool:
        """False for a column of a few templates, and for one that only names a model's run or account."""
        of_prompts = folded(self.column) in (*PROMPT_COLUMNS, "prompt_id")
        return self.varies and not (of_prompts and len(self.sizes) < _FEWEST_QUESTIONS)

    @property
    def pairs(self) -> float:
        """The number of ordered pairs of items that it would put in one unit."""
        sizes = self.sizes[~self.popular]
        return float(sizes @ (sizes - 1.0))


def unit_columns(names: Iterable[str]) -> list[str]:
    """The columns that may tie items together: those of users and sessions, and those of questions."""
    names = sorted(names)
    texts = [name for wanted in QUESTION_COLUMNS for name in names if folded(name) == wanted]
    users = [name for name in names if folded(name) in USER_COLUMNS]
    return [*users, *texts, *(name for name in names if folded(name) in QUESTION_IDS)]


def widest(names: Iterable[str], sharing_of: Callable[[str], Sharing]) -> Sharing | None:
    """The first of the columns that tie most items together, or None if every item stands alone.

    Of the columns with a question's text, only the first that describes the items counts. A column named
    `cluster` is the user's own word, and is taken without asking this.

    >>> sizes = {"user_id": np.full(6, 2), "tenant_id": np.full(3, 4)}
    >>> widest(sizes, lambda name: Sharing(name, sizes[name], varies=True)).column
    'tenant_id'
    """
    candidates: list[Sharing] = []
    for name in unit_columns(names):
        if folded(name) in QUESTION_COLUMNS and any(
            unit_name(own.column) == "question" for own in candidates
        ):
            continue
        if (sharing := sharing_of(name)).describes_items:
            candidates.append(sharing)
    best = max(candidates, key=lambda sharing: sharing.pairs, default=None)
    return best if best and best.pairs else None


def unit_name(column: str) -> str:
    """What a result calls the unit that this column makes."""
    return "question" if folded(column) in QUESTION_COLUMNS else column
