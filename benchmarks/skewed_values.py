"""Coverage on skewed values without bounds, and the width on ordinary ones. See docs/figures/intervals.md.

python benchmarks/skewed_values.py [PART] [RUNS]

The parts are means, differences, clusters, checks, bounded, ordinary and whole_tables.
`ordinary` and `whole_tables` print widths, to be set beside those of another version of the package.
"""

import logging
import math
import sys
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from common import data_dir

import llmeval

COUNTS = (10, 30, 100, 1000)


def lognormal(sigma):
    return math.exp(sigma**2 / 2), lambda random, count: random.lognormal(0, sigma, count)


def pareto(shape):
    return shape / (shape - 1), lambda random, count: 1 + random.pareto(shape, count)


def gamma(shape):
    return shape, lambda random, count: random.gamma(shape, 1, count)


def mostly_zero(random, count):
    return random.lognormal(0, 1.5, count) * (random.random(count) < 0.3)


def runaways(random, count):
    return random.lognormal(0, 0.5, count) * np.where(random.random(count) < 0.02, 50, 1)


# Each law's mean, and a function that draws from it.
LAWS = {
    **{f"lognormal, sigma {sigma}": lognormal(sigma) for sigma in (1, 1.5, 2, 3)},
    **{f"Pareto, shape {shape}": pareto(shape) for shape in (1.5, 2, 3)},
    **{f"gamma, shape {shape}": gamma(shape) for shape in (0.2, 1)},
    "70% zeros, else sigma 1.5": (0.3 * math.exp(1.125), mostly_zero),
    "2% are 50 times as large": (1.98 * math.exp(0.125), runaways),
}


def show(name, run, runs, counts=COUNTS):
    """`run` gives the truth and an interval. Coverage is that of the intervals that are given."""
    cells = []
    for count in counts:
        random, hits, widths = np.random.default_rng(count), [], []
        for _ in range(runs):
            try:
                truth, result = run(random, count)
            except llmeval.InputError:
                continue
            if math.isnan(result.low):  # `estimate` refuses a model by leaving its row empty.
                continue
            hits.append(result.low <= truth <= result.high)
            widths.append(result.high - result.low)
        refused = 1 - len(hits) / runs
        cells.append(f"{count}: {np.mean(hits):.3f} ({refused:3.0%}) {np.median(widths):<9.4g}")
    print(f"{name:40}", *cells, flush=True)


def compared(old, new, paired=True, **options):
    count = len(old)
    table = pd.DataFrame({"model": np.repeat(["old", "new"], count), "label": np.r_[old, new]})
    return llmeval.compare(table.assign(item=np.tile(np.arange(count), 2)) if paired else table, **options)


def means(runs):
    def run(truth, draw, random, count):
        return truth, llmeval.mean(draw(random, count))

    def judged(random, count):
        value = random.lognormal(0, 2, count + 2000)
        score = value * random.lognormal(0, 0.5, len(value))
        return math.exp(2), llmeval.mean(value[:count], score[:count], score[count:])

    for name, law in LAWS.items():
        show(name, partial(run, *law), runs)
    show("lognormal, sigma 2, with a judge", judged, runs, (30, 100))


def differences(runs):
    def paired(sigma, random, count):
        old = random.lognormal(0, sigma, count)
        truth = math.exp(sigma**2 / 2) * (math.exp(0.325) - 1)
        return truth, compared(old, old * random.lognormal(0.2, 0.5, count))

    def unpaired(sigma, random, count):
        old, new = random.lognormal(0, sigma, (2, count))
        return math.exp(sigma**2 / 2), compared(old, 2 * new, paired=False)

    def other_tail(pairs, random, count):
        return 0, compared(random.lognormal(1.5, 1, count), random.lognormal(0, 2, count), pairs)

    for sigma in (1, 2, 3):
        show(f"paired, sigma {sigma}", partial(paired, sigma), runs)
        show(f"unpaired, sigma {sigma}", partial(unpaired, sigma), runs)
    show("paired, equal means, sigma 1 and 2", partial(other_tail, True), runs)
    show("unpaired, equal means, sigma 1 and 2", partial(other_tail, False), runs)


def clusters(runs):
    """Lognormal values with sigma 2 in clusters of four, within which their logarithms are correlated."""

    def run(correlation, paired, random, count):
        cluster = np.arange(4 * count) // 4

        def normal():
            shared, own = random.normal(size=count)[cluster], random.normal(size=len(cluster))
            return math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * own

        old = pd.DataFrame({"model": "old", "cluster": cluster, "label": np.exp(2 * normal())})
        old = old.assign(item=old.index)
        if not paired:
            return math.exp(2), llmeval.estimate(old).iloc[0]
        new = old.assign(model="new", label=old["label"] * np.exp(0.2 + 0.5 * normal()))
        return math.exp(2) * (math.exp(0.325) - 1), llmeval.compare(pd.concat([old, new]))

    for paired, name in ((False, "mean"), (True, "paired")):
        for correlation in (0.5, 0.95):
            show(f"{name}, correlation {correlation}", partial(run, correlation, paired), runs, (10, 30))


