"""Error rates and speed of `rank` and `diagnose`.

python benchmarks/leaderboards.py [equal | tasks | drift | ratings | arena | schedules | peer | speed] [RUNS]

`peer` needs `choix`, from benchmarks/requirements.txt.
"""

import logging
import math
import sys
from functools import partial

import numpy as np
import pandas as pd
import scenarios
from common import best_seconds, monte_carlo_error, synthetic_scores
from scipy.special import expit

import llmeval
from llmeval.analysis.boards.battles import board_of_battles
from llmeval.rows.opening import open_table
from llmeval.rows.options import AnalysisOptions

POINTS = 400 / math.log(10)


def show(name, events, target="at most 0.05"):
    error = monte_carlo_error(0.05, len(events))
    print(f"{name:60} {np.mean(events):.3f} ± {error:.3f}; target {target}", flush=True)


def show_separated(name, make, runs, **options):
    random = np.random.default_rng(0)
    boards = (llmeval.rank(make(random), **options).models for _ in range(runs))
    show(f"{name}: separated", [(board["best_rank"] > 1).any() for board in boards])


def equal_models(models, items, labeled, random):
    """Made equal by giving each one of two real models' responses at random, item by item."""
    sides = scenarios.both_models("math_r1", "task == 'gsm8k'", "r1-llama-8b", "r1-qwen-7b")
    drawn = sides[random.integers(2, size=(models, items)), random.integers(sides.shape[1], size=items)]
    label = np.where(scenarios.first(labeled, items), drawn[..., 0], np.nan)
    ids = {"item": scenarios.ids(items, models, tile=True), "model": scenarios.ids(models, items)}
    return pd.DataFrame({**ids, "label": label.ravel(), "judge": drawn[..., 1].ravel()})


def equal(runs):
    for labeled in (50, 300):
        show_separated(f"Ten equal models, {labeled} labels", partial(equal_models, 10, 1000, labeled), runs)


def tasks(runs):
    def make(random):
        table = equal_models(2, 4000, 4000, random).drop(columns="judge")
        return table.assign(task=(np.arange(8000) % 20).astype(str))

    show_separated("Two equal models on 20 tasks", make, runs)


def drift(runs):
    def make(random):
        time = np.linspace(0, 1, 8000)
        model = np.where(random.random(8000) < 0.1 + 0.4 * time, 0, random.integers(1, 3, 8000))
        return pd.DataFrame({"model": model.astype(str), "label": random.random(8000) < 0.7 + 0.1 * time})

    show_separated("Three equal arms, one ramped up as accuracy rises", make, runs)


def holds(ranking, truth):
    """Whether all ranges of ranks hold, and whether all intervals of differences do."""
    board, gaps = ranking.models, ranking.differences
    true_rank = board["model"].map(truth).rank(ascending=False)
    true_gap = gaps["model"].map(truth) - gaps["other"].map(truth)
    ranks_hold = true_rank.between(board["best_rank"], board["worst_rank"]).all()
    return ranks_hold, true_gap.between(gaps["low"], gaps["high"]).all()


