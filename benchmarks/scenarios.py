"""Populations with a known mean, drawn from the real judged tables with replacement and fresh ids."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from common import data_dir

import llmeval

UNLABELED = 2000
JUDGED = (
    "arena_pairwise",
    "hanna_stories",
    "llm_rubric_dialogues",
    "llmbar_pairwise",
    "math_r1",
    "math_reward_model",
)


@dataclass
class Draw:
    """One sample. Peers get `best`, the best single judge; `table` is set where arrays cannot tell all."""

    truth: float
    label: np.ndarray
    labeled: np.ndarray
    scores: np.ndarray
    best: np.ndarray
    label_prob: np.ndarray | None = None
    table: pd.DataFrame | None = None
    cluster: np.ndarray | None = None

    def ours(self, **options):
        if self.table is None:
            known, chance = self.labeled, self.label_prob
            arrays = self.label[known], self.scores[known], self.scores[~known]
            return llmeval.mean(*arrays, label_prob=None if chance is None else chance[known], **options)
        if "model" in self.table:
            return llmeval.compare(self.table, "old", "new", **options)
        row = llmeval.estimate(self.table, **options).iloc[0]
        if np.isnan(row["estimate"]):
            raise llmeval.InputError(row["note"])
        return row


@cache
def judged(name, query=None):
    table = pd.read_parquet(data_dir() / "judged" / f"{name}.parquet")
    return table.query(query) if query else table


@cache
def arrays(name, query=None):
    """Labels, all judges' scores, and the scores of the judge that correlates best with the label."""
    table = judged(name, query)
    judges = table.filter(regex="^judge")
    best = judges.corrwith(table["label"]).idxmax()
    return table["label"].to_numpy(), judges.to_numpy(), judges[best].to_numpy()


@cache
def _rows_by_item(name):
    """Up to two models' rows with their judges and task, and their positions by item and model."""
    table = judged(name)
    columns = [
        column for column in table if column in ("task", "model", "label") or column.startswith("judge")
    ]
    if name not in ("math_r1", "hanna_stories"):
        return table[columns].assign(model="only"), np.arange(len(table))[:, None]
    keys = [column for column in ("task", "item") if column in table]
    places = table.assign(place=np.arange(len(table))).pivot(index=keys, columns="model", values="place")
    return table[columns], places.to_numpy()[:, :2]


def resampled(name, random, items):
    """A table of `items` fresh items, drawn with replacement, on which every row has its label."""
    table, places = _rows_by_item(name)
    drawn = places[random.integers(len(places), size=items)]
    return (
        table.take(drawn.ravel()).reset_index(drop=True).assign(item=np.arange(items).repeat(drawn.shape[1]))
    )


def first(count, size):
    return np.arange(size) < count


def uniform(name, random, count, query=None, one_judge=False):
    label, scores, best = arrays(name, query)
    rows = random.integers(len(label), size=count + UNLABELED)
    chosen = best[rows] if one_judge else scores[rows]
    return Draw(label.mean(), label[rows], first(count, len(rows)), chosen, best[rows])


def useless(name, random, count, judges=1):
    draw = uniform(name, random, count, one_judge=True)
    draw.scores = random.normal(size=(len(draw.label), judges))
    draw.best = draw.scores[:, 0]
    return draw


def nearly_perfect(random, count):
    label = (random.random(count + UNLABELED) < 0.97).astype(float)
    score = np.where(random.random(len(label)) < 0.02, 1 - label, label)
    return Draw(0.97, label, first(count, len(label)), score, score)


def failing(random, count):
    draw = uniform("math_r1", random, count, "task == 'math' and model == 'r1-llama-8b'", one_judge=True)
    fails = random.random(len(draw.label)) < np.where(draw.label == 0, 0.3, 0.02)
    draw.scores = draw.best = np.where(fails, np.nan, draw.best)
    return draw


