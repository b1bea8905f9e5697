"""The label-shift and concept-shift tests: power, false wins and speed.

python benchmarks/shift.py [--runs 2000] [SECTION ...]
"""

import argparse
import math
from itertools import accumulate

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error
from shift_runs import (
    ALPHA,
    NULL_SETTINGS,
    RNG,
    draw,
    every_bet,
    geometric_ratio,
    law_of,
    mark,
    median,
    play,
    power,
    stated,
    summary,
)
from shift_speed import speed

from llmeval.analysis.shift.features import FeatureImputer
from llmeval.betting.shift.finished import judge_totals
from llmeval.betting.shift.paper import ImputedBet
from llmeval.betting.shift.procedure import against_baseline

# (label shift?, P(x=1|y) or P(y=1|x), N), then the reference's power and median steps for each of COLUMNS.
COLUMNS = ("lr-y", "ppi-two-sided", "imputed", "combined", "even grid", "oracle")
REFERENCE = {
    (True, (0.35, 0.65), 30): ((0.66, 0.48, 0.63, 0.75, 0.86, 0.94), (352, math.inf, 265, 260, 240, 163)),
    (True, (0.35, 0.65), 135): ((0.66, 0.51, 0.68, 0.89, 0.97, 0.98), (352, 491, 221, 200, 153, 107)),
    (True, (0.2, 0.9), 30): ((0.66, 0.77, 0.86, 0.96, 0.98, 0.99), (352, 296, 295, 205, 141, 97)),
    (True, (0.2, 0.9), 135): ((0.66, 0.88, 0.99, 1.0, 1.0, 1.0), (352, 221, 247, 92, 55, 38)),
    (False, (0.4, 0.7), 135): ((0.66, 0.44, 0.89, 0.84, 0.86, 0.92), (370, math.inf, 242, 276, 241, 176)),
    (False, (0.2, 0.85), 135): ((0.66, 0.62, 0.96, 0.95, 0.98, 0.98), (362, 410, 225, 218, 152, 113)),
}
BASELINES = (100, 10_000), (500, 5_000), (5_000, 50_000)  # labeled and unlabeled rows


def race(setting, gain, steps, runs, paper=True, until=1.0):
    label_shift, rates, n_unlabeled = setting
    null = law_of(label_shift, rates)
    bets = every_bet(label_shift, null) if paper else {}
    if not paper or until < 1:
        bets = {name: bet for name, bet in bets.items() if name in ("combined", "paper")}
    for name, shifts in (
        ("even grid", np.geomspace(0.005, 0.25 if label_shift else 0.14, 24)),
        ("oracle", [gain]),
    ):
        bets[name] = stated(label_shift, null, "joint", np.array(shifts)).bet
    procedure = stated(label_shift, null, "joint")
    return play(bets, procedure, law_of(label_shift, rates, gain), (15, n_unlabeled), steps, runs, until)


def table(runs):
    results, misses = [], []
    for setting, reference in REFERENCE.items():
        results.append(first := race(setting, 0.02, 500, runs))
        print(setting, summary(first), flush=True)
        for name, expected, steps in zip(COLUMNS, *reference, strict=True):
            # Both sides are simulations. The reference's power is rounded, and its median is a whole step.
            rate = (expected + power(first[name])) / 2
            allowed = 3 * math.hypot(monte_carlo_error(rate, runs), monte_carlo_error(rate, 2000)) + 0.005
            half = 3 * math.hypot(monte_carlo_error(0.5, runs), monte_carlo_error(0.5, 2000))
            low, high = np.quantile(first[name], [0.5 - half, 0.5 + half], method="lower")
            if abs(power(first[name]) - expected) > allowed or not low - 1 <= steps <= high + 1:
                misses.append((setting, name))
    print(f"Cells off the reference by over three standard errors: {misses} ({mark(not misses)})")
    ratio = geometric_ratio(results, "combined", "win")
    print(f"Combined over joint: {ratio:.2f} (at least 1.25: {mark(ratio >= 1.25)})")
    print(f"One-sided paper over joint: {geometric_ratio(results, 'paper', 'win'):.2f}")
    print(
        *(
            f"{name} over oracle: {geometric_ratio(results, name, 'oracle'):.2f}."
            for name in ("win", "even grid")
        )
    )


