from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli.analysis_options import Analysis, Scheduler, opened
from llmeval.cli.options import DirectionIfGiven, Json, TableSource, option_group, reads_table
from llmeval.cli.output import show


@reads_table
@option_group("asked", Analysis)
def command(
    source: TableSource,
    asked: Analysis,
    higher_is_better: DirectionIfGiven = None,
    out: Annotated[Path | None, Option(help="Also write the leaderboard as a table.")] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Rank the models, with the range of ranks that each could have."""
    from llmeval.analysis.rank import rank
    from llmeval.guard import locked, require_replaceable
    from llmeval.scores.formats.files import open_table
    from llmeval.scores.formats.write import write_table

    def require_leaderboard(path: Path) -> None:
        problem = "exists and is not a leaderboard, so it stays. Give --out another name."
        require_replaceable(path, problem, lambda file: "best_rank" in open_table(file).header)

    if out is not None:
        require_leaderboard(out)
    with opened(source, asked, scheduler) as table:
        ranking = rank(table, higher_is_better=higher_is_better, **vars(asked))
    if out is not None:
        with locked(out):
            require_leaderboard(out)
            write_table(ranking.models, out.expanduser())
    show(ranking, as_json)
