"""A candidate's labels as something that `evaluate` can measure.

There are two readings, and a verdict needs both. The first takes every label in hand, weighted to stand for
all the traffic that was drawn from. The second takes the steps in the order drawn, also those that lack a
label, and may stop short of them. With no label missing and an even sample, they are the same.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.block import Bets
from llmeval.betting.frozen import bets_given_labels
from llmeval.checks.check import Check
from llmeval.checks.effect import Looks, Measurable, Measurement, Missing
from llmeval.checks.sequential.evidence import METHOD, Evidence
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.online.users import bets_on_users
from llmeval.rows import Account, Finding, stand_ins

if TYPE_CHECKING:
    import pandas as pd

_LARGEST_LOG_E = math.log(1e300)  # So that the e-value stays a finite float.


def labeled_items(steps: Steps, paired: bool) -> Ints:
    """By step, how many of its items have their labels. A pair counts once both its labels are in."""
    known = ~np.isnan(steps.labels)
    return np.asarray(known.all(axis=1) if paired else known.sum(axis=1), int)


def each_side_at_its_worst(lowest: Bets, highest: Bets) -> Bets:
    """The bets on a rise from the `lowest` case, and those on a fall from the `highest`."""
    return Bets(*(np.stack([rise, fall]) for (rise, _), (_, fall) in zip(lowest, highest, strict=True)))


@dataclass(frozen=True)
class Reading:
    """Some of a candidate's steps, with their `weights` unless those are equal.

    The share `lost` of the traffic never arrived. If the verdict is `withheld`, the interval has no limits
    but the labels' own. The reading ends after `stop` steps, or else after all.
    """

    now: Snapshot
    arm: int
    steps: Steps
    account: Account
    weights: Floats | None = None
    lost: float = 0.0
    design_effect: float = 1.0
    withheld: bool = False
    with_path: bool = False
    stop: int | None = None
    others: Sequence[tuple[Finding, "Reading"]] = ()
    _bets: dict[Missing, tuple[Bets, float]] = field(default_factory=dict, init=False)
    _evidence: dict[tuple[Missing, Looks], Evidence] = field(default_factory=dict, init=False)

    @property
    def n_missing(self) -> int:
        return int(np.isnan(self.steps.labels[: self.stop]).sum())

    def second_readings(self) -> Sequence[tuple[Finding, Measurable]]:
        return self.others

    def bets(self, missing: Missing) -> tuple[Bets, float]:
        """The bets with the missing labels where they make the change lowest or highest, and their scale."""
        unknown = np.isnan(self.steps.labels)
        if not unknown.any():
            missing = "lowest"
        if missing not in self._bets:
            settings = self.now.settings
            instead = [
                stand_ins((0, 1), raised, settings.failures, settings.higher_is_better).skipped
                for raised in (missing == "lowest", missing == "highest")
            ]
            steps = replace(self.steps, labels=np.where(unknown, instead, self.steps.labels))
            if self.now.draws_users and len(steps) and (replayed := bets_on_users(self.now, self.arm, steps)):
                self._bets[missing] = replayed
            else:
                steps = steps[:0] if self.now.draws_users else steps
                self._bets[missing] = bets_given_labels(steps.frozen[:, 1], steps.labels), 1.0
        return self._bets[missing]

    def evidence_of(self, bets: Bets, scale: float = 1.0, looks: Looks | None = None) -> Evidence:
        settings = self.now.settings
        looks = looks or settings.looks
        return Evidence(
            bets.beside_unknown(self.lost) if self.lost else bets,
            replace(settings, alpha=looks.alpha, alternative=looks.alternative),
            scale,
            weights=self.weights,
            horizon=None if self.now.draws_users else settings.most_steps,
            comparisons=len(settings.candidates),
            design_effect=self.design_effect,
        )

    def evidence(self, missing: Missing, looks: Looks) -> Evidence:
        """The evidence of the `bets`, which is worked out once."""
        if (missing, looks) not in self._evidence:
            self._evidence[missing, looks] = self.evidence_of(*self.bets(missing), looks)
        return self._evidence[missing, looks]

    def cautious_evidence(self) -> Evidence:
        """The evidence with both ends of the interval at their worst at once, as forecasts need it."""
        if self.steps.labeled.all():
            return self.evidence("lowest", self.now.settings.looks)
        (lowest, scale), (highest, _) = self.bets("lowest"), self.bets("highest")
        return self.evidence_of(each_side_at_its_worst(lowest, highest), scale)

    def measure(self, check: Check, looks: Looks, missing: Missing) -> Measurement:
        if missing == "left out":
            known = self.steps.labeled[: self.stop]
            weights = None if self.weights is None else self.weights[: self.stop][known]
            seen = replace(self, steps=self.steps[: self.stop][known], weights=weights, stop=None)
            return replace(seen, with_path=False).measure(check, looks, "lowest")
        evidence = self.evidence(missing, looks)
        labeled, width = labeled_items(self.steps, self.now.settings.paired), evidence.width
        if self.now.draws_users:  # Each look deals the users into steps of its own.
            labeled = np.diff(np.linspace(0, labeled.sum(), evidence.n_steps + 1).round()).astype(int)
        stop = self.stop or evidence.n_steps
        found = Measurement(
            estimate=math.nan,
            low=-width,
            high=width,
            e_value=1.0,
            method=METHOD,
            path=self._path(evidence, labeled, stop) if self.with_path else None,
        )
        if not stop:
            return found
        low, high = evidence.ends(np.array([stop])).ravel().tolist()
        found = replace(found, estimate=float(np.clip(evidence.estimate(stop), low, high)))
        if self.withheld:
            return found
        for_rise, for_fall = evidence.sides
        e_value = math.exp(min(evidence.log_e[:, stop - 1].max(), _LARGEST_LOG_E))
        crossed = (evidence.wealth.first_crossing or math.inf) <= stop
        return replace(
            found,
            low=low if for_rise else -width,
            high=high if for_fall else width,
            p_value=1 / max(e_value, 1),
            e_value=e_value,
            first_crossing=evidence.first_crossing(labeled) if crossed else None,
        )

    def _path(self, evidence: Evidence, labeled: Ints, stop: int) -> "pd.DataFrame":
        """The course of the test. Beyond the stop it stays as it was there."""
        path = evidence.path(labeled, np.ones(len(labeled), bool), (stop,))
        if stop < len(labeled):
            path = path.loc[[*path.index[path.index <= stop], stop]].reset_index(drop=True)
            path.loc[len(path) - 1, "labels"] = labeled.sum()
        return path.reset_index(drop=True)
