"""Error rates and power of --population finite with several samples of each item.

python benchmarks/fresh_tries.py [itself] [gaps] [few] [features] [--scale 0.1]
"""

from itertools import combinations

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error, run_scaled

import llmeval

RUNS = 400
FINITE = {"population": "finite"}


def agents():
    """The successes and the trials of Terminal-Bench, each as an array of agents by tasks."""
    counts = pd.read_parquet(data_dir() / "agents/terminal_bench.parquet")
    return [
        counts.pivot(index="model", columns="item", values=name).to_numpy() for name in counts.columns[2:]
    ]


def table_of(**labels):
    """Rows from each model's array of items by samples, in which NaN marks a sample that was not run."""
    frames = []
    for model, values in labels.items():
        item, sample = np.nonzero(~np.isnan(values))
        columns = {"item": item, "sample": sample, "model": model, "label": values[item, sample]}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def real_trials(successes, trials, random):
    """An agent's trials of each task in a random order, since theirs is not recorded."""
    values = np.full((len(trials), trials.max()), np.nan)
    for row, hits, count in zip(values, successes, trials, strict=True):
        row[:count] = random.permutation(count) < hits
    return values


def fresh(chances, samples, random):
    return (random.random((len(chances), samples)) < chances[:, None]).astype(float)


def rate(flags):
    share = np.mean(flags)
    return f"{share:.1%} ± {monte_carlo_error(share, len(flags)):.1%}"


def itself(scale):
    successes, trials = agents()
    random, wrong = np.random.default_rng(0), {"real trials, split": [], "fresh tries": []}
    for run in range(int(RUNS * scale)):
        own = successes[run % len(trials)], trials[run % len(trials)]
        real, chances = real_trials(*own, random), own[0] / own[1]
        pairs = [(real[:, :2], real[:, 2:]), (fresh(chances, 5, random), fresh(chances, 5, random))]
        for flags, (old, new) in zip(wrong.values(), pairs, strict=True):
            flags.append(llmeval.compare(table_of(old=old, new=new), **FINITE).verdict != "inconclusive")
    for name, flags in wrong.items():
        print(f"An agent against itself, {name}: false verdicts {rate(flags)}")


def gaps(scale):
    successes, trials = agents()
    chances, random = successes / trials, np.random.default_rng(1)
    order = np.argsort(chances.mean(axis=1))
    pairs = [(a, b) for a, b in combinations(order, 2) if 0.04 <= (chances[b] - chances[a]).mean() <= 0.08]
    real = [
        table_of(**{name: real_trials(successes[at], trials[at], random) for name, at in sides.items()})
        for sides in ({"old": a, "new": b} for a, b in pairs)
    ]
    drawn = [pairs[at] for at in random.integers(len(pairs), size=int(RUNS * scale))]
    again = [table_of(old=fresh(chances[a], 5, random), new=fresh(chances[b], 5, random)) for a, b in drawn]
    for name, tables in (("real trials", real), ("fresh tries", again)):
        for population in ("finite", "infinite"):
            found = [llmeval.compare(table, population=population).verdict == "better" for table in tables]
            print(f"Gaps of 4 to 8 points, {len(tables)} tables of {name}, {population}: {rate(found)}")


def few(scale):
    successes, trials = agents()
    real, random = (successes / trials).ravel(), np.random.default_rng(2)
    kinds = {
        "real": lambda items: random.choice(real, items),
        "coins": lambda items: np.full(items, 0.5),
        "rare slips": lambda items: np.full(items, 0.93),
    }
    print("chances | items | samples | the mean is covered | the difference is")
    for kind, draw in kinds.items():
        for items, samples in ((5, 2), (5, 3), (20, 2), (20, 3)):
            covered = []
            for _ in range(int(RUNS * scale)):
                old, new = draw(items), draw(items)
                table = table_of(old=fresh(old, samples, random), new=fresh(new, samples, random))
                covered.append(covers(table, old.mean(), new.mean()))
            print(kind, items, samples, *map(rate, np.transpose(covered)), sep=" | ", flush=True)


