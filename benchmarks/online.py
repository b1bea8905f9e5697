"""The live experiment: false wins, labels needed, and the store's speed.

    python benchmarks/online.py [validity | labels | unpaired | store] [RUNS, or ROWS for store]

The false-win runs drive `Ledger`, which is all of `ABTest` but its DataFrames, on a store in memory.
"""

import sys
import tempfile
import time
import uuid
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

from llmeval import ABTest
from llmeval.analysis.sequential.evidence import Evidence
from llmeval.betting.live import FROZEN, draw_paired, draw_unpaired, settle
from llmeval.online.ledger import Design, Ledger
from llmeval.online.traffic import Delivery


class Simulation:
    """An experiment whose true labels are known. Rows get ids from 1, in the order added."""

    def __init__(self, seed, paired=True, items_per_label=4):
        settings = {"paired": paired, "items_per_label": items_per_label, "seed": seed}
        self.ledger = Ledger.create(
            Design(baseline="old", candidate="new", alternative="greater", **settings)
        )
        self.truth, self.model = [None], [None]

    def add(self, labels, scores, to_candidate=None):
        n, first = len(labels), len(self.truth)
        rows = np.arange(2 * n) if to_candidate is None else 2 * np.arange(n) + to_candidate
        items = [f"{item:09}" for item in (first + rows // 2).tolist()]
        self.ledger.add(Delivery(items, rows % 2, ["judge"], scores.reshape(-1, 1)[rows]))
        self.truth += labels.ravel()[rows].tolist()
        self.model += (rows % 2).tolist()

    def label(self, rows):
        self.ledger.label([(row, self.truth[row]) for row in rows])

    def has_won(self):
        """A label can only add to the evidence, which is the best of all prefixes, so a win that a look after
        any single label would have shown is on record once its batch is in."""
        with self.ledger.store.reading() as db:
            return bool(db.execute("SELECT 1 FROM verdicts WHERE verdict = 'better'").fetchone())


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
    return test


def mix_and_split_drift_together(seed, rng):
    """Traffic gets easier whenever the candidate's share rises, in steps that nobody declares."""
    test = Simulation(seed, paired=False, items_per_label=5)
    share = np.repeat([0.1, 0.25, 0.5, 0.75, 0.9], rng.multinomial(1500, [0.2] * 5))
    test.add(*equal_models(rng, 1500, share[:, None]), rng.random(1500) < share)
    for _ in range(3):
        test.label(test.ledger.request(50))
    return test


def requests_follow_good_scores(seed, rng):
    test = Simulation(seed)
    for size in rng.permutation([8, 12, 20, 20, 40, 100, 150, 250]):
        labels, scores = equal_models(rng, size)
        test.add(labels, scores)
        if scores[:, 1].mean() > scores[:, 0].mean():
            test.label(test.ledger.request(100))
    return test


def judge_favours_the_candidate(seed, rng):
    test, (labels, scores) = Simulation(seed), equal_models(rng, 600)
    scores[rng.random(600) < 0.5, 1] = 1
    test.add(labels, scores)
    for size in (20, 50, 80):
        test.label(test.ledger.request(size))
    return test


def validity(runs=2000):
    print(f"False wins, {runs} runs. Target <= {ALPHA} (error {monte_carlo_error(ALPHA, runs):.4f}).")
    for case in (
        wrong_answers_come_late_or_never,
        mix_and_split_drift_together,
        requests_follow_good_scores,
        judge_favours_the_candidate,
    ):
        rng = np.random.default_rng(0)
        wins = sum(case(seed, rng).has_won() for seed in range(runs))
        print(f"  {case.__name__.replace('_', ' '):32} {wins / runs:.4f}", flush=True)


def labels_to_win(items, rng, paired, most_steps):
    """The experiment's draws and evidence, without its store. Requests grow from 20 blocks by a third."""
    frozen, past_scores, past_labels = np.empty(0, FROZEN), np.empty((0, 2, 1)), np.empty((0, 2))
    while len(frozen) < most_steps:
        size = max(20, len(frozen) // 3)
        n = size * ITEMS_PER_LABEL * (1 if paired else 2)
        truth, scores = (it.ravel() for it in resampled(items, n, rng))
        common = (ITEMS_PER_LABEL, past_scores, past_labels, rng.random((size, 2)))
        if paired:
            bets, drawn, _ = draw_paired(scores[:, None], *common)
        else:
            model = rng.integers(2, size=n)
            truth, scores = (it[2 * np.arange(n) + model] for it in (truth, scores))
            bets, drawn, _ = draw_unpaired(scores[:, None], model, np.zeros(n, int), *common)
        frozen = np.concatenate([frozen, bets])
        past_scores = np.concatenate([past_scores, scores[drawn, None]])
        past_labels = np.concatenate([past_labels, truth[drawn]])
        if step := Evidence(settle(frozen, past_labels), ONE_SIDED).wealth.first_crossing:
            return step * (1 if paired else 2)
    return np.inf


def labels(runs=400, paired=True):
    print(
        f"Median labeled items at a gap of {GAP}, {'paired' if paired else 'unpaired'}, {runs} runs.", end=" "
    )
    print("Target: 3 times fewer overall." if paired else "Labels alone take one row of each model a step.")
    savings = []
    for task, items in math_r1().items():
        rng, items_a_step = np.random.default_rng(1), 1 if paired else 2
        alone = items_a_step * np.array(labels_alone(items, 1800 if paired else 600, paired))
        most_steps = int((0.5 if paired else 0.7) * alone[0] / items_a_step)
        judged = median_and_error([labels_to_win(items, rng, paired, most_steps) for _ in range(runs)])
        savings.append(report_saving(task, alone, judged))
    print(f"  geometric mean {np.exp(np.log(savings).mean()):.2f}")


def unpaired(runs=80):
    labels(runs, paired=False)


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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (validity, labels, unpaired, store)}
    for name in sys.argv[1:2] or parts:
        parts[name](*map(int, sys.argv[2:]))
