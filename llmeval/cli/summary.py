"""Estimates as text."""

import math
import re
from typing import TYPE_CHECKING

import llmeval
from llmeval.errors import InputError
from llmeval.text import aligned, decimal_style, figure, listing, span

if TYPE_CHECKING:
    import pandas as pd

_ADDS_LITTLE = "The judge adds little here; `llmeval diagnose` says why."


def format_estimates(estimates: "pd.DataFrame", alpha: float = 0.05, measure: str = "estimate") -> str:
    from llmeval.analysis.diagnostics import HELPFUL_GAIN
    from llmeval.rows import OPINION

    keys = list(estimates.columns[: list(estimates.columns).index("estimate")])
    lines, notes, style = [], [], decimal_style(*(estimates["high"] - estimates["low"]))
    for row in estimates.to_dict("records"):
        names = [str(row[key]) for key in keys]
        interval = figure(row["estimate"], style), span(row["low"], row["high"], style)
        counts = (figure(row[name], ",.0f") for name in ("n_labeled", "n_unlabeled", "effective_labels"))
        lines.append([*names, *interval, *counts, row["method"]])
        judged = row["judges"] and row["n_unlabeled"]
        adds_little = judged and row["effective_labels"] < HELPFUL_GAIN * row["n_labeled"]
        if row["note"] or adds_little:
            notes.append((", ".join(names), row["note"] or _ADDS_LITTLE))
    shared = len(notes) == len(lines) > 1 and len({note for _, note in notes}) == 1
    said = [notes[0][1]] if shared else [f"{name}: {note}" for name, note in notes]
    if (unit := estimates["unit"].iloc[0]) != "item":
        said.append(f"Rows with the same {unit} count as one draw.")
    level = f"{100 * (1 - alpha):g}%"
    header = [*keys, measure, f"{level} interval", "labeled", "unlabeled", "worth", "method"]
    judges = sorted({judge for used in estimates["judges"] for judge in used})
    legend = f'Judges: {", ".join(judges)}. "worth" is the number of labels that alone would be as precise.'
    if estimates["note"].str.contains(OPINION, regex=False).any():
        header[-4:-2] = "judged", "unjudged"
        if not judges or not estimates["n_unlabeled"].any():  # There was nothing to predict.
            return "\n".join([aligned(header[:-2], [line[:-2] for line in lines], len(keys)), "", *said])
    # Draws that stopped early may have leant on judges, of which the estimate keeps no list.
    if judges or (estimates["method"] != "stopped").all():
        said.insert(0, legend if judges else "No judge's scores were used.")
    return "\n".join([aligned(header, lines, len(keys)), "", *said])


def format_scorecard(card: "pd.DataFrame", alpha: float = 0.05, measure: str = "estimate") -> str:
    """A line for each metric and model. Each metric has as many decimals as its own intervals need."""
    from llmeval.rows import OPINION

    keys = list(card.columns[: list(card.columns).index("estimate")])
    lines = []
    for _, rows in card.groupby("metric", sort=False):
        style = decimal_style(*(rows["high"] - rows["low"]))
        for row in rows.to_dict("records"):
            interval = figure(row["estimate"], style), span(row["low"], row["high"], style)
            better = {True: "higher", False: "lower"}.get(row["higher_is_better"], "-")
            scale = "{:g} to {:g}".format(*row["bounds"]) if row["bounds"] else "-"
            count = f"{row['n_labeled']:,}"
            if row["n_unlabeled"]:
                count += f" of {row['n_labeled'] + row['n_unlabeled']:,}"
            count += " judged" if OPINION in row["note"] else ""
            lines.append([*(str(row[key]) for key in keys), *interval, better, scale, count])
    header = [*keys, measure, f"{100 * (1 - alpha):g}% interval", "better", "bounds", "values"]
    said = _notes_once(card, keys[1:])
    predicted = card[~card["method"].isin(["labeled-only", "none"]) & (card["n_unlabeled"] > 0)]
    if judges := sorted({judge for used in predicted["judges"] for judge in used}):
        said.insert(0, f"For rows without a value, {listing(judges)} helped, corrected by the rows with one.")
    if (unit := card["unit"].iloc[0]) != "item":
        said.append(f"Rows with the same {unit} count as one draw.")
    return "\n".join([aligned(header, lines, len(keys)), "", *said]).rstrip()


def _notes_once(card: "pd.DataFrame", keys: list[str]) -> list[str]:
    """Each sentence of a scorecard's notes once, after the metrics or rows that it is about, unless all."""
    places: dict[str, list[int]] = {}
    for place, note in enumerate(card["note"]):
        for sentence in filter(None, re.split(r"(?<=\.) (?=[A-Z0-9])", note)):
            places.setdefault(sentence, []).append(place)
    by_subject: dict[str, list[str]] = {}
    for sentence, own in places.items():
        names = []
        for metric, rows in card.iloc[own].groupby("metric", sort=False):
            whose = [", ".join(map(str, row)) for row in rows[keys].to_numpy()]
            whole = len(rows) == (card["metric"] == metric).sum()
            names.append(str(metric) if whole else f"{metric} of {listing(whose)}")
        by_subject.setdefault("" if len(own) == len(card) else f"{'; '.join(names)}: ", []).append(sentence)
    return [subject + " ".join(sentences) for subject, sentences in by_subject.items()]


def summarize(
    table: "pd.DataFrame", alpha: float = 0.05, baseline: str | None = None, margin: float = 0.0
) -> str:
    """Each model's estimate and, for two models, their comparison."""
    estimates = llmeval.estimate(table, alpha=alpha)
    blocks = [format_estimates(estimates, alpha)]
    if all(map(math.isnan, estimates["estimate"])):
        blocks.append("Get labels in the browser with `llmeval label`, or on a sheet with `llmeval select`.")
    elif len(estimates) == 2:
        try:
            blocks.append(str(llmeval.compare(table, baseline, margin=margin, alpha=alpha)))
        except InputError as error:
            blocks.append(f"No comparison yet. {error}")
    return "\n\n".join(blocks)
