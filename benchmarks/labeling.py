"""What `select` saves, and how well `plan` foretells the need, on real judged tables.

python benchmarks/labeling.py [select] [workflows] [plan] [--scale SHARE_OF_THE_RUNS]
"""

import math
from functools import cache

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error, run_scaled
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtri

import llmeval

ROWS, PILOT, LABELS = 2000, 100, 300
OLD, NEW = "r1-llama-8b", "r1-qwen-7b"
TABLES = (
    "math_reward_model",
    "arena_pairwise",
    "hanna_stories",
    "llm_rubric_dialogues",
    "llmbar_pairwise",
    "math_r1",
)


class Population:
    """Items with every label known: one model's, or two models' side by side."""

    def __init__(self, name, *sides):
        self.name, self.models = name, ["old", "new"][: len(sides)]
        self.judges = list(sides[0].filter(regex="^judge").columns)
        self.scores = np.array([side[self.judges].to_numpy(float) for side in sides])
        self.labels = np.array([side["label"].to_numpy(float) for side in sides])
        self.bounds = (math.floor(self.labels.min()), math.ceil(self.labels.max()))
        self.values = self.labels[-1] - (self.labels[0] if len(sides) > 1 else 0)

    def sample(self, size, random, judged=True):
        """(a table without labels, its labels, the mean of its items' values), with fresh ids."""
        chosen = random.integers(len(self.values), size=size)
        table = ids(size, tuple(self.models))
        if judged:
            scores = self.scores[:, chosen].reshape(len(table), -1)
            table = pd.concat([table, pd.DataFrame(scores, columns=self.judges)], axis=1)
        return table, self.labels[:, chosen].ravel(), self.values[chosen].mean()

    def analyse(self, table):
        """(estimate, low, high), which are NaN if the analysis refuses the labels."""
        if len(self.models) > 1:
            try:
                found = llmeval.compare(table, "old", "new", bounds=self.bounds)
            except llmeval.InputError:
                return math.nan, math.nan, math.nan
        else:
            found = llmeval.estimate(table, bounds=self.bounds).iloc[0]
        return found.estimate, found.low, found.high


@cache
def ids(size, models):
    items = np.tile(np.arange(size), len(models)).astype(str)
    return pd.DataFrame({"item": items, "model": np.repeat(models, size), "label": np.nan})


@cache
def judged(name):
    return pd.read_parquet(data_dir() / "judged" / f"{name}.parquet")


def single(name):
    if name != "math_r1":
        return Population(name, judged(name))
    return Population("math_r1, MATH", judged(name).query("task == 'math' and model == @NEW"))


def pair(name, old, new, task=None, gap=None):
    """With `gap`, the models change places on enough items to cut their gap to that."""
    rows = judged(name) if task is None else judged(name).query("task == @task")
    sides = [rows[rows["model"] == model].sort_values("item") for model in (old, new)]
    found = Population(f"{name}{f', {task}' if task else ''}, paired", *sides)
    if gap is not None:
        order = np.random.default_rng(0).permutation(len(found.values))
        left = found.values.mean() - 2 * np.cumsum(found.values[order]) / len(order)
        swapped = order[: np.argmax(left <= gap) + 1]
        for array in (found.scores, found.labels):
            array[:, swapped] = array[::-1, swapped]
        found.values[swapped] *= -1
    return found


def reveal(table, labels, rows):
    known = table["label"].to_numpy(copy=True)
    known[rows] = labels[rows]
    return table.assign(label=known)


def first_items(table, labels, size, n):
    """With labels on the first n items of a fixed random order."""
    return reveal(table, labels, np.random.default_rng(0).permutation(size)[np.arange(len(table)) % size] < n)


def piloted(table, labels):
    """After a uniform first round."""
    return first_items(table, labels, ROWS, PILOT).assign(label_prob=PILOT / ROWS)


def next_round(table, labels, n, seed, filled=None):
    chosen = llmeval.select(table, n, seed=seed)
    return reveal(chosen.table, labels, chosen.rows.index[:filled])


def verdict(value, error, target):
    return "met" if value >= target else "met within noise" if value + 3 * error >= target else "MISSED"


def covered(population, results):
    low, high = np.array(results).T[1:]
    rate = np.mean((low <= population.values.mean()) & (population.values.mean() <= high))
    error = monte_carlo_error(rate, len(results))
    return f"coverage {rate:.3f} ± {error:.3f} ({verdict(rate, error, 0.935)})"


def against_uniform(population, runs, target):
    """Both designs share each run's table and pilot."""
    random, truth, results, means = np.random.default_rng(1), population.values.mean(), [], []
    for run in range(runs):
        table, labels, mean = population.sample(ROWS, random)
        uniform = first_items(table, labels, ROWS, LABELS)
        active = next_round(piloted(table, labels), labels, LABELS - PILOT, run)
        results.append([population.analyse(uniform), population.analyse(active)])
        means.append(mean)
    results = np.array(results)
    # The error of the whole table's mean has a known variance, and serves as a control variate.
    control = (np.array(means) - truth) ** 2 - population.values.var() / ROWS
    answered = ~np.isnan(results).any(axis=(1, 2))
    squares = ((results[:, :, 0] - truth) ** 2 - control[:, None])[answered]
    ratio = squares[:, 0].mean() / squares[:, 1].mean()
    error = ratio * (squares / squares.mean(axis=0) @ [1, -1]).std() / math.sqrt(runs)
    widths = ((results[:, :, 2] - results[:, :, 1]) ** 2)[answered].mean(axis=0)
    print(
        f"{population.name:28} {runs} runs, {runs - answered.sum()} refused: "
        f"variance cut {ratio:.2f} ± {error:.2f} (target {target:.2f}, "
        f"{verdict(ratio, error, target)}), squared width cut {widths[0] / widths[1]:.3f}, "
        f"{covered(population, results[:, 1])}",
        flush=True,
    )


