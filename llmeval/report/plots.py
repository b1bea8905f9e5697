"""The report's plots. Each draws an analysis's result on `ax`, or a new figure, and returns the axes.

Shapes, dashes and words tell things apart, so the plots also work in grey.
"""

from __future__ import annotations

import math
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from llmeval.checks.comparison import Comparison
from llmeval.errors import InputError, require_choice
from llmeval.report.judge_choice import closest_judge
from llmeval.report.lettering import literal, shortened, told_apart

if TYPE_CHECKING:  # A report without pictures does not wait for matplotlib to load.
    from matplotlib.axes import Axes

BLUE, GREY, ORANGE, INK = "#1f5fa8", "#6b7480", "#b4500f", "#1c2430"
_STYLES = ((BLUE, "o", "-"), (ORANGE, "s", "--"), (INK, "^", "-."), ("#2b7d5b", "D", ":"))
PAGE_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "llmeval",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "axes.edgecolor": GREY,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], GREY),
}
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def plot_estimates(
    estimates: pd.DataFrame,
    labels_alone: pd.DataFrame | None = None,
    diagnosis: pd.DataFrame | None = None,
    ax: Axes | None = None,
    *,
    percent: bool = False,
) -> Axes:
    """Plot each estimate with its interval, top to bottom, at y = 0, 1, ...

    Parameters
    ----------
    estimates : DataFrame
        From `estimate`.
    labels_alone : DataFrame, optional
        From the same call with `method="labeled-only"`.
    diagnosis : DataFrame, optional
        From `diagnose`. It adds each model's raw mean from the judge that follows the labels most closely, if
        that is on the labels' scale.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    percent : bool, default False
        Show values from 0 to 1 as percentages.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import llmeval
    >>> from matplotlib.figure import Figure
    >>> found = llmeval.estimate(pd.DataFrame({"model": "a", "label": [1, 0] * 20}))
    >>> [text.get_text() for text in plot_estimates(found, ax=Figure().subplots()).texts]
    ['a']
    """
    ax = _axes(ax, height_of_estimates(len(estimates)), rows=True)
    keys = estimates.columns[: estimates.columns.tolist().index("estimate")].tolist()
    y = np.arange(len(estimates), dtype=float)
    judged = labels_alone is not None or any(map(len, estimates["judges"]))
    _intervals(ax, y, estimates, BLUE, "o", 2.6, "Labels + judge" if judged else "Estimate")
    if labels_alone is not None:
        _intervals(ax, y + 0.24, estimates[keys].merge(labels_alone, "left"), GREY, "s", 1.2, "Labels alone")
    if diagnosis is not None and len(diagnosis):
        if keys != ["model"]:
            raise InputError(
                "A diagnosis has one judge mean for each model. Leave it out, or leave out `by`."
            )
        own = diagnosis[diagnosis["judge"] == closest_judge(diagnosis)]
        if own["bias"].notna().any():
            raw = estimates[keys].merge(own, "left")["judge_mean"]
            ax.plot(raw, y, "x", color=ORANGE, markersize=7, markeredgewidth=1.8, label="Raw judge", zorder=4)
    names = [", ".join(map(str, row)) for row in estimates[keys].itertuples(index=False)]
    # Names stay out of the layout: letters that the font lacks measure far too wide, and would crush it.
    for place, name in enumerate(told_apart(names, _columns(ax))):
        ax.text(0, place - 0.2, name, transform=ax.get_yaxis_transform(), in_layout=False, **literal(name))
        ax.axhline(place + 0.46, color="#e3e7ec", linewidth=0.8, zorder=0)
    ax.set_ylim(len(y) - 0.54, -0.6)
    _scale(ax.xaxis, percent, "%")
    if len(ax.get_legend_handles_labels()[0]) > 1:
        _legend(ax, 3)
    return ax


def height_of_estimates(rows: int) -> float:
    return 0.7 + (0.7 if rows <= 4 else 0.5) * rows


