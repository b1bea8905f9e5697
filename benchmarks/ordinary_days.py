"""False wins and coverage on tables as teams really make them, and what that safety costs on clean ones.

python benchmarks/ordinary_days.py [validity | price] [RUNS] [WORD]

The models are equal unless a case says otherwise. WORD picks the cases whose name holds it. `price` prints
mean widths, to be set beside those of another version of the package.
"""

import logging
import sys
from functools import cache

import numpy as np
import pandas as pd
from common import monte_carlo_error
from scenarios import judged

import llmeval

ALPHA = 0.05


@cache
def real():
    """Labels and scores, by item and model."""
    table = judged("math_r1", "task == 'math'").pivot(
        index="item", columns="model", values=["label", "judge"]
    )
    return table["label"].to_numpy(), table["judge"].to_numpy()


def drawn(random, items):
    """Real items on which the two models are swapped at random, so that they are equal."""
    rows, order = (
        random.integers(len(real()[0]), size=(items, 1)),
        random.integers(2, size=(items, 1)) ^ [0, 1],
    )
    return [values[rows, order] for values in real()]


def table_of(label, judge, labeled=True, **columns):
    """Each argument is by item, or by item and model."""
    n = len(label)
    arrays = {"item": np.arange(n), "label": label, "judge": judge, "labeled": np.asarray(labeled)} | columns
    rows = {
        name: np.broadcast_to(values[:, None] if values.ndim == 1 else values, (n, 2)).ravel()
        for name, values in arrays.items()
    }
    rows["label"] = np.where(rows.pop("labeled"), rows["label"], np.nan)
    return pd.DataFrame(rows | {"model": np.tile(["old", "new"], n)})


def failing(random, share=0.05, labels=1319, items=1319, labeled_where_failed=True, gap=0.0):
    label, judge = drawn(random, items)
    if gap:
        gains = (label[:, 1] == 0) & (random.random(items) < gap / (1 - real()[0].mean()))
        label[gains, 1] = judge[gains, 1] = 1
    fails = (label == 0) & [False, True] & (random.random((items, 1)) < share / (1 - real()[0].mean()))
    labeled = (random.random(items) < labels / items) & (labeled_where_failed | ~fails.any(axis=1))
    status = np.where(fails, "failed", "ok")
    return table_of(label, np.where(fails, np.nan, judge), labeled[:, None] & ~fails, status=status)


def lost(random, blank=False):
    """The candidate's failures were dropped from the file, or left without a label."""
    table = failing(random)
    if blank:
        return table.drop(columns=["status", "judge"])
    return table[table["status"] == "ok"].drop(columns="status")


def at_accuracy(random, accuracy):
    """Labels with the given chances, and the real judge's errors."""
    label, judge = (values.ravel() for values in real())
    right = random.random(accuracy.shape) < accuracy
    return 1.0 * right, 1.0 * (
        random.random(accuracy.shape) < np.where(right, *(judge[label == value].mean() for value in (1, 0)))
    )


def ramp(random, items=20_000, labels=20_000, shares=(0.1, 0.5)):
    time = np.linspace(0, 1, items)
    table = table_of(
        *at_accuracy(random, 0.7 + 0.1 * time[:, None] + [0, 0]), random.random(items) < labels / items
    )
    return table.iloc[2 * np.arange(items) + (random.random(items) < np.interp(time, (0, 1), shares))]


