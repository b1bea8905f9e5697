"""Estimates as text."""

import math
from typing import TYPE_CHECKING

from llmeval.errors import InputError
from llmeval.text import aligned, decimal_style, figure, span

if TYPE_CHECKING:
    import pandas as pd


def format_estimates(estimates: "pd.DataFrame", alpha: float = 0.05) -> str:
    keys = list(estimates.columns[: list(estimates.columns).index("estimate")])
    lines, notes, style = [], [], decimal_style(*(estimates["high"] - estimates["low"]))
    for row in estimates.to_dict("records"):
        names = [str(row[key]) for key in keys]
        figures = [
            figure(row["estimate"], style),
            span(row["low"], row["high"], style),
            f"{row['n_labeled']:,}",
        ]
        lines.append(
            [
                *names,
                *figures,
                f"{row['n_unlabeled']:,}",
                figure(row["effective_labels"], ",.0f"),
                row["method"],
            ]
        )
        note = row["note"]
        if (
            row["judges"]
            and row["n_unlabeled"]
            and row["effective_labels"] < 1.1 * row["n_labeled"]
            and not note
        ):
            note = "The judge adds little here; `llmeval diagnose` says why."
        notes += [f"{', '.join(names)}: {note}"] * bool(note)
    header = [
        *keys,
        "estimate",
        f"{100 * (1 - alpha):g}% interval",
        "labeled",
        "unlabeled",
        "worth",
        "method",
    ]
    judges = sorted({judge for used in estimates["judges"] for judge in used})
    legend = f'Judges: {", ".join(judges)}. "worth" is the number of labels that alone would be as precise.'
    return "\n".join(
        [aligned(header, lines, len(keys)), "", legend if judges else "No judge scores.", *notes]
    )


def summarize(table: "pd.DataFrame") -> str:
    """Each model's estimate and, for two models, their comparison."""
    from llmeval.analysis.compare import compare
    from llmeval.analysis.estimate import estimate

    estimates = estimate(table)
    blocks = [format_estimates(estimates)]
    if all(map(math.isnan, estimates["estimate"])):
        blocks.append("`llmeval select` draws rows to label, and `llmeval add-labels` takes the labels back.")
    elif len(estimates) == 2:
        try:
            blocks.append(str(compare(table)))
        except InputError as error:
            blocks.append(f"No comparison yet. {error}")
    return "\n\n".join(blocks)
