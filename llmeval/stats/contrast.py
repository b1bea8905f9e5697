"""Turn fits into the uncertainty of one mean, or of the differences between several."""

from collections.abc import Sequence

import numpy as np

from llmeval.arrays import Bounds, Floats
from llmeval.sampling.series import Parts, Rows
from llmeval.stats.estimator import Fit
from llmeval.stats.interval import Uncertainty
from llmeval.stats.options import Options
from llmeval.stats.resampling import replicate


class Joint:
    """Fits whose rows may share units. Each part of `rest` holds every fit's rows, in the fits' order.

    `residual`, `max_residual` and `labeled` have a row for each fit and a column for each unit of the core.
    The `covariance` leaves out each fit's `try_noise`.
    """

    def __init__(self, fits: Sequence[Fit], options: Options, rest: Parts[list[Rows]] | None = None) -> None:
        self.fits, self._options = fits, options
        self.at_least_t = options.bounds is None or any(fit.clustered for fit in fits)
        size = _unit_count([fit.series.core for fit in fits])

        self.residual = np.array([fit.series.core.by_unit(fit.residual, size) for fit in fits])
        self.max_residual = np.array(
            [[fit.series.core.by_unit(side, size) for side in fit.max_residual] for fit in fits]
        )
        self.labeled = np.array(
            [np.bincount(fit.series.core.units[fit.labeled], None, size) > 0 for fit in fits]
        )
        influences = [fit.influence for fit in fits]

        def products(part: list[Rows]) -> Floats:
            size = _unit_count(part)
            pairs = zip(part, influences, strict=True)
            values = np.array([rows.by_unit(influence(rows), size) for rows, influence in pairs])
            return values @ values.T

        apart = np.diag([fit.rest_variance for fit in fits])
        rest_covariance = apart if rest is None else sum(rest.collect(products), np.zeros_like(apart))
        influence = self.residual + [fit.series.core.by_unit(fit.prediction, size) for fit in fits]
        self.covariance: Floats = influence @ influence.T + rest_covariance
        self._replicates = None
        if options.resampled:
            self.covariance, self._replicates = replicate(fits, rest_covariance, options)

    def mean(self, index: int = 0) -> Uncertainty:
        fit, labeled = self.fits[index], self.labeled[index]
        return Uncertainty(
            fit.estimate,
            float(self.covariance[index, index]),
            self.residual[index, labeled],
            self.max_residual[index].compress(labeled, axis=1),
            self._options,
            self.at_least_t,
            None if self._replicates is None else self._replicates[:, index],
            _either_way(fit.shift_if_uneven),
            fit.try_noise,
        )

    def difference(self, a: int, b: int) -> Uncertainty:
        """The uncertainty of mean `a` minus mean `b`."""
        labeled = self.labeled[a] | self.labeled[b]
        return Uncertainty(
            self.fits[a].estimate - self.fits[b].estimate,
            max(float(self.covariance[a, a] + self.covariance[b, b] - 2 * self.covariance[a, b]), 0.0),
            (self.residual[a] - self.residual[b])[labeled],
            (self.max_residual[a] + self.max_residual[b, ::-1])[:, labeled],
            self._options.for_differences(),
            self.at_least_t,
            None if self._replicates is None else self._replicates[:, a] - self._replicates[:, b],
            _either_way(self.fits[a].shift_if_uneven - self.fits[b].shift_if_uneven),
            self.fits[a].try_noise.minus(self.fits[b].try_noise),
        )


def _either_way(shift: float) -> Bounds:
    return max(-shift, 0.0), max(shift, 0.0)


def _unit_count(rows: Sequence[Rows]) -> int:
    return max(len(some) if some.unit is None else int(some.unit.max(initial=-1)) + 1 for some in rows)
