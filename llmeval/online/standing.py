"""What all the evidence in hand says about one candidate.

There are two readings, and a verdict needs both. One counts each missing label at its worst, and may stop
short of them. The other takes every label in hand, weighted to stand for all the traffic that was drawn from.
With no label missing and an even sample, they are the same.
"""

import math
from functools import cached_property

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.betting.block import Bets
from llmeval.betting.live import settle
from llmeval.checks.sequential.evidence import Evidence, label_bounds
from llmeval.online.assignment import SampleRatio, sample_ratio
from llmeval.online.clustering import design_effect
from llmeval.online.guardrails import Guardrail, guardrails_of
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.online.stretches import steady_rates
from llmeval.online.users import bets_on_users
from llmeval.rows import Verdict

_STOPS_TRIED = 40  # Places at which the first reading may stop, beyond the first missing label.


class Standing:
    """The candidate's evidence, interval and verdict. Each is worked out when first asked for."""

    def __init__(self, now: Snapshot, arm: int) -> None:
        self.now, self.settings, self.arm = now, now.settings, arm
        self.steps = now.steps.of_pair(arm)
        self.complete = self.steps.complete
        self.unbroken = int(np.append(self.complete, False).argmin())  # the steps before any missing label
        low, high = label_bounds(self.settings)
        self.width = float(high - low)

    @cached_property
    def labeled_items(self) -> Ints:
        """By step. A pair counts once both its labels are in."""
        known = ~np.isnan(self.steps.labels)
        return np.asarray(known.all(axis=1) if self.settings.paired else known.sum(axis=1), int)

    @cached_property
    def sample_ratio(self) -> SampleRatio | None:
        now, settings = self.now, self.settings
        if settings.paired or settings.failures == "ignore" or self.arm not in now.in_play:
            return None
        if not now.user_column:
            # Lost rows that come later in a heap mend the totals, but not the blocks that they belong in.
            compared = now.db.execute("SELECT model, split, in_steps FROM tallies")
            ratios = filter(
                None, (sample_ratio(it, self.arm, settings, now.in_play) for it in (now.tallies, compared))
            )
            return max(ratios, key=lambda it: (it.mismatched, it.lost_share), default=None)
        columns, first = now.columns, now.columns.first_rows()
        n_arms = len(settings.arms)
        counts = np.bincount(columns.split[first] * n_arms + columns.model[first]).tolist()
        tallies = [(kind % n_arms, columns.splits[kind // n_arms], n) for kind, n in enumerate(counts)]
        return sample_ratio(tallies, self.arm, settings, now.in_play)

    @cached_property
    def lost_share(self) -> float:
        """The share of the traffic that should have arrived by the last request, and has not."""
        now = self.now
        if not self.settings.paired:
            return self.sample_ratio.lost_share if self.sample_ratio else 0.0
        if not len(self.steps) or self.settings.failures == "ignore":
            return 0.0
        lost = now.draws[self.steps.draw[-1] - 1].unmatched
        lost = min(lost, now.unmatched) if self.arm in now.in_play else lost
        return lost / (lost + now.n_items)

    @cached_property
    def design_effect(self) -> float:
        drawn_singly = self.now.user_column and not self.now.unit
        return design_effect(self.now, self.arm, self.steps) if drawn_singly else 1.0

    def evidence_of(self, bets: Bets, scale: float = 1.0, weights: Floats | None = None) -> Evidence:
        horizon = None if self.now.unit else self.settings.most_steps
        shared = len(self.settings.candidates)
        bets = bets.beside_unknown(self.lost_share) if self.lost_share else bets
        return Evidence(
            bets,
            self.settings,
            scale,
            weights=weights,
            horizon=horizon,
            comparisons=shared,
            design_effect=self.design_effect,
        )

    def _evidence_from(self, steps: Steps, weights: Floats | None = None) -> Evidence:
        if self.now.unit and len(steps) and (replayed := bets_on_users(self.now, self.arm, steps)):
            return self.evidence_of(*replayed)
        steps = steps[:0] if self.now.unit else steps
        return self.evidence_of(settle(steps.frozen[:, 1], steps.labels), weights=weights)

    @cached_property
    def _coverage(self) -> tuple[Floats | None, int]:
        """The complete steps' weights, unless they are equal; and the blocks that those steps stand for."""
        draws, blocks = self.steps.draw[self.complete], self.steps.block[self.complete]
        if self.now.unit or not len(draws):
            return None, 0
        edges = np.unique([0, *(it.blocks for it in self.now.draws[: draws[-1]])])
        arrival, sizes = edges.searchsorted(blocks) - 1, np.diff(edges)
        rates = steady_rates(np.bincount(arrival, minlength=len(sizes)), sizes)
        return 1 / rates[arrival] if np.ptp(rates[arrival]) else None, int(sizes[rates > 0].sum())

    @property
    def blocks_counted(self) -> int:
        return self._coverage[1]

    @cached_property
    def in_hand(self) -> Evidence:
        """The reading of every complete step."""
        if self.unbroken == len(self.steps) and self._coverage[0] is None:
            return self.in_order
        return self._evidence_from(self.steps[self.complete], self._coverage[0])

    @cached_property
    def in_order(self) -> Evidence:
        """The reading of all steps as drawn, with missing labels at their worst."""
        return self._evidence_from(self.steps)

    @cached_property
    def readings(self) -> list[tuple[Evidence, int, Floats]]:
        """Each reading that counts, the step at which it stops, and its ends there."""

        def narrowest(evidence: Evidence, stops: Ints | None = None) -> tuple[Evidence, int, Floats]:
            stops = np.array([evidence.n_steps]) if stops is None else stops
            ends = evidence.ends(stops) if evidence.n_steps else np.array([[-self.width], [self.width]])
            best = int((ends[1] - ends[0]).argmin())
            return evidence, int(stops[best]), ends[:, best]

        found = [narrowest(self.in_hand)]
        last = int(np.flatnonzero(self.complete).max(initial=-1)) + 1
        if self.now.unit and last > self.unbroken:
            options = [narrowest(self._evidence_from(self.steps[:stop])) for stop in (self.unbroken, last)]
            found.append(min(options, key=lambda it: float(np.ptp(it[2]))))
        elif last > self.unbroken or self._coverage[0] is not None:
            stops = np.unique(np.linspace(max(self.unbroken, 1), last, _STOPS_TRIED).astype(int))
            found.append(narrowest(self.in_order, stops))
        return found

    @cached_property
    def _ends(self) -> tuple[float, float]:
        ends = np.array([it for _, _, it in self.readings])
        return float(ends[:, 0].min()), float(ends[:, 1].max())

    @property
    def withheld(self) -> bool:
        return self.sample_ratio is not None and self.sample_ratio.mismatched

    @property
    def interval(self) -> tuple[float, float]:
        """An end that the test leaves open is the widest possible difference."""
        rise, fall = self.in_hand.sides & (not self.withheld)
        return self._ends[0] if rise else -self.width, self._ends[1] if fall else self.width

    @property
    def estimate(self) -> float:
        return float(np.clip(self.in_hand.estimate(), *self._ends)) if self.in_hand.n_steps else math.nan

    @property
    def log_e_value(self) -> float:
        if self.withheld or not all(stop for _, stop, _ in self.readings):
            return 0.0
        return float(np.min([it.log_e[:, stop - 1] for it, stop, _ in self.readings], axis=0).max())

    @property
    def verdict(self) -> Verdict:
        return self.settings.verdict_for(*self.interval)

    @property
    def far_behind(self) -> bool:
        """Whether a test that looks only for a gain would, had it looked, have found a loss."""
        only_gains = self.settings.alternative == ("greater" if self.settings.higher_is_better else "less")
        return only_gains and not self.withheld and self.settings.verdict_for(*self._ends) == "worse"

    @cached_property
    def guardrails(self) -> tuple[Guardrail, ...]:
        return guardrails_of(self.now, self.arm)

    @property
    def beaten(self) -> bool:
        return (
            self.verdict == "worse" or self.far_behind or any(it.verdict == "fail" for it in self.guardrails)
        )
