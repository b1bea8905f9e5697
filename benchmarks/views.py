"""What equal views, known labels and better draws save, and whether skipped labels can cause a verdict.

python benchmarks/views.py [skips] [pairs] [boards] [judges] [raters] [yesterday] [apart]
    [--scale SHARE_OF_THE_RUNS]
"""

from itertools import combinations

import numpy as np
import pandas as pd
from common import data_dir, monte_carlo_error, run_scaled
from labeling import NEW, OLD, judged, pair, reveal

import llmeval
from llmeval.rows import ToldApart

RESULTS = ("gsm8k", "math_level5", "mmlu_pro")


def rate(flags, runs=None):
    """With `runs`, the flags of one run count as one."""
    share = np.mean(flags)
    error = np.reshape(flags, (runs, -1)).mean(axis=1).std() / runs**0.5 if runs else None
    return f"{share:.3f} ± {monte_carlo_error(share, len(flags)) if error is None else error:.3f}"


def geometric(ratios):
    logs = np.log(ratios)
    return f"{np.exp(logs.mean()):.2f} ± {np.exp(logs.mean()) * logs.std() / len(logs) ** 0.5:.2f}"


def resampled(rows, size, random):
    """The same random items of every model, with fresh ids: (the table without labels, its labels)."""
    rows = rows.sort_values(["model", "item"])
    models = rows["model"].nunique()
    items = len(rows) // models
    table = rows.take((items * np.arange(models)[:, None] + random.integers(items, size=size)).ravel())
    table = table.assign(item=np.tile(np.arange(size), models).astype(str)).reset_index(drop=True)
    return table.assign(label=np.nan), table["label"].to_numpy()


def filled(table, labels, n, seed, **options):
    """(the table after a round, the views that were read)."""
    chosen = llmeval.select(table, n, seed=seed, **options)
    return reveal(chosen.table, labels, chosen.rows.index), chosen.n_views


def uniform(table, labels, n):
    """A label for each response to n items throughout the table, and no sign of which views are equal."""
    bare = table.drop(columns=["answer", "response"], errors="ignore")
    item = table["item"].astype(int).to_numpy()
    return reveal(bare, labels, np.random.default_rng(n).permutation(item.max() + 1)[item] < n)


def equal_models(population, size, random):
    """With the models swapped on a random half of the items: (the table, its labels, each model's mean)."""
    table, labels, _ = population.sample(size, random)
    rows = np.arange(2 * size).reshape(2, size)
    rows = np.where(random.random(size) < 0.5, rows, rows[::-1]).ravel()
    return table.assign(judge=table["judge"].to_numpy()[rows]), labels[rows], population.labels.mean()


def measure_skips(scale):
    print("select draws 600 of 2,000 items of equal models, and labelers skip a quarter of the wrong answers")
    population, random, found = pair("math_r1", OLD, NEW, "math"), np.random.default_rng(1), {}
    for run in range(round(200 * scale)):
        table, labels, mean = equal_models(population, 2000, random)
        chosen = llmeval.select(table, 600, seed=run)
        rows, place = chosen.rows.index.to_numpy(), np.arange(chosen.n_rows) / chosen.n_rows
        skips = (labels[rows] == 0) & (random.random(len(rows)) < 0.25)
        kept = ~(skips & (chosen.rows["model"] == "new").to_numpy())
        whole = reveal(chosen.table, labels, rows[kept])
        tables = {
            "the whole sheet": whole,
            "four labelers, who each stop half way": reveal(
                chosen.table, labels, rows[kept & (place % 0.25 < 0.125)]
            ),
            "a later round": reveal(
                later := llmeval.select(whole, 200, seed=run).table,
                labels,
                (later["draw_round"] == 2).to_numpy(),
            ),
            "no recorded order": whole.drop(columns="draw_order"),
        }
        for name, each in tables.items():
            found.setdefault(f"false wins, {name}", []).append(
                llmeval.compare(each, "old", "new").verdict == "better"
            )
        sequential = llmeval.compare(whole, "old", "new", sequential=True)
        found.setdefault("false wins, sequential", []).append(sequential.verdict == "better")
        both = llmeval.estimate(reveal(chosen.table, labels, rows[~skips])).iloc[0]
        found.setdefault("coverage of estimate, both models skipped", []).append(
            both.low <= mean <= both.high
        )
    for name, flags in found.items():
        print(f"  {name}: {rate(flags)}", flush=True)


