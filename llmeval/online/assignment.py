"""Check that split traffic got its models at random, and in the shares that were declared."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Floats, Ints
from llmeval.betting.frozen import runs_of
from llmeval.errors import InputError
from llmeval.online.settings import Settings

# An experiment takes thousands of deliveries, so each may be refused by chance only with odds of exp(-this).
_MOST_SURPRISAL = 16
# A sound split is ever called a mismatch with odds of one in this many.
_MISMATCH_ODDS = 1000
_MIXTURE_VARIANCE = 100  # Makes that test keenest at a few thousand rows.
# A shortfall starts to count as lost rows at the first of these standard errors, and counts whole from the
# second, so that no verdict comes before a mismatch is certain. Counting all would cost a sound split labels.
_DOUBTFUL_SHORTFALL, _CLEAR_SHORTFALL = 1.5, 2.5
_ONE_SIDED_Z = 1.645  # For 95% confidence.


def _surprisal_of_order(scores: Floats) -> float:
    """Minus the log chance that shuffled scores would be sorted; 0 if these are not."""
    known = scores[~np.isnan(scores)]
    changes = np.diff(known)
    if (changes > 0).any() == (changes < 0).any():
        return 0.0
    ties = np.unique(known, return_counts=True)[1]
    return math.lgamma(len(known) + 1) - sum(map(math.lgamma, ties + 1)) - math.log(2)


def check_assignment(
    model: Ints, task: NDArray[np.str_], split: NDArray[np.str_], scores: Mapping[str, Floats]
) -> None:
    """One delivery's rows, in order of arrival. `model` is 1 for any candidate. `scores` are by judge."""
    run = runs_of(np.unique(split, return_inverse=True)[1], len(split))
    share = (np.bincount(run, model) / np.bincount(run).clip(1))[run]
    for judge, own in scores.items():
        # Scores that only tell the models apart follow a change of split, and sort nothing within a model.
        within_models = sum(_surprisal_of_order(own[model == arm]) for arm in (0, 1))
        if within_models > _MOST_SURPRISAL and _surprisal_of_order(own):
            raise InputError(
                f"The rows are sorted by {judge!r}, which would let that judge decide which responses are "
                "compared. Nothing was added. Add split traffic in the order served."
            )
    names, codes = np.unique(task, return_inverse=True)
    excess = np.bincount(codes, model - share)
    # Not the runs' own variance, which is too small where the rows were sorted by model and task.
    variance = np.bincount(codes) * model.var()
    surprisals = excess**2 / (2 * variance + abs(excess) + 1e-9)
    if surprisals.max() > _MOST_SURPRISAL + math.log(len(names)):
        raise InputError(
            f"The candidate's share of task {names[surprisals.argmax()]} differs from that of the other "
            "tasks, so the tasks' difficulty would pass for a difference between the models. Nothing was "
            "added. Give each row's split in a column candidate_share, or run an experiment for each task."
        )


@dataclass(frozen=True)
class SampleRatio:
    """Of the `n` rows or users of two models under a declared split, the candidate has `excess` too many."""

    n: int
    expected: float
    excess: float
    variance: float

    @property
    def mismatched(self) -> bool:
        """By Robbins' normal mixture, which may be looked at any time."""
        spread = self.variance + _MIXTURE_VARIANCE
        return self.excess**2 / spread - math.log(spread / _MIXTURE_VARIANCE) > 2 * math.log(_MISMATCH_ODDS)

    @property
    def possible_loss(self) -> float:
        """The largest share of its rows that either model may have lost without the counts showing it."""
        return min((abs(self.excess) + _ONE_SIDED_Z * math.sqrt(self.variance)) / self.variance, 1)

    @property
    def lost_share(self) -> float:
        """The share of its rows that the model with too few has clearly lost."""
        counted = np.interp(
            abs(self.excess) / math.sqrt(self.variance), [_DOUBTFUL_SHORTFALL, _CLEAR_SHORTFALL], [0, 1]
        )
        return min(float(counted) * abs(self.excess) / self.variance, 1)


def declared_share(text: str) -> float | None:
    """The candidates' share of the traffic, if a cell gives one. Any other text only names a period.

    >>> [declared_share(text) for text in ("0.1", "10%", "10", "week 2", "")]
    [0.1, 0.1, 0.1, None, None]
    """
    try:
        value = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return None
    share = value / 100 if text.endswith("%") or value > 1 else value
    return share if 0 < share < 1 else None


def _chances(share: float, counts: Ints, dropped: Sequence[int]) -> list[float]:
    """A candidate's chance against the baseline's. Several candidates divide their share evenly.

    What a dropped one no longer serves may have gone to all the others, the baseline, or the candidates.
    """
    n_candidates = len(counts) - 1
    own, baseline = share / n_candidates, 1 - share
    freed = max(own * len(dropped) - counts[list(dropped)].sum() / counts.sum(), 0)
    grown = own + freed / (n_candidates - len(dropped))
    return [own / (own + baseline), own / (own + baseline + freed), grown / (grown + baseline)]


def sample_ratio(
    tallies: Iterable[tuple[int, str, int]], arm: int, settings: Settings, in_play: Sequence[int]
) -> SampleRatio | None:
    """From the counts by model and split."""
    by_split: dict[str, Ints] = defaultdict(lambda: np.zeros(len(settings.arms), int))
    for model, split, count in tallies:
        by_split[split][model] += count
    dropped = [model for model in range(len(settings.arms)) if model not in in_play]
    n, expected, observed, variance = 0, 0.0, 0, 0.0
    for split, counts in by_split.items():
        share = declared_share(split) if split else settings.candidate_share
        both = int(counts[0] + counts[arm])
        if share is not None and both:
            chances = np.array(_chances(share, counts, dropped))
            chance = float(chances[abs(chances - counts[arm] / both).argmin()])
            n, expected, observed = n + both, expected + both * chance, observed + int(counts[arm])
            variance += both * chance * (1 - chance)
    return SampleRatio(n, expected, observed - expected, variance) if n else None
