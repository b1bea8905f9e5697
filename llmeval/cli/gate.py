"""`llmeval gate`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli import options
from llmeval.cli.analysis_options import (
    BlankLabels,
    Deciding,
    FailedRequestsIfGiven,
    Macro,
    MeanOver,
    Population,
    Scheduler,
    Sequential,
    opened,
)
from llmeval.cli.output import exit_by_verdict, show


@dataclass(frozen=True)
class Gating:
    baseline: Annotated[str | None, Option(help="The model in use. Checks with a limit need none.")] = None
    candidate: Annotated[
        list[str] | None, Option(help="The new model, if there are several. Repeat it to gate the best.")
    ] = None
    alpha: options.Alpha = 0.05
    sequential: Sequential = False
    failures: FailedRequestsIfGiven = None
    blanks: BlankLabels = None
    mean_over: MeanOver = None
    bounds: options.LabelBounds = None
    population: Population = "infinite"
    macro: Macro = False
    seed: options.Seed = 0


@options.reads_table
@options.option_group("asked", Gating)
def command(
    source: options.TableSource,
    asked: Gating,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="The checks, as a TOML file. By default, llmeval.toml.")
    ] = None,
    comment: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a pull request's comment to this .md file.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Give one verdict on several checks. Exit with 0 for pass, 3 for fail and 4 for undecided."""
    from llmeval.checks.check import columns_of
    from llmeval.project import find_project
    from llmeval.scores.unfinished import require_finished

    require_finished(source.files)
    checks = config or (find_project(source.files).checks if source.files else ())
    if not checks and scheduler is None:  # An export carries its checks.
        checks = source.read(keep=[]).attrs.get("design", {}).get("check", ())
    columns = columns_of(checks)
    from llmeval.analysis.gate.commands import Commands
    from llmeval.analysis.gate.gate import decide
    from llmeval.rows import AnalysisOptions

    given = {name: value for name, value in vars(asked).items() if value != getattr(Gating, name)}
    commands = Commands.of(source.files, source.options(), given | {"config": config, "scheduler": scheduler})
    analysis = AnalysisOptions.among(vars(asked) | {"candidate": None})
    with opened(source, Deciding(bounds=asked.bounds), scheduler, columns) as table:
        decision = decide(table, checks, analysis, asked.candidate, commands)[0]
    if comment:
        from llmeval.report.comment import write_comment

        write_comment(decision, comment.expanduser())
    show(decision, as_json)
    exit_by_verdict(decision.verdict)
