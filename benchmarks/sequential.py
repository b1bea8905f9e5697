"""The sequential comparison of a table: false wins, coverage, labels needed and speed.

python benchmarks/sequential.py [validity | reruns | labels | speed] [RUNS]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from common import best_seconds, data_dir, monte_carlo_error

import llmeval
from llmeval.betting.predictor import pair_scores
from llmeval.betting.replay import Sample, replay
from llmeval.checks.sequential.evidence import Evidence
from llmeval.rows.hypothesis import Hypothesis

ALPHA = 0.05
TWO_SIDED = Hypothesis(baseline="old", candidate="new")
ONE_SIDED = Hypothesis(baseline="old", candidate="new", alternative="greater")
GAP, ITEMS_PER_LABEL = 0.02, 20


def paired_table(labels, scores, labeled, **columns):
    """`labels` and `scores` are by item and model; the others by item, or by item and model."""
    n = len(labels)
    arrays = {"item": np.arange(n), "label": labels, "judge": scores, "labeled": labeled} | columns
    rows = {name: np.broadcast_to(array.reshape(n, -1), (n, 2)).ravel() for name, array in arrays.items()}
    rows["label"] = np.where(rows.pop("labeled"), rows["label"], np.nan)
    return pd.DataFrame(rows | {"model": pd.array(["old", "new"]).take(np.arange(2 * n) % 2)})


def equal_models(rng, n, accuracy=0.6):
    """Labels, and a judge that is right on 85% of them."""
    labels = 1.0 * (rng.random((n, 2)) < accuracy)
    return labels, np.where(rng.random((n, 2)) < 0.85, labels, 1 - labels)


def null_table(case, rng, n=1000, rate=0.2):
    """Two equally good models."""
    labels, scores = equal_models(rng, n)
    labeled, columns, place = rng.random(n) < rate, {}, np.arange(n)
    if case == "judge favours the candidate":
        scores[rng.random(n) < 0.5, 1] = 1
    elif case == "judge is reversed":
        scores = 1 - scores
    elif case == "judge drifts":
        scores[:, 1] += place / n
        scores[n // 2 :, 0] *= -1
    elif case == "judge fails on the candidate's wrong answers":
        scores[(labels[:, 1] == 0) & (rng.random(n) < 0.6), 1] = np.nan
    elif case == "file sorted by task":
        task = np.sort(rng.integers(2, size=n))
        labels, scores = equal_models(rng, n, np.array([[0.4, 0.8], [0.8, 0.4]])[task])
        columns["task"] = task
    elif case == "label_prob":
        columns["label_prob"] = np.where(scores[:, 1] > scores[:, 0], 0.7, np.where(scores[:, 0], 0.05, 0.15))
        labeled = rng.random(n) < columns["label_prob"]
    elif case == "label_prob by row, some of it 1":
        columns["label_prob"] = np.where(scores == [0, 1], [0.4, 1], 0.1)
        labeled = rng.random((n, 2)) < columns["label_prob"]
    elif case == "labels on different items":
        labeled = rng.random((n, 2)) < [2 * rate, rate]
    elif case == "partly labeled samples":
        accuracy = rng.beta(0.3, 0.3, (n // 5, 2)).repeat(5, axis=0)
        labels, scores = equal_models(rng, n, accuracy)
        labeled, columns = rng.random((n, 2)) < rate, {"item": place // 5, "sample": place % 5}
    elif case == "clusters of unequal size":
        # The candidate wins the many small clusters and loses the few large ones.
        cluster = np.arange(n).repeat(np.where(rng.random(n) < 1 / 9, 8, 1))[:n]
        large = np.bincount(cluster)[cluster, None] > 1
        accuracy = np.where(large, [0.7, 0.4], [0.4, 0.7]) + rng.uniform(-0.3, 0.3, (n, 2))[cluster]
        labels, scores = equal_models(rng, n, accuracy)
        columns["cluster"] = cluster
    elif case == "unpaired, with split and traffic drifting":
        labels, scores = equal_models(rng, n, (0.2 + 0.7 * place / n)[:, None])
        to_candidate = rng.random(n) < 0.1 + 0.7 * place / n
        return paired_table(labels, scores, labeled).iloc[2 * place + to_candidate]
    return paired_table(labels, scores, labeled, **columns)


CASES = (
    "judge favours the candidate",
    "judge is reversed",
    "judge drifts",
    "judge fails on the candidate's wrong answers",
    "file sorted by task",
    "label_prob",
    "label_prob by row, some of it 1",
    "labels on different items",
    "partly labeled samples",
    "clusters of unequal size",
    "unpaired, with split and traffic drifting",
)


def answer(table, hypothesis, seed=0):
    try:
        return llmeval.compare(table, **vars(hypothesis), sequential=True, seed=seed)
    except llmeval.InputError:
        return None


def validity(runs=2000):
    print(f"Equal models, {runs} runs; a quarter of that for the last five cases.")
    print(f"Targets: wins <= {ALPHA}, coverage >= {1 - ALPHA}", end=" ")
    print(f"(Monte Carlo error {monte_carlo_error(ALPHA, runs):.4f}).")
    # Each side of this test is the one-sided test at ALPHA.
    both_sides = Hypothesis(baseline="old", candidate="new", alpha=2 * ALPHA)
    for case in CASES:
        rng, wins, final, covered, answered = np.random.default_rng(0), 0, 0, 0, 0
        n_runs = runs if case in CASES[:6] else runs // 4
        for _ in range(n_runs):
            table = null_table(case, rng)
            if (result := answer(table, both_sides)) is None:
                continue
            answered += 1
            final += result.verdict == "better"
            crossed = result.first_crossing is not None
            wins += crossed and (result.path["low"] > 0).any()
            # The sequence leaves out 0 exactly when the two-sided e-value passes 1 / alpha.
            covered += not crossed or answer(table, TWO_SIDED).first_crossing is None
        print(
            f"  {case:46} wins at any step {wins / answered:.4f}, at the end {final / answered:.4f}; "
            f"covers throughout {covered / answered:.4f}; refused {1 - answered / n_runs:.4f}",
            flush=True,
        )


def replay_arrays(truth, scores, labeled):
    """The comparison of a paired table, without the cost of reading it. Also returns each item's step."""
    gaps, ones = np.where(labeled, truth[:, 1] - truth[:, 0], np.nan), np.ones(len(truth))
    features = pair_scores(scores[:, :1], scores[:, 1:])
    sample = Sample((-1, 1), np.arange(len(truth)), ones, features, gaps, ones, labeled)
    bets, scale, (step,) = replay([sample], together=False, seed=0)
    return Evidence(bets, ONE_SIDED, scale), step


