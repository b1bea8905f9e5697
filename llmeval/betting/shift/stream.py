"""What the label-shift and concept-shift tests share: one stream of batches, its wealth and its verdict."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.features import FeatureImputer, Learner, Sampler
from llmeval.betting.shift.game import Game, against_sampler
from llmeval.betting.shift.input import as_codes, as_labels, require_same_length
from llmeval.betting.shift.methods import TWO_SIDED
from llmeval.betting.wealth import Wealth
from llmeval.errors import require_alpha, require_fraction
from llmeval.text import Displayed, counted

LABEL_SHIFT = "label shift: the judge scores right and wrong answers the same way for both models"
CONCEPT_SHIFT = "concept shift: both models meet the groups of questions in the same proportions"
CONTRADICTED = "assumption contradicted"
INCONCLUSIVE = "inconclusive"

Encoder = Callable[[str, ArrayLike], Ints]
Counter = Callable[[Ints, ArrayLike, ArrayLike], Counts]


def counter(values: int, encode: Encoder | None = None) -> Counter:
    """Count a batch whose x `encode` turns into range(values). By default x is already so."""
    return partial(_count, values, encode or partial(as_codes, count=values))


def _count(values: int, encode: Encoder, y: Ints, x: ArrayLike, x_unlabeled: ArrayLike) -> Counts:
    codes = encode("x", x)
    require_same_length(y, codes)
    return Counts.of_rows(y, codes, encode("x_unlabeled", x_unlabeled), values)


class ShiftTest(Displayed):
    """A test that may be looked at after every batch. Rows must be independent draws from the candidate."""

    assumption: ClassVar[str]
    label_shift: ClassVar[bool]
    win: ClassVar[str]

    def _start(self, game: Game, count: Counter, method: str) -> Self:
        self.method, self.alpha = method, game.alpha
        self.n_labeled = self.n_unlabeled = 0
        self._game, self._count = game, count
        self._wealth = Wealth(game.alpha, game.risk)
        self._won_at: int | None = None
        return self

    @classmethod
    def from_sampler(
        cls,
        sampler: Sampler,
        learner: Learner,
        accuracy: float,
        *,
        method: str = "paper",
        alpha: float = 0.05,
        seed: int = 0,
    ) -> Self:
        """The paper's test where x is a feature vector.

        `sampler(n, rng)` returns n fresh rows `(y, x)` from the null, whose mean label is `accuracy`.
        `learner` has `fit(x, y)` and `predict(x)`, which gives 0 or 1. A copy is fitted 129 times a step.
        """
        require_fraction("accuracy", accuracy)
        require_alpha(alpha)
        rng = np.random.default_rng(seed)
        imputer = FeatureImputer(learner, sampler, rng)
        game = against_sampler(imputer, accuracy, method, alpha, rng, label_shift=cls.label_shift)
        return cls.__new__(cls)._start(game, imputer.take, method)

    def update(
        self, y: ArrayLike | None = None, x: ArrayLike | None = None, x_unlabeled: ArrayLike | None = None
    ) -> None:
        """Bet on a batch: labels (0 or 1), their rows' x, and the x of other rows. Any part may be empty."""
        labels = as_labels("y", () if y is None else y)
        batch = self._count(labels, () if x is None else x, () if x_unlabeled is None else x_unlabeled)
        self._wealth.multiply(self._game.bet.log_factor(batch))
        self._game.referee.observe(batch, np.array([self._wealth.rejected]))
        self.n_labeled += len(labels)
        self.n_unlabeled += batch.sizes[1]
        if self._won_at is None and self.rejected:
            self._won_at = self.n_labeled

    @property
    def e_value(self) -> float:
        """The evidence now, if the assumption holds. A win needs it to have reached 1/alpha."""
        return self._wealth.e_value

    @property
    def path(self) -> Floats:
        """The log e-value after each batch."""
        return self._wealth.path

    @property
    def contradicted(self) -> bool:
        """Whether the data have ever contradicted the assumption."""
        return bool(self._game.referee.contradicted[0])

    @property
    def rejected(self) -> bool:
        """Whether the e-value has reached 1/alpha, with the labels agreeing and the assumption standing."""
        return bool(self._game.referee.won[0])

    @property
    def first_crossing(self) -> int | None:
        """The number of labels at which the win came."""
        return self._won_at if self.rejected else None

    @property
    def p_value(self) -> float:
        """Valid at any stopping time. It is 1 while a win is withheld."""
        if self.contradicted or self._wealth.rejected != self.rejected:
            return 1.0
        return self._wealth.p_value

    @property
    def verdict(self) -> str:
        if not self.rejected:
            return CONTRADICTED if self.contradicted else INCONCLUSIVE
        return "different" if self.method == TWO_SIDED else self.win

    def __str__(self) -> str:
        waiting = self.verdict == INCONCLUSIVE and self._wealth.rejected
        return (
            f"{self.verdict.capitalize()}{': the labels do not back the e-value yet' if waiting else ''}.\n"
            f"E-value {self.e_value:.3g} ({self.method}) after {counted(self.n_labeled, 'label')} and "
            f"{counted(self.n_unlabeled, 'unlabeled row')}; a win needs {1 / self.alpha:g}.\n"
            f"Assumes {self.assumption}."
        )