def plot_difference(comparison: Comparison, ax: Axes | None = None, *, percent: bool = False) -> Axes:
    """Plot candidate minus baseline with its interval, against no difference and the margin.

    Parameters
    ----------
    comparison : Comparison
        From `compare` or `ABTest.status()`.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    percent : bool, default False
        Show values from 0 to 1 as percentages.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    ax = _axes(ax, 1.3, rows=True)
    low, high, middle = comparison.low, comparison.high, comparison.estimate
    ends = {"two-sided": [low, high], "greater": [low], "less": [high]}[comparison.alternative]
    shown = [*ends, middle, 0.0, comparison.null_difference]
    room = 0.15 * (np.nanmax(shown) - np.nanmin(shown)) or 0.1
    left, right = np.nanmin(shown) - room, np.nanmax(shown) + room
    ax.plot([max(low, left), min(high, right)], [0, 0], color=BLUE, linewidth=3.5, solid_capstyle="butt")
    ax.plot(middle, 0, "o", color=BLUE, markersize=10, markeredgecolor="white")
    if len(ends) == 1:
        end, arrow = (right, ">") if comparison.alternative == "greater" else (left, "<")
        ax.plot(end, 0, arrow, color=BLUE, markersize=9, clip_on=False)
    _references(ax.axvline, comparison)
    ax.set(xlim=(left, right), ylim=(-1, 1), xlabel=_difference_label(percent))
    _scale(ax.xaxis, percent, sign="+")
    _legend(ax, 2)
    return ax


def plot_confidence_sequence(
    comparison: Comparison, ax: Axes | None = None, *, percent: bool = False
) -> Axes:
    """Plot the range of the difference as labels come in.

    Parameters
    ----------
    comparison : Comparison
        From `compare(sequential=True)` or `ABTest.status()`.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    percent : bool, default False
        Show values from 0 to 1 as percentages.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    path, ax = _path(comparison), _axes(ax, 3.2)
    level = f"{100 * (1 - comparison.alpha):g}% range"
    ax.fill_between(
        path["labels"], path["low"], path["high"], color=BLUE, alpha=0.16, linewidth=0, label=level
    )
    ax.plot(path["labels"], path["estimate"], color=BLUE, linewidth=1.8, label="Estimate")
    _references(ax.axhline, comparison)
    # The first ranges span everything, and would flatten the later ones.
    middle = np.nan_to_num(comparison.estimate)
    reach = 4 * min(middle - comparison.low, comparison.high - middle)
    reach = max(reach, 1.5 * (abs(middle) + comparison.margin), 1e-9)
    ax.set_ylim(max(middle - reach, ax.get_ylim()[0]), min(middle + reach, ax.get_ylim()[1]))
    ax.set_ylabel(_difference_label(percent))
    _scale(ax.yaxis, percent, sign="+")
    return _over_labels(ax, path, comparison)


