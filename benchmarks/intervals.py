"""Coverage, width and error of the default interval, beside the peers in benchmarks/requirements.txt.

Usage: python benchmarks/intervals.py [coverage] [peers] [width] [judges] [useless] [paper]
"""

import argparse
import math
import re
from functools import partial

import numpy as np
import pandas as pd
import peers
import scenarios
from common import monte_carlo_error
from scipy.special import expit

import llmeval

SIZES = (30, 50, 100, 300)
COVERAGE = 0.935
# The slower peers take 10 to 100 ms a call, so they get fewer resamples.
PEER_SHARE = {"ppi-python": 1 / 4, "glide-py": 1 / 4, "ppi-aipw": 1 / 10, "cje-eval": 1 / 40}


def ours(draw, **options):
    result = draw.ours(**options)
    return result.estimate, result.low, result.high


def simulate(scenario, count, interval, runs):
    """Each run's error, width and whether it covered. A refusal or a crash counts as a miss."""
    random, rows = np.random.default_rng(count), []
    for _ in range(runs):
        draw = scenario(random, count)
        try:
            estimate, low, high = interval(draw)
        except ImportError:
            raise
        except Exception as error:
            if interval is ours and not isinstance(error, llmeval.InputError):
                raise
            estimate = low = high = math.nan
        rows.append((estimate - draw.truth, high - low, low <= draw.truth <= high))
    return pd.DataFrame(rows, columns=["error", "width", "covered"], dtype=float)


def verdict(met):
    return "met" if met else "MISSED"


def coverage(runs):
    print(f"Coverage at {SIZES} labels; target {COVERAGE}, error {monte_carlo_error(COVERAGE, runs):.4f}")
    for name, scenario in scenarios.SCENARIOS.items():
        cells = [simulate(scenario, count, ours, runs) for count in SIZES]
        rates = [cell["covered"].mean() for cell in cells]
        refused = max(cell["error"].isna().mean() for cell in cells)
        met = min(rates) >= COVERAGE - 3 * monte_carlo_error(COVERAGE, runs)
        print(f"{name:42}", *(f"{rate:.3f}" for rate in rates), f"refused {refused:.3f}", verdict(met))


def peer_coverage(runs):
    found = peers.installed()
    print(f"The peers' lowest coverage over {SIZES} labels, with the best single judge")
    print(" " * 42, *(f"{name} ({int(runs * PEER_SHARE[name])} runs)" for name in found))
    for name, scenario in scenarios.SCENARIOS.items():
        if name.endswith(("one judge", "different items")):
            continue
        rates = [
            min(
                simulate(scenario, count, interval, int(runs * PEER_SHARE[peer]))["covered"].mean()
                for count in SIZES
            )
            for peer, interval in found.items()
        ]
        print(f"{name:42}", *(f"{rate:20.2f}" for rate in rates))


def width(runs):
    def filled(draw):  # ppi-python returns NaN if a score is missing
        draw.best = np.nan_to_num(draw.best, nan=np.nanmean(draw.best))
        return peers.ppi_python(draw)

    for count, target in ((100, 1.10), (300, 1.03)):
        ratios = {
            name: simulate(scenario, count, ours, runs // 4)["width"].mean()
            / simulate(scenario, count, filled, runs // 4)["width"].mean()
            for name, scenario in scenarios.ONE_JUDGE.items()
        }
        overall = np.exp(np.log(list(ratios.values())).mean())
        print(
            f"Width over ppi-python's at {count}: {overall:.3f}; target {target}", verdict(overall <= target)
        )
        print("   ", ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items()))


def error_ratio(own, other):
    """The ratio of mean squared errors on the same draws, and its Monte Carlo error."""
    own, other = own["error"][: len(other)] ** 2, other["error"] ** 2
    ratio = own.mean() / other.mean()
    return ratio, (own - ratio * other).sem() / other.mean()


def judges(runs):
    scenario = scenarios.TABLES["hanna_stories"]
    own = simulate(scenario, 300, ours, runs // 4)
    for name, interval in peers.installed().items():
        ratio, error = error_ratio(own, simulate(scenario, 300, interval, runs // 4))
        print(f"hanna_stories, 300 labels: MSE over {name}'s {ratio:.3f} ± {error:.3f} {verdict(ratio < 1)}")


def useless(runs):
    for name, count in [*((name, 1) for name in scenarios.JUDGED), ("math_r1", 20)]:
        scenario = partial(scenarios.useless, name, judges=count)
        alone = simulate(scenario, 100, partial(ours, method="labeled-only"), runs)
        ratio, error = error_ratio(simulate(scenario, 100, ours, runs), alone)
        print(
            f"{name}, {count} useless: MSE over labels alone {ratio:.3f} ± {error:.3f}",
            "target 1.05" if count == 1 else "",
        )


def paper(runs):
    """The simulation of arXiv 2604.21260, with 16 unlabeled rows a label."""

    def scenario(random, count):
        logit = 5 * random.normal(size=17 * count)
        label = (random.random(len(logit)) < expit(logit)).astype(float)
        score = (-0.15 + 0.75 * expit(0.8 * logit + 0.1 * logit**3 - 1)).clip(0.01, 0.99)
        return scenarios.Draw(0.5, label, scenarios.first(count, len(label)), score, score)

    asymptotic = {"ppi": 0.0171, "aipw": 0.0174, "prognostic-linear": 0.0162, "isotonic": 0.0151}
    asymptotic_1200 = {"ppi": 0.0099, "aipw": 0.0100, "prognostic-linear": 0.0094, "isotonic": 0.0087}
    for count, targets in ((400, asymptotic), (1200, asymptotic_1200)):
        for method in ("labeled-only", *targets, "ppi++", "aipw-em", "linear", "spline", "auto"):
            cell = simulate(scenario, count, partial(ours, method=method, interval="wald"), runs // 4)
            sd = cell["error"].std()
            error = sd / math.sqrt(2 * len(cell))
            against = (
                f"asymptotic {targets[method]:.4f} {verdict(abs(sd - targets[method]) < 3 * error)}"
                if method in targets
                else ""
            )
            bias, covered = cell["error"].mean(), cell["covered"].mean()
            print(
                f"n={count:<5}{method:18} bias {bias:+.4f} covers {covered:.3f}",
                f"sd {sd:.4f} ± {error:.4f}",
                against,
            )


if __name__ == "__main__":
    parts = {"coverage": coverage, "peers": peer_coverage} | {
        part.__name__: part for part in (width, judges, useless, paper)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--only", default="", help="a regular expression for the coverage scenarios to run")
    arguments = parser.parse_args()
    scenarios.SCENARIOS = {
        name: scenario for name, scenario in scenarios.SCENARIOS.items() if re.search(arguments.only, name)
    }
    for part in arguments.parts:
        parts[part](arguments.runs)
