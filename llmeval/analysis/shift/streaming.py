"""The tests of arXiv 2605.28533 on a stream of batches. They gain power by assuming how two models differ."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from llmeval.analysis.shift.arguments import as_codes, as_fractions, as_law, require_same_length
from llmeval.analysis.shift.counting import Groups, ScoreBins, count_rows, rows_of
from llmeval.analysis.shift.features import REFERENCE_ROWS, FeatureImputer, Sampler
from llmeval.arrays import Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull, Null
from llmeval.betting.shift.procedure import TWO_SIDED, Procedure, against_baseline, against_law
from llmeval.betting.wealth import Wealth
from llmeval.errors import InputError, require_fraction
from llmeval.read import ANY_LABEL, read_scores
from llmeval.scores.source import Tables
from llmeval.stats.options import Regressor
from llmeval.text import Displayed, counted, evidence

LABEL_SHIFT = "label shift: the judge scores right and wrong answers the same way for both models"
CONCEPT_SHIFT = "concept shift: both models meet the groups of questions in the same proportions"
CONTRADICTED = "assumption contradicted"
INCONCLUSIVE = "inconclusive"

SamplerMethod = Literal["paper", "imputed", "lr-y", "ppi", "ppi-two-sided"]
LabelShiftMethod = Literal["joint", "lr-x", SamplerMethod]
ConceptShiftMethod = Literal["joint", "lr-y-given-x", SamplerMethod]

Inherited = TypeVar("Inherited", bound=Callable[..., object])


def _inherited(method: Inherited) -> Inherited:
    """Keep the base class, which users never meet, out of Python's message about a misspelt keyword."""
    method.__qualname__ = method.__name__
    return method


def _count(values: int, encode: Callable[..., Ints], y: Ints, x: ArrayLike, x_unlabeled: ArrayLike) -> Counts:
    """Count a batch whose x `encode` turns into range(values)."""
    codes = encode("x", x)
    require_same_length(y, codes)
    return Counts.of_rows(y, codes, encode("x_unlabeled", x_unlabeled), values)


