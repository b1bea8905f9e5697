"""The tests of arXiv 2605.28533, which gain power by assuming how two models differ."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from llmeval.analysis.shift.compare import compare_assuming
from llmeval.analysis.shift.counting import Groups, ScoreBins, count_rows, rows_of
from llmeval.arrays import Floats
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.game import against_baseline, stated_concept_shift, stated_label_shift
from llmeval.betting.shift.input import as_fractions, as_law
from llmeval.betting.shift.stream import CONCEPT_SHIFT, LABEL_SHIFT, ShiftTest, counter
from llmeval.errors import InputError, require_alpha, require_fraction
from llmeval.read import read_scores
from llmeval.scores.source import TableLike

__all__ = ["ConceptShiftTest", "LabelShiftTest", "compare_assuming"]


class _TableTest(ShiftTest):
    @classmethod
    def _against(
        cls, baseline: Counts, coding: ScoreBins | Groups, method: str, alpha: float, seed: int
    ) -> Self:
        require_alpha(alpha)
        rng = np.random.default_rng(seed)
        game = against_baseline(baseline, method, alpha, rng, label_shift=cls.label_shift)
        return cls.__new__(cls)._start(game, counter(coding.values, coding.encode), method)


class LabelShiftTest(_TableTest):
    """Is the accuracy above the null's, given that P(x|y) stays the same? x is a judge's verdict.

    `p_x_given_y[y][x]` is the chance of the verdict x = 0, 1, ... on a wrong (y = 0) or right answer.
    The joint test's wealth is the mean, over accuracies θ > θ₀, of

        Π_labeled p_θ(y) / p_θ₀(y) · Π_unlabeled p_θ(x) / p_θ₀(x)

    `shifts` lists the gains to average over, if you know what to expect. The other methods are "paper"
    and its parts: "imputed", "lr-y", "lr-x", "ppi" and "ppi-two-sided".

    >>> test = LabelShiftTest(accuracy=0.5, p_x_given_y=[[0.8, 0.2], [0.1, 0.9]])
    >>> test.update(y=[1, 1, 1, 0], x=[1, 1, 1, 0], x_unlabeled=[1] * 140 + [0] * 60)
    >>> test.rejected, test.verdict
    (True, 'better')
    """

    assumption, label_shift, win = LABEL_SHIFT, True, "better"

    def __init__(
        self,
        accuracy: float,
        p_x_given_y: ArrayLike,
        method: str = "joint",
        seed: int = 0,
        *,
        alpha: float = 0.05,
        shifts: ArrayLike | None = None,
    ) -> None:
        require_fraction("accuracy", accuracy)
        require_alpha(alpha)
        law = as_law("p_x_given_y", p_x_given_y, dimensions=2)
        if len(law) != 2:
            raise InputError(f"p_x_given_y needs two rows, for wrong and for right answers, not {len(law)}.")
        rng = np.random.default_rng(seed)
        game = stated_label_shift(accuracy, law, method, alpha, rng, _checked_shifts(shifts, method))
        self._start(game, counter(law.shape[1]), method)

    @classmethod
    def from_table(
        cls,
        table: TableLike,
        model: str | None = None,
        *,
        judge: str | None = None,
        cuts: ArrayLike | None = None,
        method: str = "joint",
        alpha: float = 0.05,
        seed: int = 0,
    ) -> Self:
        """Take the null from a baseline's rows, and spend half of alpha on its estimation error.

        `update` then takes the scores of the column `judge` (by default the first) as x, and bins them at
        `cuts`: by default between the baseline's scores if it has at most eight, and else at their quartiles.
        """
        rows = rows_of(read_scores(table), model)
        bins = ScoreBins.of(rows, judge, cuts)
        return cls._against(count_rows(rows, bins), bins, method, alpha, seed)


class ConceptShiftTest(_TableTest):
    """Is the accuracy of some group above the null's, given that P(x) stays the same?

    x = 0, 1, ... is the question's group. A win does not say that overall accuracy rose. The joint test's
    wealth is the mean of Π_labeled p_θ(y|x) / p_θ₀(y|x) over gains, in all groups or in one.

    `shifts` lists the gains to average over, if you expect every group to gain alike. The other methods are
    "paper" and its parts: "imputed", "lr-y", "lr-y-given-x", "ppi" and "ppi-two-sided".

    >>> test = ConceptShiftTest(p_x=[0.5, 0.5], accuracy_given_x=[0.2, 0.85])
    >>> test.update(y=[1, 0] * 30 + [1] * 60, x=[0] * 60 + [1] * 60)
    >>> test.verdict
    'some group improved'
    """

    assumption, label_shift, win = CONCEPT_SHIFT, False, "some group improved"

    def __init__(
        self,
        p_x: ArrayLike,
        accuracy_given_x: ArrayLike,
        method: str = "joint",
        seed: int = 0,
        *,
        alpha: float = 0.05,
        shifts: ArrayLike | None = None,
    ) -> None:
        require_alpha(alpha)
        law, accuracies = as_law("p_x", p_x), as_fractions("accuracy_given_x", accuracy_given_x)
        if len(law) != len(accuracies):
            raise InputError(
                f"p_x has {len(law)} groups and accuracy_given_x has {len(accuracies)}. Give both for each."
            )
        rng = np.random.default_rng(seed)
        game = stated_concept_shift(law, accuracies, method, alpha, rng, _checked_shifts(shifts, method))
        self._start(game, counter(len(law)), method)

    @classmethod
    def from_table(
        cls,
        table: TableLike,
        model: str | None = None,
        *,
        by: str = "task",
        method: str = "joint",
        alpha: float = 0.05,
        seed: int = 0,
    ) -> Self:
        """Take the null from a baseline's rows, and spend half of alpha on its estimation error.

        `update` then takes the values of the column `by` as x.
        """
        rows = rows_of(read_scores(table), model)
        groups = Groups.of(rows, by)
        return cls._against(count_rows(rows, groups), groups, method, alpha, seed)


def _checked_shifts(shifts: ArrayLike | None, method: str) -> Floats | None:
    if shifts is not None and method != "joint":
        raise InputError(f"shifts belongs to the joint test. Leave it out with method={method!r}.")
    return None if shifts is None else as_fractions("shifts", shifts)