def results(name):
    """(the rows of the items that every model answered, each model's mean from the best down)."""
    rows = pd.read_parquet(
        data_dir() / "results" / f"{name}.parquet", columns=["item", "model", "label", "answer"]
    )
    rows = rows[rows.groupby("item")["model"].transform("size") == rows["model"].nunique()]
    return rows, rows.groupby("model")["label"].mean().sort_values(ascending=False)


def measure_pairs(scale):
    print("Pairs within five points, 10,000 items: views read with a label for each response of 600 items,")
    print("over those with --show answer, at the same squared width")
    for name in RESULTS:
        (rows, means), random, ratios, covers = results(name), np.random.default_rng(2), [], []
        close = [
            both for both in combinations(means.index, 2) if abs(means[both[0]] - means[both[1]]) <= 0.05
        ]
        by_model = dict(list(rows.groupby("model")))
        for run, index in enumerate(random.integers(len(close), size=round(200 * scale))):
            old, new = close[index]
            table, labels = resampled(pd.concat([by_model[old], by_model[new]]), 10_000, random)
            each = llmeval.compare(uniform(table, labels, 600), old, new)
            answers = table["answer"].to_numpy().reshape(2, -1)
            n = round(600 * (answers[0] != answers[1]).mean())
            labeled, views = filled(table, labels, max(n, 10), run, show="answer")
            found = llmeval.compare(labeled, old, new)
            ratios.append(1200 / views * ((each.high - each.low) / (found.high - found.low)) ** 2)
            covers.append(found.low <= means[new] - means[old] <= found.high)
        print(f"  {name}: {geometric(ratios)} times fewer, coverage {rate(covers)}", flush=True)


def against_each_response(rows, means, size, n, runs, rounds, **options):
    """`rounds` gives select's sizes. Each model's width is set against that of n random labels alone."""
    random, ratios, variances, covers = np.random.default_rng(3), [], [], []
    for run in range(runs):
        table, labels = resampled(rows, size, random)
        each = llmeval.estimate(uniform(table[["item", "model", "label"]], labels, n))
        read = 0
        for count in rounds:
            table, views = filled(table, labels, count, run, goal="estimate", **options)
            read += views
        if not rounds:
            table, read = uniform(table, labels, n), n * len(means)
        found = llmeval.estimate(table)
        squares = ((each["high"] - each["low"]) / (found["high"] - found["low"])) ** 2
        ratios.append(n * len(means) / read * np.exp(np.log(squares).mean()))
        variances.append(n * len(means) / read * np.exp(2 * np.log(each["se"] / found["se"]).mean()))
        covers.extend(means[found["model"]].between(found["low"].to_numpy(), found["high"].to_numpy()))
    savings = f"{geometric(ratios)} times fewer ({geometric(variances)} by standard errors)"
    return f"{savings}, coverage {rate(covers, runs)}"


def measure_boards(scale):
    print("The best ten models, 3,000 items: the same for each model's own interval, against 300 labels each")
    for name, views in zip(RESULTS, (370, 1070, 1000), strict=True):
        rows, means = results(name)
        best = rows[rows["model"].isin(means.index[:10])]
        found = against_each_response(best, means[:10], 3000, 300, round(60 * scale), [views], show="answer")
        print(f"  {name}: {found}", flush=True)


def measure_judges(scale):
    print("triviaqa_judges, 20,000 rows and 300 labels a model, against labels alone")
    rows = pd.read_parquet(data_dir() / "teams" / "triviaqa_judges.parquet")
    means = rows.groupby("model")["label"].mean()
    for name, rounds in {"uniform labels": [], "select, 100 and then 200": [800, 1600]}.items():
        print(
            f"  {name}: {against_each_response(rows, means, 20_000, 300, round(40 * scale), rounds)}",
            flush=True,
        )


