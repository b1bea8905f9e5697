"""A leaderboard whose claims hold all at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.options import AnalysisOptions
from llmeval.analysis.table.groups import linked_groups, task_mix
from llmeval.analysis.table.opening import ScoreTable, Table, open_table
from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.stats.contrast import Joint
from llmeval.stats.estimator import fit_series
from llmeval.stats.mean import summarise
from llmeval.stats.options import Failures, Method, Population, Regressor
from llmeval.stats.simultaneous import difference_floors, rank_ranges
from llmeval.text import Displayed, aligned, decimal_style, span

OVERALL = "(overall)"
# The work and the table of differences grow with the square of this.
_MOST_MODELS = 500
_BOARD = ("task", "model", "rank", "best_rank", "worst_rank", "estimate", "se", "low", "high", "n_labeled")


@dataclass(frozen=True, repr=False)
class Ranking(Displayed):
    """The result of `rank`: one leaderboard overall, and one for each task.

    Within a leaderboard, all ranges of ranks and all intervals of differences hold together with probability
    1 - alpha.

    Parameters
    ----------
    models : DataFrame
        A row for each `task` and `model`, best first; the task of the overall board is "(overall)". `rank`
        follows the estimates, and the true rank lies from `best_rank` to `worst_rank`. `estimate`, `se`,
        `low`, `high` and `n_labeled` are each model's own, as in `estimate`.
    differences : DataFrame
        A row for each `task`, `model` and `other` ranked below it, with the `estimate` of model minus other
        and its interval `low` to `high`.
    alpha : float
        The error rate of each leaderboard.
    notes : tuple of str
        What was left out or reweighted, and any cautions.
    """

    models: pd.DataFrame
    differences: pd.DataFrame
    alpha: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        level, blocks = f"{100 * (1 - self.alpha):g}%", []
        for task, board in self.models.groupby("task", sort=False):
            style = decimal_style(*(board["high"] - board["low"]))
            lines = [_line(row, style) for row in board.to_dict("records")]
            header = ["model", "rank", "could be", "estimate", f"{level} interval", "labels"]
            title = (
                f"{'Overall' if task == OVERALL else task!s}\n" if self.models["task"].nunique() > 1 else ""
            )
            blocks.append(title + aligned(header, lines))
        closing = f'All of a table\'s "could be" ranges hold together with {level} confidence.'
        return "\n\n".join([*blocks, "\n".join([closing, *self.notes])])


def rank_range(row: dict[Any, Any]) -> str:
    """The ranks that a row of `Ranking.models` could have, such as "2 to 4"."""
    return " to ".join(map(str, dict.fromkeys([row["best_rank"], row["worst_rank"]])))


def _line(row: dict[Any, Any], style: str) -> list[str]:
    interval = format(row["estimate"], style), span(row["low"], row["high"], style)
    return [row["model"], str(row["rank"]), rank_range(row), *interval, f"{row['n_labeled']:,}"]


def rank(
    table: ScoreTable,
    *,
    higher_is_better: bool = True,
    method: Method | Regressor = "auto",
    alpha: float = 0.05,
    bounds: Bounds | None = None,
    population: Population = "infinite",
    covariates: Sequence[str] = (),
    macro: bool = False,
    failures: Failures = "unknown",
    seed: int = 0,
) -> Ranking:
    """Rank the models, overall and in each task, with the range of ranks that each could have.

    Where the models share items, only those that all of them answered count.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it: a row for each response, with its `label` where it has
        one. Every judge column is used.
    higher_is_better : bool, default True
        False for a label such as cost or an error count.
    method : str or regressor, default "auto"
        How the judges' scores become a prediction of the label: "auto", "labeled-only", "ppi", "ppi++",
        "aipw", "aipw-em", "linear", "prognostic-linear", "platt", "isotonic", "spline", "histogram",
        "venn-abers", or an object with `fit` and `predict`. `mean` describes them.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    bounds : (float, float), optional
        The range that a label can take. By default it is 0 to 1 if the labels lie there, and else unknown.
    population : {"infinite", "finite"}, default "infinite"
        Whether the answer is about items like these, or about exactly these rows.
    covariates : sequence of str, optional
        Other columns that help to predict the label. `task` is always used.
    failures : {"unknown", "wrong", "ignore"}, default "unknown"
        How failed requests count. "unknown" takes the worst value for each end of the interval, so failures
        can delay a verdict and never cause one. "wrong" gives them the worst label. "ignore" leaves them out,
        which is safe only if they have nothing to do with the item.
    macro : bool, default False
        Count each task the same, and not each item.
    seed : int, default 0
        The seed of every random choice.

    Returns
    -------
    Ranking
        The leaderboards in `models`, and the gap between every two models in `differences`.

    Raises
    ------
    InputError
        If the table or an option cannot be used, or no model can be ranked.

    Notes
    -----
    A model is placed above another only where their difference excludes 0 at the 1 - alpha quantile of the
    largest standardised difference. Its best rank is 1 plus the number of models placed above it.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": [*range(40)] * 2, "model": ["a"] * 40 + ["b"] * 40})
    >>> rank(rows.assign(label=[0] * 15 + [1] * 65)).models[["model", "best_rank", "worst_rank"]]
      model  best_rank  worst_rank
    0     b          1           1
    1     a          2           2
    """
    return rank_table(open_table(table, AnalysisOptions.among(locals())))


def rank_table(table: Table) -> Ranking:
    """`rank`, for an opened table."""
    opened, notes = table.answered()
    if (count := len(opened.models)) > _MOST_MODELS:
        raise InputError(f"The table has {count:,} models, and a leaderboard takes {_MOST_MODELS}.")
    tasks = opened.levels.get("task", ())
    boards: list[dict[str, Any]] = []
    pairs: list[tuple[Any, ...]] = []
    for task in [OVERALL, *(tasks if len(tasks) > 1 else ())]:
        try:
            board, gaps, remarks = _leaderboard(opened if task == OVERALL else opened.having("task", [task]))
        except InputError as error:
            board, gaps, remarks = [], [], [str(error)]
        boards += [{"task": task, **row} for row in board]
        pairs += [(task, *row) for row in gaps]
        notes += [remark if task == OVERALL else f"{task}: {remark}" for remark in remarks]
    if not boards:
        raise InputError(" ".join(notes))
    if "opponent" in opened.levels:
        notes.append("These are results against the opponents met, and favour a model that met weak ones.")
    differences = pd.DataFrame(pairs, columns=["task", "model", "other", "estimate", "low", "high"])
    return Ranking(pd.DataFrame(boards, columns=list(_BOARD)), differences, table.options.alpha, tuple(notes))


def _stragglers(table: Table, models: Sequence[str]) -> dict[str, str]:
    """Models that would cut the others down to under half of the items that those share, with a note each."""
    counts = dict(zip(models, table.item_counts(models)[0].tolist(), strict=True))
    others = [model for model in models if 2 * counts[model] >= max(counts.values())]
    shared = table.item_counts(others)[1] if 1 < len(others) < len(models) else 0
    return {
        model: f"{model} is not ranked: it answered {count:,} items, and the others share {shared:,}."
        for model, count in counts.items()
        if 2 * count < shared
    }


def _leaderboard(
    table: Table, left_out: Sequence[str] = ()
) -> tuple[list[dict[str, Any]], list[tuple[Any, ...]], list[str]]:
    models = sorted(model for (model,) in table.count("model") if model not in left_out)
    if not models:
        return [], [], []
    fits, refusals = [], _stragglers(table, models)
    if not refusals:
        common, paired, notes = table.on_common_ground(models)
        found, rest = linked_groups(common, task_mix(table.options.macro, paired))
        for group in found:
            try:
                fits.append(fit_series(group.series, table.options))
            except InputError as error:
                refusals[group.key[0]] = f"{group.key[0]} is not ranked: {error}"
    if refusals:
        board, gaps, notes = _leaderboard(table, [*left_out, *refusals])
        return board, gaps, [*refusals.values(), *notes]

    joint, higher_is_better = Joint(fits, table.options, rest), table.options.higher_is_better
    results = [summarise(fit, joint.mean(index)) for index, fit in enumerate(fits)]
    floors = difference_floors(joint, table.options)
    best, worst = rank_ranges(floors if higher_is_better else floors.T)
    estimates = np.array([result.estimate for result in results])
    merit = estimates.round(12) * (1 if higher_is_better else -1)  # rounding error must not break a tie
    names, ranks = [group.key[0] for group in found], 1 + (merit > merit[:, None]).sum(axis=1)
    order = np.argsort(ranks, kind="stable")
    board = [
        dict(vars(results[at]), model=names[at], rank=ranks[at], best_rank=best[at], worst_rank=worst[at])
        for at in order
    ]
    gaps = [
        (names[a], names[b], estimates[a] - estimates[b], floors[a, b], -floors[b, a])
        for a, b in combinations(order, 2)
    ]
    return board, gaps, notes
