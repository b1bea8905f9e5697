"""`llmeval gate`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from llmeval.cli import options
from llmeval.cli.analysis_options import Deciding, FailedRequests, Macro, Scheduler, Sequential, opened
from llmeval.cli.output import exit_by_verdict, show


@dataclass(frozen=True)
class Gating:
    baseline: Annotated[str, Option(help="The model in use.")]
    candidate: Annotated[str, Option(help="The new model.")]
    alpha: options.Alpha = 0.05
    sequential: Sequential = False
    failures: FailedRequests = "unknown"
    bounds: options.LabelBounds = None
    macro: Macro = False
    seed: options.Seed = 0


@options.reads_table
@options.option_group("asked", Gating)
def command(
    source: options.TableSource,
    config: Annotated[Path, Option(metavar="FILE", help="The checks, as a TOML file.")],
    asked: Gating,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Give one verdict on several checks. Exit with 0 for pass, 3 for fail and 4 for undecided."""
    from llmeval.checks.check import read_checks

    checks = read_checks(config)
    from llmeval.analysis.gate.gate import columns_of, gate

    with opened(source, Deciding(bounds=asked.bounds), scheduler, columns_of(checks)) as table:
        decision = gate(table, checks=checks, **vars(asked))
    show(decision, as_json)
    exit_by_verdict(decision.verdict)
