"""Leaderboards whose claims hold all at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.boards.battles import board_of_battles, has_battles
from llmeval.analysis.boards.board import Board, UnrankableError
from llmeval.analysis.boards.means import board_of_means, pair_by_pair
from llmeval.analysis.boards.stopped import board_of_stopped
from llmeval.analysis.estimate import estimate_table
from llmeval.arrays import Bounds
from llmeval.checks.stopped import Race, race_result, record_for
from llmeval.errors import InputError
from llmeval.rows import (
    SIDE,
    Account,
    AnalysisOptions,
    Readings,
    ScoreTable,
    Table,
    account_of,
    has_passed_over,
    offering_a_judge,
    open_table,
)
from llmeval.stats.options import Blanks, Failures, MeanOver, Method, Population, Regressor
from llmeval.stats.simultaneous import rank_ranges
from llmeval.text import Displayed, aligned, decimal_style, figure, span

OVERALL = "(overall)"
# The work and the table of differences grow with the square of this.
_MOST_MODELS = 500
# The tasks' boards together get this share of alpha, which widens the overall board by at most 2%.
_TASKS_SHARE = 0.08
_OWN = ["estimate", "se", "low", "high", "n_labeled"]
# Past this many runs of places, the list of models that one is ahead of would not fit on its line.
_MOST_RUNS = 6
Builder = Callable[[Table, Sequence[str], float], Board]


@dataclass(frozen=True, repr=False)
class Ranking(Displayed):
    """The result of `rank`: one leaderboard overall, and one for each task.

    All ranges of ranks and all intervals of differences, on all of the leaderboards, hold together with
    probability 1 - alpha.

    Parameters
    ----------
    models : DataFrame
        A row for each `task` and `model`, best first; the task of the overall board is "(overall)". `rank`
        follows the differences, and the true rank lies from `best_rank` to `worst_rank`. `estimate`, `se`,
        `low`, `high` and `n_labeled` are each model's own, as `estimate` gives them. For battles those are
        of its win rate, and a `rating` on the Elo scale decides its rank.
    differences : DataFrame
        A row for each `task`, `model` and `other` ranked below it, with the `estimate` of model minus other
        and its interval `low` to `high`, in rating points for battles. The two are `separated` if that
        interval shows the model to be better.
    alpha : float
        The error rate of all leaderboards together.
    notes : tuple of str
        What was left out or reweighted, and any cautions.
    unit : str
        What counts as one independent draw: "item", "question", "cluster" or a column such as "user_id".
    metric : str
        The column that served as the label.
    race : Race or None
        For a run with ``until="best"``: its `winner`, which is within `margin` of the best with probability
        1 - alpha. That one claim needs fewer items than the ranges do, so those may still be wide.
    account : Account
        Which rows count: the `unit`, and the `findings` of each automatic rule that acted.
    """

    models: pd.DataFrame
    differences: pd.DataFrame
    alpha: float
    notes: tuple[str, ...]
    unit: str = "item"
    metric: str = "label"
    race: Race | None = None
    account: Account = field(default_factory=Account)

    def ahead_of(self, task: object = OVERALL) -> list[str]:
        """For each model on a board, in order, the ranks of those that it is shown to beat: "2, 4-6"."""
        board, pairs = (frame[frame["task"] == task] for frame in (self.models, self.differences))
        rank_of = dict(zip(board["model"], board["rank"], strict=True))
        separated = pairs[pairs["separated"]]
        behind = separated["other"].map(rank_of).groupby(separated["model"]).agg(list)
        return [_runs(behind.get(model, [])) for model in board["model"]]

    def __str__(self) -> str:
        level, rated = f"{100 * (1 - self.alpha):g}%", "rating" in self.models
        figures = ["rating", "win rate"] if rated else ["estimate"]
        count = "judged" if self.account.design.judge else "labels"
        header = ["model", "rank", "could be", "ahead of", *figures, f"{level} interval", count]
        separated, blocks = self.differences[self.differences["separated"]], []
        for task, board in self.models.groupby("task", sort=False):
            style = decimal_style(*(board["high"] - board["low"]))
            rows = zip(board.to_dict("records"), self.ahead_of(task), strict=True)
            lines = [_line(row, behind, style) for row, behind in rows]
            title = (
                f"{'Overall' if task == OVERALL else task!s}\n" if self.models["task"].nunique() > 1 else ""
            )
            blocks.append(title + aligned(header, lines))
        closing = [
            f'Separated pairs: {len(separated):,} of {len(self.differences):,}. "Ahead of" lists the ranks '
            "of the models that one is shown to beat.",
            f'Those claims and all "could be" ranges hold together with {level} confidence. '
            f"Metric: {self.metric}. Independent unit: {self.unit}.",
        ]
        if self.race:
            blocks.insert(0, f"{self.race} The ranges below are wider, as they cover every pair.")
        return "\n\n".join([*blocks, "\n".join([*closing, *self.notes])])


def rank_range(row: dict[Any, Any]) -> str:
    """The ranks that a row of `Ranking.models` could have, such as "2 to 4"."""
    return " to ".join(map(str, dict.fromkeys([row["best_rank"], row["worst_rank"]])))


def _runs(ranks: Sequence[int]) -> str:
    """
    >>> _runs([2, 4, 5, 6]), _runs([])
    ('2, 4-6', '-')
    """
    runs: list[list[int]] = []
    for place in sorted(ranks):
        # Models that tie share the first of their places, so a run ends at its start plus its count.
        if runs and place <= runs[-1][0] + len(runs[-1]):
            runs[-1].append(place)
        else:
            runs.append([place])
    shown = ["-".join(map(str, dict.fromkeys([run[0], run[-1]]))) for run in runs]
    return ", ".join(["...", *shown[-_MOST_RUNS:]] if len(shown) > _MOST_RUNS else shown) or "-"


def _line(row: dict[Any, Any], behind: str, style: str) -> list[str]:
    rating = [f"{row['rating']:.0f}"] if "rating" in row else []
    own = figure(row["estimate"], style), span(row["low"], row["high"], style), f"{row['n_labeled']:,}"
    return [row["model"], str(row["rank"]), rank_range(row), behind, *rating, *own]


def rank(
    table: ScoreTable,
    *,
    higher_is_better: bool | None = None,
    method: Method | Regressor = "auto",
    alpha: float = 0.05,
    bounds: Bounds | None = None,
    population: Population = "infinite",
    covariates: Sequence[str] = (),
    macro: bool = False,
    failures: Failures | None = None,
    blanks: Blanks | None = None,
    mean_over: MeanOver | None = None,
    seed: int = 0,
) -> Ranking:
    """Rank the models, overall and in each task, with the range of ranks that each could have.

    Where the models share items, they are compared on those that all of them have. A table with
    an `opponent` column holds battles, and is ranked by Bradley-Terry ratings.

    Parameters
    ----------
    table : DataFrame, path, list of those, or Dask DataFrame
        The score table, as `read_scores` takes it: a row for each response, with its `label` where it has
        one. Every judge column is used.
    higher_is_better : bool, optional
        By default the direction with which the label was declared or asked for; else False for cost, latency
        and token counts, and True for most others. It must be given for a name such as "latency_ms".
    method : str or regressor, default "auto"
        How the judges' scores become a prediction of the label: "auto", "labeled-only", "ppi", "ppi++",
        "aipw", "aipw-em", "linear", "prognostic-linear", "platt", "isotonic", "spline", "histogram",
        "venn-abers", or an object with `fit` and `predict`. `mean` describes them.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    bounds : (float, float), optional
        The range that a label can take. By default 0 to 1 for marks on that scale, and else unknown.
    population : {"infinite", "finite"}, default "infinite"
        Whether the answer is about items like these, or about exactly these: with fresh tries if they have
        several samples, and else these responses only.
    covariates : sequence of str, optional
        Other columns that help to predict the label. `task` is always used.
    failures : {"unknown", "wrong", "ignore"}, default "unknown"
        How failed requests count. "unknown" takes the worst value for each end of the interval, so failures
        can delay a verdict and never cause one. "wrong" gives them the worst label. "ignore" leaves them out,
        which is safe only if they have nothing to do with the item.
    blanks : {"random", "skipped"}, optional
        Why some rows have no label: chance alone, or raters passed over them, so that they count at their
        worst. If you do not say, and something predicts which rows are blank, a verdict must hold either way.
    mean_over : {"items", "units"}, default "items"
        What counts the same in the mean: each item, or each unit such as a user, however many items it has.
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
    largest standardised difference. Its best rank is 1 plus the number of models placed above it. With
    several tasks, the overall board gets 92% of alpha and the tasks' boards share the rest.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": [*range(40)] * 2, "model": ["a"] * 40 + ["b"] * 40})
    >>> rank(rows.assign(label=[0] * 15 + [1] * 65)).models[["model", "best_rank", "worst_rank"]]
      model  best_rank  worst_rank
    0     b          1           1
    1     a          2           2
    """
    return rank_table(Readings.of(_within_limits(open_table(table, AnalysisOptions.among(locals())))))


def _within_limits(table: Table) -> Table:
    if (count := len(table.models)) > _MOST_MODELS:
        raise InputError(f"The table has {count:,} models, and a leaderboard takes {_MOST_MODELS}.")
    return table


def rank_table(readings: Readings) -> Ranking:
    """`rank`, for an opened table."""
    readings = readings.map(Table.directed)
    table = _within_limits(readings.first)
    alpha, tasks = table.asked.alpha, table.levels.get("task", ())
    levels: dict[Any, float] = {OVERALL: alpha}
    if len(tasks) > 1:
        levels = {OVERALL: alpha * (1 - _TASKS_SHARE)} | dict.fromkeys(
            tasks, alpha * _TASKS_SHARE / len(tasks)
        )
    boards, notes = [], []
    for task, level in levels.items():
        rows = readings if task == OVERALL else readings.map(methodcaller("having", "task", [task]))
        frames, remarks = _leaderboard(rows, level)
        if frames:
            boards.append([frame.assign(task=task)[["task", *frame]] for frame in frames])
        notes += [remark if task == OVERALL else f"{task}: {remark}" for remark in remarks]
    # A battle's mirror image is no second failure.
    listed = table.having(SIDE, ["listed"]) if has_battles(table) else table
    account = account_of(listed).noting(
        replace(finding, second_reading=True) for finding, _ in readings.others
    )
    notes = [*map(account.design.worded, notes), *account.notes]
    if not boards:
        with offering_a_judge(table):
            raise InputError(" ".join(notes))
    if has_battles(table):
        notes.append("Ranks follow the ratings, which allow for the opponents met. Win rates do not.")
    models, differences = (pd.concat(frames, ignore_index=True) for frames in zip(*boards, strict=True))
    return Ranking(
        models, differences, alpha, tuple(notes), table.unit, table.metric, race_result(table), account
    )


def _leaderboard(readings: Readings, alpha: float) -> tuple[list[pd.DataFrame], list[str]]:
    """The frames of models and of differences, unless no model can be ranked; and the notes."""
    table = readings.first
    present = sorted(model for (model,) in table.count("model"))
    answered = table.count("model", where=lambda part: ~part.failed)
    unranked = {
        model: f"{model} is not ranked: all of its requests failed."
        for model in present
        if not answered[model,]
    }
    build: Builder = board_of_battles if has_battles(table) else board_of_means
    if record_for(table, table.models):
        build = board_of_stopped
    elif table.stopped:
        alpha *= table.stopped.alpha_share
    while models := [model for model in present if model not in unranked]:
        try:
            board = build(table, models, alpha)
        except UnrankableError as error:
            unranked |= error.notes
            continue
        except InputError as error:
            return [], [*unranked.values(), str(error)]
        for _, reading in readings.others:
            board = _under_both(board, build, reading, alpha)
        if board.estimates and not unranked:
            own, notes = pd.DataFrame(map(vars, board.estimates)), []
        else:
            own = estimate_table(readings).set_index("model").loc[models].reset_index()
            notes = _order_notes(board, own["estimate"].to_numpy()) if build is board_of_means else []
            if has_passed_over(table):
                notes += dict.fromkeys(own["note"])
        if build is board_of_battles:
            own["rating"] = board.values
        return _frames(board, own, table.options.higher_is_better), [*unranked.values(), *board.notes, *notes]
    return [], list(unranked.values())


def _under_both(board: Board, build: Builder, reading: Table, alpha: float) -> Board:
    """The board with only those claims that hold under a second reading too."""
    if reading.raters_differ:
        build = pair_by_pair
    try:
        floors = np.minimum(board.floors, build(reading, board.models, alpha).floors)
    except InputError:
        floors = np.where(np.eye(len(board.models), dtype=bool), 0, -math.inf)
    return replace(board, floors=floors, estimates=None)


def _order_notes(board: Board, estimates: Any) -> list[str]:
    if not (np.diff(estimates[np.argsort(board.values)]) < -1e-12).any():
        return []
    return ["The ranks compare like with like, and so differ from the order of the models' own estimates."]


def _frames(board: Board, own: pd.DataFrame, higher_is_better: bool) -> list[pd.DataFrame]:
    values, floors, names = board.values, board.floors, pd.array(board.models, dtype="str")
    ahead = floors if higher_is_better else floors.T
    best, worst = rank_ranges(ahead)
    # Rounding error must not break a tie.
    merit = (values / (abs(values).max() or 1)).round(12) * (1 if higher_is_better else -1)
    ranks = (1 + (merit > merit[:, None]).sum(axis=1)).clip(best, worst)
    order = np.lexsort((-merit, ranks))
    places = pd.DataFrame({"model": names, "rank": ranks, "best_rank": best, "worst_rank": worst})
    models = places.join(own[[name for name in ("rating", *_OWN) if name in own]]).iloc[order]
    a, b = (order[side] for side in np.triu_indices(len(order), 1))
    gaps = values[a] - values[b] if board.gaps is None else board.gaps[a, b]
    differences = {
        "model": names.take(a),
        "other": names.take(b),
        "estimate": np.where(np.isinf(floors[a, b]), math.nan, gaps),
        "low": floors[a, b],
        "high": -floors[b, a],
        "separated": ahead[a, b] > 0,
    }
    return [models, pd.DataFrame(differences)]
