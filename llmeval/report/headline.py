"""The decision that opens a report, in plain words."""

import math
from functools import partial

import pandas as pd

from llmeval.analysis.rank import OVERALL, Ranking
from llmeval.checks.comparison import MARGIN_NOTE, Comparison
from llmeval.checks.stopped import METHOD as STOPPED
from llmeval.online.status import Status
from llmeval.report import gating, live
from llmeval.report.elements import Block, Bullets, Chart, Charts, NamedValues, Paragraph, Section, Tone
from llmeval.report.figures import Units
from llmeval.report.findings import Findings
from llmeval.report.lettering import brief
from llmeval.report.plots import plot_difference
from llmeval.report.which_rows import cautions, other_findings
from llmeval.rows import judge_offer
from llmeval.text import counted, listing

_UNDECIDED = "No decision yet."
_TONES: dict[str, Tone] = {"better": "good", "not worse": "good", "worse": "bad"}


def decision(findings: Findings, units: Units) -> Section:
    comparison, ranking = findings.comparison, findings.ranking
    if findings.gate:
        return gating.verdict(findings.gate, findings, units)
    if "status" in findings.table and set(findings.table["status"].unique()) == {"failed"}:
        return Section("No decision yet: every request failed.", [Paragraph("Resume the run to retry them.")])
    if findings.table["label"].isna().all() and not findings.live:
        advice = (
            "A judge's scores cannot be trusted until some are checked against labels. "
            "Draw rows to label with llmeval select, and bring the labels back with llmeval add-labels."
        )
        offer = judge_offer(findings.opened) if findings.opened else ""
        return Section("No decision yet: nothing is labeled.", [Paragraph(f"{advice} {offer}".strip())])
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
    level, margin = findings.options.level, units.margin(result.margin)
    headline, tone = result.decision_with(margin), _TONES.get(result.verdict, "open")
    notes, opening = list(result.notes), []
    if isinstance(result, Status):
        tone, opening = live.STEP_TONES[result.next_step], [Paragraph(live.advice(findings.statuses))]
    if math.isnan(result.estimate):
        waiting = Paragraph("No requested label has come back yet.")
        return Section(headline, [*opening, waiting, Bullets(notes)], tone=tone)

    new, old = (brief(name) for name in (result.candidate, result.baseline))
    span = units.gap_span(result.low, result.high, result.alternative)
    size = units.gap(abs(result.estimate), sign="")
    lead = f"{size} {'above' if result.estimate > 0 else 'below'}" if result.estimate else "the same as"
    direction = "" if result.higher_is_better else ", and lower is better"
    extent = f"from {span}" if result.alternative == "two-sided" else span
    story = (
        f"The candidate, {new}, scores {lead} the baseline, {old}{direction}. With {level} confidence, "
        f"the true difference is {extent}. "
        f"{_meaning(result, margin)}"
    )
    if findings.stopped:
        test = "Decided by drawing items until the answer was known. The range allows for that early stop."
    elif findings.options.sequential:
        test = "Decided by the sequential test, which stays valid however often the results are checked."
    else:
        test = (
            f"Decided by the fixed-sample test ({result.significance}), "
            "which is valid for one look at the results."
        )
    if findings.stopped or findings.options.sequential:
        test += " Rely on the range: an estimate taken at the first verdict tends to overstate the gap."
    if result.margin:
        test = f"The accepted loss, or margin, is how much worse the candidate may be and still pass. {test}"
    # What the p-value tests belongs in the small print beside it.
    test = " ".join([test, *(note for note in notes if note == MARGIN_NOTE)])
    notes = [note for note in notes if note != MARGIN_NOTE]
    if result.n_missing and not findings.live:
        test += units.in_notes
    figures = [("Difference", units.gap(result.estimate)), (f"{level} range", span)]
    if result.margin:
        figures.append(("Accepted loss", margin))
    figures.append(_effort(findings, "Labeled items", result.n_labeled, result.n_unlabeled))
    chart = Chart(partial(plot_difference, result, percent=units.percent), f"The difference: {span}.", 1.25)
    blocks: list[Block] = [*opening, Paragraph(story), NamedValues(figures, prominent=True), Charts([chart])]
    return Section(headline, [*blocks, Bullets(notes), Paragraph(test, aside=True)], tone=tone)


def _meaning(result: Comparison, margin: str) -> str:
    beyond = f" of more than {margin}" if result.margin else ""
    if isinstance(result, Status) and result.sample_ratio_mismatch:
        return "Do not rely on that: the lost rows may be the ones that went badly."
    if result.verdict != "inconclusive":
        return {
            "better": "That rules out a tie or a loss.",
            "not worse": f"That rules out a loss{beyond}, but does not show a gain.",
            "worse": f"The whole range is a loss{beyond}.",
        }[result.verdict]
    if result.high < 0 if result.higher_is_better else result.low > 0:
        return f"The whole range is a loss, but it may be within the {margin} that is accepted."
    if result.far_behind:
        return "This test looks only for a gain, and more labels will not show one."
    if result.method == STOPPED:
        return "That is not evidence that they are equal."
    more = "more items" if result.account.design.judge else "more labels"
    remedy = "filling in the missing values" if result.n_missing else more
    return f"That is not evidence that they are equal: {remedy} would narrow the range."