def reruns(runs=2000):
    rng, wins = np.random.default_rng(1), np.zeros(2)
    for _ in range(runs):
        (truth, scores), labeled = equal_models(rng, 1000), np.arange(1000) % 5 == 0
        scores[rng.random(1000) < 0.5, 1] = 1
        looks = [replay_arrays(truth[:n], scores[:n], labeled[:n])[0].wealth for n in range(50, 1001, 50)]
        wins += any(look.e_value > 1 / ALPHA for look in looks), any(look.rejected for look in looks)
    print(
        f"Rerun 20 times on a growing file, {runs} runs: false wins {wins[0] / runs:.4f} (target <= {ALPHA})."
    )
    print(f"  Judged by each replay's peak, they would be {wins[1] / runs:.4f}.")


def math_r1():
    """By task: an array of items with the baseline's and the candidate's labels, then their judge scores."""
    table = pd.read_parquet(data_dir() / "judged" / "math_r1.parquet")
    return {
        task: rows.pivot(index="item", columns="model", values=["label", "judge"]).to_numpy()
        for task, rows in table.groupby("task")
    }


def resampled(items, n, rng):
    """Labels and scores, with the models swapped on just enough items to leave a gap of GAP."""
    drawn = items[rng.integers(len(items), size=n)]
    swapped = rng.random(n) < (1 - GAP / (items[:, 1] - items[:, 0]).mean()) / 2
    drawn[swapped] = drawn[swapped][:, [1, 0, 3, 2]]
    return drawn[:, :2], drawn[:, 2:]


