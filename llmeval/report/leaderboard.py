"""The leaderboard: each model's rank, the ranks that it could have, and the pairs that are separated."""

import pandas as pd

from llmeval.analysis.rank import OVERALL, Ranking, rank_range
from llmeval.report.elements import Bars, Block, Bullets, Grid, Paragraph, Section
from llmeval.report.figures import Units, number
from llmeval.report.findings import Findings
from llmeval.report.results import score_bars

# A few pairs are listed in the open. Many are folded, and past the limit the column "Ahead of" has to do.
_MOST_UNFOLDED, _MOST_PAIRS = 10, 1_000


def leaderboard(findings: Findings, units: Units) -> Section | None:
    ranking, level = findings.ranking, findings.options.level
    if ranking is None or findings.table["label"].isna().all():
        return None
    if isinstance(ranking, str):
        refusal = Section("Leaderboard", [Paragraph(f"The models cannot be ranked. {ranking}")])
        # Without a pair, the decision has said so already.
        return refusal if findings.pair else None
    board = ranking.models[ranking.models["task"] == OVERALL]
    if board.empty:
        return Section("Leaderboard", [Bullets(ranking.notes)])
    rows, rated = board.to_dict("records"), "rating" in board
    columns = {
        "Model": board["model"].tolist(),
        "Rank": [str(row["rank"]) for row in rows],
        "Could be": list(map(rank_range, rows)),
        "Ahead of": [ranks.replace("-", "–") for ranks in ranking.ahead_of()],
    }
    if rated:
        columns["Rating"] = [f"{row['rating']:,.0f}" for row in rows]
        places = list(board[["best_rank", "rank", "worst_rank"]].itertuples(index=False, name=None))
        bars = Bars(places, (len(rows), 1), (f"rank {len(rows):,}", "rank 1"))
    columns[units.noun.capitalize()] = [units.level(row["estimate"]) for row in rows]
    if not rated:
        columns[f"{level} range"] = [units.span(row["low"], row["high"]) for row in rows]
        bars = score_bars(board, units)
    story = (
        "A rank is the best guess, and “could be” shows how far chance may have moved it. “Ahead of” lists "
        f"the ranks of the models that this one is shown to beat. All of that holds with {level} confidence."
    )
    if rated:
        story += " A lead of 100 rating points means winning about 64% of battles."
    if findings.pair:
        story += " The leaderboard takes no part in the decision."
    blocks = [Paragraph(story), Grid.of(columns, bars=bars), *_pairs(ranking, findings, units, rated)]
    return Section("Leaderboard", [*blocks, Bullets(ranking.notes)])


def _pairs(ranking: Ranking, findings: Findings, units: Units, rated: bool) -> list[Block]:
    pairs: pd.DataFrame = ranking.differences[ranking.differences["task"] == OVERALL]
    apart = pairs[pairs["separated"]]
    story = (
        f"Separated pairs, in which one model is shown to beat the other: {len(apart):,} of {len(pairs):,}."
    )
    if ranking.race:
        story += " The run stopped once it knew the winner, long before it could separate every pair."
    elif len(apart) < len(pairs):
        story += " In the others, either model may be the better one."
    if not 0 < len(apart) <= _MOST_PAIRS:
        return [Paragraph(story)]
    rows = []
    for row in apart.to_dict("records"):
        gap, low, high = (number(row[name], "+,.0f") for name in ("estimate", "low", "high"))
        figures = [gap, f"{low} to {high}"]
        if not rated:
            figures = [units.gap(row["estimate"]), units.gap_span(row["low"], row["high"])]
        rows.append([row["model"], f"beats {row['other']}", *figures])
    header = ["Model", "Pair", "Rating gap" if rated else "Difference", f"{findings.options.level} range"]
    folded = "Every separated pair" if len(rows) > _MOST_UNFOLDED else ""
    return [Paragraph(story), Grid(header, rows, 2, folded)]
