"""Score tables whose truth is known, drawn from the frequencies of a real one.

The counts were measured on the data of Tenzer, Tolochinsky and Romano (arXiv 2605.28533), published as
github.com/elad-tolo/betting_on_predictions under the Apache License 2.0. Two DeepSeek-R1 distillations answer
three benchmarks. The label is the grade against the reference, and the judge passes an answer that equals
that of DeepSeek-R1-Distill-Qwen-14B.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.analysis.estimate import estimate
from llmeval.errors import InputError, require_choice
from llmeval.rows import listed

MODELS = ("r1-llama-8b", "r1-qwen-7b")
# Items by outcome. In binary, an outcome's index spells the two models' labels and then their verdicts.
COUNTS = {
    "aqua_rat": (28205, 1898, 981, 936, 4926, 24752, 205, 199, 2084, 206, 10105, 260, 3409, 0, 0, 19555),
    "gsm8k": (440, 308, 61, 427, 107, 1536, 42, 214, 29, 28, 199, 237, 89, 0, 0, 5075),
    "math": (670, 67, 59, 269, 76, 1507, 40, 1, 48, 20, 752, 5, 89, 4, 4, 8889),
}
_LABELS, _VERDICTS = np.hsplit(np.array(list(np.ndindex(2, 2, 2, 2))), 2)


def draw_table(
    n_items: int = 4000, n_labeled: int = 200, tasks: str | Sequence[str] = tuple(COUNTS), seed: int = 0
) -> pd.DataFrame:
    """Draw a score table of two models whose true accuracy is known.

    Parameters
    ----------
    n_items : int, default 4000
        The number of independent items in each task. Both models answer all of them.
    n_labeled : int, default 200
        How many random items of each task keep their labels. The items do not depend on it, so
        `n_labeled=n_items` shows the labels that were hidden.
    tasks : str or sequence of {"aqua_rat", "gsm8k", "math"}
        By default, all three.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    DataFrame
        The columns `task`, `item`, `model`, `label` (NaN where hidden) and `judge`.

    Examples
    --------
    >>> table = draw_table(500, 50, "gsm8k")
    >>> list(table.columns), len(table), int(table["label"].count())
    (['task', 'item', 'model', 'label', 'judge'], 1000, 100)
    """
    if not 0 <= n_labeled <= n_items:
        raise InputError(f"n_labeled must lie between 0 and n_items ({n_items}), not {n_labeled}.")
    # A stream of its own: else a caller who splits the items with the same seed would split them by outcome.
    rng, parts = np.random.default_rng([seed, int.from_bytes(b"demo")]), []
    for task in listed(tasks):
        require_choice("task", task, COUNTS)
        outcome = rng.choice(16, n_items, p=np.divide(COUNTS[task], sum(COUNTS[task])))
        kept = rng.permutation(n_items) < n_labeled
        columns = {
            "task": task,
            "item": np.arange(n_items).repeat(2),
            "model": np.tile(MODELS, n_items),
            "label": np.where(kept[:, None], _LABELS[outcome], np.nan).ravel(),
            "judge": _VERDICTS[outcome].ravel().astype(float),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def true_accuracy() -> pd.DataFrame:
    """Give what `draw_table`'s labels average in the long run.

    Returns
    -------
    DataFrame
        A row for each task, and a column for each model.

    Examples
    --------
    >>> true_accuracy().loc["gsm8k"].round(3).to_dict()
    {'r1-llama-8b': 0.643, 'r1-qwen-7b': 0.803}
    """
    rates = [np.average(_LABELS, axis=0, weights=counts) for counts in COUNTS.values()]
    return pd.DataFrame(rates, index=pd.Index(COUNTS, name="task"), columns=pd.Index(MODELS, name="model"))


def beside_the_truth(table: pd.DataFrame) -> pd.DataFrame:
    """Estimate each model on each task of a drawn table, beside the truth.

    Parameters
    ----------
    table : DataFrame
        From `draw_table`.

    Returns
    -------
    DataFrame
        The result of `estimate` by task, with `truth`, the raw `judge_mean`, and `alone_estimate`,
        `alone_low` and `alone_high` from the labels alone.
    """
    keys = ["task", "model"]
    alone = estimate(table, "task", method="labeled-only").set_index(keys)
    found = estimate(table, "task").set_index(keys).sort_index()
    return (
        found.join(alone[["estimate", "low", "high"]].add_prefix("alone_"))
        .join(true_accuracy().melt(value_name="truth", ignore_index=False).set_index("model", append=True))
        .assign(judge_mean=table.groupby(keys)["judge"].mean())
        .reset_index()
    )
