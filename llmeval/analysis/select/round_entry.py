"""Enter a new round in the record: what earlier sheets brought back, the draw, and the sheet's order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.analysis.select.known import Known
from llmeval.analysis.select.priority import Candidates
from llmeval.analysis.select.round_goal import RoundGoal
from llmeval.arrays import Bools, Floats, Ints
from llmeval.labels.rounds import Rounds
from llmeval.sampling.systematic import draw, floored, round_chances
from llmeval.scores.codes import any_of, group_means, renumbered

# Keeps the draws apart from those of other commands that are given the same seed.
_STREAM = 0x5E1EC7


def adopt_labels(rows: Candidates, rounds: Rounds, aim: RoundGoal) -> None:
    """Enter in the record, as round 1, the labels of models that have had no round."""
    labeled = rows.labeled
    first = ~rounds.recorded(rows.pool) & any_of(rows.pool, labeled)[rows.pool]
    for members in rows.pools(first):
        chances = rows.earlier_chances(members)
        # With rows at no chance, and no round to give them one, a record would hide the gap from analyses.
        if chances.all() or aim.scope[members[0]]:
            rounds.after[members] = chances
        else:
            first[members] = False
    rounds.number[first & labeled], rounds.place[first] = 1, 0
    pair = aim.scope
    if aim.paired and first[pair].all():
        item = renumbered(rows.item[pair])
        if not (any_of(item, labeled[pair]) & any_of(item, ~labeled[pair])).any():
            # The labels came in whole items, so an item has one chance.
            rounds.after[pair] = group_means(item, rounds.after[pair], item.max() + 1)[item]


@dataclass(frozen=True)
class NextRound:
    """A round that is about to be drawn, and that changes `rounds` in place.

    Rows that are `taken` have been labeled or skipped. The rows of a `unit` are drawn together.
    """

    rows: Candidates
    rounds: Rounds
    aim: RoundGoal
    known: Known
    taken: Bools
    tied: Bools

    @property
    def number(self) -> int:
        return int(self.rounds.number[self.taken].max(initial=0)) + 1

    @property
    def unit(self) -> Ints:
        return self.rows.item if self.aim.paired else self.known.view

    @property
    def open(self) -> Bools:
        return self.aim.scope & ~self.tied & ~self.taken

    @property
    def drawn(self) -> Bools:
        """The open rows that are drawn: by an earlier sheet until `draw` is called, and then by this one."""
        return self.open & (self.rounds.number > 0)

    def units(self, rows: Bools) -> int:
        return len(np.unique(self.unit[rows]))

    def draw(self, n: int, seed: Sequence[int]) -> tuple[Floats, bool]:
        """Record a round of `n` units. Returns the order for `issue`, and whether the judges had a say."""
        rounds, scope, number = self.rounds, self.aim.scope, self.number
        # The same seed must not give a later round the same random numbers.
        random = np.random.default_rng(
            [_STREAM, seed[0], number, int(np.count_nonzero(rounds.number > 0)), *seed[1:]]
        )
        now = rounds.chances_now(self.taken, self.rows.pool, np.ones(len(scope), bool))
        same_order = n <= self.units(self.drawn) and not np.isnan(rounds.place[self.drawn]).any()
        earlier = np.abs(rounds.place)
        covered_at_last = scope & rounds.passed_over(now) & ~self.tied
        rounds.before[scope] = now[scope]
        rounds.after[self.tied] = now[self.tied]
        informed = self._choose(n, number, random) if n else False
        rounds.before[covered_at_last] = -1
        passed_over = self.tied & (now == 0)
        rounds.number[self.tied & ~self.taken & (rounds.number > 0)] = 0
        rounds.number[passed_over & (rounds.number == 0)] = -number
        return earlier if same_order else random.random(len(scope))[self.rows.item], informed

    def _choose(self, n: int, number: int, random: np.random.Generator) -> bool:
        rows, rounds, scope = self.rows, self.rounds, self.aim.scope & ~self.tied
        unit, is_open, asked = renumbered(self.unit[scope]), self.open[scope], self.drawn[scope]
        size, waiting = unit.max() + 1, any_of(unit, asked)
        now, after = rounds.before[scope], rounds.after[scope]
        counted = self.aim.counted & scope
        priority, informed = (
            rows.for_difference(counted, self.aim.models) if self.aim.paired else rows.for_estimates(counted)
        )
        stratum = np.zeros(size, dtype=np.int64)
        if not self.aim.paired:
            stratum[unit] = rows.pool[scope]

        if n < waiting.sum():
            share = n / waiting.sum()
            asked &= draw(share * waiting, stratum, random)[unit]
            after = now + share * (after - now)
        elif n > waiting.sum():
            free = any_of(unit, is_open) & ~waiting
            # An item's least chance counts, or a model could be left with none where the other had enough.
            so_far = np.ones(size)
            np.minimum.at(so_far, unit, after)
            wanted = floored(group_means(unit, priority[scope], size))
            chance = round_chances(wanted, so_far, free, int(n - waiting.sum()))
            asked |= is_open & draw(chance * free, stratum, random)[unit]
            after = after + (1 - after) * chance[unit]
        rounds.after[scope] = after
        rounds.number[scope] = np.where(is_open, number * asked, rounds.number[scope])
        return informed

    def issue(self, rank: Floats, asked: Bools) -> None:
        """Give the drawn rows their places, in the order of `rank`, which an item's rows share."""
        rounds, scope, drawn, number = self.rounds, self.aim.scope, self.drawn, self.number
        # Other models' sheet of the same round may still be out.
        start = np.fmax.reduce(np.abs(rounds.place[~scope & (rounds.number == number)]), initial=0)
        place = start + 1 + np.unique(rank[drawn], return_inverse=True)[1]
        first_place = (
            pd.Series(place).where(asked[drawn]).groupby(self.known.view[drawn]).transform("min").to_numpy()
        )
        listed = asked[drawn] & (place == first_place)
        rounds.place[scope] = 0
        rounds.place[drawn] = np.where(listed, place, -place)
