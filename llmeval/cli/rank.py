from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli.analysis_options import Analysis, opened
from llmeval.cli.options import HigherIsBetter, Json, TableSource, option_group, reads_table
from llmeval.cli.output import show
from llmeval.errors import InputError


@reads_table
@option_group("asked", Analysis)
def command(
    source: TableSource,
    asked: Analysis,
    higher_is_better: HigherIsBetter = True,
    out: Annotated[Path | None, Option(help="Also write the leaderboard as a table.")] = None,
    as_json: Json = False,
) -> None:
    """Rank the models, with the range of ranks that each could have."""
    from llmeval.analysis.rank import rank
    from llmeval.scores.formats.files import open_table
    from llmeval.scores.formats.write import write_table

    out = out and out.expanduser()
    if out and out.is_file() and out.stat().st_size and "best_rank" not in open_table(out).header:
        raise InputError(f"{out} exists and is not a leaderboard, so it stays. Give --out another name.")
    with opened(source, asked) as table:
        ranking = rank(table, higher_is_better=higher_is_better, **vars(asked))
    if out is not None:
        write_table(ranking.models, out)
    show(ranking, as_json)
