"""The data of the shift tests: counts, with a leading axis of independent runs."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from llmeval.arrays import Floats, Ints


def share(part: Floats | Ints, whole: Floats | Ints) -> Floats:
    """part / whole, and 0 where both are 0."""
    return np.asarray(part / np.where(whole > 0, whole, 1))


@dataclass(frozen=True)
class Counts:
    """`labeled[run, y, x]` and `unlabeled[run, x]` count rows. The runs of one step are equal in size."""

    labeled: Ints
    unlabeled: Ints

    @classmethod
    def of_rows(cls, y: Ints, x: Ints, x_unlabeled: Ints, values: int) -> "Counts":
        """One run, from rows whose x lies in range(values)."""
        labeled = np.bincount(y * values + x, minlength=2 * values)
        return cls(labeled.reshape(1, 2, values), np.bincount(x_unlabeled, minlength=values)[None])

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.labeled + other.labeled, self.unlabeled + other.unlabeled)

    @property
    def runs(self) -> int:
        return len(self.labeled)

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of labeled and of unlabeled rows in a step."""
        return int(self.labeled[0].sum()), int(self.unlabeled[0].sum())

    @property
    def by_label(self) -> Ints:
        """The labeled rows' counts, by [run, y]."""
        return np.asarray(self.labeled.sum(axis=2))

    @property
    def mean_label(self) -> Floats:
        """The mean label of each run."""
        return np.asarray(self.by_label[:, 1] / self.by_label.sum(axis=1))

    @property
    def labeled_by_x(self) -> Ints:
        """The labeled rows' counts, by [run, x]."""
        return self.labeled[:, 0] + self.labeled[:, 1]

    @property
    def by_x(self) -> Ints:
        """The counts of labeled and unlabeled rows together, by [run, x]."""
        return self.labeled_by_x + self.unlabeled


# Where running totals start. It broadcasts to any number of runs and of values of x.
NO_ROWS = Counts(np.zeros((1, 2, 1), np.int64), np.zeros((1, 1), np.int64))


class Bet(Protocol):
    def log_factor(self, batch: Counts) -> Floats:
        """Each run's log factor on this batch. The bet learns from the batch only afterwards."""
