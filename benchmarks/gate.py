"""Error rates, coverage and speed of gates, slices and pass@k. The figures are in docs/figures/gate.md."""

import logging
import math
import os
import subprocess
import sys
import tempfile
import timeit
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom, norm

import llmeval
from llmeval.betting.pool.goal import Goal
from llmeval.betting.pool.loop import Pool
from llmeval.scores.stopped import with_draws

DATA = Path(os.environ.get("LLMEVAL_DATA", "data"))
ALARM = {"by": "category", "must_be": "not shown worse"}


def paired(n, **columns):
    """Each column is given as (baseline, candidate)."""
    ids = {"item": np.tile(np.arange(n), 2), "model": np.repeat(["old", "new"], n)}
    return pd.DataFrame(ids | {name: np.concatenate(both) for name, both in columns.items()})


def rate(flags):
    share = np.mean(flags)
    return f"{share:.3f} ± {math.sqrt(share * (1 - share) / len(flags)):.3f}"


def lognormal_pair(random, n, spread, correlation, ratio):
    shared, old, new = random.normal(size=(3, n))
    mix = [
        spread * (math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * own) for own in (old, new)
    ]
    return np.exp(mix[0]), ratio * np.exp(mix[1])


def router_arena():
    rows = pd.read_parquet(DATA / "teams/router_arena.parquet").sort_values(["model", "item"])
    return [own for _, own in rows.groupby("model")]


def change(old, new, check):
    q = check.get("quantile")
    old, new = (np.quantile(side, q, method="inverted_cdf") if q else side.mean() for side in (old, new))
    return new / old - 1 if isinstance(check["margin"], str) else new - old


def coverage(runs):
    """Of relative margins and quantiles, on large made-up populations and on a real table."""
    random, real = np.random.default_rng(0), router_arena()
    populations = {
        "lognormal, correlation 0.5": lognormal_pair(random, 10**6, 1.0, 0.5, 1.1),
        "lognormal, correlation 0.98": lognormal_pair(random, 10**6, 0.6, 0.98, 1.1),
        "whole numbers, many ties": np.ceil(np.multiply(3, lognormal_pair(random, 10**6, 0.5, 0.9, 1.1))),
        "router_arena cost": [rows["cost"].to_numpy() for rows in real],
        "router_arena tokens": [rows["completion_tokens"].to_numpy(float) for rows in real],
    }
    checks = [
        {"metric": "cost", "margin": "10%"},
        {"metric": "cost", "margin": "10%", "quantile": 0.5},
        {"metric": "cost", "margin": "10%", "quantile": 0.95},
        {"metric": "cost", "margin": 1, "quantile": 0.95},
    ]
    print("population, pairs: relative mean | relative median | relative p95 | absolute p95")
    for (name, (old, new)), n in product(populations.items(), (100, 1000)):
        truth, covered = np.array([change(old, new, check) for check in checks]), []
        for _ in range(runs):
            drawn = random.integers(len(old), size=n)
            found = llmeval.gate(paired(n, cost=(old[drawn], new[drawn])), "old", "new", checks).checks
            covered.append((found["low"] <= truth + 1e-12) & (truth - 1e-12 <= found["high"]))
        print(f"{name}, {n}:", " | ".join(map(rate, np.transpose(covered))), flush=True)


