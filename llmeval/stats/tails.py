"""How far values without known bounds, such as latency, may reach beyond those seen.

A sample of skewed values usually lacks the rare large ones that hold much of the mean, and then also
understates its own spread. Two laws say what it may lack, and the one that reaches further counts:

- A power law through the largest values: Hill's estimate of its index, and Weissman's of a quantile past the
  largest value. It needs the tail to show in the sample.
- A lognormal law through all values. A small sample that missed its tail looks mild, but the spread of its
  logarithms still tells of the tail. Values that go together in clusters count as fewer.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from llmeval.arrays import Bools, Bounds, Floats, Ints
from llmeval.errors import InputError

# Up to this skewness the score interval covers unaided. A small sample must also lie this many standard
# errors above a normal one.
_MILD_SKEW, _SKEW_ERRORS = 1.0, 3.5
# It also covers unaided while the values above the median exceed it, on average, by less than this many times
# their median excess. That ratio is 1.44 for an exponential tail, and 2 for a lognormal one with sigma 1.
_LONG_TAIL = 1.8
# Labels with no more values than this are ratings, which have no tail; or than the second, if most repeat.
_SCALE_POINTS, _FINE_SCALE_POINTS = 11, 21
# A value counts as possible if one in this many samples holds it, to the power of the tail's index: the
# longer the tail, the more its index is understated by samples that lack its largest values.
_RARITY = 8
# The tail ends at this multiple of the largest value seen. A power law says little about what lies further.
_FURTHEST = 16.0
# Where this many of the largest values lie within this factor, they mark a ceiling, such as a timeout.
_TOP, _CLOSE = 4, 1.5
# A refusal needs an index this many standard errors above 1. The samples that show their tail are the ones
# whose intervals cover, so refusing them more readily leaves the user with those that do not.
_INDEX_ERRORS = 4

# The square of the normal quantile of a 95% interval, for which the lognormal law's reach is worked out.
_Z_SQUARED = NormalDist().inv_cdf(0.975) ** 2
# Sigma from k values is raised by this over √k: about two standard errors, for all values and for the top.
_SIGMA_ERRORS, _TOP_SIGMA_ERRORS = 1.5, 3.0
# Fewer values than this do not show their sigma. Among zeros, it is taken to be at least the second figure.
_FEWEST_FOR_SIGMA, _UNKNOWN_SIGMA = 4, 1.5
# Keeps the reach finite. With this sigma, one value in a million holds 60% of the mean.
_LARGEST_SIGMA = 5.0
# Normal values pass for lognormal ones by chance, and lie far apart in their logarithms once they are near 0
# or their least is taken off. There the lognormal law must lead by this log-likelihood, and the skewness by
# this many standard errors.
_CLEAR_LEAD = 1.5
# A value below this share of the largest is 0 but for rounding error.
_ROUNDING = 1e-12

SKEW_NOTE = (
    "The values are skewed, so the interval is wider, to allow for rare large ones that the sample may lack. "
    "If you know their range, give --bounds. Otherwise add items, or look at a quantile."
)


class TooSkewedError(InputError):
    """The values' mean may lie far beyond those seen, so their range cannot stand in for bounds."""


@dataclass(frozen=True)
class _PowerTail:
    """A power law through the largest values: how far it reaches, and whether it clearly has no mean."""

    reach: float
    has_no_mean: bool


def plausible_range(labels: Floats, limits: Bounds | None = None) -> Bounds:
    """The range of labels without bounds: a step beyond those seen, or as far as a power law reaches.

    It stays within the `limits` that a run recorded. Where the labels alone would be refused, it goes as far
    as those that are finite.
    """
    values = np.unique(labels)
    step = np.ptp(values) / max(len(values) - 1, 1)
    low, high = values[0] - step, values[-1] + step
    if not _are_few(len(values), len(labels)):
        below, above = _power_tail(-labels), _power_tail(labels)
        low, high = min(low, -below.reach if below else low), max(high, above.reach if above else high)
    if limits is None:
        return low, high
    least, most = min(limits[0], values[0]), max(limits[1], values[-1])
    if len(values) == 1 or _have_no_mean(labels):
        return least if math.isfinite(least) else low, most if math.isfinite(most) else high
    return max(low, least), min(high, most)


