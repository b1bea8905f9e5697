"""Whether labels look drawn as claimed. A surprise of s comes by chance with odds of about exp(-s)."""

import numpy as np

from llmeval.arrays import Bools, Floats, Ints

_QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9)
_SAMPLED = 20_000
# With fewer labels due, the G statistic of a cell is too far from its chi-squared law to be added up.
_FEWEST_DUE = 5


def cuts(values: Floats) -> list[tuple[str, Bools]]:
    """The sets of low, high and missing values to check, each with its description."""
    missing = np.isnan(values)
    sets = [("missing", missing)] if 0 < missing.sum() < len(values) else []
    known = values[~missing]
    if len(known) and known.min() < known.max():
        edges = np.unique(np.quantile(known[:: len(known) // _SAMPLED + 1], _QUANTILES, method="lower"))
        sets += [(f"at most {edge:.3g}", values <= edge) for edge in edges if edge < known.max()]
        sets.append((f"at its highest, {known.max():.3g}", values == known.max()))
    return sets


def surprise(size: Floats, found: Floats, expected: Floats, n_units: int, n_labeled: int) -> Floats:
    """Half the G statistic of sets of `size` units that hold `found` labels where `expected` were due."""

    def cells(labeled: Floats) -> Floats:
        return np.stack([labeled, size - labeled, n_labeled - labeled, n_units - size - n_labeled + labeled])

    seen, due = cells(found), np.maximum(cells(expected), 1e-9)
    return np.asarray((seen * np.log(np.maximum(seen, 1e-9) / due)).sum(axis=0))


def joint_surprise(surprises: Floats, size: Floats, expected: Floats) -> float:
    """The surprise of disjoint sets taken together, by Chernoff's bound on a chi-squared sum."""
    each = surprises[np.minimum(expected, size - expected) >= _FEWEST_DUE]
    ratio = max(2 * each.mean(), 1) if len(each) else 1
    return float(len(each) * (ratio - 1 - np.log(ratio)) / 2)


def surprise_within(unit: Ints, member: Bools, labeled: Bools) -> float:
    """Whether labels favour a set's members within their units, each of which is partly labeled."""
    size, n_labeled = np.bincount(unit), np.bincount(unit, labeled)
    share = np.bincount(unit, member) / size
    excess = np.bincount(unit, member & labeled) / n_labeled - share
    variance = share * (1 - share) * (size - n_labeled) / (n_labeled * (size - 1))
    return float(excess.sum() ** 2 / (2 * max(variance.sum(), excess @ excess, 1e-12)))


def log_likelihood(labeled: Bools, chance: Floats) -> float:
    return float(np.log(np.maximum(np.where(labeled, chance, 1 - chance), 1e-9)).sum())


def given_count(chance: Floats, n_labeled: int) -> Floats:
    """Each unit's chance once the number of labels is known, which scales all odds alike."""
    for _ in range(6):
        factor = np.exp(np.clip((n_labeled - chance.sum()) / (chance @ (1 - chance) + 1e-9), -1, 1))
        chance = factor * chance / (1 - chance + factor * chance)
    return chance


def chance_by_quota(group: Ints, n_labeled: int) -> Floats:
    """Each unit's chance if every group got the same number of labels, or as many as it could take.

    >>> chance_by_quota(np.array([0, 1, 1, 1, 1]), 3).tolist()
    [1.0, 0.5, 0.5, 0.5, 0.5]
    """
    size = np.bincount(group)
    quotas = np.append(0, np.sort(size))
    taken = quotas.cumsum() + quotas * np.arange(len(size), -1, -1)
    return np.asarray(np.minimum(np.interp(n_labeled, taken, quotas) / size[group], 1))


def chance_by_size(size: Ints, n_labeled: int) -> Floats:
    """Each unit's chance of holding a label if its parts were drawn one by one, at the rate that fits."""
    count, rate = np.bincount(size), 0.0
    sizes = np.arange(len(count))
    for _ in range(40):
        missed = count * np.exp(-rate * sizes)
        rate += (missed.sum() - (len(size) - n_labeled)) / max(missed @ sizes, 1e-9)
    return np.asarray(-np.expm1(-rate * size))
