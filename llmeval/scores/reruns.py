"""Tell apart the runs of a model that kept its name while something else changed."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import pandas as pd

from llmeval.scores.schema import ROW_KEY, judge_columns
from llmeval.scores.source import Source
from llmeval.scores.stopped import is_stopped, question_of

notes = logging.getLogger("llmeval")


def _is_rerun(model: str, one: Source, other: Source) -> bool:
    """Whether two tables answer mostly the same items, and are neither copies nor a table and its labels."""
    if not all("item" in source.frame.columns for source in (one, other)):
        return False
    left, right = (source.frame[source.frame["model"] == model] for source in (one, other))
    key = [name for name in ROW_KEY if name in left.columns and name in right.columns and name != "model"]
    scores = ["label", *judge_columns(left)]
    both_runs = one.is_run and other.is_run
    if not both_runs and scores != ["label", *judge_columns(right)]:
        return False
    left, right = (
        rows.filter([*key, *scores]).astype(dict.fromkeys(key, "str")).drop_duplicates(key)
        for rows in (left, right)
    )
    shared = len(left[key].merge(right[key]))
    return 2 * shared > min(len(left), len(right)) and (both_runs or len(left.merge(right)) < shared)


def is_copied_baseline(source: Source, sources: Sequence[Source]) -> bool:
    """Whether this table has only the baseline of a run that could stop early, which holds a copy of it."""
    rows = source.frame
    if is_stopped(rows) or "item" not in rows:
        return False
    for run in (source.frame for source in sources if is_stopped(source.frame) and "item" in source.frame):
        if (question := question_of(run)) and (rows["model"] == question[0]).all():
            key = [name for name in ("task", "item", "label") if name in rows and name in run]
            copy = run[run["model"] == question[0]][key]
            if len(copy.merge(rows[key].drop_duplicates())) == len(copy):
                return True
    return False


def name_reruns(sources: Sequence[Source], names: Sequence[str], apart: bool) -> None:
    """Call a model that was run again after its folders or files, which `names` holds.

    With `apart`, tables that all hold the same one model are taken for its runs, whatever their rows.
    """
    holders = defaultdict(list)
    for source, name in zip(sources, names, strict=True):
        if "opponent" in source.frame.columns:
            return
        models = source.frame["model"].unique().tolist()
        for model in models:
            holders[model].append((source, name if len(models) == 1 else f"{name}/{model}"))
    for model, runs in holders.items():
        pairs = combinations([source for source, _ in runs], 2)
        if len(runs) > 1 and (
            (apart and len(holders) == 1) or all(_is_rerun(model, *pair) for pair in pairs)
        ):
            for source, name in runs:
                models = source.frame["model"]
                source.frame["model"] = pd.Series(models.mask(models == model, name), dtype="str")
                source.renamed[name] = model
            notes.info(f"The {len(runs)} runs of {model} are called {', '.join(name for _, name in runs)}.")
