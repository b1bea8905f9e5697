"""Runs that stop, and the labeling page's loop, replayed on real results. See docs/figures/stopping.md.

python benchmarks/stopping.py [--runs N] [savings] [errors] [page] [speed]
"""

import argparse
import json
import logging
import tempfile
import time
from bisect import bisect_left
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error
from runner_mock import SteadyServer

import llmeval
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.betting.pool.predict import steering
from llmeval.scores.stopped import with_draws
from llmeval.tasks.task import Item, Task

BENCHMARKS = ("gsm8k", "math_level5", "mmlu_pro")
LATENCY, IN_FLIGHT = 0.2, 64


@cache
def results(name):
    table = pd.read_parquet(data_dir() / "results" / f"{name}.parquet")
    return table.pivot(index="item", columns="model", values="label").to_numpy()


def replay(goal, values, seed, known=None, in_flight=1, **steer):
    """The pool at its end, and the values bought. In flight, a wrong answer takes three times as long."""
    pool = Pool(goal, np.full(values.shape, np.nan) if known is None else known, seed=seed, **steer)
    waiting, rounds_left, bought = np.zeros(0, dtype=int), np.zeros(0), 0
    while pool.answer.ending is None:
        # Nothing is decided between two looks, so those draws can be made together.
        units = pool.draw(max(pool.answer.next_look - len(pool.draws), in_flight - len(waiting)))
        bought += pool.wanted(units).sum()
        waiting = np.append(waiting, units)
        rounds_left = (
            np.append(rounds_left, np.where(values[units, -1] == 0, 3 if in_flight > 1 else 1, 1)) - 1
        )
        done = rounds_left == 0
        pool.give(waiting[done], values[waiting[done]])
        waiting, rounds_left = waiting[~done], rounds_left[~done]
    return pool, bought


def history(name, models, kind="real"):
    others = np.delete(results(name), models, axis=1)
    if kind == "weaker":
        others = others[:, others.mean(axis=0) < np.median(others.mean(axis=0))]
    return {} if kind == "none" else steering(1 - others if kind == "reversed" else others)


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
        values, known, steer = results(name)[:, [old, new]], None, {}
        if kind != "none":
            known = np.column_stack([values[:, 0], np.full(len(values), np.nan)])
            steer = history(name, [new], kind)
        pool, count = replay(Goal(until="verdict"), values, seed, known, in_flight, **steer)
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