class ShiftTest(Displayed):
    """What both tests share: one stream of batches, its wealth and its verdict."""

    assumption: ClassVar[str]
    label_shift: ClassVar[bool]

    def _start(self, procedure: Procedure, count: Callable[..., Counts], method: str) -> Self:
        self.method, self.alpha = method, procedure.alpha
        self.n_labeled = self.n_unlabeled = 0
        self._procedure, self._count = procedure, count
        self._wealth = Wealth(procedure.alpha, procedure.spent)
        self._won_at: int | None = None
        return self

    def _state(self, null: Null, method: str, alpha: float, seed: int, shifts: ArrayLike | None) -> None:
        if shifts is not None and method != "joint":
            raise InputError(f"shifts belongs to the joint test. Leave it out with method={method!r}.")
        gains = None if shifts is None else as_fractions("shifts", shifts)
        procedure = against_law(null, method, alpha, np.random.default_rng(seed), gains)
        values = null.law.shape[2]
        self._start(procedure, partial(_count, values, partial(as_codes, count=values)), method)

    @classmethod
    def _estimate(
        cls, rows: pd.DataFrame, coding: ScoreBins | Groups, method: str, alpha: float, seed: int
    ) -> Self:
        baseline, rng = count_rows(rows, coding), np.random.default_rng(seed)
        procedure = against_baseline(baseline, method, alpha, rng, label_shift=cls.label_shift)
        return cls.__new__(cls)._start(procedure, partial(_count, coding.values, coding.encode), method)

    @classmethod
    @_inherited
    def from_sampler(
        cls,
        sampler: Sampler,
        learner: Regressor,
        accuracy: float,
        *,
        method: SamplerMethod = "paper",
        alpha: float = 0.05,
        seed: int = 0,
    ) -> Self:
        """Start the paper's test where x is a feature vector.

        Parameters
        ----------
        sampler : callable
            ``sampler(n, rng)`` returns n fresh rows ``(y, x)`` from the null. Resampling a small baseline
            will not do, since nothing pays for its error.
        learner : object
            Has ``fit(x, y)`` and ``predict(x)``, which gives 0 or 1. A copy is fitted 129 times a batch.
        accuracy : float
            The null's mean label. It must agree with the sampler's.
        method : {"paper", "imputed", "lr-y", "ppi", "ppi-two-sided"}, default "paper"
            The bet, as described for the class.
        alpha : float, default 0.05
            The chance of ever declaring a false win.
        seed : int, default 0
            Seeds the generator that `sampler` is given.

        Returns
        -------
        LabelShiftTest or ConceptShiftTest
            A test whose `update` takes a row of features as each x.
        """
        require_fraction("accuracy", accuracy)
        rng = np.random.default_rng(seed)
        imputer = FeatureImputer(learner, sampler, rng)
        null = imputer.null(accuracy, label_shift=cls.label_shift)
        procedure = against_law(null, method, alpha, rng, imputer=imputer, rows=REFERENCE_ROWS)
        return cls.__new__(cls)._start(procedure, imputer.take, method)

    @_inherited
    def update(
        self, y: ArrayLike | None = None, x: ArrayLike | None = None, x_unlabeled: ArrayLike | None = None
    ) -> None:
        """Bet on one more batch of the candidate's rows. Any part may be empty.

        Rows must be independent and in random order, with the labeled ones drawn uniformly.

        Parameters
        ----------
        y : array_like, optional
            The labels: 1 for a right answer and 0 for a wrong one.
        x : array_like, optional
            The x of each labeled row. It is 0, 1, 2 and so on, unless the test came from `from_table` or
            `from_sampler`.
        x_unlabeled : array_like, optional
            The x of each row that has no label.

        Raises
        ------
        InputError
            If a value is out of range, or `y` and `x` differ in length. The test is then unchanged.
        """
        labels = as_codes("y", () if y is None else y)
        batch = self._count(labels, () if x is None else x, () if x_unlabeled is None else x_unlabeled)
        self._wealth.multiply(self._procedure.bet.log_factor(batch))
        self._procedure.check.observe(batch, np.array([self._wealth.rejected]))
        self.n_labeled, self.n_unlabeled = self._procedure.check.totals.sizes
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
        return bool(self._procedure.check.contradicted[0])

    @property
    def rejected(self) -> bool:
        """Whether the e-value has reached 1/alpha, with the labels agreeing and the assumption standing."""
        return bool(self._procedure.check.won[0])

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
        """The kind of win, or else "inconclusive" or "assumption contradicted"."""
        if not self.rejected:
            return CONTRADICTED if self.contradicted else INCONCLUSIVE
        win = "better" if self.label_shift else "some group improved"
        return "different" if self.method == TWO_SIDED else win

    def __str__(self) -> str:
        waiting = self.verdict == INCONCLUSIVE and self._wealth.rejected
        return (
            f"{self.verdict.capitalize()}{': the labels do not back the evidence yet' if waiting else ''}.\n"
            f"{evidence(self.e_value, 'no change')} ({1 / self.alpha:,.4g} to 1 decides).\n"
            f"Method: {self.method}, after {counted(self.n_labeled, 'label')} and "
            f"{counted(self.n_unlabeled, 'unlabeled row')}.\n"
            f"Assumes {self.assumption}."
        )


