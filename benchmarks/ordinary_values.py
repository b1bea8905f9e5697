"""Coverage on values that people really have, and what it costs on clean ones.

python benchmarks/ordinary_values.py [overwritten | units | small_groups | equal_labels | price] [RUNS]

`price` prints mean widths, to be set beside those of another version of the package.
"""

import logging
import math
import sys
from functools import partial

import numpy as np
import pandas as pd
import scenarios
from common import data_dir, monte_carlo_error
from ordinary_days import drawn, real, table_of

import llmeval
from llmeval.stats.options import METHODS

COVERAGE = 0.935


def show(name, run, runs):
    """`run` gives the truth and an interval."""
    random, found = np.random.default_rng(0), []
    for _ in range(runs):
        try:
            truth, result = run(random)
            found.append([result.low <= truth <= result.high, result.low > truth, result.high - result.low])
        except llmeval.InputError:
            continue
    covers, above, width = np.mean(found, axis=0)
    figures = f"covers {covers:.3f} ± {monte_carlo_error(COVERAGE, runs):.3f}, wholly above {above:.3f}"
    print(f"{name:48} {figures}, width {width:.4f}, refused {1 - len(found) / runs:.3f}", flush=True)


def corrected(random, labels, models=(True, True)):
    """Equal models, a judge that passes a third of the new one's mistakes, and labels over its scores."""
    label, judge = drawn(random, 3000)
    judge[:, 1] = np.maximum(judge[:, 1], (1 - label[:, 1]) * (random.random(3000) < 1 / 3))
    known = random.permutation(3000) < labels
    return table_of(label, np.where(known[:, None] & models, label, judge), known)


def overwritten(runs):
    def one_model(labels, method, random):
        table = corrected(random, labels).query("model == 'new'")
        row = llmeval.estimate(table, method=method).iloc[0]
        if math.isnan(row["low"]):
            raise llmeval.InputError(row["note"])
        return real()[0].mean(), row

    def both(paired, sequential, models, random):
        table = corrected(random, 300, models)
        return 0, llmeval.compare(table if paired else table.drop(columns="item"), sequential=sequential)

    for labels in (20, 30, 100, 300):
        show(f"estimate, {labels} labels", partial(one_model, labels, "auto"), runs)
    for method in METHODS[1:]:
        show(f"estimate, 300 labels, {method}", partial(one_model, 300, method), runs // 4)
    for paired, sequential, old in np.ndindex(2, 2, 2):
        name = f"{'' if paired else 'un'}paired{', sequential' if sequential else ''}"
        name += ", both" if old else ", new only"
        show(f"compare, {name}", partial(both, paired, bool(sequential), (bool(old), True)), runs // 2)


def units(_):
    table = pd.read_parquet(data_dir() / "teams" / "router_arena.parquet")[["item", "model", "cost"]]
    table = table[table["item"].isin(table["item"].unique()[:500])]
    for name, unit in {"thousands of dollars": 1e-3, "dollars": 1, "cents": 100, "millionths": 1e6}.items():
        result = llmeval.compare(table.assign(label=unit * table["cost"]), higher_is_better=False)
        ends = f"[{result.low / unit:.3g}, {result.high / unit:.3g}] dollars"
        print(f"Cost in {name:22} {result.verdict}, {ends}, p = {result.p_value:.2g}")


def small_groups(runs):
    random, found = np.random.default_rng(0), []
    for _ in range(runs // 10):
        table = table_of(*drawn(random, 3000), random.permutation(3000) < 300, group=np.arange(3000) % 30)
        found.append(llmeval.estimate(table.query("model == 'old'"), by="group"))
    found = pd.concat(found)
    given = found.dropna(subset="low")
    covers = ((given["low"] <= real()[0].mean()) & (real()[0].mean() <= given["high"])).mean()
    print(f"30 groups, 300 labels: {1 - len(given) / len(found):.3f} are NaN; the others cover {covers:.3f}")


def equal_labels(_):
    for interval in ("score", "wald", "bootstrap", "jackknife"):
        print(f"0 of 50, {interval}: {llmeval.mean([0] * 50, interval=interval)}")


def price(runs):
    def good_judge(random, count):
        label = 1.0 * (random.random(count + scenarios.UNLABELED) < 0.7)
        score = np.where(random.random(len(label)) < 0.03, 1 - label, label)
        return scenarios.Draw(0.7, label, scenarios.first(count, len(label)), score, score)

    def normal(random, count):
        label = random.normal(size=count + scenarios.UNLABELED)
        score = label + random.normal(size=len(label)) / 2
        return scenarios.Draw(0, label, scenarios.first(count, len(label)), score, score)

    def run(scenario, count, random):
        draw = scenario(random, count)
        return draw.truth, draw.ours()

    chosen = ("MATH test, r1-llama-8b", "paired, math", "accuracy 0.97", "low scores favoured, math_r1")
    cases = scenarios.ONE_JUDGE | {name: scenarios.SCENARIOS[name] for name in chosen}
    for name, scenario in (cases | {"judge right on 97%": good_judge, "normal values": normal}).items():
        for count in (30, 100, 300):
            show(f"{name}, {count} labels", partial(run, scenario, count), runs)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {part.__name__: part for part in (overwritten, units, small_groups, equal_labels, price)}
    for part in sys.argv[1:2] or parts:
        parts[part](int(sys.argv[2]) if len(sys.argv) > 2 else 400)
