from dataclasses import dataclass
from typing import Annotated

from typer import Option

from llmeval.cli.analysis_options import Deciding, Estimating, Scheduler, opened
from llmeval.cli.options import Gate, Json, TableSource, option_group, reads_table
from llmeval.cli.output import exit_by_verdict, show
from llmeval.errors import InputError
from llmeval.stats.options import Assumption


@dataclass(frozen=True)
class Comparing(Estimating, Deciding):
    assume: Annotated[
        Assumption | None, Option(metavar="NAME", help="With --sequential: label-shift or concept-shift.")
    ] = None


@reads_table
@option_group("asked", Comparing)
def command(
    source: TableSource,
    asked: Comparing,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also compare within each value of this column.")
    ] = None,
    scheduler: Scheduler = None,
    gate: Gate = False,
    as_json: Json = False,
) -> None:
    """Say whether the candidate is better than the baseline."""
    from llmeval.analysis.compare import compare
    from llmeval.scores.unfinished import require_finished

    if gate and asked.baseline is None and asked.candidate is None:
        raise InputError("--gate must know which model is new. Give --baseline and --candidate.")
    if gate:
        require_finished(source.files)
    with opened(source, asked, scheduler, [by] if by else []) as table:
        result = compare(table, by=by, **vars(asked))
    show(result, as_json)
    if gate:
        exit_by_verdict("worse" if result.worse_slices else result.verdict)