def repeated_prompts(random):
    """100 prompts with 8 samples each, under request ids. A model is good or bad at a prompt throughout."""
    label, judge = (values.repeat(8, axis=0) for values in drawn(random, 100))
    prompt = np.char.add("Question ", (np.arange(800) // 8).astype(str))
    return table_of(label, judge, prompt=prompt).assign(item=np.arange(1600))


def users(random, paired=False):
    user = np.arange(300).repeat(np.ceil(random.lognormal(1, 1.5, 300)).astype(int))
    label, judge = at_accuracy(random, random.beta(3, 1.3, (300, 2))[user])
    table = table_of(label, judge, user_id=user)
    served = table if paired else table.iloc[2 * np.arange(len(user)) + random.integers(2, size=300)[user]]
    return served.sample(frac=1, random_state=random)


def lenient_later(random, rate=0.3, leniency=0.5, models=(True, True)):
    label, judge = drawn(random, 3000)
    later = np.arange(3000) >= 1000
    judge[later[:, None] & models & (random.random((3000, 2)) < leniency)] = 1
    return table_of(label, judge, ~later & (random.random(3000) < rate))


def low_scores_favoured(random, factor=1.5):
    label, judge = drawn(random, 3000)
    return table_of(
        label, judge, random.random((3000, 2)) < 0.09 * np.where((judge == 0) & [True, False], factor, 1)
    )


def stratified(random):
    label, judge = drawn(random, 3000)
    return table_of(label, judge, random.random(3000) < np.where(judge[:, 1] > judge[:, 0], 0.5, 0.08))


def overlapping(random, share, rate=0.3):
    """Each model has 2,000 items, of which `share` are the other's too."""
    items = round(2000 * (2 - share))
    table = table_of(*drawn(random, items), random.random(items) < rate)
    place = random.permutation(items)[table["item"]]
    return table[np.where(table["model"] == "old", place < 2000, place >= items - 2000)]


def clean(random, items=3000, labels=300):
    return table_of(*drawn(random, items), random.random(items) < labels / items)


def sorted_by_difficulty(random):
    accuracy = np.linspace(0.98, 0.3, 3000)[:, None] + [0, 0]
    return table_of(*at_accuracy(random, accuracy), random.random(3000) < 0.1)


def one_common_prompt(random):
    label, judge = drawn(random, 3000)
    common = random.random(3000) < 0.05
    label[common], judge[common] = 1, 1
    prompt = np.where(common, "Hello", np.arange(3000).astype(str))
    return table_of(label, judge, random.random(3000) < 0.1, prompt=prompt)


CASES = {
    "5% fail": (failing, {}),
    "5% fail, 400 of 3,000 labeled": (lambda random: failing(random, 0.05, 400, 3000), {}),
    "5% fail, and those items get no label": (lambda random: failing(random, 0.05, 1000, 3000, False), {}),
    "5% fail, counted as wrong": (lambda random: failing(random, 0.05, 400, 3000), {"failures": "wrong"}),
    "5% of the rows are lost": (lost, {}),
    "5% of the labels are left blank": (lambda random: lost(random, blank=True), {}),
    "0.3% fail, at a true gap of 0.05": (lambda random: failing(random, 0.003, gap=0.05), {}),
    "ramp from 10% to 50%": (lambda random: ramp(random, 8000, 8000), {}),
    "ramp, 3,000 of 8,000 labeled": (lambda random: ramp(random, 8000, 3000), {}),
    "100 prompts, 8 samples": (repeated_prompts, {}),
    "300 users, split": (users, {}),
    "300 users, paired": (lambda random: users(random, paired=True), {}),
    "first third, judge lenient later": (lenient_later, {}),
    "all the first third, judge lenient later": (lambda random: lenient_later(random, 1), {}),
    "first third, slightly lenient to one": (
        lambda random: lenient_later(random, 0.3, 0.15, (False, True)),
        {},
    ),
    "low scores favoured, labels alone": (low_scores_favoured, {"method": "labeled-only"}),
    "low scores favoured, ppi++": (low_scores_favoured, {"method": "ppi++"}),
    "low scores favoured": (low_scores_favoured, {}),
    "stratified on the scores": (stratified, {}),
    "30% overlap": (lambda random: overlapping(random, 0.3), {}),
}
CLEAN = {
    "paired": clean,
    "paired, all labeled": lambda random: clean(random, 1319, 1319),
    "split 50:50": lambda random: ramp(random, 3000, 600, (0.5, 0.5)),
    "sorted by difficulty": sorted_by_difficulty,
    "one prompt is 5% of the rows": one_common_prompt,
    **{
        f"{share:.0%} overlap": lambda random, share=share: overlapping(random, share)
        for share in (0.09, 0.11, 0.5, 0.9)
    },
    "300 users, paired": lambda random: users(random, paired=True).eval("cluster = user_id"),
}


def outcomes(make, options, runs):
    """The shares of runs with a win, a loss, coverage of 0, and a refusal; and the mean width."""
    random, found = np.random.default_rng(0), []
    for _ in range(runs):
        try:
            result = llmeval.compare(make(random), "old", "new", **options)
        except llmeval.InputError:
            found.append([0, 0, np.nan, np.nan, 1])
            continue
        verdicts = [result.verdict == "better", result.verdict == "worse"]
        found.append([*verdicts, result.low <= 0 <= result.high, result.high - result.low, 0])
    return pd.DataFrame(found, columns=["wins", "losses", "covers", "width", "refused"], dtype=float).mean()


def validity(runs=400, word="", cases=CASES):
    error = monte_carlo_error(ALPHA, runs)
    print(f"Targets: wins and losses at most {ALPHA} together (error {error:.3f}), or coverage 0.935.")
    for name, (make, options) in cases.items():
        if word not in name:
            continue
        for sequential in [False] if "method" in options else [False, True]:
            figures = outcomes(make, options | {"sequential": sequential}, runs)
            shown = ", ".join(f"{title} {value:.3f}" for title, value in figures.items())
            print(f"{name:52} {'sequential' if sequential else 'one look':10} {shown}", flush=True)


def price(runs=100, word=""):
    for name, make in CLEAN.items():
        if word in name:
            once, repeated = (outcomes(make, {"sequential": flag}, runs)["width"] for flag in (False, True))
            print(f"{name:32} width: one look {once:.4f}, sequential {repeated:.4f}", flush=True)


def main(parts):
    """Run the part that the command line names, with its number of runs and the word that picks its cases."""
    logging.getLogger("llmeval").setLevel(logging.ERROR)
    part, runs, word = [*sys.argv[1:], *["validity", "400", ""][len(sys.argv) - 1 :]]
    parts[part](int(runs), word)


if __name__ == "__main__":
    main({"validity": validity, "price": price})