def covers(table, old, new, **options):
    """Whether the intervals hold the candidate's true mean, and the true difference."""
    mean = llmeval.estimate(table, **FINITE, **options).set_index("model").loc["new"]
    gap = llmeval.compare(table, "old", "new", **FINITE, **options)
    return mean["low"] <= new <= mean["high"], gap.low <= new - old <= gap.high


def with_feature(name, old, new, random):
    """A table of five tries of the items with these chances, the two true means, and the options."""
    table = table_of(old=fresh(old, 5, random), new=fresh(new, 5, random))
    item, is_old, luck = table["item"].to_numpy(), table["model"] == "old", random.random(len(table))
    chance = np.where(is_old, old[item], new[item])
    truth, options = [old.mean(), new.mean()], {}
    if "labels" in name:
        table["judge"] = 0.6 * table["label"] + random.normal(0, 0.2, len(table))
        table["label_prob"] = np.where(table["judge"] < 0.3, 0.6, 0.15) if "uneven" in name else 0.2
        luck = random.random(len(old))[item] if "whole" in name else luck
        table["label"] = table["label"].where(luck < table["label_prob"])
    elif "clusters" in name:
        table["cluster"] = item // 8
        if "together" in name:
            shared = random.random((2, len(old), 5))[is_old * 1, item // 8, table["sample"]]
            table["label"] = (shared < chance) * 1.0
    elif name == "weights":
        weight = random.lognormal(0, 1, len(old))
        table["weight"], truth = weight[item], [np.average(side, weights=weight) for side in (old, new)]
    elif name == "failures of wrong tries":
        table["status"] = np.where((luck < 0.05) & (table["label"] == 0), "failed", "ok")
    elif name == "1 to 5 samples":
        table = table[table["sample"] <= item % 5]
    elif name == "one model with one sample":
        table = table[is_old | (table["sample"] == 0)]
    elif name == "ties without labeling":
        table["response"] = table["label"].astype(str)
        table["label"] = table["label"].where(random.random(len(old))[item] < 0.6)
    elif name == "lognormal values":
        table["label"] = (1 + chance) * random.lognormal(0, 1, len(table))
        truth = [(1 + side.mean()) * np.exp(0.5) for side in (old, new)]
    elif name.startswith("pass^"):
        k = int(name[-1])
        truth, options = [np.mean(side**k) for side in (old, new)], {"pass_all": k}
    elif name == "pass@3":
        truth, options = [1 - np.mean((1 - side) ** 3) for side in (old, new)], {"pass_at": 3}
    return table, truth, options


FEATURES = (
    *("a judge, scattered labels", "a judge, labels of whole items", "a judge, uneven labels"),
    *("clusters", "clusters that fail together", "weights", "failures of wrong tries", "1 to 5 samples"),
    *("one model with one sample", "ties without labeling", "lognormal values"),
    *("pass^2", "pass^4", "pass^5", "pass@3"),
)


def features(scale):
    successes, trials = agents()
    # Five tries that agree do not make a task certain, so no chance here is quite 0 or 1.
    chances, random = (successes + 0.25) / (trials + 0.5), np.random.default_rng(3)
    print("with | the mean is covered | the difference is")
    for name in FEATURES:
        covered = []
        for _ in range(int(RUNS * scale)):
            table, truth, options = with_feature(name, *random.choice(chances, 2), random)
            covered.append(covers(table, *truth, **options))
        print(name, *map(rate, np.transpose(covered)), sep=" | ", flush=True)
    separated, sliced = [], []
    for _ in range(int(RUNS * scale)):
        own = random.choice(chances)
        table = table_of(**{model: fresh(own, 3, random) for model in "abcde"})
        separated.append(llmeval.rank(table, **FINITE).differences["separated"].any())
        slices = llmeval.compare(table.assign(kind=table["item"] % 4), "a", "b", by="kind", **FINITE).slices
        sliced.append((slices["verdict"] != "inconclusive").any())
    print(f"Five copies of an agent: a pair is separated in {rate(separated)}, a slice in {rate(sliced)}")


if __name__ == "__main__":
    run_scaled({part.__name__: part for part in (itself, gaps, few, features)}, __doc__)
