"""The sections on the judges: how they err, what they save, and where they disagree with a label."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.excerpts import further_texts
from llmeval.report.elements import Block, Chart, Charts, Grid, Paragraph, Quotation, Section, remarks
from llmeval.report.figures import Units, number
from llmeval.report.findings import Findings
from llmeval.report.judge_choice import closest_judge, judges_by_correlation
from llmeval.report.plots import plot_calibration
from llmeval.report.quoting import Texts, item_texts, present, response_texts
from llmeval.scores.transcripts import attached_columns
from llmeval.scores.values import failed_rows
from llmeval.text import counted

# Beyond these, a table of judges is folded and plots are left out, for a short page.
_MOST_UNFOLDED = 12
_MOST_PLOTTED = 24
# Each figure's title, and the rest of the sentence that explains it.
_MEANINGS = {
    "bias": ("Bias", "the judge's mean less the estimate"),
    "correlation": ("Correlation", "how closely its scores follow the labels, from 0 for not at all to 1"),
    "false_accept_rate": ("False pass", "the share of failing responses that the judge passed"),
    "false_reject_rate": ("False fail", "the share of passing responses that it failed"),
    "failure_rate": ("No score", "the share of responses that got no verdict"),
    "labels_saved": ("Labels saved", "how many more labels would match what this judge adds alone"),
}


def judges(findings: Findings, units: Units) -> Section | None:
    found = findings.diagnosis
    if found is None:
        return None
    if isinstance(found, str):
        return Section("Judges", [Paragraph(found)])
    order = judges_by_correlation(found)
    found = found.set_index("judge").loc[order].reset_index()
    figures = [name for name in _MEANINGS if found[name].notna().any()]
    if findings.options.bounds is None and not findings.table["label"].dropna().between(0, 1).all():
        # A scale without known ends has no middle to pass.
        figures = [name for name in figures if not name.startswith("false_")]
    legend = [f"{title} is {meaning}." for title, meaning in (_MEANINGS[name] for name in figures)]
    if not units.percent and "false_accept_rate" in figures:
        legend.append("A pass is a value above the middle of the scale.")
    if (found["labels_saved"].round() < 0).any():
        legend.append(
            "Below zero, the judge told nothing about that model, and learning so from the labels cost a "
            "little precision. Read it as none saved."
        )
    blocks: list[Block] = [Paragraph(_summary(found, order, units))]
    keys = [key for key in ("judge", "model") if found[key].nunique() > 1] or ["judge"]
    full = partial(_grid, found, keys, figures, units)
    if len(found) <= _MOST_UNFOLDED or len(found) == len(order) or len(order) == 1:
        blocks += [full(), Paragraph(" ".join(legend), aside=True)]
        noted = found[found["note"] != _said_already(findings, found)]
        blocks += remarks([(f"{row.judge} on {row.model}", str(row.note)) for row in noted.itertuples()])
    else:
        medians = found.groupby("judge", sort=False)[figures].median()
        # A median would hide a judge that fails on a few of the models.
        medians["failure_rate"] = found.groupby("judge")["failure_rate"].mean()
        opening = f"Medians over the {found['model'].nunique():,} models; for no score, the mean."
        grid = _grid(medians.reset_index(), ["judge"], figures, units)
        blocks.append(replace(grid, header=[title.replace("Bias", "Median bias") for title in grid.header]))
        blocks += [Paragraph(" ".join([opening, *legend]), aside=True), full("Each judge on each model")]

    return Section("Judges", [*blocks, *_calibration(found, "bias" in figures)], background=True)


def _calibration(found: pd.DataFrame, on_the_labels_scale: bool) -> list[Block]:
    calibrated = found.loc[found["curve"].map(len) > 0, "judge"].unique().tolist()
    across, inches_high = (2, 3.1) if len(calibrated) <= 2 else (3, 2.4)
    charts = [
        Chart(partial(plot_calibration, found, judge), f"The calibration of {judge}.", inches_high)
        for judge in calibrated[:_MOST_PLOTTED]
    ]
    caption = "Calibration: the mean label at each level of the judge's score, a line for each model."
    if on_the_labels_scale:
        caption += " A judge that could be taken at its word would follow the grey diagonal."
    if len(charts) < len(calibrated):
        caption += f" The first {len(charts)} judges are shown."
    return [Charts(charts, caption, across)] if charts else []


def _said_already(findings: Findings, found: pd.DataFrame) -> "pd.Series[Any]":
    """For each row of a diagnosis, what the section on scores has already said of its model."""
    estimates = findings.estimates
    return found["model"].map({} if isinstance(estimates, str) else estimates.set_index("model")["note"])


def _summary(found: pd.DataFrame, order: list[str], units: Units) -> str:
    if found[["labels_saved", "correlation"]].isna().all(axis=None):
        return "There are too few labels to check a judge against."
    opening = f"The column “{order[0]}” holds the judge's scores."
    if len(order) > 1:
        opening = f"Of the {len(order):,} judges, “{order[0]}” follows the labels most closely."
    if found["model"].nunique() > 1:
        opening = f"A judge can err differently on each model, so each is checked apart. {opening}"
    own = found[(found["judge"] == order[0]) & found["bias"].notna()]
    if own.empty:
        return opening
    worst = own.iloc[own["bias"].abs().argmax()]
    return (
        f"{opening} Taken at its word, that judge would put {worst['model']} an estimated "
        f"{units.gap(abs(worst['bias']), sign='')} too {'high' if worst['bias'] > 0 else 'low'}."
    )


def _grid(found: pd.DataFrame, keys: list[str], figures: list[str], units: Units, folded: str = "") -> Grid:
    styles: dict[str, Callable[[float], str]] = {
        "bias": units.gap,
        "correlation": partial(number, style="z.2f"),
        "labels_saved": partial(number, style="z,.0f"),
    }
    rate = partial(number, style=".1%")
    rows = [
        [*(row[key] for key in keys), *(styles.get(name, rate)(row[name]) for name in figures)]
        for row in found.to_dict("records")
    ]
    return Grid(
        [*map(str.capitalize, keys), *(_MEANINGS[name][0] for name in figures)], rows, len(keys), folded
    )


def disagreements(findings: Findings, most: int) -> Section | None:
    """The widest gaps between the closest judge and a label."""
    found, title = findings.diagnosis, "Where judge and label disagree"
    if not isinstance(found, pd.DataFrame) or not most:
        return None
    # Transcripts and contexts may be most of the table, so only the quoted rows' are copied.
    shown = further_texts(findings.table)
    attached = findings.table[[*attached_columns(findings.table.columns), *shown]]
    judge, table = closest_judge(found), findings.table.drop(columns=attached.columns)
    if judge not in table:  # Only the record of the draw still has its scores.
        return None
    if findings.pair:
        table = table[table.filter(["model", "opponent"]).isin(findings.pair).any(axis=1)]
    rows = _with_gaps(table, found[found["judge"] == judge], judge)
    if rows.empty:
        return None
    low, high = findings.options.bounds or (min(rows["label"]), max(rows["label"]))
    # A verdict disagrees from half of the scale, and a rating from a quarter.
    least = ((high - low) or 1) / (2 if rows["label"].nunique() <= 3 else 4)
    wrong = rows[rows["gap"].abs() >= least].sort_values("gap", key=abs, ascending=False, kind="stable")
    how = "the opposite of" if rows["label"].nunique() <= 2 else f"{least:.3g} or more away from"
    scale = "Once put on the labels' scale, the" if rows["rescaled"].any() else "The"
    story = (
        f"{scale} score in the column “{judge}” is {how} the label for {len(wrong):,} of the "
        f"{counted(len(rows), findings.worded('labeled response'))} that have one."
    )
    if len(table) < len(findings.table):
        story += " Only the two models that are compared count here."
    blocks = [] if wrong.empty else _clearest(wrong, attached, shown, judge, most)
    if blocks:
        story += " These are some of the clearest cases. Either side may be the wrong one."
    return Section(title, [Paragraph(story), *blocks], background=True)


def _clearest(
    wrong: pd.DataFrame, attached: pd.DataFrame, shown: list[str], judge: str, most: int
) -> list[Block]:
    """The first cases, taking models and directions in turn: quoted, or in a table if they have no texts."""
    turn = wrong.groupby(["model", wrong["gap"] > 0]).cumcount()
    wrong = wrong.iloc[np.argsort(turn.to_numpy(), kind="stable")]
    if "item" in wrong:
        wrong = wrong[wrong["item"].isna() | ~wrong.filter(["task", "item"]).duplicated()]
    chosen = wrong.head(most).to_dict("records")
    for row in chosen:
        row |= {name: cells[row["row"] - 1] for name, cells in attached.items()}
    if not any(_texts(row, shown) for row in chosen):
        lines = [[_place(row), _models(row), f"{row['label']:.4g}", f"{row[judge]:.4g}"] for row in chosen]
        return [Grid(["Item", "Model", "Label", "Judge"], lines, 2)]
    return [_quotation(row, shown, judge) for row in chosen]


def _quotation(row: dict[Any, Any], shown: list[str], judge: str) -> Quotation:
    scores = f"Label {row['label']:.4g}, judge {row[judge]:.4g}"
    return Quotation(f"{_models(row)}, item {_place(row)}", scores, _texts(row, shown))


def _with_gaps(table: pd.DataFrame, diagnosis: pd.DataFrame, judge: str) -> pd.DataFrame:
    usable = table["label"].notna() & table[judge].notna() & ~failed_rows(table)
    parts, by_model = [], diagnosis.set_index("model").to_dict("index")
    rescaled = bool(diagnosis["bias"].isna().all())
    for model, own in table[usable].groupby("model"):
        curve = pd.DataFrame(by_model[model]["curve"] if model in by_model else [])
        if len(curve):
            said = np.interp(own[judge], curve["score"], curve["calibrated"]) if rescaled else own[judge]
            parts.append(own.assign(gap=said - own["label"], rescaled=rescaled, row=own.index + 1))
    return pd.concat(parts) if parts else pd.DataFrame()


def _place(row: dict[Any, Any]) -> str:
    task, item, sample = (
        None if pd.isna(row.get(name)) else row[name] for name in ("task", "item", "sample")
    )
    place = f"in row {row['row']:,}" if item is None else str(item)
    if task is not None:
        place += f" of {task}"
    if sample is not None:
        place += f", sample {sample}"
    return place


def _models(row: dict[Any, Any]) -> str:
    return " against ".join(row[side] for side in ("model", "opponent") if isinstance(row.get(side), str))


def _texts(row: dict[Any, Any], shown: list[str]) -> Texts:
    return item_texts(known := present(row)) + response_texts(known, "Model", shown)
