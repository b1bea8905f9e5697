"""How well the people who label agree with each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmeval.errors import InputError, require_alpha
from llmeval.labels.rating import UNNAMED
from llmeval.labels.show import columns_named, shown_to_any, with_columns
from llmeval.labels.views import VIEW_COLUMNS, views_of
from llmeval.read import read_scores
from llmeval.scores.combine import describe_row
from llmeval.scores.raters import adjudicated_rows, carried_ratings
from llmeval.scores.schema import KNOWN_LABEL, RATINGS, ROW_KEY
from llmeval.scores.source import Tables
from llmeval.scores.values import as_text
from llmeval.stats.reliability import krippendorff_alpha, rater_offsets
from llmeval.text import Displayed, aligned, counted, figure, span

# Disputed views that fit on a screen below the raters.
_LISTED = 10
_NO_NAME = "(no name)"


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
        A row for each view whose ratings differ and that nobody has adjudicated, widest first: the ids and
        texts of a row with that view, its `label`, the `spread` from the lowest rating to the highest, and
        the `ratings` and `comments` by rater.
    n_settled : int
        The views whose ratings differ and that have been adjudicated.
    lower_is_better : bool
        The criterion's direction, if the project has one.
    ask : str
        The criterion's question, or empty.
    show : str
        "response", and after commas any further columns that raters were shown.
    """

    alpha: float
    low: float
    high: float
    confidence: float
    n_views: int
    n_ratings: int
    raters: pd.DataFrame
    disputed: pd.DataFrame
    n_settled: int = 0
    lower_is_better: bool = False
    ask: str = ""
    show: str = "response"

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
        lines = [f"Raters were asked: {self.ask}"] if self.ask else []
        harsh = " Lower is better, so a harsh rater lies above." if self.lower_is_better else ""
        settled = f", besides {self.n_settled:,} that someone has settled" if self.n_settled else ""
        lines += [
            headline,
            f"It rests on {counted(self.n_ratings, 'rating')} of {counted(self.n_views, 'view')}.\n",
            aligned(["rater", "ratings", "mean", "severity"], raters),
            f"Severity is how far a rater lies above the average rater on the same views.{harsh}\n",
            f"Raters differ on {counted(len(self.disputed), 'view')}{settled}"
            + (", most on these:" if len(self.disputed) else "."),
        ]
        for at, view in enumerate(self.disputed.head(_LISTED).to_dict("records")):
            ratings = ", ".join(f"{rater} {value:g}" for rater, value in view["ratings"].items())
            lines.append(
                f"  {describe_row(self.disputed, at) or f'row {self.disputed.index[at] + 1}'}: {ratings}"
            )
            lines += [f"    {rater}: {' '.join(text.split())}" for rater, text in view["comments"].items()]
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
    view, and D_e that between any two ratings. Rows that read the same are one view, on which a rater
    counts once. Adjudications are left out. The interval treats clusters, or else items, as independent.

    Examples
    --------
    >>> rows = pd.DataFrame({"item": [1, 2, 3] * 2, "rater": [*"aaabbb"], "label": [1, 0, 1, 1, 0, 0]})
    >>> found = agreement(rows)
    >>> round(found.alpha, 3), found.disputed["item"].tolist()
    (0.444, ['3'])
    """
    require_alpha(alpha)
    rows = read_scores(table)
    criterion, every = rows.attrs.get("criteria", {}).get("label", {}), _with_units(rows)
    given = every[~every["final"] & every["value"].notna()]
    ratings = given.groupby(["unit", "at", "rater"])[["value"]].mean().reset_index()
    shared = ratings[ratings["unit"].duplicated(keep=False)]
    if shared.empty:
        raise InputError(
            "No response has ratings from two people. Give the table a row for each rating, with item and a "
            "column named rater, or add two people's sheets with add-labels --rater."
        )
    values, units = shared["value"].to_numpy(), shared["unit"].factorize()[0].astype(np.int64)
    wider = ["cluster"] if "cluster" in rows else [name for name in ("task", "item") if name in rows]
    rated = rows.take(shared["at"].to_numpy())
    clusters = np.asarray(rated.groupby(wider, sort=False).ngroup() if wider else units, np.int64)
    scale = rows.attrs.get("bounds") or criterion.get("bounds")
    estimate, low, high = krippendorff_alpha(values, units, clusters, alpha, scale)
    raters = ratings.groupby("rater")["value"].agg(n_ratings="size", mean="mean")
    numbers = raters.index.get_indexer(pd.Index(shared["rater"]))
    raters["severity"] = rater_offsets(values, units, numbers, len(raters))
    differing = _differing(rows, shared, every)
    is_settled = differing.index.isin(every["at"][every["final"]])
    return Agreement(
        estimate,
        low,
        high,
        1 - alpha,
        int(units.max()) + 1,
        len(shared),
        raters.reset_index(),
        differing[~is_settled],
        int(is_settled.sum()),
        bool(criterion.get("lower_is_better")),
        criterion.get("ask", ""),
        _show(rows),
    )


def _ratings(rows: pd.DataFrame) -> pd.DataFrame:
    """Each rating's `rater`, `value` and `comment`, whether it is `final`, and its row, `at`."""
    ratings = carried_ratings(rows)
    if RATINGS not in rows and "rater" in rows:
        named = rows.reindex(columns=["rater", "label", "comment"]).assign(at=range(len(rows)))
        named = named.assign(final=adjudicated_rows(rows)).dropna(subset=["rater", "label"])
        named = named.assign(rater=as_text(named["rater"]), comment=as_text(named["comment"]).fillna(""))
        ratings = pd.concat([named.rename(columns={"label": "value"}), ratings], ignore_index=True)
    return ratings.assign(rater=ratings["rater"].replace(UNNAMED, _NO_NAME))