def low_scores_favoured(name, random, count, query=None, recorded=False):
    draw = uniform(name, random, count, query)
    best = arrays(name, query)[2]
    middle = np.nanmedian(best)
    chance = np.where(draw.best < middle, 4.0, 1.0)
    chance *= count / chance.sum()
    draw.labeled = random.random(len(chance)) < chance
    draw.label_prob = chance if recorded else None
    return draw


@cache
def both_models(name, query, old, new):
    table = judged(name, query)
    sides = [table[table["model"] == model].set_index("item") for model in (old, new)]
    best = table.filter(regex="^judge").corrwith(table["label"]).idxmax()
    return np.stack([side.loc[sides[0].index, ["label", best]].to_numpy() for side in sides])


def paired(name, random, count, query=None, models=("r1-llama-8b", "r1-qwen-7b"), apart=False):
    sides = both_models(name, query, *models)
    size = count + UNLABELED
    drawn, labeled = sides[:, random.integers(sides.shape[1], size=size)], first(count, size)
    shown = np.array([labeled, labeled[::-1] if apart else labeled])
    table = pd.DataFrame(
        {
            "item": ids(size, 2, tile=True),
            "model": two_names(size),
            "label": np.where(shown, drawn[..., 0], np.nan).ravel(),
            "judge": drawn[..., 1].ravel(),
        }
    )
    gap = drawn[1] - drawn[0]
    return Draw((sides[1] - sides[0])[:, 0].mean(), gap[:, 0], labeled, gap[:, 1], gap[:, 1], table=table)


@cache
def ids(size, times, tile=False):
    return pd.array((np.tile if tile else np.repeat)(np.arange(size), times).astype(str), dtype="str")


@cache
def two_names(size):
    return pd.array(np.repeat(["old", "new"], size), dtype="str")


def repeated(random, count, whole_items=False):
    """Eight samples an item. The labels are scattered rows, or all samples of `count` items."""
    label, _, best = arrays("math_reward_model")
    items = count + 250 if whole_items else 250
    rows = (8 * random.integers(100, size=items)[:, None] + np.arange(8)).ravel()
    labeled = first(8 * count, len(rows)) if whole_items else random.permutation(len(rows)) < count
    columns = {"label": np.where(labeled, label[rows], np.nan), "judge": best[rows]}
    table = pd.DataFrame({"item": ids(items, 8), "sample": np.tile(np.arange(8), items), **columns})
    cluster = np.arange(len(rows)) // 8
    return Draw(label.mean(), label[rows], labeled, best[rows], best[rows], table=table, cluster=cluster)


TABLES = {name: partial(uniform, name) for name in JUDGED}
ONE_JUDGE = {name: partial(uniform, name, one_judge=True) for name in JUDGED}
SCENARIOS = {
    **TABLES,
    **{f"{name}, one judge": draw for name, draw in ONE_JUDGE.items() if not name.startswith("math")},
    "MATH test, r1-llama-8b": partial(
        uniform, "math_r1", query="task == 'math' and split == 'test' and model == 'r1-llama-8b'"
    ),
    **{
        f"paired, {task}": partial(paired, "math_r1", query=f"task == '{task}'")
        for task in ("gsm8k", "math", "aqua_rat")
    },
    "paired, labels on different items": partial(paired, "math_r1", query="task == 'math'", apart=True),
    "accuracy 0.97": nearly_perfect,
    "repeated samples, scattered labels": repeated,
    "repeated samples, whole items": partial(repeated, whole_items=True),
    "judge fails on wrong answers": failing,
    "low scores favoured, math_reward_model": partial(low_scores_favoured, "math_reward_model"),
    "the same, with label_prob": partial(low_scores_favoured, "math_reward_model", recorded=True),
    "low scores favoured, math_r1": partial(low_scores_favoured, "math_r1", query="task == 'math'"),
    "low scores favoured, hanna_stories": partial(low_scores_favoured, "hanna_stories"),
}