def shifts(runs):
    for gain in 0.01, 0.05, 0.1:
        results = [race(setting, gain, 2000, runs, gain >= 0.05, until=0.5) for setting in REFERENCE]
        print(f"Shift {gain}")
        for name in [name for name in ("win", "even grid", "combined", "paper") if name in results[0]]:
            medians = [int(median(first[name])) for first in results]
            print(f"  {name}: {medians}, {geometric_ratio(results, name, 'oracle'):.2f} times the oracle's")
        if gain == 0.05:
            print("  Ahead everywhere:", mark(all(median(r["win"]) < median(r["combined"]) for r in results)))


def report_false_wins(title, first, runs):
    rates = {name: power(steps) for name, steps in first.items()}
    wins = [rate for name, rate in rates.items() if name != "contradicted"]
    met = max(wins) <= ALPHA + 3 * monte_carlo_error(ALPHA, runs)
    print(
        title, ", ".join(f"{name} {rate:.2%}" for name, rate in rates.items()), f"({mark(met)})", flush=True
    )


def null(runs):
    reversed_judge = (True, (0.9, 0.2), 135)
    cases = [(each, gain) for each in NULL_SETTINGS for gain in (0, -0.05)] + [(reversed_judge, -0.05)]
    for (label_shift, rates, n_unlabeled), gain in cases:
        law = law_of(label_shift, rates)
        bets = every_bet(label_shift, law)
        if gain:  # these two test for any difference, and never say "better"
            del bets["combined"], bets["ppi-two-sided"]
        procedure = stated(label_shift, law, "joint")
        first = play(
            bets, procedure, law_of(label_shift, rates, gain), (15, n_unlabeled), 200 if gain else 500, runs
        )
        report_false_wins(f"{'Label' if label_shift else 'Concept'} {rates}, gain {gain}:", first, runs)


class NearestMean:
    def fit(self, x, y):
        self.means = np.array([x[y == 0].mean(axis=0), x[y == 1].mean(axis=0)])

    def predict(self, x):
        return ((x[:, None] - self.means) ** 2).sum(axis=2).argmin(axis=1)


def features(runs):
    """The imputed statistic on feature vectors, with M = 4 and 30 steps, since each set needs its own fit."""

    def sample(rows, rng):
        y = rng.integers(2, size=rows)
        return y, rng.normal(size=(rows, 3)) + y[:, None]

    imputer, first = FeatureImputer(NearestMean(), sample, RNG), np.full(runs, np.inf)
    for run in range(runs):
        bet, batches = ImputedBet(imputer, null_sets=4), (sample(20, RNG) for _ in range(30))
        logs = np.cumsum([bet.log_factor(imputer.take(y[:4], x[:4], x[4:])) for y, x in batches])
        first[run] = 1 if logs.max() >= -math.log(ALPHA) else np.inf
    report_false_wins("Feature vectors:", {"imputed": first}, runs)