def measure_raters(scale):
    print("wmt_raters, 500 segments. Each view that is drawn gets one of its ratings")
    ratings = pd.read_parquet(data_dir() / "teams" / "wmt_raters.parquet")
    pool = ratings.groupby(["item", "response"])["label"].agg(list).rename("ratings")
    rows = ratings.drop_duplicates(["model", "item"]).join(pool, on=["item", "response"])
    rows = rows[["item", "model", "response", "ratings"]].assign(label=rows["ratings"].map(np.mean))
    means, random, covers, differences = (
        rows.groupby("model")["label"].mean(),
        np.random.default_rng(4),
        [],
        [],
    )
    for run in range(runs := round(200 * scale)):
        table, _ = resampled(rows, 500, random)
        view = table.groupby(["item", "response"]).ngroup().to_numpy()
        luck = random.random(view.max() + 1)[view]
        labels = np.array(
            [given[int(u * len(given))] for given, u in zip(table.pop("ratings"), luck, strict=True)]
        )
        found = llmeval.estimate(filled(table, labels, 1000, run)[0], bounds=(0, 25))
        covers.extend(means[found["model"]].between(found["low"].to_numpy(), found["high"].to_numpy()))
        old, new = random.choice(means.index[~means.duplicated()], 2, replace=False)
        labeled = filled(table, labels, 100, run, baseline=old, candidate=new)[0]
        gap = llmeval.compare(labeled, old, new, bounds=(0, 25))
        differences.append(gap.low <= means[new] - means[old] <= gap.high)
    print(f"  coverage of estimate {rate(covers, runs)}, of compare {rate(differences)}", flush=True)


def measure_yesterday(scale):
    print("A candidate fixes the failures among yesterday's 300 labels, and breaks as many other items")
    rows = judged("math_r1").query("task == 'math' and model == @NEW")[["item", "model", "label"]]
    random, found = np.random.default_rng(5), {}
    for run in range(round(200 * scale)):
        old, before = resampled(rows.assign(model="old"), 1319, random)
        old["response"] = np.where(before == 1, "right", "wrong")
        yesterday = filled(old, before, 300, run)[0]
        seen, after = yesterday["label"].notna().to_numpy(), before.copy()
        after[fixed := seen & (before == 0)] = 1
        after[random.choice(np.flatnonzero(~seen & (before == 1)), fixed.sum(), replace=False)] = 0
        new = old.assign(model="new", response=np.where(after == 1, "right", "wrong"))
        # A quarter of the responses change in wording only.
        new.loc[random.random(len(new)) < 0.25, "response"] += "."
        tables = {
            "labels as a cache": old.assign(known_label=yesterday["label"]),
            "yesterday's table, extended": yesterday,
        }
        for name, earlier in tables.items():
            table = pd.concat([earlier, new], ignore_index=True)
            labeled = filled(table, np.r_[before, after], 150, run)[0]
            for kind, sequential in (("one look", False), ("sequential", True)):
                try:
                    verdict = llmeval.compare(labeled, "old", "new", sequential=sequential).verdict
                except llmeval.InputError:
                    verdict = "refused"
                found.setdefault(f"{name}, {kind}", []).append(verdict)
    for name, verdicts in found.items():
        wins = rate(np.array(verdicts) == "better")
        print(f"  {name}: wins {wins}, refused {verdicts.count('refused')}", flush=True)


def measure_apart(scale):
    """How often judges seem to tell 200 equal views apart: by noise alone, and when some items broke."""
    runs, item = int(2000 * scale), np.tile(np.arange(200), 2)
    rows = pd.DataFrame({"item": item, "model": np.repeat(["old", "new"], 200), "response": item.astype(str)})

    def flipping(random, truth, chance):
        return np.where(random.random(400) < chance, 1 - truth, truth)

    judges = {
        "flips 2%": lambda random, truth: {"judge": flipping(random, truth, 0.02)},
        "flips 10%": lambda random, truth: {"judge": flipping(random, truth, 0.1)},
        "normal noise of 0.1": lambda random, truth: {"judge": truth + random.normal(0, 0.1, 400)},
        "three that flip 10%": lambda random, truth: {
            f"judge_{at}": flipping(random, truth, 0.1) for at in "abc"
        },
    }
    for name, scores in judges.items():
        rates = []
        for broken in (0, 20, 40):
            truth = 1.0 - ((rows["model"] == "new").to_numpy() & (item < broken))
            tables = (rows.assign(**scores(np.random.default_rng(run), truth)) for run in range(runs))
            found = [ToldApart.among(table, ["old", "new"], item).n_items > 0 for table in tables]
            rates.append(f"{broken} broken: {np.sum(found)} of {runs}")
        print(f"  {name}: {', '.join(rates)}", flush=True)


if __name__ == "__main__":
    parts = {
        name.removeprefix("measure_"): measure
        for name, measure in globals().items()
        if name.startswith("measure_")
    }
    run_scaled(parts, __doc__)
