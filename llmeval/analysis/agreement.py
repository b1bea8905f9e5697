"""How well the people who label agree with each other."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.errors import InputError, require_alpha
from llmeval.labels.views import VIEW_COLUMNS, views_of
from llmeval.read import read_scores
from llmeval.scores.combine import describe_row
from llmeval.scores.schema import RATINGS, ROW_KEY
from llmeval.scores.source import Tables
from llmeval.stats.reliability import krippendorff_alpha, rater_offsets
from llmeval.text import Displayed, aligned, counted, figure, span

# Disputed views that fit on a screen below the raters.
_LISTED = 10


@dataclass(frozen=True, repr=False)
class Agreement(Displayed):
    """The result of `agreement`.

    Attributes
    ----------
    alpha : float
        Krippendorff's alpha: 1 if raters always agree, 0 if no more than by chance. NaN if nothing varies.
    low, high : float
        Its interval, for these raters on further items.
    confidence : float
        The interval's level.
    n_views, n_ratings : int
        The views that two or more people rated, and their ratings.
    raters : DataFrame
        `rater`, `n_ratings`, `mean` and `severity`: how far the rater's ratings lie above the average rater's
        on the same views, in label units. Where higher is better, a harsh rater's is negative.
    disputed : DataFrame
        A row for each view whose ratings differ, widest first: the ids and texts of a row with that view, its
        `label`, the `spread` from the lowest rating to the highest, and the `ratings` by rater.
    """

    alpha: float
    low: float
    high: float
    confidence: float
    n_views: int
    n_ratings: int
    raters: pd.DataFrame
    disputed: pd.DataFrame

    def __str__(self) -> str:
        headline = (
            "All ratings are equal, so agreement cannot be measured."
            if math.isnan(self.alpha)
            else f"Krippendorff's alpha is {self.alpha:.3f}, {100 * self.confidence:g}% interval "
            f"{span(self.low, self.high, '.3f')}: 1 is full agreement, and 0 is chance."
        )
        raters = [
            [rater, f"{count:,}", figure(mean, ".3f"), figure(severity, "+.3f")]
            for rater, count, mean, severity in self.raters.itertuples(index=False)
        ]
        lines = [
            headline,
            f"It rests on {counted(self.n_ratings, 'rating')} of {counted(self.n_views, 'view')}.\n",
            aligned(["rater", "ratings", "mean", "severity"], raters),
            "Severity is how far a rater lies above the average rater on the same views.\n",
            f"Raters differ on {counted(len(self.disputed), 'view')}"
            + (", most on these:" if len(self.disputed) else "."),
        ]
        for at, given in enumerate(self.disputed["ratings"].head(_LISTED)):
            ratings = ", ".join(f"{rater} {value:g}" for rater, value in given.items())
            lines.append(
                f"  {describe_row(self.disputed, at) or f'row {self.disputed.index[at] + 1}'}: {ratings}"
            )
        return "\n".join(lines)


def agreement(table: Tables, *, alpha: float = 0.05) -> Agreement:
    """Measure how well raters agree, how harsh each is, and where they differ.

    Parameters
    ----------
    table : DataFrame, path, or a list of those
        A score table with a `rater` column and a row for each rating, or one to which several raters' sheets
        were added. For another criterion than `label`, pass `read_scores(path, label_column=criterion)`.
    alpha : float, default 0.05
        The interval's error rate.

    Returns
    -------
    Agreement
        `alpha` with `low` and `high`, `n_views`, `n_ratings`, and the tables `raters` and `disputed`.

    Raises
    ------
    InputError
        If no view has ratings from two people.

    Notes
    -----
    Alpha is 1 − D_o / D_e on the interval scale: D_o is the mean squared gap between two ratings of one
    view, and D_e that between any two ratings. Responses to one item that read the same are one view, on
    which a rater counts once. Adjudications are left out. The interval treats clusters, or else items, as
    independent.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": [1, 2, 3] * 2, "rater": [*"aaabbb"], "label": [1, 0, 1, 1, 0, 0]})
    >>> found = agreement(rows)
    >>> round(found.alpha, 3), found.disputed["item"].tolist()
    (0.444, ['3'])
    """
    require_alpha(alpha)
    rows = read_scores(table, keep=VIEW_COLUMNS)
    ratings = _by_view(rows)
    shared = ratings[ratings["unit"].duplicated(keep=False)]
    if shared.empty:
        raise InputError(
            "No response has ratings from two people. Give the table a row for each rating, with item and a "
            "column named rater, or add two raters' sheets with add-labels."
        )
    values, units = shared["value"].to_numpy(), shared["unit"].factorize()[0].astype(np.int64)
    wider = ["cluster"] if "cluster" in rows else [it for it in ("task", "item") if it in rows]
    rated = rows.take(shared["at"].to_numpy())
    clusters = np.asarray(rated.groupby(wider, sort=False).ngroup() if wider else units, np.int64)
    estimate, low, high = map(float, krippendorff_alpha(values, units, clusters, alpha))
    raters = ratings.groupby("rater")["value"].agg(n_ratings="size", mean="mean")
    numbers = raters.index.get_indexer(pd.Index(shared["rater"]))
    raters["severity"] = rater_offsets(values, units, numbers, len(raters))
    return Agreement(
        estimate,
        low,
        high,
        1 - alpha,
        int(units.max()) + 1,
        len(shared),
        raters.reset_index(),
        _disputed(rows, shared),
    )


def _ratings(rows: pd.DataFrame) -> pd.DataFrame:
    """Each rating's `rater` and `value`, and the position of its row, `at`."""
    found = []
    if RATINGS in rows:
        for at in np.flatnonzero(rows[RATINGS].notna()).tolist():
            try:
                found += [(at, who, float(it)) for who, it in json.loads(rows[RATINGS].iloc[at]).items()]
            except (ValueError, TypeError, AttributeError):
                raise InputError(
                    f"Cannot read the column {RATINGS!r} for {describe_row(rows, at)}. Restore or remove it."
                ) from None
    elif "rater" in rows:
        named = np.flatnonzero(rows["rater"].notna() & rows["label"].notna())
        found = list(zip(named, rows["rater"].take(named).map(str), rows["label"].take(named), strict=True))
    return pd.DataFrame(found, columns=["at", "rater", "value"]).astype({"at": int, "value": float})