def _effort(findings: Findings, title: str, n_labeled: int, n_unlabeled: int) -> tuple[str, str]:
    if stopped := findings.stopped:
        unit = "item" if findings.opened is None or findings.opened.unit == "item" else "group"
        return (
            "Stopped after",
            f"{len(stopped.record.draws):,} of {counted(stopped.record.start.units, unit)}",
        )
    return findings.worded(title), f"{n_labeled:,} of {n_labeled + n_unlabeled:,}"


def _of_many(ranking: Ranking, findings: Findings, units: Units) -> Section:
    board = ranking.models[ranking.models["task"] == OVERALL]
    if len(board) < 2:
        return Section(
            _UNDECIDED, [Paragraph("Fewer than two models can be ranked overall. See below for why.")]
        )
    top, level = board.iloc[0], findings.options.level
    contenders = board.loc[board["best_rank"] == 1, "model"].tolist()
    unranked = sorted(set(findings.models) - set(board["model"]))
    field = f"the {len(board):,} models"
    if unranked:
        field += " that can be ranked"
    if race := ranking.race:
        near = f"within {units.margin(race.margin)} of " if race.margin else ""
        headline = f"{race.winner} is {near}the best of {field}."
        meaning = f"The run dropped each model that was beaten, until that held with {level} confidence."
    elif len(contenders) == 1:
        headline = f"{contenders[0]} is the best of {field}."
        meaning = f"With {level} confidence, it is ahead of each of the others."
    else:
        headline = f"No clear winner: {len(contenders):,} of {field} could be the best."
        names = [brief(name) for name in contenders]
        meaning = f"At {level} confidence, the labels leave first place open to {listing(names, 6)}."
    first = f"{brief(top['model'])} ranks first"
    story = f"{first}, with an estimated {units.noun} of {units.level(top['estimate'])}"
    story += f"{'' if findings.options.higher_is_better else ', where lower is better'}. {meaning}"
    figures = [
        (f"The leader's {units.noun}", units.level(top["estimate"])),
        (f"Its {level} range", units.span(top["low"], top["high"])),
    ]
    if "rating" in board:
        story = f"{first}, with a rating of {top['rating']:,.0f}. {meaning}"
        figures = [("The leader's rating", f"{top['rating']:,.0f}"), ("Its win rate", figures[0][1])]
    pairs = ranking.differences[ranking.differences["task"] == OVERALL]
    if race:
        figures.append(_effort(findings, "", 0, 0))
    else:
        figures.append(("Could be first", f"{len(contenders):,} of {len(board):,}"))
        figures.append(("Pairs with a clear winner", f"{pairs['separated'].sum():,} of {len(pairs):,}"))
    notes = [f"Not ranked, and so possibly better: {listing(unranked)}."] if unranked else []
    notes += cautions(findings)
    test = "Decided by the leaderboard, which allows for all comparisons at once and is valid for one look."
    if race:
        test = "Decided by the race, on the task's items. The leaderboard covers every pair, and so is wider."
    tone: Tone = "good" if race or len(contenders) == 1 else "open"
    return Section(headline, [*_summary(story, figures, notes), Paragraph(test, aside=True)], tone=tone)


def _summary(story: str, figures: list[tuple[str, str]], notes: list[str]) -> list[Block]:
    return [Paragraph(story), NamedValues(figures, prominent=True), Bullets(list(filter(None, notes)))]


def _of_one(estimates: pd.DataFrame, findings: Findings, units: Units) -> Section:
    row, level = estimates.iloc[0], findings.options.level
    if math.isnan(row["estimate"]):
        return Section(f"No estimate yet for {row['model']}.", [Paragraph(row["note"])])
    span, others = units.span(row["low"], row["high"]), row["n_unlabeled"] if row["judges"] else 0
    judged = f" and on judge scores for {others:,} more" if others else ""
    story = (
        f"With {level} confidence, its true score is from {span}. "
        f"That rests on {counted(row['n_labeled'], findings.worded('labeled response'))}{judged}."
    )
    figures = [
        ("Estimated score", units.level(row["estimate"])),
        (f"{level} range", span),
        _effort(findings, "Labeled responses", row["n_labeled"], row["n_unlabeled"]),
    ]
    blocks = _summary(story, figures, [row["note"], *other_findings(findings)])
    return Section(f"{row['model']} scores about {units.level(row['estimate'])}.", blocks)