def lognormal_reach(
    labels: Floats, units: Ints, limits: Bounds | None = None, pairs: Floats | None = None
) -> Floats:
    """How far below and above the labels' mean the unseen units lie, if the labels' sizes are lognormal.

    It stays within the `limits` that a run recorded. Labels that are differences may come with their `pairs`:
    the second row less the first.
    """
    if _are_ratings(labels, np.unique(labels)):
        return np.zeros(2)
    design_effect = _design_effect(labels, units)
    shift = _lognormal_shift(labels, design_effect)
    if pairs is not None:
        shift = np.maximum(shift, _shift_of_pairs(pairs, design_effect))
    reach = shift / _unseen_share(int(np.count_nonzero(np.bincount(units))))
    if limits is None:
        return reach
    least, most = min(limits[0], labels.min()), max(limits[1], labels.max())
    return np.asarray(np.minimum(reach, [labels.mean() - least, most - labels.mean()]))


def require_a_range(labels: Floats, limits: Bounds | None = None) -> None:
    """Refuse labels that are all equal, or too skewed to have a mean, unless `limits` make up for it."""
    if np.ptp(labels) == 0 and (limits is None or math.isinf(limits[1] - limits[0])):
        raise InputError(
            f"Every labeled value is {labels[0]:g} and the labels' range is unknown, so no interval "
            "is honest. Give the bounds of the scale."
        )
    if limits is None and _have_no_mean(labels):
        raise TooSkewedError(
            f"The values are too skewed for an interval of their mean: their median is "
            f"{np.median(labels):.3g}, yet they run from {labels.min():.3g} to {labels.max():.3g}. Give "
            "the least and the most that a value can be with --bounds, or look at a quantile."
        )


def is_mostly_unseen(labels: Floats, plausible: Bounds) -> bool:
    """Whether the room that a range leaves for unseen values is over five times the usual interval's."""
    reach = max(plausible[1] - labels.mean(), labels.mean() - plausible[0])
    usual = math.sqrt(_Z_SQUARED * labels.var() / len(labels))
    return bool(0 < 5 * usual < reach * _unseen_share(len(labels)))


def is_scale(values: Floats) -> bool:
    """Whether there are so few distinct values that they are ratings."""
    return _are_few(len(np.unique(values)), len(values))


def _are_few(distinct: int, count: int) -> bool:
    return distinct <= min(max(count / 2, _SCALE_POINTS), _FINE_SCALE_POINTS)


def _are_ratings(labels: Floats, distinct: Floats) -> bool:
    """Whether the values are few because they are marks, and not because the labels are few or mostly 0."""
    repeat = np.count_nonzero(distinct) <= 0.75 * np.count_nonzero(labels)
    small_and_whole = abs(distinct).max() < _SCALE_POINTS and (distinct == distinct.round()).all()
    return _are_few(len(distinct), len(labels)) and bool(repeat or small_and_whole)


def _have_no_mean(labels: Floats) -> bool:
    """Whether either tail is clearly too long to have a mean."""
    tails = _power_tail(labels), _power_tail(-labels)
    return any(tail and tail.has_no_mean for tail in tails) and not is_scale(labels)


def _skewness(values: Floats) -> float:
    centred = values - values.mean()
    squares = centred * centred
    return float(squares @ centred / (len(values) * squares.mean() ** 1.5 or 1))


