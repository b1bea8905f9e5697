"""The sections on the models: their scores, their tasks and the evidence over time."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.rank import Ranking, rank_range
from llmeval.checks.comparison import Comparison
from llmeval.online.status import Status
from llmeval.report import plots
from llmeval.report.elements import Bars, Block, Chart, Charts, Grid, Paragraph, Section, remarks
from llmeval.report.figures import NOTHING, Units, e_value, number
from llmeval.report.findings import Findings
from llmeval.report.judge_choice import closest_judge
from llmeval.text import counted

# A plot of more models would not fit a printed page, so their table gets bars, which can run over several.
_MOST_PLOTTED = 8
# More rows would push the next section out of sight.
_MOST_UNFOLDED = 60
# The rows of the table that stands in for the plots of evidence in Markdown: enough to show the trend.
_CHECKPOINTS = 5


def scores(findings: Findings, units: Units) -> Section | None:
    title, options = f"{units.noun.capitalize()}s", findings.options
    if isinstance(findings.estimates, str):
        return Section(title, [Paragraph(findings.estimates)])
    estimates = findings.estimates.sort_values(
        "estimate", ascending=not options.higher_is_better, kind="stable"
    )
    rows, alone = estimates.to_dict("records"), findings.labels_alone
    diagnosis = findings.diagnosis if isinstance(findings.diagnosis, pd.DataFrame) else None
    columns = {"Model": estimates["model"].tolist(), **_estimate_columns(rows, findings, units)}
    story = f"Each model's {units.noun}, with a range that holds the true one at {options.level} confidence."
    legend = []
    if alone is not None:
        matched = estimates[["model"]].merge(alone, "left").to_dict("records")
        columns[f"{_count_title(findings)} alone"] = [_with_range(row, units) for row in matched]
    if diagnosis is not None:
        columns["Raw judge mean"], warning = _raw_judge(estimates, diagnosis, findings, units)
        columns[_count_title(findings)] = columns.pop(_count_title(findings))
        columns["Worth"] = [number(row["effective_labels"], ",.0f") for row in rows]
        legend.append(warning)
        if (estimates["method"] != "labeled-only").any():
            story += " It combines the labels with the judge's scores, and corrects for the judge's errors."

    shown, bars, folded = estimates.dropna(subset="estimate"), None, ""
    if shown.empty:
        columns = {name: cells for name, cells in columns.items() if set(cells) != {NOTHING}}
        blocks: list[Block] = [Paragraph("No model has an estimate yet.")]
    else:
        blocks = [Paragraph(story)]
        if len(shown) <= _MOST_PLOTTED:
            draw = partial(plots.plot_estimates, shown, alone, diagnosis, percent=units.percent)
            height = plots.height_of_estimates(len(shown))
            blocks.append(Charts([Chart(draw, "The estimates of the table below.", height)]))
        elif isinstance(findings.ranking, Ranking):
            if alone is None and len(shown) == len(rows) and not estimates["note"].any():
                return None  # The leaderboard has all of it.
            folded = f"All {len(rows):,} models"
        else:
            bars = score_bars(estimates, units)
        corrected = bool(findings.pair and len(shown) > 1 and estimates["n_unlabeled"].any())
        has_worth = "Worth" in columns
        cautions = {
            "Worth is the number of labeled items that would be as precise without a judge.": has_worth,
            "Two models can differ although their ranges overlap.": len(shown) > 1,
            "The difference at the top is estimated directly, so it need not equal the gap here.": corrected,
            "Unlike the decision, these ranges do not allow for repeated looks.": options.sequential,
            "They cover the earliest traffic, as far as nearly all requested labels are in.": findings.live,
        }
        legend += [findings.worded(caution) for caution, applies in cautions.items() if applies]
    blocks += [Grid.of(columns, 1, folded, bars), Paragraph(" ".join(legend), aside=True)]
    return Section(title, [*blocks, *remarks([(row["model"], row["note"]) for row in rows])])


def score_bars(estimates: pd.DataFrame, units: Units) -> Bars:
    values = estimates[["low", "estimate", "high"]].to_numpy(float)
    left, right = np.nanmin(values[np.isfinite(values)]), np.nanmax(values[np.isfinite(values)])
    return Bars(list(map(tuple, values.tolist())), (left, right), (units.level(left), units.level(right)))


def _raw_judge(
    estimates: pd.DataFrame, diagnosis: pd.DataFrame, findings: Findings, units: Units
) -> tuple[list[str], str]:
    judge = closest_judge(diagnosis)
    raw = estimates[["model"]].merge(diagnosis[diagnosis["judge"] == judge], "left")
    show = units.level if raw["bias"].notna().any() else partial(number, style=",.3f")
    chosen = diagnosis["judge"].nunique() > 1 and raw["correlation"].notna().any()
    which = ", the judge closest to the labels" if chosen else ""
    weights = ", with items weighed equally" if findings.options.macro else ""
    return list(map(show, raw["judge_mean"])), (
        f"The raw judge mean is the uncorrected average of the column “{judge}”{which}{weights}. "
        f"It is shown for contrast, and is not the model's {units.noun}."
    )


def tasks(findings: Findings, units: Units) -> Section | None:
    found = findings.by_task
    if found is None:
        return None
    found = found.sort_values(["task", "estimate"], ascending=[True, not findings.options.higher_is_better])
    rows = found.to_dict("records")
    columns = {name.capitalize(): [str(row[name]) for row in rows] for name in ("task", "model")}
    columns |= _estimate_columns(rows, findings, units)
    if isinstance(findings.ranking, Ranking):
        ranked = findings.ranking.models.to_dict("records")
        ranks = {(row["task"], row["model"]): rank_range(row) for row in ranked}
        columns["Could rank"] = [ranks.get((row["task"], row["model"]), NOTHING) for row in rows]
    story = "Each task is estimated from its own labels. With many ranges, expect a few to miss by chance."
    folded = f"All {counted(found['task'].nunique(), 'task')}" if len(rows) > _MOST_UNFOLDED else ""
    notes = remarks([(f"{row['model']} on {row['task']}", row["note"]) for row in rows])
    return Section("By task", [Paragraph(story), Grid.of(columns, 2, folded), *notes])


def evidence(findings: Findings, units: Units) -> Section | None:
    result, title = findings.evidence, "Evidence over time"
    if result is None or findings.table["label"].isna().all():
        return None
    if isinstance(result, str):
        reason = "See the top of the page." if result == findings.comparison else result
        return Section(title, [Paragraph(f"The sequential test does not apply here. {reason}")])
    if result.path is None or not result.path["labels"].any():
        return None
    draw = partial(plots.plot_confidence_sequence, result, percent=units.percent)
    items = findings.worded("labeled items")
    charts = [
        Chart(draw, f"The range of the difference as {items} accumulate.", 3.1),
        Chart(partial(plots.plot_evidence, result), f"The e-value as {items} accumulate.", 3.1),
    ]
    caption = (
        f"The range holds at every point at once, with {findings.options.level} confidence. The e-value "
        f"measures the evidence against {'a loss of exactly the margin' if result.margin else 'a tie'}."
    )
    path = result.path.iloc[np.unique(np.linspace(0, len(result.path) - 1, _CHECKPOINTS + 1).astype(int))]
    rows = [
        [
            f"{row['labels']:,.0f}",
            units.gap(row["estimate"]),
            units.gap_span(row["low"], row["high"], result.alternative),
            e_value(row["log_e_value"]),
        ]
        for row in path.tail(_CHECKPOINTS).to_dict("records")
    ]
    instead = Grid([items.capitalize(), "Difference", f"{findings.options.level} range", "E-value"], rows, 0)
    course = findings.worded(_course(result, findings))
    return Section(title, [Paragraph(course), Charts(charts, caption, 2, instead)])


def _course(result: Comparison, findings: Findings) -> str:
    total = counted(result.n_labeled, "labeled item")
    if result.first_crossing is None:
        course = f"After {total}, the evidence has not become decisive."
    else:
        course = f"The evidence first became decisive after {result.first_crossing:,} of the {total}."
    if isinstance(result, Status):
        if result.pending:
            course += " Labels still out count at their worst, which widens the last ranges."
        return f"The labels count in the order in which they were drawn. {course}"
    if result.first_crossing is not None and result.verdict == "inconclusive":
        course += " It did not stay so, and only its final value counts."
    if findings.options.sequential:
        return f"The sequential test replays the labeled items one after another. {course}"
    return (
        "How soon could the labeling have stopped? Here the labeled items are replayed through a stricter "
        f"test, one that may be checked after every label. {course} This takes no part in the decision."
    )


def _estimate_columns(rows: list[dict[Any, Any]], findings: Findings, units: Units) -> dict[str, list[str]]:
    if findings.opened and findings.opened.stopped:
        labels = [f"{row['n_labeled']:,}" for row in rows]
    else:
        labels = [f"{row['n_labeled']:,} of {row['n_labeled'] + row['n_unlabeled']:,}" for row in rows]
    return {
        "Estimate": [units.level(row["estimate"]) for row in rows],
        f"{findings.options.level} range": [units.span(row["low"], row["high"]) for row in rows],
        _count_title(findings): labels,
    }


def _count_title(findings: Findings) -> str:
    return "Judged" if findings.account.design.judge else "Labels"


def _with_range(row: dict[Any, Any], units: Units) -> str:
    if np.isnan(row["estimate"]):
        return NOTHING
    return f"{units.level(row['estimate'])} ({units.span(row['low'], row['high']).replace('%', '')})"
