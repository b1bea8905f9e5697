"""The decision that opens a report, in plain words."""

import math
from functools import partial

import pandas as pd

from llmeval.analysis.comparison import Comparison
from llmeval.analysis.rank import OVERALL, Ranking
from llmeval.analysis.stopped import METHOD as STOPPED
from llmeval.online.status import Status
from llmeval.report.blocks import Block, Bullets, Chart, Charts, Facts, Paragraph, Section
from llmeval.report.findings import Findings
from llmeval.report.plots import plot_difference
from llmeval.report.units import Units
from llmeval.text import counted, listing

_UNDECIDED = "No decision yet."


def decision(findings: Findings, units: Units) -> Section:
    comparison, ranking = findings.comparison, findings.ranking
    if "status" in findings.table and set(findings.table["status"]) == {"failed"}:
        return Section("No decision yet: every request failed.", [Paragraph("Resume the run to retry them.")])
    if findings.table["label"].isna().all() and not findings.live:
        advice = (
            "A judge's scores cannot be trusted until some are checked against labels. "
            "Draw rows to label with llmeval select, and bring the labels back with llmeval add-labels."
        )
        return Section("No decision yet: nothing is labeled.", [Paragraph(advice)])
    if isinstance(comparison, Comparison):
        return _of_two(comparison, findings, units)
    if comparison is not None:
        pair = f"{findings.options.candidate} cannot be compared with {findings.options.baseline}."
        return Section(_UNDECIDED, [Paragraph(pair), Paragraph(comparison)])
    if isinstance(ranking, Ranking):
        return _of_many(ranking, findings, units)
    if ranking is None and isinstance(findings.estimates, pd.DataFrame):
        return _of_one(findings.estimates, findings, units)
    return Section(_UNDECIDED, [Paragraph(f"The models cannot be ranked. {ranking}")])


def _of_two(result: Comparison, findings: Findings, units: Units) -> Section:
    new, old, level = result.candidate, result.baseline, findings.options.level
    margin = units.gap(result.margin, sign="")
    headline = result.decision_with(margin)
    notes = [*result.notes, *_labeling(result)]
    if math.isnan(result.estimate):
        return Section(headline, [Paragraph("No requested label has come back yet."), Bullets(notes)])

    span = units.gap_span(result.low, result.high, result.alternative)
    remedy = "filling in the missing values" if result.n_missing else "more labels"
    meaning = {
        "better": "That rules out a tie or a loss.",
        "not worse": f"That rules out a loss of more than {margin}, but does not show a gain.",
        "worse": f"The whole range is a loss{f' of more than {margin}' if result.margin else ''}.",
    }.get(result.verdict, f"That is not evidence that they are equal: {remedy} would narrow the range.")
    size = units.gap(abs(result.estimate), sign="")
    lead = f"{size} {'above' if result.estimate > 0 else 'below'}" if result.estimate else "the same as"
    direction = "" if result.higher_is_better else ", and lower is better"
    story = (
        f"The candidate, {new}, scores {lead} the baseline, {old}{direction}. With {level} confidence, "
        f"the true difference is {'from ' * (result.alternative == 'two-sided')}{span}. {meaning}"
    )
    if findings.options.sequential or result.method == STOPPED:
        test = "Decided by the sequential test, which stays valid however often the results are checked."
        test += " Rely on the range: an estimate taken at the first verdict tends to overstate the gap."
    else:
        test = (
            f"Decided by the fixed-sample test ({result.significance}), "
            "which is valid for one look at the results."
        )
    figures = [
        ("Difference", units.gap(result.estimate)),
        (f"{level} range", span),
        ("Labeled items", f"{result.n_labeled:,} of {result.n_labeled + result.n_unlabeled:,}"),
    ]
    chart = Chart(partial(plot_difference, result, percent=units.percent), f"The difference: {span}.", 1.25)
    blocks: list[Block] = [Paragraph(story), Facts(figures, prominent=True), Charts([chart])]
    return Section(headline, [*blocks, Bullets(notes), Paragraph(test, aside=True)])


def _labeling(result: Comparison) -> list[str]:
    """What an experiment's status adds to a comparison: labels still out, corrections, past verdicts."""
    if not isinstance(result, Status):
        return []
    return str(result).split("\n")[Comparison.__str__(result).count("\n") + 1 :]


def _of_many(ranking: Ranking, findings: Findings, units: Units) -> Section:
    board = ranking.models[ranking.models["task"] == OVERALL]
    if len(board) < 2:
        return Section(
            _UNDECIDED, [Paragraph("Fewer than two models can be ranked overall. See below for why.")]
        )
    top, level = board.iloc[0], findings.options.level
    contenders = board.loc[board["best_rank"] == 1, "model"].tolist()
    unranked = sorted(set(findings.models) - set(board["model"]))
    field = f"the {len(board):,} models" + " that can be ranked" * bool(unranked)
    if race := ranking.race:
        near = f"within {units.gap(race.margin, sign='')} of " * bool(race.margin)
        headline = f"{race.winner} is {near}the best of {field}."
        meaning = f"The run dropped each model that was beaten, until that held with {level} confidence."
    elif len(contenders) == 1:
        headline = f"{contenders[0]} is the best of {field}."
        meaning = f"With {level} confidence, it is ahead of each of the others."
    else:
        headline = f"No clear winner: {len(contenders):,} of {field} could be the best."
        meaning = f"At {level} confidence, the labels leave first place open to {listing(contenders, 6)}."
    story = f"{top['model']} ranks first, with an estimated {units.noun} of {units.level(top['estimate'])}."
    story += f" {meaning}"
    figures = [
        (f"The leader's estimated {units.noun}", units.level(top["estimate"])),
        (f"Its {level} range", units.span(top["low"], top["high"])),
    ] + [("Could be first", f"{len(contenders):,} of {len(board):,}")] * (not race)
    notes = [f"Not ranked, and so possibly better: {listing(unranked)}."] if unranked else []
    test = "Decided by the leaderboard, which allows for all comparisons at once and is valid for one look."
    if race:
        test = "Decided by the race, on the task's items. The leaderboard covers every pair, and so is wider."
    return Section(headline, [*_told(story, figures, notes), Paragraph(test, aside=True)])


def _told(story: str, figures: list[tuple[str, str]], notes: list[str]) -> list[Block]:
    return [Paragraph(story), Facts(figures, prominent=True), Bullets(list(filter(None, notes)))]


def _of_one(estimates: pd.DataFrame, findings: Findings, units: Units) -> Section:
    row, level = estimates.iloc[0], findings.options.level
    if math.isnan(row["estimate"]):
        return Section(f"No estimate yet for {row['model']}.", [Paragraph(row["note"])])
    span, others = units.span(row["low"], row["high"]), row["n_unlabeled"] if row["judges"] else 0
    judged = f" and on judge scores for {others:,} more" if others else ""
    story = (
        f"With {level} confidence, its true score is from {span}. "
        f"That rests on {counted(row['n_labeled'], 'labeled response')}{judged}."
    )
    figures = [
        ("Estimated score", units.level(row["estimate"])),
        (f"{level} range", span),
        ("Labeled responses", f"{row['n_labeled']:,} of {row['n_labeled'] + row['n_unlabeled']:,}"),
    ]
    blocks = _told(story, figures, [row["note"]])
    return Section(f"{row['model']} scores about {units.level(row['estimate'])}.", blocks)