def _by_view(rows: pd.DataFrame) -> pd.DataFrame:
    """Each rater's `value` for each `unit`, as it applies to the first row, `at`, of that unit."""
    ratings = _ratings(rows)
    views = views_of(rated := rows.take(ratings["at"].to_numpy()))
    ids = rated.filter(["task", "item"]).reset_index(drop=True)
    ids = ids.assign(view=views.hashes, alone=np.where(views.seen, -1, ratings["at"]))
    ids.loc[~views.seen, "view"] = 0
    ratings["unit"] = ids.groupby(list(ids.columns), sort=False).ngroup()
    first = ratings.assign(swapped=views.swapped).groupby("unit")[["at", "swapped"]].transform("first")
    ratings["value"] = ratings["value"].mask(first["swapped"] != views.swapped, 1 - ratings["value"])
    return ratings.assign(at=first["at"]).groupby(["unit", "at", "rater"])[["value"]].mean().reset_index()


def _disputed(rows: pd.DataFrame, shared: pd.DataFrame) -> pd.DataFrame:
    values = shared.groupby("at")["value"]
    spread = (values.max() - values.min()).sort_values(ascending=False, kind="stable")
    spread = spread[spread > 0]
    given: dict[int, dict[str, float]] = {at: {} for at in spread.index}
    for at, rater, value in shared.loc[shared["at"].isin(spread.index), ["at", "rater", "value"]].to_numpy():
        given[at][rater] = value
    shown = rows.filter([*ROW_KEY, "question_hash", *VIEW_COLUMNS, "label"]).take(spread.index.to_numpy())
    return shown.assign(spread=spread.to_numpy(), ratings=pd.Series(given, dtype=object))


def beside_people(rows: pd.DataFrame, judges: Sequence[str]) -> pd.DataFrame:
    """By `model` and `judge`: the judge's correlation with one rater, and that of two raters with each other.

    Both are over the pairs of raters of the responses that the judge scored. A mean of several ratings is
    easier to predict than one rating, so the correlation with the label would flatter the judge.
    """
    ratings = _ratings(rows)
    pairs = ratings.merge(ratings, on="at").query("rater_x != rater_y")
    pairs = pairs.assign(model=rows["model"].take(pairs["at"].to_numpy()).array)
    found = []
    for judge in judges:
        scored = pairs.assign(score=rows[judge].to_numpy()[pairs["at"]]).dropna()
        for model, own in scored.groupby("model"):
            found.append((model, judge, *own[["value_x", "score", "value_y"]].corr().iloc[0, 1:]))
    return pd.DataFrame(found, columns=["model", "judge", "with_rater", "between_raters"])