def ratings(runs):
    """Ratings from 1 to 5 with their true bounds: real ones, and ones with rare disasters."""
    table = scenarios.judged("hanna_stories")
    truth, by_item = table.groupby("model")["label"].mean(), table.groupby("item").indices
    table = table[["model", "label", *table.filter(regex="^judge").columns[:3]]]
    random, places = np.random.default_rng(0), np.array(list(by_item.values()))
    for whole_items in (False, True):
        found = []
        for _ in range(runs // 2):
            rows = table.take(places[random.integers(96, size=96)].ravel())
            item = np.arange(96).repeat(11)
            known = item < 27 if whole_items else random.permutation(len(rows)) < 300
            ranking = llmeval.rank(rows.assign(item=item, label=rows["label"].where(known)), bounds=(1, 5))
            found.append([holds(ranking, truth)[1], ranking.models["worst_rank"][0] == 1])
        name = f"hanna_stories, 300 labels on {'whole items' if whole_items else 'rows'}"
        show(f"{name}: all hold", np.array(found)[:, 0], "0.935")
        print(f"    and there is a clear winner in {np.mean(found, axis=0)[1]:.2f}")

    def disasters(share, random):
        model, item = np.indices((11, 27)).reshape(2, -1)
        label = np.where(random.random(297) < share, 1, random.choice([3.5, 4, 4.5, 5], 297))
        return pd.DataFrame({"item": item, "model": model.astype(str), "label": label})

    for share in (0.05, 0.15, 0.3):
        name = f"11 equal models, 27 labels, {share:.0%} disasters"
        show_separated(name, partial(disasters, share), runs, bounds=(1, 5))


def arena_table():
    table = scenarios.judged("arena_pairwise")
    return table[["model", "opponent", "label", *table.filter(regex="^judge")]]


def arena(runs):
    table = arena_table()
    truth = llmeval.rank(table).models.set_index("model")["rating"]
    for labels, count in ((2000, runs), (300, runs // 4)):
        random, held, errors = np.random.default_rng(0), [], []
        for _ in range(count):
            rows = table.take(random.integers(len(table), size=len(table))).reset_index(drop=True)
            rows["label"] = rows["label"].where(random.permutation(len(rows)) < labels)
            both = llmeval.rank(rows), llmeval.rank(rows[["model", "opponent", "label"]].dropna())
            held.append(holds(both[0], truth))
            errors.append(
                [((board.models.set_index("model")["rating"] - truth) ** 2).mean() for board in both]
            )
        for name, events in zip(("ranges of ranks", "intervals"), np.array(held).T, strict=True):
            show(f"arena_pairwise, {labels} labels: all {name} hold", events, "0.935")
        own, alone = np.array(errors).T
        ratio = own.mean() / alone.mean()
        error = (own - ratio * alone).std() / math.sqrt(count) / alone.mean()
        print(f"    squared error over that of labels alone: {ratio:.3f} ± {error:.3f}; target 0.94 at 2000")


def schedules(runs):
    """Models a and b are equal, but a meets mostly the weak model, and b the strong one."""
    rating = pd.Series({"a": 0, "b": 0, "weak": -1, "strong": 1})
    pairs = np.array(
        [("a", "weak"), ("b", "strong")] * 4 + [("a", "strong"), ("b", "weak"), ("weak", "strong")]
    )
    random, separated = np.random.default_rng(0), []
    for _ in range(runs):
        model, opponent = pairs[random.integers(len(pairs), size=3000)].T
        label = random.random(3000) < expit(rating[model].to_numpy() - rating[opponent].to_numpy())
        judge = 1.0 * (label ^ (random.random(3000) < 0.2))
        rows = {"model": model, "opponent": opponent, "judge": judge}
        table = pd.DataFrame({**rows, "label": np.where(random.random(3000) < 0.3, label, np.nan)})
        gap = llmeval.rank(table).differences.query("model in ['a', 'b'] and other in ['a', 'b']")
        separated.append((gap["low"] > 0).any())
    show("Two equal models on different schedules: separated", separated)


def peer(_):
    import choix

    table = arena_table()[["model", "opponent", "label"]]
    names = sorted(set(table["model"]))

    def theirs():
        """It knows no ties, so a win counts twice, and a tie once for each side."""
        a, b = (pd.Categorical(table[side], names).codes for side in ("model", "opponent"))
        wins = (2 * table["label"]).astype(int)
        games = np.r_[np.c_[a, b].repeat(wins, axis=0), np.c_[b, a].repeat(2 - wins, axis=0)]
        return choix.ilsr_pairwise(len(names), games.tolist())

    ours = llmeval.rank(table).models.set_index("model")["rating"][names]
    print(f"Largest gap to choix: {abs(ours - 1000 - POINTS * theirs()).max():.1e} rating points")
    opened, seconds = open_table(table, AnalysisOptions()), best_seconds(theirs)
    works = {
        "The ratings and their intervals": partial(board_of_battles, opened, names, 0.05),
        "All of rank, with checking the table and the win rates": partial(llmeval.rank, table),
    }
    for name, work in works.items():
        own = best_seconds(work)
        print(f"{name}: {own:.3f} s, choix {seconds:.3f} s: {seconds / own:.1f} times; target 2")


def speed(_):
    for models in (50, 500):
        table = synthetic_scores(1000, models, 200)
        print(f"rank, {models} models: {best_seconds(partial(llmeval.rank, table), 2):.2f} s")
    random, table = np.random.default_rng(0), synthetic_scores(5000, 2, 300)
    for judges in (10, 30, 100, 300):
        scores = table["judge"].to_numpy()[:, None] + random.normal(size=(len(table), judges)) / 3
        wide = table.drop(columns="judge").join(pd.DataFrame(scores).add_prefix("judge_"))
        print(f"diagnose, {judges} judges: {best_seconds(partial(llmeval.diagnose, wide), 2):.2f} s")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {part.__name__: part for part in (equal, tasks, drift, ratings, arena, schedules, peer, speed)}
    for part in sys.argv[1:2] or parts:
        parts[part](int(sys.argv[2]) if len(sys.argv) > 2 else 400)