def margins(runs):
    """Each check is exactly at its margin. A gate passes no more often than any one of its checks."""
    random, n = np.random.default_rng(1), 1000
    checks = [
        {"metric": "label", "must_be": "better"},
        {"metric": "polite", "margin": 0.05},
        {"metric": "polite", "margin": "6.25%"},
        {"metric": "cost", "margin": "10%"},
        {"metric": "latency", "quantile": 0.95, "margin": "20%"},
    ]
    passed = []
    for _ in range(runs):
        label, polite = random.random((2, 2, n)) < [[[0.7], [0.7]], [[0.8], [0.75]]]
        drawn = random.random(n) < 0.2
        rows = paired(
            n,
            label=np.where(drawn, label, np.nan),
            polite=np.where(drawn, polite, np.nan),
            judge=label + polite * 1.0 + random.normal([[0], [0.3]], 0.5, (2, n)),
            cost=lognormal_pair(random, n, 1.0, 0.5, 1.1),
            latency=lognormal_pair(random, n, 0.6, 0.9, 1.2),
        )
        outages = paired(n, status=np.where(random.random((2, n)) < [[0.01], [0.02]], "failed", "ok"))
        found = [
            *llmeval.gate(rows, "old", "new", checks).checks["verdict"],
            llmeval.gate(
                outages.assign(label=np.nan), "old", "new", [{"metric": "failed", "margin": 0.01}]
            ).verdict,
        ]
        passed.append(np.array(found) == "pass")
    for check, flags in zip([*checks, "failure rate"], np.transpose(passed), strict=True):
        print(check, "passes in", rate(flags), flush=True)


def sequential(runs):
    """How often a check passes at any of five looks: at its margin, and for a candidate that is as good."""
    random, n = np.random.default_rng(5), 1600
    checks = [
        {"metric": "label", "margin": 0.05},
        {"metric": "label", "margin": "6.25%"},
        {"metric": "polite", "margin": 0.1},
        {"metric": "cost", "margin": "10%", "bounds": [0, 0.005]},
    ]
    for loss in (1, 0):
        passed = []
        for _ in range(runs):
            luck = np.where(
                random.random((3, 2, n)) < 0.8, random.random((3, 1, n)), random.random((3, 2, n))
            )
            polite, drawn = luck[1] < [[0.8], [0.8 - 0.1 * loss]], random.random(n) < 0.2
            rows = paired(
                n,
                label=(luck[0] < [[0.8], [0.8 - 0.05 * loss]]) * 1.0,
                polite=np.where(drawn, polite, np.nan),
                judge=polite + random.normal([[0], [0.3]], 0.5, (2, n)),
                cost=luck[2] * [[0.004], [0.004 + 0.0004 * loss]],
            )
            outages = paired(
                n, status=np.where(random.random((2, n)) < [[0.02], [0.02 + 0.03 * loss]], "failed", "ok")
            )
            tables = (rows, checks), (outages.assign(label=np.nan), [{"metric": "failed", "margin": 0.03}])
            looks = [
                [
                    verdict == "pass"
                    for table, own in tables
                    for verdict in llmeval.gate(
                        table[table["item"] < size], "old", "new", own, sequential=True
                    ).checks["verdict"]
                ]
                for size in (100, 200, 400, 800, n)
            ]
            passed.append(np.any(looks, axis=0))
        print(
            "At the margin:" if loss else "As good:", " | ".join(map(rate, np.transpose(passed))), flush=True
        )