class LabelShiftTest(ShiftTest):
    """Test whether accuracy is above the null's, assuming that a judge treats both models alike.

    Label shift means that P(x|y) is the same for both models, where x is the judge's verdict and y the label.
    Real models often break this. Give batches to `update`, and read the result after any of them.

    Parameters
    ----------
    accuracy : float
        The null's accuracy θ₀, strictly between 0 and 1.
    p_x_given_y : array_like of shape (2, values)
        ``p_x_given_y[y][x]`` is the chance of the verdict x on a wrong (y = 0) or a right (y = 1) answer.
    method : {"joint", "paper", "imputed", "lr-y", "lr-x", "ppi", "ppi-two-sided"}, default "joint"
        The bet. "joint" is the likelihood ratio in the Notes, and usually needs the fewest labels. "paper"
        is an adaptive average of the next four. "imputed" sets a learner's predictions on the unlabeled rows
        against those on null data. "lr-y" is a likelihood ratio of the labels, and "lr-x" one of
        the verdicts. "ppi" is a prediction-powered bet, and "ppi-two-sided" the same in both directions.
    seed : int, default 0
        Seeds the bets that draw random numbers. The joint test draws none.
    alpha : float, default 0.05
        The chance of ever declaring a false win, however often you look, if the assumption holds.
    shifts : array_like, optional
        The gains in accuracy that the joint test averages over, if you know what to expect.
        By default it averages over gains from about 0.005 to 0.25.

    Attributes
    ----------
    verdict : {"better", "different", "inconclusive", "assumption contradicted"}
        "different" is the win of "ppi-two-sided". A contradiction is final, and takes back a win.
    rejected : bool
        Whether the verdict is a win.
    e_value : float
        The evidence now. A win needs it to have reached 1/alpha.
    path : ndarray
        The log e-value after each batch.
    p_value : float
        Valid at any stopping time. It is 1 while a win is withheld.
    first_crossing : int or None
        The number of labels at the win.
    n_labeled, n_unlabeled : int
        The rows seen so far.
    assumption : str
        What is assumed, in words.
    contradicted : bool
        Whether the data have contradicted it.

    See Also
    --------
    from_table : Estimate the null from a baseline's rows, where this takes its numbers as exact.
    from_sampler : Use feature vectors as x.
    llmeval.compare : With ``sequential=True``, a test that assumes nothing.

    Notes
    -----
    The joint test's wealth is the mean, over accuracies θ > θ₀, of

        Π_labeled p_θ(y) / p_θ₀(y) · Π_unlabeled p_θ(x) / p_θ₀(x)

    References
    ----------
    Tenzer, Tolochinsky and Romano, arXiv 2605.28533.

    Examples
    --------
    >>> test = LabelShiftTest(accuracy=0.5, p_x_given_y=[[0.8, 0.2], [0.1, 0.9]])
    >>> test.update(y=[1, 1, 1, 0], x=[1, 1, 1, 0], x_unlabeled=[1] * 140 + [0] * 60)
    >>> test.rejected, test.verdict
    (True, 'better')
    """

    assumption, label_shift = LABEL_SHIFT, True

    def __init__(
        self,
        accuracy: float,
        p_x_given_y: ArrayLike,
        method: LabelShiftMethod = "joint",
        seed: int = 0,
        *,
        alpha: float = 0.05,
        shifts: ArrayLike | None = None,
    ) -> None:
        require_fraction("accuracy", accuracy)
        law = as_law("p_x_given_y", p_x_given_y, dimensions=2)
        if len(law) != 2:
            raise InputError(f"p_x_given_y needs two rows, for wrong and for right answers, not {len(law)}.")
        self._state(LabelShiftNull.stated(accuracy, law), method, alpha, seed, shifts)

    @classmethod
    def from_table(
        cls,
        table: Tables,
        model: str | None = None,
        *,
        judge: str | None = None,
        cuts: ArrayLike | None = None,
        method: LabelShiftMethod = "joint",
        alpha: float = 0.05,
        seed: int = 0,
    ) -> Self:
        """Start a test whose null is estimated from a baseline's rows.

        Half of alpha pays for the error of that estimate, so the p-value stays above alpha/2, and a gain
        smaller than the baseline's own error is never found.

        Parameters
        ----------
        table : DataFrame, path, or a list of them
            A score table with labels of 0 or 1, drawn uniformly, and one row for each item.
        model : str, optional
            The baseline. It is needed if the table holds several models.
        judge : str, optional
            The column of scores. By default it is the first judge's.
        cuts : array_like, optional
            Where scores are cut into bins. By default that is between the baseline's scores if it has at
            most eight distinct ones, and else at their quartiles. A failed score falls in the lowest bin.
        method : {"joint", "paper", "imputed", "lr-y", "lr-x", "ppi"}, default "joint"
            The bet, as described for the class.
        alpha : float, default 0.05
            The chance of ever declaring a false win.
        seed : int, default 0
            Seeds the bets that draw random numbers.

        Returns
        -------
        LabelShiftTest
            A test whose `update` takes the judge's raw scores as x.
        """
        rows = rows_of(read_scores(table, bounds=ANY_LABEL), model)
        return cls._estimate(rows, ScoreBins.of(rows, judge, cuts), method, alpha, seed)