def _show(rows: pd.DataFrame) -> str:
    return with_columns("response", shown_to_any(rows))


def _with_units(rows: pd.DataFrame) -> pd.DataFrame:
    """The ratings with their view's number, `unit`, as they apply to the first row, `at`, with that view."""
    ratings = _ratings(rows)
    views = views_of(rows.take(ratings["at"].to_numpy()), _show(rows))
    ids = pd.DataFrame(
        {"view": np.where(views.seen, views.hashes, 0), "alone": np.where(views.seen, -1, ratings["at"])}
    )
    ratings["unit"] = ids.groupby(["view", "alone"], sort=False).ngroup()
    first = ratings.assign(swapped=views.swapped).groupby("unit")[["at", "swapped"]].transform("first")
    ratings["value"] = ratings["value"].mask(first["swapped"] != views.swapped, 1 - ratings["value"])
    return ratings.assign(at=first["at"])


def _differing(rows: pd.DataFrame, shared: pd.DataFrame, every: pd.DataFrame) -> pd.DataFrame:
    """A row for each view whose ratings differ, widest first."""
    values = shared.groupby("at")["value"]
    spread = (values.max() - values.min()).sort_values(ascending=False, kind="stable")
    spread = spread[spread > 0]

    def by_rater(ratings: pd.DataFrame, said: str) -> pd.Series:
        found: dict[int, dict[str, object]] = {at: {} for at in spread.index}
        for at, rater, cell in ratings.loc[
            ratings["at"].isin(spread.index), ["at", "rater", said]
        ].to_numpy():
            found[at][rater] = cell
        return pd.Series(found, dtype=object)

    names = [*ROW_KEY, "question_hash", *VIEW_COLUMNS, *columns_named(rows, shown_to_any(rows)).values()]
    shown = rows.filter([*dict.fromkeys(names), "label"]).take(spread.index.to_numpy())
    if KNOWN_LABEL in rows:
        shown["label"] = shown["label"].fillna(rows[KNOWN_LABEL])
    comments = by_rater(every[every["comment"] != ""], "comment")
    return shown.assign(spread=spread.to_numpy(), ratings=by_rater(shared, "value"), comments=comments)


def beside_people(rows: pd.DataFrame, judges: Sequence[str]) -> pd.DataFrame:
    """By `model` and `judge`: the judge's correlation with one rater, and that of two raters with each other.

    Both are over the pairs of raters of the responses that the judge scored. A mean of several ratings is
    easier to predict than one rating, so the correlation with the label would flatter the judge.
    """
    ratings = _ratings(rows).query("not final")[["at", "rater", "value"]].dropna()
    pairs = ratings.merge(ratings, on="at").query("rater_x != rater_y")
    pairs = pairs.assign(model=rows["model"].take(pairs["at"].to_numpy()).array)
    found = []
    for judge in judges:
        scored = pairs.assign(score=rows[judge].to_numpy()[pairs["at"]]).dropna()
        for model, own in scored.groupby("model"):
            found.append((model, judge, *own[["value_x", "score", "value_y"]].corr().iloc[0, 1:]))
    return pd.DataFrame(found, columns=["model", "judge", "with_rater", "between_raters"])