def alarms(runs):
    random, n, real = np.random.default_rng(2), 4000, router_arena()
    category = [np.arange(n) % 20] * 2
    outcomes = {"20 equal slices": [], "75% to 50% in one of them": [], "router_arena, sides shuffled": []}
    for _ in range(runs):
        for name, loss in zip(outcomes, (0, 0.25), strict=False):
            label = random.random((2, n)) < [np.full(n, 0.75), 0.75 - loss * (category[0] == 0)]
            found = llmeval.gate(
                paired(n, label=label * 1.0, category=category), "old", "new", [ALARM]
            ).checks
            fired = found["slice"][found["verdict"] == "fail"].tolist()
            outcomes[name].append(0 in fired if loss else bool(fired))
    for _ in range(runs // 4):
        swap = random.random(len(real[0])) < 0.5
        columns = {
            name: [np.where(swap == side, real[0][name], real[1][name]) for side in (True, False)]
            for name in ("label", "cost", "category")
        }
        checks = [ALARM, ALARM | {"metric": "cost"}]
        verdict = llmeval.gate(paired(len(swap), **columns), "old", "new", checks).verdict
        outcomes["router_arena, sides shuffled"].append(verdict == "fail")
    for name, flags in outcomes.items():
        print(f"{name}: an alarm in {rate(flags)}", flush=True)


def alone(**columns):
    """One model's rows, each an item of its own unless `item` is given."""
    rows = pd.DataFrame(columns).assign(model="new")
    return rows if "item" in rows else rows.assign(item=rows.index)


def exact_limits(_):
    """With labels of 0 or 1, the verdict depends on their count alone, so its chances can be summed."""
    print("items, limit: passes at the limit | fails at the limit")
    for n in (20, 50, 100, 200, 400, 1000):
        limits, chances = (0.9, 0.99), np.zeros((2, 2))
        for hits in range(int(binom.ppf(1e-7, n, min(limits))), n + 1):
            rows = alone(label=1.0 * (np.arange(n) < hits))
            found = llmeval.gate(rows, checks=[{"at_least": limit} for limit in limits]).checks["verdict"]
            chances += binom.pmf(hits, n, limits)[:, None] * np.c_[found == "pass", found == "fail"]
        for limit, (passing, failing) in zip(limits, chances, strict=True):
            print(f"{n}, {limit}: {passing:.4f} | {failing:.4f}", flush=True)


def judged(random, n, mean, labeled):
    """A judge that passes half of the wrong responses, and labels on a random part."""
    label = 1.0 * (random.random(n) < mean)
    judge = np.maximum(label, random.random(n) < 0.5) + random.normal(0, 0.1, n)
    return alone(label=np.where(random.permutation(n) < labeled, label, np.nan), judge=judge)


def sampled(random, n, mean):
    """Five samples of each item, whose chances of a pass differ widely."""
    chance = random.beta(mean, 1 - mean, n).repeat(5)
    label = 1.0 * (random.random(5 * n) < chance)
    return alone(item=np.arange(n).repeat(5), sample=np.tile(range(5), n), label=label)


def failing(random, n, mean):
    """Half of the requests that would have been wrong fail."""
    label = 1.0 * (random.random(n) < mean)
    failed = (label == 0) & (random.random(n) < 0.5)
    return alone(label=np.where(failed, np.nan, label), status=np.where(failed, "failed", "ok"))


def timing_out(random, n):
    """The slowest 3% of requests fail."""
    latency = random.lognormal(0, 1, n)
    failed = latency > math.exp(norm.ppf(0.97))
    return alone(latency=np.where(failed, np.nan, latency), status=np.where(failed, "failed", "ok"))


def limits(runs):
    """Each case is a way to draw a table, and a check whose limit is the true value."""
    random, real = np.random.default_rng(0), router_arena()[0]["cost"].to_numpy()
    high, cost = {"at_least": 0.9}, {"metric": "cost"}
    p95 = {"metric": "latency", "quantile": 0.95, "at_most": math.exp(norm.ppf(0.95))}
    cases = {
        "judge, a fifth labeled, 0.9": (lambda n: judged(random, 5 * n, 0.9, n), high),
        "judge, a fifth labeled, 0.99": (lambda n: judged(random, 5 * n, 0.99, n), {"at_least": 0.99}),
        "five samples": (lambda n: sampled(random, n, 0.9), high),
        "pass^2 of five samples": (lambda n: sampled(random, n, 0.9), {"pass_all": 2, "at_least": 0.855}),
        "failures on wrong responses": (lambda n: failing(random, n, 0.9), high),
        "failure rate": (lambda n: failing(random, n, 0.9), {"metric": "failed", "at_most": 0.05}),
        "lognormal cost, sigma 1.5": (
            lambda n: alone(cost=random.lognormal(0, 1.5, n)),
            cost | {"at_most": math.exp(1.5**2 / 2)},
        ),
        "router_arena cost": (lambda n: alone(cost=random.choice(real, n)), cost | {"at_most": real.mean()}),
        "p95 latency": (lambda n: alone(latency=random.lognormal(0, 1, n)), p95),
        "p95 latency with timeouts": (lambda n: timing_out(random, n), p95),
    }
    print("case, items: passes at the limit | fails at the limit")
    for (name, (draw, check)), n in product(cases.items(), (50, 400)):
        found = np.array([llmeval.gate(draw(n), checks=[check]).verdict for _ in range(runs)])
        print(f"{name}, {n}: {rate(found == 'pass')} | {rate(found == 'fail')}", flush=True)


def limits_after_looks(runs):
    """The limit is the true value, and the data have been looked at before."""
    random, check = np.random.default_rng(0), [{"at_least": 0.8}]

    def growing():
        rows = alone(label=1.0 * (random.random(800) < 0.8))
        found = [llmeval.gate(rows.head(n), checks=check, sequential=True).verdict for n in (50, 200, 800)]
        return next((verdict for verdict in found if verdict != "undecided"), "undecided")

    def stopped():
        values = 1.0 * (random.random((200, 2)) < [0.5, 0.8])
        rows = labeled_in_part(Goal(until="verdict"), values)
        return llmeval.gate(rows, None, "new", check).verdict

    print("case: passes at the limit | fails at the limit")
    for case in (growing, stopped):
        found = np.array([case() for _ in range(runs)])
        print(f"{case.__name__}: {rate(found == 'pass')} | {rate(found == 'fail')}", flush=True)


def labeled_in_part(goal, values):
    """Two models' rows, labeled until the goal is reached."""
    pool, units = Pool(goal, np.full(values.shape, np.nan)), np.arange(len(values)).repeat(2)
    while len(drawn := pool.draw(8)):
        pool.give(drawn, values[drawn])
    rows = pd.DataFrame({"item": units, "model": ["old", "new"] * len(values)})
    labels = np.where(np.isin(units, pool.draws["unit"]), values.ravel(), np.nan)
    return with_draws(rows.assign(label=labels), units, ["old", "new"], pool)


def advice(runs):
    """An undecided gate gets the items or labels that it asks for, once."""
    random, check = np.random.default_rng(0), [{"at_least": 0.8}]

    def more_items(rows, amount):
        return alone(label=np.r_[rows["label"], random.random(amount) < 0.87])

    def more_labels(rows, amount):
        return rows.assign(label=rows["truth"].where(rows["order"] < 60 + amount))

    def pool():
        rows = judged(random, 1000, 0.87, 1000).eval("truth = label")
        return more_labels(rows.assign(order=random.permutation(1000)), 0)

    print("action: undecided gates | of those, no amount given | decided after it | median amount")
    ways = {
        "add items": (lambda: alone(label=1.0 * (random.random(60) < 0.87)), more_items),
        "label": (pool, more_labels),
    }
    for action, (draw, grow) in ways.items():
        undecided, amounts, decided = 0, [], []
        for rows in (draw() for _ in range(runs)):
            steps = llmeval.gate(rows.filter(["item", "model", "label", "judge"]), checks=check).next_steps
            undecided += bool(steps)
            if amount := next((step.amount for step in steps if step.action == action), None):
                grown = grow(rows, amount).filter(["item", "model", "label", "judge"])
                amounts.append(amount)
                decided.append(llmeval.gate(grown, checks=check).verdict != "undecided")
        print(
            f"{action}: {undecided} | {undecided - len(amounts)} | {rate(decided)} | {np.median(amounts):g}",
            flush=True,
        )


def passes(runs):
    """Resample the items of math_reward_model, with labels on all of them or on 100 of 400."""
    random = np.random.default_rng(3)
    rows = pd.read_parquet(next(DATA.glob("*/math_reward_model.parquet"))).sort_values(["item", "sample"])
    label, judge = (rows[name].to_numpy().reshape(-1, 8) for name in ("label", "judge_reward_logit"))
    for keyword, n in product(("pass_at", "pass_all"), (100, 400)):
        truth, covered = llmeval.estimate(rows, **{keyword: 4})["estimate"][0], []
        item, sample = np.indices((n, 8)).reshape(2, -1)
        for _ in range(runs):
            drawn = random.integers(len(label), size=n)
            known = np.where(item < 100, label[drawn].ravel(), np.nan)
            table = pd.DataFrame(
                {"item": item, "sample": sample, "label": known, "judge": judge[drawn].ravel()}
            )
            table["item"] = random.permutation(n)[item]
            [found] = llmeval.estimate(table.sort_values("item"), **{keyword: 4}).itertuples()
            covered.append(found.low <= truth <= found.high)
        print(
            f"{keyword}=4, 100 labeled items of {n}: truth {truth:.3f}, coverage {rate(covered)}", flush=True
        )


TEN_CHECKS = [
    {"metric": "label", "must_be": "better"},
    {"metric": "polite", "margin": 0.02},
    {"metric": "safe", "margin": 0.01},
    {"metric": "judge", "margin": 0.05},
    {"metric": "failed", "margin": 0.01},
    {"metric": "cost", "margin": "10%"},
    {"metric": "tokens", "margin": 20},
    {"metric": "latency", "margin": 0.2},
    {"metric": "latency", "quantile": 0.95, "margin": "20%"},
    {"metric": "label", "by": "category", "must_be": "not shown worse"},
]


def million_rows():
    random, n = np.random.default_rng(4), 500_000
    label, polite, safe = random.random((3, 2, n)) < 0.8
    drawn = random.random(n) < 0.004
    rows = paired(
        n,
        label=np.where(drawn, label, np.nan),
        polite=np.where(drawn, polite, np.nan),
        safe=safe * 1.0,
        judge=label + random.normal(0, 0.5, (2, n)),
        cost=lognormal_pair(random, n, 1.0, 0.5, 1.0),
        latency=lognormal_pair(random, n, 0.6, 0.9, 1.0),
        tokens=random.integers(1, 500, (2, n)),
        category=[np.char.add("kind ", (np.arange(n) % 10).astype(str))] * 2,
    )
    return rows.assign(item="ticket-" + rows["item"].astype(str), status="ok")


def speed(runs):
    """Processor time, with that of the commands."""

    def seconds(work):
        return min(timeit.repeat(work, number=1, repeat=runs, timer=lambda: sum(os.times()[:4])))

    def command(*words):
        arguments = [sys.executable, "-m", "llmeval", *map(str, words), "--baseline=old", "--candidate=new"]
        assert subprocess.run(arguments, capture_output=True).returncode in (0, 3, 4)

    rows = million_rows()
    with tempfile.TemporaryDirectory() as folder:
        path, config = Path(folder, "scores.parquet"), Path(folder, "gate.toml")
        rows.to_parquet(path)
        lines = (
            ["[[check]]", *(f"{key} = {value!r}" for key, value in check.items())] for check in TEN_CHECKS
        )
        config.write_text("\n".join(line for own in lines for line in own))
        ways = {
            "Python": (
                lambda: llmeval.compare(rows, "old", "new"),
                lambda: llmeval.gate(rows, "old", "new", TEN_CHECKS),
            ),
            "command": (lambda: command("compare", path), lambda: command("gate", path, "--config", config)),
        }
        for name, both in ways.items():
            one, ten = map(seconds, both)
            print(f"{name}: compare {one:.2f} s, gate {ten:.2f} s, ratio {ten / one:.2f}")


if __name__ == "__main__":
    logging.getLogger("llmeval").setLevel(logging.ERROR)
    parts = {
        part.__name__: part
        for part in (
            coverage,
            margins,
            exact_limits,
            limits,
            limits_after_looks,
            advice,
            sequential,
            alarms,
            passes,
            speed,
        )
    }
    if len(sys.argv) != 3 or sys.argv[1] not in parts:
        sys.exit(f"Usage: python benchmarks/gate.py {'|'.join(parts)} RUNS")
    parts[sys.argv[1]](int(sys.argv[2]))