def plot_evidence(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot the e-value as labels come in, against the 1 / alpha that decides. The y data are its log10.

    Parameters
    ----------
    comparison : Comparison
        From `compare(sequential=True)` or `ABTest.status()`.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    path, ax = _path(comparison), _axes(ax, 3.2)
    goal = 1 / comparison.alpha
    ax.plot(path["labels"], path["log_e_value"] / math.log(10), color=BLUE, linewidth=1.8, label="Evidence")
    ax.axhline(math.log10(goal), color=INK, linestyle="--", linewidth=1, label=f"Decisive at {goal:,.4g}")
    if comparison.first_crossing is not None:
        label = f"First reached at {comparison.first_crossing:,}"
        ax.plot(comparison.first_crossing, math.log10(goal), "D", color=ORANGE, markersize=6, label=label)
    _ticks(ax.yaxis, 6, integer=True)
    ax.yaxis.set_major_formatter(_power_of_ten)
    ax.set_ylabel("Evidence (e-value)")
    return _over_labels(ax, path, comparison)


def plot_calibration(diagnosis: pd.DataFrame, judge: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the mean label at each level of a judge's score, a line for each model.

    Beyond four models, the lines go unnamed.

    Parameters
    ----------
    diagnosis : DataFrame
        From `diagnose`.
    judge : str, optional
        The judge's column. By default, the one that follows the labels most closely.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if diagnosis.empty:
        raise InputError("The diagnosis has no judge. Name a column `judge`, or pass judge_columns.")
    judge = closest_judge(diagnosis) if judge is None else judge
    require_choice("judge", judge, diagnosis["judge"].unique().tolist())
    own = diagnosis[(diagnosis["judge"] == judge) & diagnosis["curve"].map(len).gt(0)]
    ax, named = _axes(ax, 3.2), len(own) <= len(_STYLES)
    lines = []
    for curve, (color, marker, dashes) in zip(own["curve"], cycle(_STYLES if named else _STYLES[:1])):
        points = [[point[name] for point in curve] for name in ("score", "label")]
        weight: dict[str, Any] = (
            {"markersize": 5} if named else {"markersize": 2, "linewidth": 0.7, "alpha": 0.5}
        )
        lines += ax.plot(*points, color=color, marker=marker, linestyle=dashes, **weight)
    if own["bias"].notna().any():
        ends = min(ax.dataLim.x0, ax.dataLim.y0), max(ax.dataLim.x1, ax.dataLim.y1)
        ax.plot(ends, ends, color=GREY, linewidth=4, alpha=0.3, zorder=1)
    if named and lines:
        names = told_apart(own["model"].tolist(), _columns(ax) * 2 // 3)
        # Set afterwards, since a legend drops a label that starts with an underscore.
        legend = ax.legend(lines, ["model"] * len(lines), loc="upper left", fontsize="small", frameon=False)
        legend.set_in_layout(False)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, **literal(name))
    title = shortened(judge, _columns(ax) - 4)
    ax.set_title(title, loc="left", fontsize="medium", **literal(title))
    ax.set(xlabel="Judge's score", ylabel="Mean label")
    ax.locator_params(nbins=5)
    return ax


def _axes(ax: Axes | None, inches_high: float, rows: bool = False) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, inches_high), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    if rows:
        ax.spines["left"].set_visible(False)
        ax.set_yticks([])
    ax.grid(color="#eceff3", linewidth=0.8)
    ax.set_axisbelow(True)
    return ax


def _columns(ax: Axes) -> int:
    """About how many letters fit across the axes."""
    return max(16, int(13 * ax.bbox.width / ax.figure.dpi))


def _intervals(
    ax: Axes, y: Any, rows: pd.DataFrame, color: str, marker: str, width: float, label: str
) -> None:
    ax.hlines(y, rows["low"], rows["high"], color=color, linewidth=width)
    face = color if marker == "o" else "white"
    ax.plot(
        rows["estimate"],
        y,
        marker,
        color=color,
        markerfacecolor=face,
        markersize=3 + 1.5 * width,
        label=label,
    )


def _scale(axis: Any, percent: bool, unit: str = "", sign: str = "") -> None:
    def tick(value: float, _: int) -> str:
        shown = float(f"{value * (100 if percent else 1):.10g}") if abs(value) > 1e-14 else 0
        text = f"{shown:{sign if shown else ''},.10g}".replace("-", "−")
        return text + unit if percent else text

    _ticks(axis, 6)
    axis.set_major_formatter(tick)


def _ticks(axis: Any, most: int, integer: bool = False) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(most, integer=integer, steps=[1, 2, 5, 10]))


def _legend(ax: Axes, columns: int) -> None:
    spacing: dict[str, Any] = {"borderaxespad": 0.2, "borderpad": 0, "handletextpad": 0.4, "columnspacing": 1}
    ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize="small", **spacing
    )


def _references(line: Any, comparison: Comparison) -> None:
    line(0, color=INK, linewidth=1, linestyle="--", label="No difference")
    if comparison.margin:
        line(comparison.null_difference, color=ORANGE, linewidth=1.6, linestyle=":", label="Accepted loss")


def _difference_label(percent: bool) -> str:
    return "Candidate − baseline, points" if percent else "Candidate − baseline"


def _path(comparison: Comparison) -> pd.DataFrame:
    if comparison.path is None:
        raise InputError("Only a sequential comparison has a path. Pass compare(..., sequential=True).")
    if not comparison.path["labels"].any():
        raise InputError("There is no evidence to plot yet. Add labels first.")
    return comparison.path


def _over_labels(ax: Axes, path: pd.DataFrame, comparison: Comparison) -> Axes:
    ax.set(xlim=(0, 1.02 * path["labels"].max()), xlabel=comparison.account.design.worded("Labeled items"))
    _ticks(ax.xaxis, 5, integer=True)
    _legend(ax, 2)
    return ax


def _power_of_ten(exponent: float, _: float) -> str:
    if abs(exponent) <= 3:
        return f"{10**exponent:,.4g}"
    return "10" + f"{exponent:.0f}".translate(_SUPERSCRIPT)