def crossing_alone(gaps):
    """Where an equal mixture of the stakes 0.95 * 0.7^k, k < 12, first wins on the gaps alone."""
    logs = np.zeros((1, 12))
    for start in range(0, len(gaps), 2000):
        logs = logs[-1] + np.log1p(gaps[start : start + 2000, None] * 0.95 * 0.7 ** np.arange(12)).cumsum(
            axis=0
        )
        if (won := np.exp(logs.clip(max=50)).mean(axis=1) >= 1 / ALPHA).any():
            return start + won.argmax() + 1
    return np.inf


def median_and_error(counts):
    """The error is half the distance between the order statistics that bound a 68% interval."""
    low, middle, high = np.quantile(
        counts, 0.5 + np.array([-0.5, 0, 0.5]) / len(counts) ** 0.5, method="lower"
    )
    return middle, (high - low) / 2


def labels_alone(items, runs, paired=True):
    rng = np.random.default_rng(2)
    truth = resampled(items, 10**6, rng)[0]
    gaps = truth[:, 1] - np.roll(truth[:, 0], 0 if paired else 1)
    ties, wins = np.mean(gaps == 0), (np.mean(gaps != 0) + GAP) / 2
    chances = [1 - ties - wins, ties, wins]
    return median_and_error([crossing_alone(rng.choice([-1, 0, 1], 12_000, p=chances)) for _ in range(runs)])


def replayed(truth, scores):
    """The labels that the replay needs, and those that labels alone need in the same order."""
    n_labels = len(truth) // ITEMS_PER_LABEL
    evidence, step = replay_arrays(truth, scores, np.arange(len(truth)) < n_labels)
    gaps = np.diff(truth[np.argsort(step[:n_labels])])[:, 0]
    return evidence.wealth.first_crossing or np.inf, crossing_alone(gaps)


def report_saving(task, alone, judged, more=""):
    """Print two medians with their errors, and return their ratio."""
    saving = alone[0] / judged[0]
    print(
        f"  {task:9} alone {alone[0]:.0f} ± {alone[1]:.0f},",
        f"with the judge {judged[0]:.0f} ± {judged[1]:.0f}: {saving:.2f} times fewer{more}",
        flush=True,
    )
    return saving


def labels(runs=600):
    print(f"Median labels at a gap of {GAP}, {runs} runs. Targets: 2 times fewer on each task, 2.75 overall;")
    print("at most 1.15 times as many with a useless judge.")
    savings = []
    for task, items in math_r1().items():
        rng, alone = np.random.default_rng(3), labels_alone(items, 3 * runs)
        n_items = ITEMS_PER_LABEL * int(0.55 * alone[0])
        judged = median_and_error([replayed(*resampled(items, n_items, rng))[0] for _ in range(runs)])
        tables = (resampled(items, ITEMS_PER_LABEL * int(1.3 * alone[0]), rng) for _ in range(runs // 5))
        useless, beside = np.median([replayed(truth, scores[::-1]) for truth, scores in tables], axis=0)
        more = f"; with a useless judge {useless / beside:.2f} times as many"
        savings.append(report_saving(task, alone, judged, more))
    print(f"  geometric mean {np.exp(np.log(savings).mean()):.2f}")


def speed():
    print("Seconds of llmeval.compare(sequential=True). Targets: seconds; 10 times the rows, 12 the time.")
    for items_per_label in (1, 20):
        for n_labels in (100, 10_000, 100_000):
            n = n_labels * items_per_label
            table = paired_table(*equal_models(np.random.default_rng(3), n), np.arange(n) < n_labels)
            work = partial(llmeval.compare, llmeval.read_scores(table), "old", "new", sequential=True)
            print(f"  {n_labels:7,} labels, {2 * n:9,} rows: {best_seconds(work, 3):.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (validity, reruns, labels, speed)}
    for name in sys.argv[1:2] or parts:
        parts[name](*map(int, sys.argv[2:]))