class ConceptShiftTest(ShiftTest):
    """Test whether some group's accuracy is above the null's, assuming the same mix of groups.

    Concept shift means that P(x) is the same for both models, where x is the question's group. A win does not
    say that overall accuracy rose. Give batches to `update`, and read the result after any of them.

    Parameters
    ----------
    p_x : array_like
        The share of each group x = 0, 1, 2 and so on.
    accuracy_given_x : array_like
        The null's accuracy θ₀ in each group, strictly between 0 and 1.
    method : {"joint", "paper", "imputed", "lr-y", "lr-y-given-x", "ppi", "ppi-two-sided"}, default "joint"
        The bet. "joint" is the likelihood ratio in the Notes, and usually needs the fewest labels. "paper"
        is an adaptive average of the next four. "imputed" sets a learner's predictions on the unlabeled rows
        against those on null data. "lr-y" is a likelihood ratio of the labels, and "lr-y-given-x" one of
        each group's. "ppi" is a prediction-powered bet, and "ppi-two-sided" the same in both directions.
    seed : int, default 0
        Seeds the bets that draw random numbers. The joint test draws none.
    alpha : float, default 0.05
        The chance of ever declaring a false win, however often you look, if the assumption holds.
    shifts : array_like, optional
        The gains that the joint test averages over, if you expect every group to gain alike.
        By default it averages over gains from about 0.005 to 0.25.

    Attributes
    ----------
    verdict : {"some group improved", "different", "inconclusive", "assumption contradicted"}
        "different" is the win of "ppi-two-sided". A contradiction is final, and takes back a win.
    rejected : bool
        Whether the verdict is a win.
    e_value : float
        The evidence now. A win needs it to have reached 1/alpha.
    path : ndarray
        The log e-value after each batch.
    p_value : float
        Valid at any stopping time. It is 1 while a win is withheld.
    first_crossing : int or None
        The number of labels at the win.
    n_labeled, n_unlabeled : int
        The rows seen so far.
    assumption : str
        What is assumed, in words.
    contradicted : bool
        Whether the data have contradicted it.

    See Also
    --------
    from_table : Estimate the null from a baseline's rows, where this takes its numbers as exact.
    from_sampler : Use feature vectors as x.
    llmeval.compare : With ``sequential=True``, a test that assumes nothing.

    Notes
    -----
    The joint test's wealth is the mean, over gains in all groups or in one, of

        Π_labeled p_θ(y|x) / p_θ₀(y|x)

    References
    ----------
    Tenzer, Tolochinsky and Romano, arXiv 2605.28533.

    Examples
    --------
    >>> test = ConceptShiftTest(p_x=[0.5, 0.5], accuracy_given_x=[0.2, 0.85])
    >>> test.update(y=[1, 0] * 30 + [1] * 60, x=[0] * 60 + [1] * 60)
    >>> test.verdict
    'some group improved'
    """

    assumption, label_shift = CONCEPT_SHIFT, False

    def __init__(
        self,
        p_x: ArrayLike,
        accuracy_given_x: ArrayLike,
        method: ConceptShiftMethod = "joint",
        seed: int = 0,
        *,
        alpha: float = 0.05,
        shifts: ArrayLike | None = None,
    ) -> None:
        law, accuracies = as_law("p_x", p_x), as_fractions("accuracy_given_x", accuracy_given_x)
        if len(law) != len(accuracies):
            raise InputError(
                f"p_x has {len(law)} groups and accuracy_given_x has {len(accuracies)}. Give both for each."
            )
        self._state(ConceptShiftNull.stated(law, accuracies), method, alpha, seed, shifts)

    @classmethod
    def from_table(
        cls,
        table: Tables,
        model: str | None = None,
        *,
        by: str = "task",
        method: ConceptShiftMethod = "joint",
        alpha: float = 0.05,
        seed: int = 0,
    ) -> Self:
        """Start a test whose null is estimated from a baseline's rows.

        Half of alpha pays for the error of that estimate, so the p-value stays above alpha/2, and a gain
        smaller than the baseline's own error is never found.

        Parameters
        ----------
        table : DataFrame, path, or a list of them
            A score table with labels of 0 or 1, drawn uniformly, and one row for each item.
        model : str, optional
            The baseline. It is needed if the table holds several models.
        by : str, default "task"
            The column that holds each question's group.
        method : {"joint", "paper", "imputed", "lr-y", "lr-y-given-x", "ppi"}, default "joint"
            The bet, as described for the class.
        alpha : float, default 0.05
            The chance of ever declaring a false win.
        seed : int, default 0
            Seeds the bets that draw random numbers.

        Returns
        -------
        ConceptShiftTest
            A test whose `update` takes the values of the column `by` as x.
        """
        rows = rows_of(read_scores(table, bounds=ANY_LABEL), model)
        return cls._estimate(rows, Groups.of(rows, by), method, alpha, seed)