def at_the_threshold(name, margin, beyond):
    """Two real models, with just enough results swapped to put the interval's low end on the threshold."""
    order = np.argsort(results(name).mean(axis=0))
    values = results(name)[:, order[[len(order) // 2, -4]]]
    wins = np.random.default_rng(0).permutation(np.flatnonzero(values[:, 1] > values[:, 0]))

    def swapped(count):
        changed = values.copy()
        changed[wins[:count]] = changed[wins[:count], ::-1]
        return changed

    def passes(count):
        return whole_verdict(swapped(count), margin) in ("better", "not worse")

    return swapped(bisect_left(range(len(wins)), True, key=lambda count: not passes(count)) - beyond)


def threshold_errors(name, runs, margin, beyond, kind, in_flight):
    values, goal = at_the_threshold(name, margin, beyond), Goal(until="verdict", margin=margin)
    known, truth = values * [1, np.nan], whole_verdict(values, margin)
    steer = history(name, [np.argsort(results(name).mean(axis=0))[-4]], kind)
    found = (replay(goal, values, seed, known, in_flight, **steer)[0].answer.verdict for seed in range(runs))
    return f"{truth}: wrong {rate([verdict not in (None, truth) for verdict in found])}"


def race_errors(name, runs):
    """The best model has four rivals just outside the margin, with its own results shuffled in part."""
    best = results(name)[:, results(name).mean(axis=0).argsort()[-4]]
    random, columns = np.random.default_rng(0), [best]
    for _ in range(4):
        rival, part = best.copy(), np.flatnonzero(random.random(len(best)) < 0.3)
        rival[part] = random.permutation(rival[part])
        rival[random.choice(np.flatnonzero(rival), int(0.01 * len(best)) + 1, replace=False)] = 0
        columns.append(rival)
    values, goal = np.column_stack(columns), Goal(until="best", margin=0.01)
    found = (replay(goal, values, seed, None, 12, **history(name, [], "reversed"))[0] for seed in range(runs))
    return f"wrong {rate([pool.answer.best not in (None, 0) for pool in found])}"


def slice_errors(runs):
    """The slice holds nine items in ten, so the stop bears on it nearly as on the whole."""
    real, missed = results("math_level5")[:, np.argsort(results("math_level5").mean(axis=0))[[20, 23]]], []
    units = np.arange(len(real)).repeat(2)
    table = pd.DataFrame({"item": units, "model": ["old", "new"] * len(real), "label": real.ravel()})
    table, truth = table.assign(most=units % 10 > 0), np.diff(real[np.arange(len(real)) % 10 > 0]).mean()
    for seed in range(runs):
        pool, _ = replay(Goal(until="verdict"), real, seed, **history("math_level5", []))
        asked = np.isin(units, pool.draws["unit"])
        found = llmeval.compare(
            with_draws(table[asked], units[asked], ["old", "new"], pool), by="most"
        ).slices
        found = found[found["most"]].iloc[0]
        missed.append(not found["low"] <= truth <= found["high"])
    return f"missed {rate(missed)}"


def savings(runs):
    for name in BENCHMARKS:
        for kind, count in (("real", runs), ("none", runs // 3)):
            print(f"{name}, {kind} history")
            # There, the few near ties make up most of the calls.
            noisy = (name, kind) == ("mmlu_pro", "real")
            print("  verdict, random pairs:", verdicts(name, count * (3 if noisy else 1), kind=kind))
            print("  verdict, 5 to 15 points apart:", verdicts(name, 2 * count // 3, 0.05, 0.15, kind))
            print("  verdict, within 5 points:", verdicts(name, count // 3, 0, 0.05, kind))
            print("  best of 20:", races(name, (80 if kind == "real" else 20) * runs // 150, kind))
            print("  width of a fifth:", widths(name, 2 * count, kind))


def errors(runs):
    for name in BENCHMARKS:
        count = runs // 3 if name == "mmlu_pro" else runs
        print(f"{name}, {count} runs. Targets: wrong at most 0.05, covered at least 0.935")
        for case in ((0, 0, "reversed", 64), (0, 1, "real", 64), (0.02, 0, "weaker", 64)):
            print(
                "  threshold, margin {}, {} beyond, {} history:".format(*case),
                threshold_errors(name, count, *case),
            )
        print("  race, rivals just outside the margin:", race_errors(name, count // 2))
        print("  width, reversed history:", widths(name, count, "reversed", 64))
        print(
            "  width, best model, weaker history:",
            widths(
                name,
                8 * count if name == "mmlu_pro" else count,
                "weaker",
                16,
                [results(name).mean(axis=0).argmax()],
            ),
        )
    print("A slice of a stopped table:", slice_errors(runs // 2))


def page(runs):
    print("Gap 0.05. Target: better in 0.8, after at most 190 items:", page_runs(2 * runs, 0.05))
    print("Gap 0. Target: better in at most 0.05:", page_runs(runs, 0.0))


def speed(_):
    results("mmlu_pro")
    start, calls = time.process_time(), 0
    for new in (0, 7, 14):
        values = results("mmlu_pro")[:, [new + 1, new]]
        pool = Pool(Goal(until="verdict"), values * [1, np.nan], **history("mmlu_pro", [new]))
        while len(unit := pool.draw()):
            json.dumps(pool.record(len(pool.draws)))
            pool.give(unit, values[unit])
        calls += len(pool.draws)
    each = 1000 * (time.process_time() - start) / calls
    print(f"Deciding: {each:.2f} ms of CPU a call, over {calls} calls. Target: 1")

    logging.getLogger("llmeval").setLevel(logging.ERROR)
    items = tuple(
        Item(str(at), f"Ann has {at} apples and buys 7. How many now?", str(at + 7)) for at in range(4000)
    )
    random, task = np.random.default_rng(0), Task("apples", "test", items, "number")
    old = pd.DataFrame({"item": range(len(items)), "model": "old", "label": random.random(len(items)) < 0.71})
    for options in ({"limit": 1500}, {"until": "verdict", "baseline": "old", "history": old}):
        server = SteadyServer(LATENCY)
        model = llmeval.Model("mock", base_url=server.url, concurrency=IN_FLIGHT)
        with tempfile.TemporaryDirectory() as folder:
            table = llmeval.run(task, model, out=folder, **options)
        sent = server.arrivals
        per_second = (len(sent) - IN_FLIGHT) / (sent[-1] - sent[IN_FLIGHT - 1])
        print(f"{options.get('until', 'plain')}: {per_second:.0f} requests a second")
    needed = llmeval.compare(table).n_labeled
    print(f"{len(sent) - needed} requests past the stop at {needed}. Target: at most {2 * IN_FLIGHT}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (savings, errors, page, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=150)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.runs)
