"""Tell the rows of a sheet that labelers skipped from those that nobody reached.

A sheet is in random order. So the rows that labelers skip, for whatever reason, lie scattered among the
filled ones, while a long run of blanks holds a fair sample of all rows: it is where somebody stopped.
"""

import numpy as np

from llmeval.arrays import Bools, Ints

# The chance that skipping alone makes any run that is taken for unreached, or blanks that seem lopsided.
_LEVEL = 0.01


def reached_places(place: Ints, filled: Bools) -> Bools:
    """By row, whether a labeler got as far as its `place`, which the rows of an item share.

    Rows with a negative place were not on the sheet, and go with the next place that was.

    >>> reached_places(np.arange(1, 7), np.array([1, 0, 1, 1, 0, 0], bool)).tolist()
    [True, True, True, True, False, False]
    """
    listed = place > 0
    if not listed.any():
        return np.ones(len(place), bool)
    places, index = np.unique(place[listed], return_inverse=True)
    touched = np.bincount(index, filled[listed]) > 0
    starts, ends = np.flatnonzero(np.diff(np.r_[False, ~touched, False])).reshape(-1, 2).T
    # How often a filled place is followed by a blank one is the rate of skips, however long the runs are.
    skip_rate = (len(starts) + 1) / (touched.sum() + 2)
    skip_rate += np.sqrt(skip_rate * (1 - skip_rate) / (touched.sum() + 2))  # and one standard error
    too_long = len(starts) * skip_rate ** (ends - starts - 1.0) < _LEVEL
    stopped = too_long | (ends == len(places))
    change = np.zeros(len(places) + 1, dtype=np.int64)
    change[starts[stopped]], change[ends[stopped]] = 1, -1
    return np.asarray((change.cumsum() == 0)[places.searchsorted(np.abs(place)).clip(max=len(places) - 1)])


def lopsided(filled: Bools, group: Ints) -> bool:
    """Whether the groups' shares of blanks differ by more than chance, by Pearson's chi-squared test."""
    from scipy.special import chdtrc

    group, share = np.unique(group, return_inverse=True)[1], filled.mean()
    if not group.any() or share in (0, 1):
        return False
    sizes = np.bincount(group)
    statistic = ((np.bincount(group, filled) - share * sizes) ** 2 / sizes).sum() / (share * (1 - share))
    return bool(chdtrc(len(sizes) - 1, statistic) < _LEVEL)
