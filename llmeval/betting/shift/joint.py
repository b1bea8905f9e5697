"""The joint test: the whole likelihood ratio, averaged over the size of the shift."""

import numpy as np

from llmeval.arrays import Floats
from llmeval.betting.shift.counts import NO_ROWS, Counts
from llmeval.betting.shift.nulls import Null
from llmeval.betting.wealth import log_mean_exp

# A log-normal prior on the gain at accuracy 1/2, with 95% of its mass between 0.005 and 0.25.
_DEVIATES = np.linspace(-2.5, 2.5, 21)
_SHIFTS = np.sqrt(0.005 * 0.25) * np.exp(_DEVIATES)
_LOG_PRIOR = -(_DEVIATES**2) / 2 - log_mean_exp(-(_DEVIATES**2) / 2)
_MOST_OF_THE_ERRORS = 0.95  # no shift removes more of them, so one wrong answer never ruins a bet


class JointBet:
    """W = Σ prior(δ) · Π p_δ(row) / p_0(row), over gains δ in accuracy. It depends on total counts alone.

    The default gains scale with the labels' standard deviation; `shifts` replaces them with an equal
    mixture. The share `alone` of the prior is on one stream moving while the others stay.
    """

    def __init__(self, null: Null, shifts: Floats | None = None, alone: float = 0.0) -> None:
        accuracy = null.stream_accuracy[:, :, None]
        gains = 2 * np.sqrt(accuracy * (1 - accuracy)) * _SHIFTS if shifts is None else shifts
        self._gains = np.minimum(gains, _MOST_OF_THE_ERRORS * (1 - accuracy))
        self._log_prior = _LOG_PRIOR if shifts is None else np.zeros(len(shifts))
        self._null, self._alone = null, alone
        self._totals = NO_ROWS
        self._log_wealth: Floats = np.zeros(1)

    def log_wealth(self, totals: Counts) -> Floats:
        """[run]: log W after rows with these counts, in any order."""
        ratios = self._null.log_ratios(totals, self._gains)
        together = log_mean_exp(ratios.sum(axis=1) + self._log_prior)
        if not self._alone:
            return together
        alone = log_mean_exp((ratios + self._log_prior).reshape(totals.runs, -1))
        return np.asarray(np.logaddexp(together + np.log1p(-self._alone), alone + np.log(self._alone)))

    def log_factor(self, batch: Counts) -> Floats:
        self._totals = self._totals + batch
        before, self._log_wealth = self._log_wealth, self.log_wealth(self._totals)
        return self._log_wealth - before