def checks(runs):
    """A gate's check of latency, in seconds and as a share. It has no limit, and is never refused."""

    def run(sigma, margin, random, count):
        old = random.lognormal(0, sigma, count)
        ids = {"item": np.tile(np.arange(count), 2), "model": np.repeat(["old", "new"], count)}
        table = pd.DataFrame(ids).assign(label=1, latency=np.r_[old, old * random.lognormal(0.2, 0.5, count)])
        found = llmeval.gate(table, "old", "new", [{"metric": "latency", "margin": margin}]).checks.iloc[0]
        return (math.exp(0.325) - 1) * (1 if margin == "20%" else math.exp(sigma**2 / 2)), found

    for sigma in (1, 2, 3):
        for margin in (0.2, "20%"):
            show(f"sigma {sigma}, margin {margin}", partial(run, sigma, margin), runs, (30, 100))


def bounded(runs):
    """Each law is cut off at its 99.9th percentile, which is given as the bound."""

    def run(values, random, count):
        return values.mean(), llmeval.mean(random.choice(values, count), bounds=(0, values.max()))

    for name, (_, draw) in LAWS.items():
        values = draw(np.random.default_rng(0), 1_000_000)
        show(name, partial(run, values.clip(max=np.quantile(values, 0.999))), runs)


def real_pairs():
    """By name, two models' values on the same items."""
    router = pd.read_parquet(data_dir() / "teams" / "router_arena.parquet")
    wmt = pd.read_parquet(data_dir() / "teams" / "wmt_raters.parquet")
    found = {
        f"router_arena, {name}": router.pivot_table(name, "item", "model").to_numpy()
        for name in ("cost", "prompt_tokens", "completion_tokens", "label")
    }
    return found | {"wmt_raters": wmt.pivot_table("label", "item", "model").to_numpy()}


def ordinary(runs):
    def one(values, random, count):
        return values.mean(), llmeval.mean(random.choice(values, count))

    def two(values, random, count):
        return np.diff(values.mean(axis=0))[0], compared(*random.choice(values, count).T)

    random = np.random.default_rng(0)
    made = {
        "normal around 0": random.normal(0, 1, 100_000),
        "normal around 3": random.normal(3, 1, 100_000),
        "uniform": 100 * random.random(100_000),
        "ratings from 1 to 5": random.choice(5, 100_000, p=[0.4, 0.25, 0.15, 0.1, 0.1]) + 1.0,
    }
    for name, values in made.items():
        show(name, partial(one, values), runs)
    for name, values in real_pairs().items():
        show(name, partial(one, values[:, 0]), runs)
        show(f"{name}, paired", partial(two, values[:, :2]), runs)


def whole_tables(_):
    for name, values in real_pairs().items():
        results = [*map(llmeval.mean, values.T), *(compared(values[:, 0], new) for new in values.T[1:])]
        print(f"{name:40}", *map(marked_width, results))
    wmt = pd.read_parquet(data_dir() / "teams" / "wmt_raters.parquet")
    gaps = llmeval.rank(wmt, higher_is_better=False).differences
    for name, frame in (("estimate", llmeval.estimate(wmt)), ("rank", gaps)):
        print(f"{f'wmt_raters, {name}':40}", *map(marked_width, frame.itertuples()))
    chosen = np.random.default_rng(0).choice(wmt["item"].unique(), wmt["item"].nunique() // 5, replace=False)
    fifth = wmt.assign(label=wmt["label"].where(wmt["item"].isin(chosen)))
    for name, table in (("all", wmt), ("a fifth", fifth)):
        results = [
            llmeval.compare(table[table["model"].isin(models)], *models, higher_is_better=False)
            for models in combinations(table["model"].unique(), 2)
        ]
        print(f"{f'wmt_raters, pairs, {name} labeled':40}", *map(marked_width, results))


def marked_width(result):
    """The interval's width, with a star if the result asks for bounds."""
    return f"{result.high - result.low:.4g}{'*' if '--bounds' in str(result) else ''}"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    every_part = means, differences, clusters, checks, bounded, ordinary, whole_tables
    parts = {part.__name__: part for part in every_part}
    print("For each number of values: coverage (share refused) median width")
    for name in sys.argv[1:2] or parts:
        parts[name](int(sys.argv[2]) if len(sys.argv) > 2 else 400)
