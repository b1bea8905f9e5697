"""The live experiment: false verdicts, labels needed, and speed.

    python benchmarks/online.py PART [RUNS, or ROWS for store] [CASE ...]

PART is validity, losses, labels, unpaired, savings, widths, store, scale or ingest. All simulations but
`losses`, `labels` and `unpaired` drive `Ledger`, which is `ABTest` without DataFrames, on a store in memory.
"""

import logging
import sys
import tempfile
import time
import uuid
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import monte_carlo_error
from sequential import (
    ALPHA,
    GAP,
    ITEMS_PER_LABEL,
    ONE_SIDED,
    equal_models,
    labels_alone,
    math_r1,
    median_and_error,
    report_saving,
    resampled,
)

import llmeval
from llmeval import ABTest
from llmeval.betting.frozen import FROZEN, bets_given_labels, draw_paired, draw_unpaired, runs_of
from llmeval.checks.sequential.evidence import Evidence
from llmeval.online.ratings import Entry
from llmeval.online.traffic import Delivery

real_items = cache(math_r1)


class Simulation:
    """An experiment whose true labels are known, and at which someone looks after each batch of labels."""

    def __init__(self, seed, candidates="new", **settings):
        settings = {"items_per_label": 4, "alternative": "greater", "seed": seed} | settings
        self.test = ABTest("old", candidates, **settings)
        self.ledger, self.truth, self.model = self.test._ledger, [None], [None]
        self.n_labels = 0

    def add(self, labels, scores, served=None, arrived=None, user=None, failed=None, **measures):
        """Arrays are by item and model, or by item. `served` is each item's one model in split traffic."""
        (n, arms), first = labels.shape, len(self.truth)
        rows = np.arange(arms * n) if served is None else arms * np.arange(n) + served
        rows = rows if arrived is None else rows[arrived.ravel()[rows]]
        if user is not None:
            measures["user_id"] = user
        measures = {
            name: np.broadcast_to(cells.reshape(n, -1), (n, arms)) for name, cells in measures.items()
        }
        columns = [
            [f'"{name}":{value}' for value in values.ravel()[rows].tolist()]
            for name, values in measures.items()
        ]
        delivery = Delivery(
            [f"{first:09}-{item:07}" for item in (rows // arms).tolist()],
            rows % arms,
            ["judge"],
            scores.reshape(-1, 1)[rows],
            details=[f"{{{','.join(cells)}}}" for cells in zip(*columns, strict=True)] or None,
            users={} if user is None else {"user_id": user[rows // arms].astype(str).tolist()},
            failed=None if failed is None else failed.ravel()[rows].tolist(),
        )
        self.ledger.add(delivery)
        self.truth += labels.ravel()[rows].tolist()
        self.model += (rows % arms).tolist()

    def label(self, rows):
        self.ledger.label([Entry(row, self.truth[row]) for row in rows])
        self.n_labels += len(rows)

    def buy(self, *sizes):
        for size in sizes:
            self.label(self.ledger.request(size))
        return self

    def had(self, *verdicts):
        with self.ledger.store.reading() as db:
            return any(verdict in verdicts for (verdict,) in db.execute("SELECT verdict FROM verdicts"))


def real_models(rng, n, gap=0.0, task="MATH"):
    """Items of math_r1, with the models swapped on just enough of them to leave this gap."""
    items = next(found for name, found in real_items().items() if name.lower() == task.lower())
    drawn, real = items[rng.integers(len(items), size=n)], (items[:, 1] - items[:, 0]).mean()
    swapped = rng.random(n) < (1 - gap / real) / 2
    drawn[swapped] = drawn[swapped][:, [1, 0, 3, 2]]
    return drawn[:, :2], drawn[:, 2:]


def with_gap(rng, n, gap):
    return equal_models(rng, n, np.array([0.6, 0.6 + gap]))


def wrong_answers_come_late_or_never(seed, rng):
    """They come a request late in half of the runs, and never in the others."""
    test, held, ever = Simulation(seed), [], seed % 2
    test.add(*equal_models(rng, 600, 0.9))
    for _ in range(3):
        rows = test.ledger.request(50)
        wrong = [row for row in rows if test.model[row] and not test.truth[row]]
        test.label([row for row in rows if row not in wrong] + held * ever)
        held = wrong
    test.label(held * ever)
    return test.had("better")


def mix_and_split_drift_together(seed, rng):
    """Traffic gets easier whenever the candidate's share rises, in steps that nobody declares."""
    test = Simulation(seed, paired=False, items_per_label=5)
    share = np.repeat([0.1, 0.25, 0.5, 0.75, 0.9], rng.multinomial(1500, [0.2] * 5))
    test.add(*equal_models(rng, 1500, share[:, None]), rng.random(1500) < share)
    return test.buy(*[25] * 6).had("better")


def requests_follow_good_scores(seed, rng):
    test = Simulation(seed)
    for size in rng.permutation([8, 12, 20, 20, 40, 100, 150, 250]):
        labels, scores = equal_models(rng, size)
        test.add(labels, scores)
        if scores[:, 1].mean() > scores[:, 0].mean():
            test.buy(100)
    return test.had("better")


def judge_favours_the_candidate(seed, rng):
    test, (labels, scores) = Simulation(seed), equal_models(rng, 600)
    scores[rng.random(600) < 0.5, 1] = 1
    test.add(labels, scores)
    return test.buy(20, 20, 30, 30, 50).had("better")


def sorted_traffic(rng, n):
    """The candidate gains 0.15 on the first quarter, and loses 0.04 overall."""
    return real_models(rng, n // 4, 0.15, "GSM8K"), real_models(rng, 3 * n // 4, -0.31 / 3, "GSM8K")


def one_delivery_sorted_by_task(seed, rng):
    test = Simulation(seed)
    test.add(*map(np.concatenate, zip(*sorted_traffic(rng, 4000), strict=True)))
    return test.buy(*[50] * 5).had("better")


def labelers_fall_behind_as_the_gap_turns(seed, rng):
    """The first quarter gets 250 labels and the rest 50. Only the last verdict is about all the traffic."""
    test = Simulation(seed)
    for part, size in zip(sorted_traffic(rng, 4000), (250, 50), strict=True):
        test.add(*part)
        test.buy(size)
    return test.test.status(path=False).verdict == "better"


def a_win_is_followed_by_losses(seed, rng):
    """100 labels at +0.25, then 200 at -0.20. Only the last verdict is about all of them."""
    test = Simulation(seed)
    for size, gap in ((100, 0.25), (200, -0.2)):
        test.add(*with_gap(rng, 4 * size, gap))
        test.buy(size)
    return test.test.status(path=False).verdict == "better"


def wrong_rows_never_arrive(seed, rng, paired=False, share=0.1, items_per_label=20):
    """That share of the candidate's rows, all of them wrong."""
    declared = {} if paired else {"candidate_share": 0.5}
    test = Simulation(seed, paired=paired, items_per_label=items_per_label, **declared)
    for _ in range(6):
        n = 50 * items_per_label * (1 if paired else 2)
        labels, scores = real_models(rng, n)
        lost = (labels == 0) & [False, True] & (rng.random((n, 1)) < share / np.mean(labels[:, 1] == 0))
        test.add(labels, scores, None if paired else rng.integers(2, size=n), ~lost)
        test.buy(50)
    return test.had("better")


def wrong_answers_fail(seed, rng):
    """A tenth of the candidate's requests."""
    test, (labels, scores) = Simulation(seed), real_models(rng, 1200)
    failed = (labels == 0) & [False, True] & (rng.random((1200, 1)) < 0.1 / np.mean(labels[:, 1] == 0))
    test.add(labels, np.where(failed, np.nan, scores), failed=failed)
    return test.buy(*[60] * 5).had("better")


def five_equal_candidates(seed, rng, paired=True):
    test, n = Simulation(seed, list("abcde"), paired=paired, items_per_label=2), 300 if paired else 1800
    labels = 1.0 * (rng.random((n, 6)) < 0.6)
    test.add(labels, abs(labels - (rng.random((n, 6)) < 0.15)), None if paired else rng.integers(6, size=n))
    return test.buy(30, 40, 40, 40).had("better")


def sheets_are_lost(seed, rng):
    """The last third of every sheet is never reached, and is written off."""
    test = Simulation(seed)
    test.add(*equal_models(rng, 1200))
    for _ in range(5):
        test.label(test.ledger.request(60)[:80])
        test.ledger.write_off(None)
    return test.had("better")


def stakes_are_planned(seed, rng):
    test = Simulation(seed, max_labels=300, items_per_label=2)
    test.add(*equal_models(rng, 600))
    return test.buy(*[30] * 10).had("better")


def a_week_of_users(seed, rng, paired, ramp=False, gap=0.0, **settings):
    """400 users with lognormal activity, whom each model serves in its own way. 100 blocks are labeled a day.

    With `ramp`, users join over the week, the candidate's share of them rises, and so does all accuracy.
    """
    test, activity = (
        Simulation(seed, paired=paired, items_per_label=5, **settings),
        rng.lognormal(0, 1.5, 400),
    )
    joined = rng.integers(7, size=400) * ramp
    accuracy = 0.75 * rng.beta(2, 2, (400, 2)) + [0, gap]
    arm = 1 * (rng.random(400) < (0.15 + 0.1 * joined if ramp else 0.5))
    for day in range(7):
        n, active = 500 if paired else 1000, activity * (joined <= day)
        user = rng.choice(400, n, p=active / active.sum())
        test.add(
            *equal_models(rng, n, accuracy[user] + (0.04 * day if ramp else 0.1)),
            None if paired else arm[user],
            user=user,
        )
        test.buy(100)
    return test


def by_user(seed, rng, **options):
    return a_week_of_users(seed, rng, **options).had("better")


def users_under_constant_watch(seed, _):
    """Split by user, with a look after every four of 600 labels. Each look deals the users afresh."""
    rng, test = np.random.default_rng(seed), Simulation(seed, paired=False, items_per_label=5)
    activity, accuracy = rng.lognormal(0, 1.5, 400), 0.1 + 0.75 * rng.beta(2, 2, (400, 2))
    arm, user = rng.integers(2, size=400), rng.choice(400, 3000, p=activity / activity.sum())
    test.add(*equal_models(rng, 3000, accuracy[user]), arm[user], user=user)
    rows = test.ledger.request(300)
    for start in range(0, len(rows), 4):
        test.label(rows[start : start + 4])
    return test.had("better")


def users_known_late(seed, rng, paired):
    """Requests are drawn one by one, as in release 0.1.0, since the first draw comes before any user."""
    test, activity = Simulation(seed, paired=paired, items_per_label=5), rng.lognormal(0, 1.5, 400)
    accuracy, arm = 0.7 * rng.random((400, 2)), rng.integers(2, size=400)
    for n in (10, 1000, 1000, 1000, 1000):
        user = rng.choice(400, n, p=activity / activity.sum())
        test.add(
            *equal_models(rng, n, accuracy[user]),
            None if paired else arm[user],
            user=user if n > 10 else None,
        )
        test.buy(100)
    return test.had("better")


def users_see_the_gap_turn(seed, rng, days):
    """Each day has its items, gap and labels. The judge is noise. Only the last verdict is about all days."""
    test, activity = Simulation(seed), rng.lognormal(0, 1.5, 400)
    for n, gap, size in days:
        user = rng.choice(400, n, p=activity / activity.sum())
        test.add(with_gap(rng, n, gap)[0], rng.random((n, 2)), user=user)
        test.buy(size)
    return test.test.status(path=False).verdict == "better"


def rows_share_a_unit(seed, rng, column, paired, n_units=30):
    """Each model serves each tenant, or each prompt, in its own way. A tenant has 20 users."""
    test, accuracy = Simulation(seed, paired=paired, items_per_label=5), rng.beta(2, 2, (n_units, 2))
    activity, arm = rng.lognormal(0, 0.5, n_units), rng.integers(2, size=20 * n_units)
    for _ in range(5):
        n = 500 if paired else 1000
        unit = rng.choice(n_units, n, p=activity / activity.sum())
        user = 20 * unit + rng.integers(20, size=n) if column == "tenant_id" else None
        served = rng.integers(2, size=n) if user is None else arm[user]
        test.add(
            *equal_models(rng, n, accuracy[unit]), None if paired else served, user=user, **{column: unit}
        )
        test.buy(100)
    return test.had("better")


def slow_requests_fail(seed, rng):
    """The candidate's 95th percentile is at its margin, but half of its slowest tenth time out."""
    test = Simulation(seed, paired=False, checks=[{"metric": "latency", "quantile": 0.95, "margin": "10%"}])
    for n in (500, 500, 1000, 3000):
        latency, zeros = rng.lognormal(0, 1, (n, 2)) * [1, 1.1], np.zeros((n, 2))
        failed = (latency > [np.inf, 1.1 * np.exp(1.2816)]) & (rng.random((n, 2)) < 0.5)
        test.add(zeros, zeros, rng.integers(2, size=n), failed=failed, latency=np.where(failed, 0, latency))
        if test.test.status(path=False).guardrails[0].verdict != "undecided":
            return True
    return False


def guardrail_at_its_margin(seed, rng, share=0.5, sigma=1.0, users=False, **check):
    """Latency is lognormal and a tenth higher, or errors are 2% against 1%. Any verdict is false."""
    errors = check.get("metric") == "errors"
    check = {"metric": "latency", "lower_is_better": True, "margin": 0.01 if errors else "10%"} | check
    test, activity = Simulation(seed, paired=False, checks=[check]), rng.lognormal(0, 1.5, 400)
    arm, pace = 1 * (rng.random(400) < share), rng.lognormal(0, 0.5, (400, 1))
    for n in (200, 200, 400, 400, 800, 1000, 2000):
        user, zeros = rng.choice(400, n, p=activity / activity.sum()), np.zeros((n, 2))
        values = (
            1 * (rng.random((n, 2)) < [0.01, 0.02]) if errors else rng.lognormal(0, sigma, (n, 2)) * [1, 1.1]
        )
        if users:
            test.add(zeros, zeros, arm[user], user=user, latency=values * pace[user])
        else:
            test.add(zeros, zeros, 1 * (rng.random(n) < share), **{check["metric"]: values})
        if test.test.status(path=False).guardrails[0].verdict != "undecided":
            return True
    return False


CASES = {
    "late": wrong_answers_come_late_or_never,
    "drift": mix_and_split_drift_together,
    "timing": requests_follow_good_scores,
    "judge": judge_favours_the_candidate,
    "sorted": one_delivery_sorted_by_task,
    "behind": labelers_fall_behind_as_the_gap_turns,
    "reversal": a_win_is_followed_by_losses,
    "mismatch": wrong_rows_never_arrive,
    "small-mismatch": partial(wrong_rows_never_arrive, share=0.05, items_per_label=4),
    "small-mismatch-default": partial(wrong_rows_never_arrive, share=0.05),
    "lost-partners": partial(wrong_rows_never_arrive, paired=True, items_per_label=4),
    "failed": wrong_answers_fail,
    "five-paired": five_equal_candidates,
    "five-split": partial(five_equal_candidates, paired=False),
    "write-offs": sheets_are_lost,
    "planned": stakes_are_planned,
    "users-paired": partial(by_user, paired=True),
    "users-split": partial(by_user, paired=False),
    "users-ramp": partial(by_user, paired=False, ramp=True),
    "users-watched": users_under_constant_watch,
    "users-late-paired": partial(users_known_late, paired=True),
    "users-late-split": partial(users_known_late, paired=False),
    "users-behind": partial(users_see_the_gap_turn, days=[(1000, 0.15, 250), (3000, -0.31 / 3, 50)]),
    "users-novelty": partial(
        users_see_the_gap_turn, days=[(1000, gap, 100) for gap in (0.25, 0.15, 0, -0.1, -0.1, -0.15, -0.15)]
    ),
    "tenants-paired": partial(rows_share_a_unit, column="tenant_id", paired=True),
    "tenants-split": partial(rows_share_a_unit, column="tenant_id", paired=False),
    "prompts-paired": partial(rows_share_a_unit, column="prompt", paired=True),
    "prompts-split": partial(rows_share_a_unit, column="prompt", paired=False),
    "guard-timeouts": slow_requests_fail,
    "guard-mean": guardrail_at_its_margin,
    "guard-skewed": partial(guardrail_at_its_margin, share=0.1, sigma=2.0),
    "guard-p95": partial(guardrail_at_its_margin, quantile=0.95),
    "guard-errors": partial(guardrail_at_its_margin, metric="errors", share=0.1),
    "guard-users": partial(guardrail_at_its_margin, users=True),
}


def validity(runs=400, *cases):
    print(f"False verdicts, {runs} runs. Target <= {ALPHA} (error {monte_carlo_error(ALPHA, runs):.4f}).")
    for name in cases or CASES:
        rng = np.random.default_rng(0)
        print(f"  {name:22} {np.mean([CASES[name](seed, rng) for seed in range(runs)]):.4f}", flush=True)


def losses(runs=4000, accuracy=0.8, deviation=0.4):
    """A normal model of split traffic, with a look every 50 of 5,000 steps. Each rule counts some loss."""
    rng, n = np.random.default_rng(0), 50 * np.arange(1, 101)
    noise = rng.normal(size=(2, runs, len(n))).cumsum(axis=-1) * 50**0.5 / n
    half = deviation * np.sqrt((n + 100) * (np.log1p(n / 100) - 2 * np.log(ALPHA))) / n
    rules = {
        "none": lambda seen, error: 0,
        "clear": lambda seen, error: np.interp(abs(seen) / error, [1.5, 2.5], [0, 1]) * abs(seen),
        "seen": lambda seen, error: accuracy * seen.clip(0),
        "possible": lambda seen, error: accuracy * (seen + 1.645 * error).clip(0),
    }

    def steps_to_a_win(rule, spread, gap=0.0, loss=0.0):
        estimate = gap + accuracy * loss / (1 - loss) + deviation * noise[0]
        won = estimate - half > rule(loss + spread * noise[1], spread / np.sqrt(n))
        return np.where(won.any(axis=1), n[won.argmax(axis=1)], np.inf)

    print("False wins with 5% of the candidate's rows lost, and more labels at a gap of 0.05 with none lost.")
    for items_per_label, share in ((20, 0.5), (20, 0.1), (4, 0.5)):
        spread = (2 * items_per_label * share * (1 - share)) ** -0.5
        need = {
            name: steps_to_a_win(rule, spread, gap=0.05).clip(max=n[-1]).mean()
            for name, rule in rules.items()
        }
        for name, rule in rules.items():
            false, more = (
                np.isfinite(steps_to_a_win(rule, spread, loss=0.05)).mean(),
                need[name] / need["none"] - 1,
            )
            print(f"  1 in {items_per_label:2}, share {share}, {name:8} {false:6.1%} {more:+5.0%}")


def labels_to_win(seed, traffic, most_steps, lost=0.0, **settings):
    """The rows labeled until the first candidate wins. Requests grow from 20 blocks by a twentieth."""
    test, steps = Simulation(seed, **settings), 0
    design, rng = test.test.design, np.random.default_rng([seed, 1])
    while steps < most_steps:
        size = min(max(20, steps // 20), most_steps - steps)
        n, steps = size * design.block_length, steps + size
        test.add(*traffic(rng, n), None if design.paired else rng.integers(len(design.arms), size=n))
        rows = np.reshape(test.ledger.request(size), (-1, 2 if lost else 1))
        unseen = np.random.default_rng([seed, steps]).random(len(rows)) < lost
        test.label(rows[~unseen].ravel().tolist())
        if lost:
            test.ledger.write_off(rows[unseen].ravel().tolist())
        if test.had("better"):
            return test.n_labels
    return np.inf


def steps_to_win(items, rng, paired, most_steps):
    """The experiment's draws and evidence, without its store. Requests grow from 20 blocks by a third.

    Returns the first look, one every 20 steps, that shows a win; then that if any earlier win stood.
    """
    frozen, past_scores, past_labels = np.empty(0, FROZEN), np.empty((0, 2, 1)), np.empty((0, 2))
    stood = np.inf
    while len(frozen) < most_steps:
        size = max(20, len(frozen) // 3)
        n = size * ITEMS_PER_LABEL * (1 if paired else 2)
        truth, scores = (column.ravel() for column in resampled(items, n, rng))
        common = (past_scores, past_labels, rng.random((size, 2)))
        if paired:
            drawn = draw_paired(scores[:, None], ITEMS_PER_LABEL, *common)
        else:
            model = rng.integers(2, size=n)
            truth, scores = (column[2 * np.arange(n) + model] for column in (truth, scores))
            drawn = draw_unpaired(scores[:, None], model, runs_of(0 * model, 2 * ITEMS_PER_LABEL), *common)
        frozen = np.concatenate([frozen, drawn.frozen[:, 0]])
        past_scores = np.concatenate([past_scores, scores[drawn.rows, None]])
        past_labels = np.concatenate([past_labels, truth[drawn.rows]])
        wealth = Evidence(bets_given_labels(frozen, past_labels), ONE_SIDED).wealth
        stood = 20 * np.ceil((wealth.first_crossing or np.inf) / 20)
        if (looks := wealth.decisive[19::20]).any():
            return 20 * (looks.argmax() + 1), stood
    return np.inf, stood


def labels(runs=200, paired=True):
    print(f"Median labeled items at a gap of {GAP}, {'paired' if paired else 'unpaired'}, {runs} runs.")
    savings = []
    for task, items in math_r1().items():
        rng, items_a_step = np.random.default_rng(1), 1 if paired else 2
        alone = items_a_step * np.array(labels_alone(items, 1800 if paired else 600, paired))
        most_steps = int(0.7 * alone[0] / items_a_step)
        found = items_a_step * np.array([steps_to_win(items, rng, paired, most_steps) for _ in range(runs)])
        now, stood = np.minimum(found, 0.7 * alone[0]).mean(axis=0)
        more = f"; the mean is {now / stood:.3f} times that if any earlier win stood"
        savings.append(report_saving(task, alone, median_and_error(found[:, 0]), more))
    print(f"  geometric mean {np.exp(np.log(savings).mean()):.2f}; target 3 if paired")


def unpaired(runs=40):
    labels(runs, paired=False)


def savings(runs=200):
    """On GSM8K at a gap of 0.08. Variants share their seeds, and so their traffic."""

    def two(rng, n):
        return real_models(rng, n, 0.08, "GSM8K")

    def three(rng, n):
        """The second candidate is the baseline again, so it is never dropped."""
        return (np.hstack([pair, pair[:, :1]]) for pair in two(rng, n))

    def needed(traffic=two, most_steps=3000, **settings):
        return np.array([labels_to_win(seed, traffic, most_steps, **settings) for seed in range(runs)])

    def show(what, own, usual, summary=np.mean):
        again = np.random.default_rng(0).integers(runs, size=(200, runs))
        error = np.std([summary(own[resample]) / summary(usual[resample]) for resample in again])
        own, usual = summary(own), summary(usual)
        print(f"  {what}: {own:.0f} / {usual:.0f} = {own / usual:.3f} ± {error:.3f}", flush=True)

    print(f"Labeled rows to a win, {runs} runs.")
    usual = needed()
    show("5% written off; target 1.10", needed(lost=0.05), usual)
    enough = partial(np.quantile, q=0.8, method="higher")
    horizon = int(0.85 * enough(usual) / 2)
    planned = needed(most_steps=horizon, max_labels=horizon)
    print(
        f"  max_labels of {horizon}, 0.85 of the need at 80% power: power {np.isfinite(planned).mean():.3f}"
    )
    show(
        "three arms against two experiments; target 0.85",
        needed(three, candidates=["b", "c"]),
        2 * needed(alpha=ALPHA / 2),
    )


def widths(runs=20):
    print(f"By user, the width over that of one look at the experiment's table, {runs} runs. Target <= 2.")
    for paired in (True, False):
        rng, ratios = np.random.default_rng(0), []
        for seed in range(runs):
            test = a_week_of_users(seed, rng, paired, alternative="two-sided").test
            live, once = test.status(), llmeval.compare(test.table(), "old", "new")
            ratios.append((live.high - live.low) / (once.high - once.low))
        print(f"  {'paired' if paired else 'split':7} median {np.median(ratios):.2f}, most {max(ratios):.2f}")


def timed(work, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return np.array([time.process_time() - cpu, time.perf_counter() - wall])


def store(n_rows=10_000_000, batch=100_000):
    print("ABTest on disk, with random ids. Targets: 50,000 rows a second; status no slower at the end.")
    rng, seconds = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        test = ABTest("old", "new", path=Path(folder) / "ab.db")
        for total in range(batch, n_rows + 1, batch):
            items = np.repeat([uuid.UUID(bytes=rng.bytes(16)).hex for _ in range(batch // 2)], 2)
            rows = pd.DataFrame(
                {"item": items, "model": ["old", "new"] * (batch // 2), "judge": rng.random(batch)}
            )
            seconds.append(timed(test.add, rows))
            if total == batch:
                test.label(test.request(1000).assign(label=rng.integers(2, size=2000)))
            if total in (batch, n_rows):
                cpu, wall = batch / np.mean(seconds[-5:], axis=0)
                status = np.min([timed(test.status) for _ in range(20)], axis=0)
                print(
                    f"  at {total:10,} rows: {cpu:,.0f} rows a CPU second ({wall:,.0f} by the clock);",
                    end=" ",
                )
                print(f"status with 1,000 labels {1000 * status[0]:.1f} ms of CPU", flush=True)
        test.close()


def scale(n_rows=1_000_000):
    print(f"Split traffic of {n_rows:,} rows with 2,000 labels; milliseconds of CPU.")
    rng, checks = (
        np.random.default_rng(0),
        [{"metric": "latency", "quantile": 0.95, "margin": "20%"}, {"metric": "failed", "margin": 0.01}],
    )
    activity = rng.lognormal(0, 1.5, n_rows // 10)
    user, arm = (
        rng.choice(len(activity), n_rows, p=activity / activity.sum()),
        rng.choice(["old", "new"], n_rows),
    )
    rows = pd.DataFrame(
        {"item": range(n_rows), "judge": rng.random(n_rows), "latency": rng.lognormal(size=n_rows)}
    )
    for name, table, own in (
        ("users", rows.assign(model=arm[user], user_id=user), ()),
        ("guardrails", rows.assign(model=arm), checks),
    ):
        with tempfile.TemporaryDirectory() as folder:
            test = ABTest(
                "old", "new", paired=False, checks=own, candidate_share=0.5, path=Path(folder) / "ab.db"
            )
            test.add(table[1:])
            test.label(test.request(1000).assign(label=rng.integers(2, size=2000)))
            test.close()
            test = ABTest.open(Path(folder) / "ab.db")
            seconds = {"first status": timed(test.status), "status again": timed(test.status)}
            seconds |= {"request": timed(test.request, 1), "rate": timed(test.rate, test.queue()[0].id, 1)}
            test.add(table[:1])
            seconds["status after add"] = timed(test.status)
            print(f"  {name}:", ", ".join(f"{what} {1000 * taken[0]:.0f}" for what, taken in seconds.items()))
            test.close()


def ingest(n_rows=100_000):
    print("Dicts with 1 kB of text, on disk. Targets: 300 single rows a second, and 20,000 in batches.")
    texts = {"prompt": "What is it? " * 20, "response": "It is this. " * 60, "latency": 1.5, "judge": 0.5}
    with tempfile.TemporaryDirectory() as folder:
        test = ABTest("old", "new", paired=False, path=Path(folder) / "ab.db")
        for size, calls in ((1000, n_rows // 1000), (1, 1000)):
            rows = [
                texts | {"item": uuid.uuid4().hex, "model": ("old", "new")[number % 2]}
                for number in range(size * calls)
            ]
            cpu, wall = len(rows) / sum(
                timed(test.add, rows[start : start + size]) for start in range(0, len(rows), size)
            )
            print(f"  {size:,} a call: {cpu:,.0f} rows a CPU second ({wall:,.0f} by the clock)")
        test.close()


if __name__ == "__main__":
    logging.getLogger("llmeval").setLevel(logging.ERROR)
    parts = {
        part.__name__: part
        for part in (validity, losses, labels, unpaired, savings, widths, store, scale, ingest)
    }
    for name in sys.argv[1:2] or parts:
        parts[name](*map(int, sys.argv[2:3]), *sys.argv[3:])