def measure_select(scale):
    print(f"select against uniform labels: {ROWS} rows, {LABELS} labels, of which {PILOT} are the pilot")
    against_uniform(single(TABLES[0]), round(1200 * scale), 1.5)
    against_uniform(pair("math_r1", OLD, NEW, "math"), round(1200 * scale), 1 / 0.8)
    for population in map(single, TABLES[1:]):
        against_uniform(population, round(300 * scale), 1 / 1.05)


def measure_workflows(scale):
    print("Rounds as people run them, on math_reward_model")
    population, random, results = single(TABLES[0]), np.random.default_rng(2), {}
    for _ in range(round(300 * scale)):
        table, labels, _ = population.sample(ROWS, random)
        pilot = piloted(table, labels)
        half = next_round(pilot, labels, 200, 0, filled=100)
        score = table[population.judges[0]].to_numpy()
        by_hand = reveal(table, labels, random.random(ROWS) < np.where(score < np.median(score), 0.08, 0.02))
        tables = {
            "half a sheet, nothing more": half,
            "no label of the sheet yet": half.assign(label=pilot["label"]),
            "half a sheet, then a smaller one": next_round(half, labels, 50, 0),
            "uneven labels by hand, then a round": next_round(by_hand, labels, 200, 0),
        }
        for name, labeled in tables.items():
            results.setdefault(name, []).append(population.analyse(labeled))
    for name, found in results.items():
        bias = np.nanmean(np.array(found)[:, 0]) - population.values.mean()
        print(f"{name:36} bias {bias:+.4f}, {covered(population, found)}", flush=True)


def simulated_need(population, size, goal, with_judge, around, runs):
    """The labels at which the mean width or the power meets the goal, from runs at many counts."""
    random = np.random.default_rng(3)
    counts = np.geomspace(around / 1.6, min(around * 1.6, size), runs).round()
    ends = []
    for n in counts:
        table, labels, _ = population.sample(size if with_judge else int(n), random, with_judge)
        ends.append(
            population.analyse(first_items(table, labels, len(table) // len(population.models), n))[1:]
        )
    (low, high), x = np.array(ends).T, np.log(counts / around)
    if "width" in goal:
        slope, level = np.polyfit(x, high - low, 1)
        return around * math.exp((goal["width"] - level) / slope)
    sign = np.where(low > 0, 1, -1)
    level, slope = minimize(lambda fit: -log_ndtr(sign * (fit[0] + fit[1] * x)).sum(), [0.8, 1.4]).x
    return around * math.exp((ndtri(0.8) - level) / slope)


def check_plan(population, size, runs, **goal):
    random, plans = np.random.default_rng(4), {PILOT: [], LABELS: []}
    for n, found in plans.items():
        for _ in range(50):
            table, labels, _ = population.sample(size, random)
            try:
                found.append(
                    llmeval.plan(first_items(table, labels, size, n), bounds=population.bounds, **goal)
                )
            except llmeval.InputError as error:
                print(f"{population.name}: a pilot of {n} was refused. {error}")
    name = ", ".join(f"{key} {value:.3g}" for key, value in goal.items())
    for with_judge, field in ((True, "labels"), (False, "labels_alone")):
        planned = {
            n: np.array([getattr(plan, field) or size for plan in found]) for n, found in plans.items()
        }
        need = simulated_need(population, size, goal, with_judge, np.median(planned[LABELS]), runs)
        parts = []
        for n, counts in planned.items():
            off = np.median(counts) / need - 1
            parts.append(
                f"pilot {n}: median {off:+.0%} ({'met' if abs(off) <= 0.2 else 'MISSED'}), "
                f"{np.mean(abs(counts / need - 1) <= 0.2):.0%} within 20%"
            )
            if with_judge:
                inside = np.mean(
                    [(plan.labels_low or size) <= need <= (plan.labels_high or size) for plan in plans[n]]
                )
                parts[-1] += f", range holds {inside:.0%}"
        print(f"{population.name}, {name}, {field}: need {need:.0f}; {'; '.join(parts)}", flush=True)


def measure_plan(scale):
    print("plan, from 50 pilots of each size, against the simulated need")
    for name, width in zip(TABLES, (0.05, 0.08, 0.12, 0.2, 0.08, 0.05), strict=True):
        check_plan(single(name), ROWS, round(120 * scale), width=width)
    for population in (
        pair("math_r1", OLD, NEW, "math", gap=0.04),
        pair("math_r1", OLD, NEW, "gsm8k", gap=0.06),
        pair("hanna_stories", "GPT", "GPT-2", gap=0.12),
    ):
        check_plan(population, ROWS, round(600 * scale), gap=population.values.mean())


if __name__ == "__main__":
    parts = {"select": measure_select, "workflows": measure_workflows, "plan": measure_plan}
    run_scaled(parts, __doc__)
