"""Cut a sequence into periods where its rate clearly changes."""

import numpy as np

from llmeval.arrays import Floats, Ints

# Three standard errors. A needless cut costs about this many labels, and a smaller change biases little.
_CLEAR_DEVIANCE = 9


def _log_likelihood(hits: Floats, totals: Floats) -> Floats:
    counts = (hits, totals - hits)
    return np.asarray(sum(count * np.log(np.maximum(count, 1e-9) / totals) for count in counts))


def steady_periods(hits: Ints, totals: Ints) -> Ints:
    """Number the periods of bins within which hits / totals is steady, by binary segmentation.

    >>> steady_periods(np.array([10, 12, 50, 47, 0]), np.full(5, 100)).tolist()
    [0, 0, 1, 1, 2]
    """
    starts, spans = np.zeros(len(hits), int), [(0, len(hits))]
    while spans:
        start, stop = spans.pop()
        if stop - start < 2:
            continue
        hit, total = hits[start:stop].cumsum(dtype=float), totals[start:stop].cumsum(dtype=float)
        before = _log_likelihood(hit, total)
        gain = before[:-1] + _log_likelihood(hit[-1] - hit[:-1], total[-1] - total[:-1]) - before[-1]
        if 2 * gain.max() > _CLEAR_DEVIANCE:
            cut = start + 1 + int(gain.argmax())
            starts[cut] = 1
            spans += [(start, cut), (cut, stop)]
    return starts.cumsum()


def steady_rates(hits: Ints, totals: Ints) -> Floats:
    """Each bin's rate, as that of its period."""
    period = steady_periods(hits, totals)
    return np.asarray((np.bincount(period, hits) / np.bincount(period, totals))[period])
