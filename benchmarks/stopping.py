"""Runs that stop, and the labeling page's loop, replayed on real results. See docs/figures/stopping.md.

python benchmarks/stopping.py [--runs N] [savings] [errors] [page] [speed]
"""

from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error

import llmeval
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool

BENCHMARKS = ("gsm8k", "math_level5", "mmlu_pro")
ALPHA, Z = 0.05, 1.959964


@cache
def results(name):
    table = pd.read_parquet(data_dir() / "results" / f"{name}.parquet")
    return table.pivot(index="item", columns="model", values="label").to_numpy()


def replay(goal, values, seed, known=None, in_flight=1, **steering):
    """The pool at its end, and the values bought. With several in flight, the highest values come first."""
    pool = Pool(goal, np.full(values.shape, np.nan) if known is None else known, seed=seed, **steering)
    waiting, bought = np.zeros(0, dtype=int), 0
    while pool.answer.ending is None:
        # Nothing is decided between two looks, so those draws can be made together.
        ahead = max(pool.answer.next_look - len(pool.draws), 0)
        units = pool.draw(max(ahead, in_flight - len(waiting)))
        bought += pool.wanted(units).sum()
        waiting = np.append(waiting, units)
        order = np.argsort(-values[waiting].sum(axis=1), kind="stable")
        done, waiting = np.split(waiting[order], [max(len(waiting) - in_flight // 2, 1)])
        pool.give(done, values[done])
    return pool, bought


def history(name, models, kind="real"):
    if kind == "none":
        return {}
    others = np.delete(results(name), models, axis=1)
    others = 1 - others if kind == "reversed" else others
    return {"guess": others.mean(axis=1), "features": others}


def whole_verdict(values, margin=0.0):
    rows = pd.DataFrame({"item": np.tile(np.arange(len(values)), 2), "label": values.T.ravel()})
    return llmeval.compare(rows.assign(model=np.repeat(["old", "new"], len(values))), margin=margin).verdict


@cache
def pair_verdict(name, old, new):
    return whole_verdict(results(name)[:, [old, new]])


def saving(whole, bought):
    ratio = whole / np.mean(bought)
    return f"{ratio:.2f} ± {ratio * np.std(bought) / np.mean(bought) / len(bought) ** 0.5:.2f}"


def rate(flags):
    return f"{np.mean(flags):.3f} ± {monte_carlo_error(np.mean(flags), len(flags)):.3f}"


def pairs(name, runs, least=0.0, most=1.0):
    """Spread evenly over the pairs in order of their gap, which is a fair sample with less noise."""
    means = results(name).mean(axis=0)
    gaps = {(a, b): abs(means[a] - means[b]) for a, b in permutations(range(len(means)), 2)}
    found = sorted((pair for pair in gaps if least <= gaps[pair] < most), key=gaps.get)
    return [
        found[int(at)] for at in (np.arange(runs) + np.random.default_rng(0).random(runs)) * len(found) / runs
    ]


def verdicts(name, runs, least=0.0, most=1.0, kind="real", in_flight=1):
    bought, wrong = [], []
    for seed, (old, new) in enumerate(pairs(name, runs, least, most)):
        values, known, steering = results(name)[:, [old, new]], None, {}
        if kind != "none":
            known = np.column_stack([values[:, 0], np.full(len(values), np.nan)])
            steering = history(name, [new], kind)
        pool, count = replay(Goal(until="verdict"), values, seed, known, in_flight, **steering)
        bought.append(count)
        wrong.append(pool.answer.verdict not in (None, pair_verdict(name, old, new)))
    return f"{saving(len(values) * (2 if kind == 'none' else 1), bought)}, wrong {rate(wrong)}"


def races(name, runs, kind="real", in_flight=1):
    bought, wrong = [], []
    for seed in range(runs):
        models = np.random.default_rng(seed).choice(results(name).shape[1], 20, replace=False)
        values, goal = results(name)[:, models], Goal(until="best", margin=0.01)
        pool, count = replay(goal, values, seed, None, in_flight, **history(name, models, kind))
        means, best = values.mean(axis=0), pool.answer.best
        bought.append(count)
        wrong.append(best is not None and means[best] < means.max() - 0.01)
    return f"{saving(values.size, bought)}, wrong {rate(wrong)}"


@cache
def width_of_a_fifth(name, model):
    """The mean width that `mean` gives for the whole benchmark, from a random fifth of it."""
    values, random, widths = results(name)[:, model], np.random.default_rng(model), []
    for _ in range(20):
        fifth = random.permutation(values)[: len(values) // 5]
        unlabeled = np.zeros(len(values) - len(fifth))
        result = llmeval.mean(fifth, 0 * fifth, unlabeled, method="labeled-only", population="finite")
        widths.append(result.high - result.low)
    return np.mean(widths)


def widths(name, runs, kind="real", in_flight=1, models=None):
    bought, covered = [], []
    models = range(results(name).shape[1]) if models is None else models
    for seed in range(runs):
        model = models[seed % len(models)]
        values, goal = results(name)[:, [model]], Goal(until="width", width=width_of_a_fifth(name, model))
        pool, count = replay(goal, values, seed, None, in_flight, **history(name, [model], kind))
        interval = pool.answer.headline()
        bought.append(count)
        covered.append(interval.low <= values.mean() <= interval.high)
    return f"{saving(len(values) // 5, bought)}, covered {rate(covered)}"


@cache
def paired_math():
    table = pd.read_parquet(data_dir() / "judged" / "math_r1.parquet").query("task == 'math'")
    wide = table.pivot(index="item", columns="model", values=["label", "judge"])
    return wide.to_numpy().reshape(-1, 2, 2)  # item, label or judge, model


def page_runs(runs, gap, items=12_500, budget=260):
    """Items are resampled, and the models swapped on just enough of them to leave the gap on average."""
    real, verdicts, bought = paired_math(), [], []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        drawn = real[random.integers(len(real), size=items)]
        swapped = random.random(items) < (1 - gap / np.diff(real[:, 0]).mean()) / 2
        labels, scores = np.where(swapped[:, None, None], drawn[..., ::-1], drawn).transpose(1, 0, 2)
        pool, count = replay(
            Goal(until="verdict", budget=budget), labels, seed, guess=scores, features=scores
        )
        verdicts.append(pool.answer.verdict)
        bought.append(count / 2)
    items = f"{np.mean(bought):.0f} ± {np.std(bought) / runs**0.5:.0f} items"
    return f"better in {rate(np.array(verdicts) == 'better')}, after {items}"