def growing_table(old, new, sizes, runs, label_shift):
    """[rerun, run]: the wins as both models' rows grow to `sizes` in 20 equal parts."""
    baseline, candidate = (
        accumulate([draw(law, sizes[0] // 20, sizes[1] // 20, runs) for _ in range(20)]) for law in (old, new)
    )
    return np.array(
        [
            judge_totals(*pair, ALPHA, label_shift=label_shift).won
            for pair in zip(baseline, candidate, strict=True)
        ]
    )


def estimated(runs):
    """A null from 500 labeled baseline rows, then 20,000 labels."""
    for label_shift, rates, _ in NULL_SETTINGS:
        law, title = law_of(label_shift, rates), "Label" if label_shift else "Concept"
        baseline = draw(law, 500, 0, runs)
        procedures = [
            against_baseline(baseline, m, ALPHA, RNG, label_shift=label_shift) for m in ("paper", "joint")
        ]
        first = play({"paper": procedures[0].bet}, procedures[1], law, (100, 300), 200, runs)
        report_false_wins(f"{title}:", first, runs)
        wins = growing_table(law, law, (2_000, 20_000), runs, label_shift)
        print(f"  any of 20 reruns on a growing table: {wins.any(axis=0).mean():.2%}")
        plugged = [
            play({}, stated(label_shift, rows / 500, "joint"), law, (1000, 3000), 20, 1)["joint"]
            for rows in baseline.labeled[:400]
        ]
        print(f"  the same estimates, stated as if exact: {power(np.concatenate(plugged)):.1%}")


def math_laws():
    """P(label, judge) of the baseline and the candidate, by task."""
    rows = pd.read_parquet(data_dir() / "judged" / "math_r1.parquet")
    return {
        task: [
            pd.crosstab(one["label"], one["judge"], normalize=True).to_numpy()
            for _, one in part.groupby("model")
        ]
        for task, part in [*rows.groupby("task"), ("all", rows)]
    }


def paper(runs):
    """Drawing a subsample's rows with replacement is drawing from its cells' shares."""
    old, new = (law_of(False, rates, p_x=(1 / 6, 5 / 6)) for rates in [(0.8, 0.5), (0.8, 0.535)])
    first = play(every_bet(False, old), stated(False, old, "joint"), new, (10, 90), 500, runs // 4)
    print("(a)", summary(first))
    whole, new = math_laws()["all"]
    # The largest subsample with accuracy 0.58 and judge mean 0.55.
    both = np.linspace(0.13, 0.55, 42_001)[1:-1]
    laws = np.array([[both - 0.13, 0.55 - both], [0.58 - both, both]]).transpose(2, 0, 1)
    old = laws[(whole / laws).min(axis=(1, 2)).argmax()]
    for n_unlabeled in 10, 70:
        first = play(every_bet(True, old), stated(True, old, "joint"), new, (10, n_unlabeled), 800, runs // 4)
        print(f"(b) N = {n_unlabeled}", summary(first))


def equally_accurate(old, new):
    return new * (old.sum(axis=1) / new.sum(axis=1))[:, None]


def fooled_tables(runs):
    """As `fooled`, for the verdict on two tables of equal size."""
    for task, (old, new) in math_laws().items():
        for sizes in BASELINES:
            wins = growing_table(old, equally_accurate(old, new), sizes, runs, label_shift=True)
            print(f"{task} {sizes}: once {wins[-1].mean():.1%}, in 20 reruns {wins.any(axis=0).mean():.1%}")


def fooled(runs):
    """Equal accuracy, with each model's own judge error rates: every win is false, even one taken back."""
    for task, (old, new) in math_laws().items():
        equal = equally_accurate(old, new)
        first = play({}, stated(True, old, "joint"), equal, (10, 70), 800, runs)
        print(f"{task}, stated null: wealth {power(first['joint']):.1%}, wins {power(first['win']):.1%}")
        for sizes in BASELINES:
            baseline = draw(old, *sizes, runs)
            procedure = against_baseline(baseline, "joint", ALPHA, RNG, label_shift=True)
            first = play({}, procedure, equal, (10, 70), 800, runs)
            print(
                f"  baseline {sizes}: wealth {power(first['joint']):.1%}, wins {power(first['win']):.1%}, "
                f"contradicted {power(first['contradicted']):.1%}",
                flush=True,
            )
    old = math_laws()["all"][0]
    better = old * ((old.sum(axis=1) + np.array([-0.05, 0.05])) / old.sum(axis=1))[:, None]
    for sizes in (500, 5_000), (5_000, 50_000):
        baseline = draw(old, *sizes, runs)
        alone, procedure = (
            against_baseline(baseline, m, ALPHA, RNG, label_shift=True) for m in ("lr-y", "joint")
        )
        print(
            f"True label shift of 0.05, baseline {sizes}:",
            summary(play({"lr-y": alone.bet}, procedure, better, (10, 70), 800, runs)),
        )


if __name__ == "__main__":
    sections = {
        section.__name__: section
        for section in (table, shifts, null, features, estimated, paper, fooled, fooled_tables, speed)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("sections", nargs="*", default=sections)
    options = parser.parse_args()
    for name in options.sections:
        print(f"\n== {name}", flush=True)
        RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state
        sections[name](options.runs)
