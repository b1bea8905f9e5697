"""Play many runs of the shift tests at once, for shift.py."""

import math

import numpy as np

from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull
from llmeval.betting.shift.paper import Portfolio
from llmeval.betting.shift.procedure import against_law

ALPHA = 0.05
RNG = np.random.default_rng(0)
NULL_SETTINGS = [(True, (0.2, 0.9), 135), (False, (0.2, 0.85), 135)]


def mark(met):
    return "met" if met else "MISSED"


def law_of(label_shift, rates, gain=0.0, accuracy=0.5, p_x=(0.5, 0.5)):
    """P(y, x)"""
    rates = np.array(rates)
    if label_shift:
        return np.stack([1 - rates, rates], axis=1) * [[1 - accuracy - gain], [accuracy + gain]]
    return np.array([1 - rates - gain, rates + gain]) * p_x


def draw(law, n_labeled, n_unlabeled, runs):
    labeled = RNG.multinomial(n_labeled, law.ravel(), runs).reshape(runs, *law.shape)
    return Counts(labeled, RNG.multinomial(n_unlabeled, law.sum(axis=0), runs))


def stated(label_shift, law, method, shifts=None):
    if label_shift:
        null = LabelShiftNull.stated(law[1].sum(), law / law.sum(axis=1, keepdims=True))
    else:
        null = ConceptShiftNull.stated(law.sum(axis=0), law[1] / law.sum(axis=0))
    return against_law(null, method, ALPHA, RNG, shifts)


def parts_of(label_shift):
    return ["imputed", "lr-y", "ppi", "lr-x" if label_shift else "lr-y-given-x"]


class Shared:
    """Lets several portfolios hold one bet, which then plays each batch once."""

    def __init__(self, bet):
        self.bet, self.batch = bet, None

    def log_factor(self, batch):
        if batch is not self.batch:
            self.batch, self.logs = batch, self.bet.log_factor(batch)
        return self.logs


def every_bet(label_shift, law):
    parts = parts_of(label_shift)
    bets = {name: Shared(stated(label_shift, law, name).bet) for name in [*parts, "ppi-two-sided"]}
    baselines = Portfolio([bets[parts[-1]], bets["lr-y"], bets["ppi-two-sided"]])
    bets["combined"] = Portfolio([bets["imputed"], baselines])
    bets["paper"] = Portfolio([bets[name] for name in parts])
    return bets


def play(bets, procedure, law, sizes, steps, runs, until=1.0):
    """Each run's first step at the goal; for `procedure` also its first win ("win") and its contradiction."""
    bets = {**bets, "joint": procedure.bet}
    wealth = dict.fromkeys(bets, 0.0)
    first = {name: np.full(runs, np.inf) for name in [*bets, "win", "contradicted"]}
    for step in range(1, steps + 1):
        batch = draw(law, *sizes, runs)
        wealth = {name: wealth[name] + bet.log_factor(batch) for name, bet in bets.items()}
        now = {name: logs >= -math.log(procedure.alpha - procedure.spent) for name, logs in wealth.items()}
        procedure.check.observe(batch, now["joint"] | np.isfinite(first["joint"]))
        for name, reached in {
            **now,
            "win": procedure.check.won,
            "contradicted": procedure.check.contradicted,
        }.items():
            first[name][reached & np.isinf(first[name])] = step
        if all(power(first[name]) > until for name in [*bets, "win"]):
            break
    return first


def power(first):
    return np.isfinite(first).mean()


def median(first):
    return np.quantile(first, 0.5, method="lower")


def summary(first):
    return ", ".join(f"{name} {power(steps):.2f}/{median(steps):.0f}" for name, steps in first.items())


def geometric_ratio(results, above, below):
    return math.exp(np.mean([math.log(median(first[above]) / median(first[below])) for first in results]))
