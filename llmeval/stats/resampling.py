"""The bootstrap and the jackknife, refitting the calibrator each time.

Units that hold labels are resampled. The others only add a mean of many terms, whose variance is known,
so the cost does not grow with them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from llmeval.arrays import Floats
from llmeval.sampling.series import Parts, Rows, shuffled_units
from llmeval.stats.calibration.methods import method_for
from llmeval.stats.estimator import Fit
from llmeval.stats.options import Options

# As in the paper. It leaves 25 replicates beyond each end of a 95% interval.
_RESAMPLES = 1000
_JACKKNIFE_GROUPS = 20
# This many quantiles of the unlabeled scores show how a refit moves mean(f), to well within its error.
_STAND_INS = 4096


def replicate(fits: Sequence[Fit], rest_covariance: Floats, options: Options) -> tuple[Floats, Floats | None]:
    """The estimates' covariance and, for the bootstrap, their replicates."""
    random = np.random.default_rng(options.seed)
    cores = [fit.series.core for fit in fits]
    width = 1 + max(core.x.shape[1] for core in cores)
    # The padding says which fit a row belongs to.
    x = [
        np.pad(core.x, ((0, 0), (width - core.x.shape[1], 0)), constant_values=at)
        for at, core in enumerate(cores)
    ]
    stacked = Rows(
        np.vstack(x), np.hstack([core.labels for core in cores]), np.hstack([core.units for core in cores])
    )
    numbers = shuffled_units(stacked, options.seed)
    units, count = np.split(numbers, np.cumsum([len(core) for core in cores])[:-1]), numbers.max() + 1
    refits = [_refitter(fit) for fit in fits]

    def estimates(times: Floats) -> list[float]:
        return [refit(times[unit]) for refit, unit in zip(refits, units, strict=True)]

    if options.interval == "jackknife":
        groups = min(_JACKKNIFE_GROUPS, count)
        values = np.array([estimates(1.0 * (np.arange(count) % groups != group)) for group in range(groups)])
        return (groups - 1) * np.atleast_2d(np.cov(values.T, bias=True)) + rest_covariance, None
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    values = np.array([estimates(times.astype(float)) for times in draws])
    values += random.multivariate_normal(
        np.zeros(len(fits)), rest_covariance, _RESAMPLES, check_valid="ignore"
    )
    return np.atleast_2d(np.cov(values.T)), values


def _refitter(fit: Fit) -> Callable[[Floats], float]:
    """A function from how often each core row was drawn to the estimate."""
    core, known, method = fit.series.core, fit.calibrator.rows, fit.method
    if method.adaptive or fit.calibration.constant:
        method = method_for(fit.calibration.method)
    rest = Parts([_stand_ins(fit)])

    def estimate(times: Floats) -> float:
        drawn = np.flatnonzero(times[fit.labeled])
        if len(drawn) < 2:
            return fit.estimate
        weight = (known.weights * times[fit.labeled])[drawn]
        calibrator = replace(fit.calibrator, rows=replace(known[drawn], weight=weight / weight.sum()))
        series = replace(fit.series, core=replace(core, weight=core.weights * times), rest=rest)
        return replace(
            fit, series=series, labeled=fit.labeled[drawn], calibrator=calibrator, method=method
        ).estimate

    offset = fit.estimate - estimate(np.ones(len(core)))
    return lambda times: estimate(times) + offset


def _stand_ins(fit: Fit) -> Rows:
    """Evenly spaced unlabeled rows, weighted to stand for all, on which to see how a refit moves f."""
    parts = [fit.series.core[:0], *fit.series.rest.collect(lambda rows: rows)]
    x, weight = np.vstack([rows.x for rows in parts]), np.concatenate([rows.weights for rows in parts])
    if len(x) <= _STAND_INS:
        return Rows(x, weight=weight)
    order = np.lexsort(x.T)
    through = weight[order].cumsum()
    places = np.searchsorted(through, (np.arange(_STAND_INS) + 0.5) * through[-1] / _STAND_INS)
    return Rows(x[order[places]], weight=np.full(_STAND_INS, through[-1] / _STAND_INS))
