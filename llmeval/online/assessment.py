"""What all the evidence in hand says about one candidate."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from llmeval.arrays import Floats
from llmeval.checks.effect import Effect
from llmeval.checks.evaluate import evaluate
from llmeval.online.assignment import SampleRatio, sample_ratio
from llmeval.online.clustering import design_effect
from llmeval.online.guardrails import Guardrail, guardrails_of
from llmeval.online.rate_changes import steady_rates
from llmeval.online.readings import Reading
from llmeval.online.sample import LiveUnit, answered_steps, failed_among, unit_behind, unit_of
from llmeval.online.snapshot import Snapshot, SplitCount
from llmeval.online.unseen import unseen_difference
from llmeval.rows import Account, Finding
from llmeval.text import counted

_STOPS_TRIED = 40  # Places at which the reading in order may stop, beyond the first missing label.


class Assessment:
    """The candidate's rows, and their `effect`. Each part is worked out when it is first asked for."""

    def __init__(self, now: Snapshot, arm: int, with_path: bool = False) -> None:
        self.now, self.settings, self.arm, self._with_path = now, now.settings, arm, with_path
        self.steps = now.steps.of_pair(arm)
        self.complete = self.steps.complete

    @cached_property
    def sample_ratio(self) -> SampleRatio | None:
        now, settings = self.now, self.settings
        if settings.paired or settings.failures == "ignore" or self.arm not in now.in_play:
            return None
        if not now.user_column:
            # Lost rows that come later in a heap mend the totals, but not the blocks that they belong in.
            compared = now.db.execute("SELECT model, split, in_steps FROM tallies").fetchall()
            ratios = (sample_ratio(own, self.arm, settings, now.in_play) for own in (now.tallies, compared))
            return max(filter(None, ratios), key=lambda one: (one.mismatched, one.lost_share), default=None)
        columns, first, n_arms = now.columns, now.columns.first_rows(), len(settings.arms)
        counts, splits = np.bincount(columns.split[first] * n_arms + columns.model[first]), columns.splits
        tallies = [
            SplitCount(kind % n_arms, splits[kind // n_arms], n) for kind, n in enumerate(counts.tolist())
        ]
        return sample_ratio(tallies, self.arm, settings, now.in_play)

    @property
    def withheld(self) -> bool:
        return self.sample_ratio is not None and self.sample_ratio.mismatched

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
    def unit(self) -> LiveUnit:
        """The unit of the experiment's table or, until that has rows, of any traffic that is in memory."""
        now = self.now
        if not now.key_columns:
            return LiveUnit()
        if not len(steps := answered_steps(now)) and (now.user_column or now.settings.checks):
            return unit_of(now, np.arange(len(now.columns.model)), self.arm)
        return unit_behind(now, steps, self.arm)

    @cached_property
    def design_effect(self) -> float:
        """The factor that the unit puts on the variance. Labels beyond the table may show a wider unit."""
        now = self.now
        if not now.key_columns:
            return 1.0
        units = {self.unit, unit_behind(now, self.steps[self.complete], self.arm)}
        if now.user_column:
            units.add(LiveUnit(now.user_column, now.user_column))
        return design_effect(now, self.arm, self.steps, units)

    @cached_property
    def missing(self) -> list[Finding]:
        """The failed requests in the experiment's table, and the drawn rows there that lack their label."""
        steps, found = answered_steps(self.now), []
        if failed := failed_among(self.now, steps, self.arm):
            how = "as wrong" if self.settings.failures == "wrong" else "at its worst for each end"
            action = (
                f"Among the rows drawn from: {counted(failed, 'failed request')}. Each counts {how}, until "
                "you add it again with a response."
            )
            found.append(Finding("failed requests", failed, action))
        if skipped := int(steps.waiting[:, [0, self.arm]].sum()):
            action = f"Passed over: {counted(skipped, 'requested label')}. Each counts at its worst."
            found.append(Finding("skipped labels", skipped, action))
        return found

    @cached_property
    def account(self) -> Account:
        findings = list(self.missing)
        if self.unit.column is not None:
            n_rows = self.now.n_rows(0, self.arm)
            findings.insert(
                0, Finding("unit", n_rows, f"Rows with the same {self.unit.name} count as one draw.")
            )
        if lost := self._lost_rows():
            findings.append(lost)
        return Account(self.unit.name, tuple(findings), self.settings.design_of_rows(self.now.draws_users))

    def _lost_rows(self) -> Finding | None:
        now, ratio = self.now, self.sample_ratio
        if ratio and self.withheld:
            action = (
                f"{self.settings.arms[self.arm]} has {ratio.expected + ratio.excess:,.0f} of "
                f"{counted(ratio.n, 'user' if now.user_column else 'row')}, where the declared split gives "
                f"about {ratio.expected:,.0f}. Find the cause, and start a new experiment with all rows in "
                "the order served. A request that got no response belongs there too, with the status failed."
            )
        elif ratio and self.lost_share:
            action = (
                "One model has less traffic than the declared split gives it. "
                f"{self.lost_share:.1%} of its rows count as lost, and so at their worst."
            )
        elif self.lost_share:
            action = "Items that still lack a model's row, as at the last request, count at their worst."
        else:
            return None
        n_rows = abs(ratio.excess) * 2 if ratio else now.n_items * self.lost_share / (1 - self.lost_share)
        return Finding("lost rows", round(n_rows), action)

    @cached_property
    def _coverage(self) -> tuple[Floats | None, int]:
        """The complete steps' weights, unless they are equal; and the blocks that those steps stand for."""
        draws, blocks = self.steps.draw[self.complete], self.steps.block[self.complete]
        if self.now.draws_users or not len(draws):
            return None, 0
        edges = np.unique([0, *(draw.blocks for draw in self.now.draws[: draws[-1]])])
        arrival, sizes = edges.searchsorted(blocks) - 1, np.diff(edges)
        rates = steady_rates(np.bincount(arrival, minlength=len(sizes)), sizes)
        return 1 / rates[arrival] if np.ptp(rates[arrival]) else None, int(sizes[rates > 0].sum())

    @property
    def blocks_counted(self) -> int:
        return self._coverage[1]

    @cached_property
    def in_order(self) -> Reading:
        """The reading of all steps as they were drawn."""
        return Reading(
            self.now,
            self.arm,
            self.steps,
            self.account,
            lost=self.lost_share,
            design_effect=self.design_effect,
            withheld=self.withheld,
            with_path=self._with_path,
        )

    @cached_property
    def in_hand(self) -> Reading:
        """The reading of every complete step, with the reading in order as its second if that differs."""
        weights, others = self._coverage[0], []
        first_missing = int(np.append(self.complete, False).argmin())
        last_complete = int(np.flatnonzero(self.complete).max(initial=-1)) + 1
        if last_complete > first_missing:
            n_rows = int(self.steps.waiting[:last_complete].sum())
            action = (
                f"Later labels have overtaken {counted(n_rows, 'requested row')}. A verdict must also hold "
                "with those at their worst, or without the later labels."
            )
            others.append(
                (Finding("blank labels", n_rows, action), self._narrowest(first_missing, last_complete))
            )
        elif weights is not None:
            action = (
                "Some periods have fewer labels for their traffic, so their labels weigh more. A verdict "
                "must also hold with equal weights."
            )
            finding = Finding("uneven labels", int(self.steps.rows[self.complete].size), action)
            others.append((finding, self._narrowest(first_missing, last_complete)))
        return replace(self.in_order, steps=self.steps[self.complete], weights=weights, others=others)

    def _narrowest(self, first: int, last: int) -> Reading:
        """The reading in order that stops where its interval is narrowest, after `first` to `last` steps."""
        if not self.now.draws_users:
            stops = np.unique(np.linspace(max(first, 1), last, _STOPS_TRIED).astype(int))
            low, high = self.in_order.cautious_evidence().ends(stops)
            return replace(self.in_order, stop=int(stops[(high - low).argmin()]))

        def width(reading: Reading) -> float:
            evidence = reading.cautious_evidence()
            return float(np.ptp(evidence.ends(np.array([evidence.n_steps])))) if evidence.n_steps else np.inf

        return min((replace(self.in_order, steps=self.steps[:stop]) for stop in (first, last)), key=width)

    @cached_property
    def _by_the_labels(self) -> Effect:
        return evaluate(self.settings.label_check, self.in_hand, self.settings.looks)

    @cached_property
    def unseen_difference(self) -> Finding | None:
        """Why labels that would let the candidate pass cannot be relied on, if they cannot."""
        return unseen_difference(self.now, self.steps) if self._by_the_labels.outcome == "pass" else None

    @cached_property
    def effect(self) -> Effect:
        if self.unseen_difference is None:
            return self._by_the_labels
        doubted = replace(self.in_hand, withheld=True, account=self.account.noting([self.unseen_difference]))
        return evaluate(self.settings.label_check, doubted, self.settings.looks)

    @cached_property
    def far_behind(self) -> bool:
        """Whether a test that looks only for a gain would, had it looked, have found a loss."""
        settings = self.settings
        for_gains = "greater" if settings.higher_is_better else "less"
        if settings.alternative != for_gains or self.effect.verdict != "inconclusive":
            return False
        for_losses = replace(settings.looks, alternative="less" if settings.higher_is_better else "greater")
        return evaluate(settings.label_check, self.in_hand, for_losses).outcome == "fail"

    @cached_property
    def guardrails(self) -> tuple[Guardrail, ...]:
        return guardrails_of(self.now, self.arm)

    @property
    def beaten(self) -> bool:
        breached = any(guardrail.verdict == "fail" for guardrail in self.guardrails)
        return self.effect.outcome == "fail" or self.far_behind or breached