def _power_tail(values: Floats) -> _PowerTail | None:
    """The power law through the largest values, or None if the upper tail is too short to need one."""
    if _skewness(values) <= max(_MILD_SKEW, _SKEW_ERRORS * math.sqrt(6 / len(values))):
        return None
    middle = float(np.median(values))
    excess = np.sort(values[values > middle] - middle)[::-1]
    count = min(math.isqrt(len(values)), len(excess) - 1)
    if count < _TOP - 1 or excess.mean() < _LONG_TAIL * np.median(excess):
        return None
    index = _hill_index(excess, count)
    top_spread = excess[0] / excess[_TOP - 1]
    log_quantile = math.log(excess[count] / excess[0]) + index * math.log(_RARITY ** min(index, 1) * count)
    growth = math.exp(np.clip(log_quantile, 0, min(2 * math.log(top_spread), math.log(_FURTHEST))))
    # A few runaways of much the same size raise the index, but not that of the very largest values.
    unending = _hill_index(excess, count // 2) > 1 and top_spread >= _CLOSE
    return _PowerTail(middle + growth * excess[0], unending and index > 1 + _INDEX_ERRORS / math.sqrt(count))


def _hill_index(descending: Floats, count: int) -> float:
    """The index of a power law through the `count` largest values. From 1 on, the law has no mean."""
    return float(np.log(descending[:count] / descending[count]).mean())


def _unseen_share(count: float) -> float:
    """The share of all values, at the top, of which a sample of `count` may hold none."""
    return _Z_SQUARED / (count + _Z_SQUARED)


def _are_nonzero(labels: Floats) -> Bools:
    return np.asarray(abs(labels) > _ROUNDING * abs(labels).max())


def _design_effect(labels: Floats, units: Ints) -> float:
    """How many labels tell as much of their sizes as one independent label does, and at least 1.

    It is taken from the logarithms, since that of skewed values would rest on the largest one alone.
    """
    nonzero = _are_nonzero(labels)
    logs = np.log(abs(labels[nonzero]))
    if not np.ptp(logs) or np.bincount(units).max() == 1:
        return 1.0
    centred = logs - logs.mean()
    sums = np.bincount(units[nonzero], centred)
    return max(float(sums @ sums / (centred @ centred)), 1.0)


def _lognormal_shift(labels: Floats, design_effect: float) -> Floats:
    """How far down and up the unseen values would move the labels' mean, if their sizes are lognormal.

    Zeros are set apart. Labels of one sign may also be a floor, such as a fixed delay, plus a lognormal part.
    """
    values = labels[_are_nonzero(labels)]
    count, both_signs = len(values), values.min() < 0 < values.max()
    if count < min(_FEWEST_FOR_SIGMA, len(labels)):
        growth, lead = _growth(abs(values), design_effect, _UNKNOWN_SIGMA), 0.0
    elif (lead := _lognormal_lead(values)) > (_CLEAR_LEAD if both_signs else 0.0):
        growth = _growth(abs(values), design_effect)
    else:
        return np.zeros(2)
    # What the unseen values add to the sum of the labels.
    down, up = -growth * values[values < 0].sum(), growth * values[values > 0].sum()
    if lead > _CLEAR_LEAD and not both_signs:
        excess = abs(values) - abs(values).min()
        skewness_error = math.sqrt(6 * (count - 2) / ((count + 1) * (count + 3)))
        if _skewness(excess) > _CLEAR_LEAD * skewness_error:
            added = _growth(excess[_are_nonzero(excess)], design_effect) * excess.sum()
            down, up = (0.0, max(up, added)) if values[0] > 0 else (max(down, added), 0.0)
    return np.array([down / len(labels), up / len(labels)])


def _shift_of_pairs(pairs: Floats, design_effect: float) -> Floats:
    """How far down and up a difference goes with either side's unseen values.

    The other side's spread can hide a tail from the differences. That side follows an unseen value only as
    far as it has followed those seen.
    """
    shifts, covariance = [np.zeros(2)], np.cov(pairs, bias=True)
    for side, values in enumerate(pairs):
        if np.ptp(values) and not _are_ratings(values, np.unique(values)):
            alone = np.clip(1 - covariance[0, 1] / covariance[side, side], 0, 1)
            shifts.append(alone * _lognormal_shift(values if side else -values, design_effect))
    return np.asarray(np.max(shifts, axis=0))


def _lognormal_lead(values: Floats) -> float:
    """The log-likelihood of lognormal sizes with random signs, less that of normal values."""
    logs, signs = np.log(abs(values)), np.unique(values > 0, return_counts=True)[1]
    if not np.ptp(logs):
        return -math.inf
    of_sizes = len(values) * (math.log(values.std() / logs.std()) - logs.mean())
    return float(of_sizes + signs @ np.log(signs / len(values)))


def _growth(sizes: Floats, design_effect: float, least_sigma: float = 0.0) -> float:
    """The share by which the mean of positive `sizes` would rise with the top that the sample may lack.

    Below its quantile z, a lognormal law has Φ(z) of its values and Φ(z − σ) of its mean.
    """
    sigma = min(max(_highest_sigma(sizes, design_effect), least_sigma), _LARGEST_SIGMA)
    seen = 1 - _unseen_share(len(sizes) / design_effect)
    return seen / NormalDist().cdf(NormalDist().inv_cdf(seen) - sigma) - 1


def _highest_sigma(sizes: Floats, design_effect: float) -> float:
    """An upper limit for sigma, which is the slope of the sorted logarithms against their normal scores.

    Values near 0 steepen that slope and say nothing of the tail. So it is also taken over the top half, the
    top quarter and so on, with a wider allowance, and the least of these limits counts.
    """
    from scipy.special import ndtri

    count, logs = len(sizes), np.log(np.sort(sizes))
    if count < 2:
        return 0.0
    scores = ndtri((np.arange(count) + 0.625) / (count + 0.25))  # Blom's

    def limit(top: int, errors: float) -> float:
        centred = scores[-top:] - scores[-top:].mean()
        slope = float(logs[-top:] @ centred / (centred @ centred))
        return slope * (1 + errors / math.sqrt(top / design_effect))

    sigma, top = limit(count, _SIGMA_ERRORS), count // 2
    while top / design_effect >= max(_FEWEST_FOR_SIGMA, math.sqrt(count / design_effect)):
        sigma, top = min(sigma, limit(top, _TOP_SIGMA_ERRORS)), top // 2
    return sigma
