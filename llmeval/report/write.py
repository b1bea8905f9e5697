"""Write a report for someone who will not read a terminal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

from llmeval.analysis.gate.commands import Commands
from llmeval.arrays import Bounds
from llmeval.checks.check import Checks, columns_of
from llmeval.databases import is_database, refuse_database
from llmeval.errors import InputError
from llmeval.online.experiment import ABTest
from llmeval.read import read_scores
from llmeval.report import background, gating, judging, live, results
from llmeval.report.as_html import as_html
from llmeval.report.as_markdown import as_markdown
from llmeval.report.comment import as_comment
from llmeval.report.elements import SIGNATURE, Document, each_note_once
from llmeval.report.figures import Units, moment
from llmeval.report.findings import Findings, findings_of_experiment, findings_of_table
from llmeval.report.headline import decision
from llmeval.report.leaderboard import leaderboard
from llmeval.report.lettering import brief
from llmeval.report.losses import changed_items
from llmeval.report.quoting import QUOTED
from llmeval.report.which_rows import account
from llmeval.rows import OPINION, AnalysisOptions
from llmeval.scores.formats.write import replacing
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.schema import KNOWN_LABEL
from llmeval.scores.source import Tables
from llmeval.stats.options import Alternative, Blanks, Failures, MeanOver, Method, Population, Regressor
from llmeval.text import Displayed

_FORMATS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".markdown": as_markdown}


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    """The result of `write_report`.

    Parameters
    ----------
    path : Path
        The file that was written.
    decision : str
        The sentence that opens the report, and another if it rests on a judge's opinion.
    """

    path: Path
    decision: str

    def __str__(self) -> str:
        return f"{self.decision}\nWrote {self.path}."


def write_report(
    source: Tables | ABTest,
    path: str | PathLike[str],
    *,
    title: str = "Evaluation report",
    examples: int = 4,
    checks: Checks | None = None,
    baseline: str | None = None,
    candidate: str | None = None,
    margin: float | None = None,
    alternative: Alternative = "two-sided",
    higher_is_better: bool | None = None,
    sequential: bool = False,
    alpha: float = 0.05,
    bounds: Bounds | None = None,
    method: Method | Regressor = "auto",
    population: Population = "infinite",
    covariates: Sequence[str] = (),
    macro: bool = False,
    failures: Failures | None = None,
    blanks: Blanks | None = None,
    mean_over: MeanOver | None = None,
    seed: int = 0,
    **reading: Any,
) -> Report:
    """Write a report: one self-contained HTML page, or Markdown for a pull request.

    One test decides, whatever the others would say: the gate; else an experiment's own; else `compare`, for
    two models or a named pair; else `rank`.

    Parameters
    ----------
    source : DataFrame, path, list of those, or ABTest
        What `read_scores` takes, or an experiment or its file. An experiment's options were fixed when it
        began.
    path : path
        The file to write, ending in .html or .md. An earlier report is replaced, and any other file is
        refused.
    title : str, default "Evaluation report"
        The name at the top of the page.
    examples : int, default 4
        The most responses to quote; 0 quotes none.
    checks : list of dict, or path, optional
        The checks of a `gate`, whose verdict then opens the page. In Markdown, they give the gate's
        short comment.
    baseline, candidate : str, optional
        The model in use, and the new one. If the table has two models and neither is named, the first is the
        baseline.
    margin : float, optional
        The loss that you accept, in the label's units: 0.02 is two points of accuracy. By default 0, or the
        margin at which the table's draws stopped.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        "greater" spends all of `alpha` on the lower end of the interval, and "less" on the upper end.
    higher_is_better : bool, optional
        By default the direction with which the label was declared or asked for; else False for cost, latency
        and token counts, and True for most others. It must be given for a name such as "latency_ms".
    sequential : bool, default False
        Let the test decide that stays valid however often you look. It takes no `method`, `population`,
        `covariates` or `macro`.
    alpha : float, default 0.05
        The error rate: 0.05 gives 95% confidence.
    bounds : (float, float), optional
        The range that a label can take. By default 0 to 1 for marks on that scale, and else unknown.
    method : str or regressor, default "auto"
        How the judges' scores become a prediction of the label: "auto", "labeled-only", "ppi", "ppi++",
        "aipw", "aipw-em", "linear", "prognostic-linear", "platt", "isotonic", "spline", "histogram",
        "venn-abers", or an object with `fit` and `predict`. `mean` describes them.
    population : {"infinite", "finite"}, default "infinite"
        Whether the answer is about items like these, or about exactly these: with fresh tries if they have
        several samples, and else these responses only.
    covariates : sequence of str, optional
        Other columns that help to predict the label. `task` is always used.
    failures : {"unknown", "wrong", "ignore"}, default "unknown"
        How failed requests count. "unknown" takes the worst value for each end of the interval, so failures
        can delay a verdict and never cause one. "wrong" gives them the worst label. "ignore" leaves them out,
        which is safe only if they have nothing to do with the item.
    blanks : {"random", "skipped"}, optional
        Why some rows have no label: chance alone, or raters passed over them, so that they count at their
        worst. If you do not say, and something predicts which rows are blank, a verdict must hold either way.
    mean_over : {"items", "units"}, default "items"
        What counts the same in the mean: each item, or each unit such as a user, however many items it has.
    macro : bool, default False
        Count each task the same, and not each item.
    seed : int, default 0
        The seed of every random choice.
    **reading
        Options of `read_scores`, such as `label_column`, `judge_columns` and `labels`.

    Returns
    -------
    Report
        The `path` that was written, and the `decision`.

    Examples
    --------
    >>> import tempfile
    >>> from llmeval.analysis.demo import draw_table
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(draw_table(), f"{folder}/report.md").decision
    'r1-qwen-7b is better than r1-llama-8b.'
    """
    options = AnalysisOptions.among(locals())
    if unknown := reading.keys() - (signature(read_scores).parameters.keys() - {"sources", "keep"}):
        raise TypeError(f"write_report() got an unexpected keyword argument {min(unknown)!r}")
    path = Path(path).expanduser()
    render = _format_for(path)
    if examples < 0:
        raise InputError(f"examples is the most responses to quote: give 0 or more, not {examples}.")
    findings, paths = _analyse(source, options, reading, checks)
    if findings.gate and render is as_markdown:
        text, headline = as_comment(findings.gate), findings.gate.headline
    else:
        page = _page(title, findings, paths, examples)
        text, headline = render(page), page.decision.title
        if findings.account.design.judge and not findings.gate:  # A gate's headline says so itself.
            headline += f" {OPINION}"
    with replacing(path) as file:
        file.write(text.encode())
    return Report(path, headline)


def _page(title: str, findings: Findings, paths: Sequence[Path], examples: int) -> Document:
    units = Units.of(findings)
    on_the_models = [leaderboard(findings, units), results.scores(findings, units)]
    sections = [
        decision(findings, units),
        gating.notes(findings, units),
        live.candidates(findings, units),
        live.guardrails(findings),
        live.progress(findings),
        *(on_the_models[::-1] if findings.pair else on_the_models),
        *changed_items(findings, examples),
        results.tasks(findings, units),
        results.evidence(findings, units),
        judging.judges(findings, units),
        judging.disagreements(findings, examples),
        account(findings, units),
        background.assumptions(findings),
        background.provenance(findings, paths),
    ]
    lead, *rest = each_note_once(filter(None, sections))
    names = [*findings.models, *(brief(name) for name in findings.models), *(findings.pair or ())]
    return Document(title, moment(datetime.now(UTC)), lead, rest, names)


def _format_for(path: Path) -> Callable[[Document], str]:
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise InputError(f"Cannot write a report to {path}. Name a file that ends in .html or .md.")
    if (start := _start_of(path)) and SIGNATURE.encode() not in start:
        raise InputError(
            f"{path} exists and is not a report, so it stays. Remove it, or choose another name."
        )
    return _FORMATS[path.suffix.lower()]


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    refuse_database(path)
    with path.open("rb") as file:
        return file.read(100)


def _analyse(
    source: Tables | ABTest,
    options: AnalysisOptions,
    reading: dict[str, Any],
    checks: Checks | None,
) -> tuple[Findings, list[Path]]:
    given = list(source) if isinstance(source, list | tuple) else [source]
    named = [Path(entry).expanduser() for entry in given if isinstance(entry, str | PathLike)]
    stored = list(filter(is_database, named))
    if not isinstance(source, ABTest) and not stored:
        keep = [*options.covariates, *columns_of(checks or ()), "response_digest", KNOWN_LABEL, *QUOTED]
        table = read_scores(
            source, bounds=options.bounds, keep=keep, **{"apart": options.names_a_model, **reading}
        )
        inputs = distinct_inputs([source, *([] if reading.get("labels") is None else [reading["labels"]])])
        paths = [entry for entry in inputs if isinstance(entry, Path)]
        return findings_of_table(table, options, checks, Commands.of(source, reading)), paths
    if checks is not None:
        raise InputError("An experiment's checks were fixed when it began. Leave out --config.")
    if len(given) > 1 or any(value is not None for value in reading.values()):
        raise InputError(
            "An experiment is reported alone. Leave out other files and the options for reading."
        )
    if isinstance(source, ABTest):
        return findings_of_experiment(source, options), []
    experiment = ABTest.open(stored[0])
    try:
        return findings_of_experiment(experiment, options), stored
    finally:
        experiment.close()
