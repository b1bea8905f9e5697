from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli.analysis_options import Analysis, analyses, opened
from llmeval.cli.options import HigherIsBetter, Json, TableSource, reads_table
from llmeval.cli.output import show
from llmeval.errors import InputError


@reads_table
@analyses
def command(
    source: TableSource,
    analysis: Analysis,
    higher_is_better: HigherIsBetter = True,
    out: Annotated[Path | None, Option(help="Also write the leaderboard as a table.")] = None,
    as_json: Json = False,
) -> None:
    """Rank the models, with the range of ranks that each could have."""
    from llmeval.analysis.rank import rank
    from llmeval.scores.write import write_table

    if out is not None and out.resolve() in [file.resolve() for file in source.files or ()]:
        raise InputError(f"{out} is the score table itself. Give --out another name.")
    with opened(source, analysis) as table:
        ranking = rank(table, higher_is_better=higher_is_better, **vars(analysis))
    if out is not None:
        write_table(ranking.models, out)
    show(ranking, as_json)
