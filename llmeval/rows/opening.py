"""Read a score table for analysis, and settle which of its rows and labels count."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any, Protocol, TypeAlias

import pandas as pd

from llmeval.errors import InputError
from llmeval.labels.rounds import as_drawn, has_rounds
from llmeval.read import read_scores
from llmeval.rows.coded import metric_values
from llmeval.rows.coding import coded_table
from llmeval.rows.design import FAILURE_RATE
from llmeval.rows.metrics import accounted, is_automatic
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.stopped import as_sampled
from llmeval.rows.table import Table
from llmeval.rows.units import find_unit
from llmeval.sampling.series import Parts
from llmeval.scores.schema import DRAW_VIEW, ROUND_COLUMNS, folded, is_judge_name, standard_name
from llmeval.scores.source import Tables
from llmeval.scores.stopped import is_stopped


class Partitioned(Protocol):
    """A table on a cluster, such as a Dask DataFrame."""

    @property
    def npartitions(self) -> int: ...


ScoreTable: TypeAlias = Tables | Partitioned


def open_table(
    source: ScoreTable,
    options: AnalysisOptions,
    by: Sequence[str] = (),
    metrics: Sequence[str] = (),
    *,
    views: bool = False,
    apart: bool = False,
) -> Table:
    """Read and check `source`, keep what its rounds of labeling speak for, and code it.

    `metrics` are the columns that `measuring` may be asked for. With `views`, the frame tells which
    responses are equal. For `apart`, see `read_scores`.
    """
    by, covariates, metrics = (
        [standard_name(it) for it in names] for names in (by, options.covariates, metrics)
    )
    metrics = [name for name in dict.fromkeys(metrics) if name not in ("label", FAILURE_RATE)]
    if "label" in (*by, *covariates):
        raise InputError("The label cannot be a group or a covariate. Choose a column that every row has.")
    wanted = [*by, *covariates, *metrics]
    if on_dask := hasattr(source, "npartitions"):
        from llmeval.rows.on_dask import gathered, spread_out

        if options.resampled:
            raise InputError(
                f"The {options.interval} needs the table on one machine. Use the score interval."
            )
        frames, example, unit = spread_out(source, options.bounds, wanted)
        if has_rounds(example) or is_stopped(example):
            # This table was drawn from on one machine, so it fits on one.
            example, on_dask = gathered(frames), False
    else:
        keep = [*wanted, *["response_digest"] * views]
        example = read_scores(source, bounds=options.bounds, keep=keep, apart=apart)
        if example.empty:
            raise InputError("The table has no rows.")
        unit = find_unit(Parts([example]), example.columns.tolist())
        example = unit.assign(example)
    for name in [name for name in wanted if name not in example]:
        near = [column for column in example.columns if folded(column) == folded(name)]
        if len(near) != 1 or name in covariates:
            remedy = f"Write it as {near[0]!r}." if near else "Check its spelling."
            raise InputError(f"The table has no column {name!r}. {remedy}")
        # One gate file serves many tables, whose headers may differ in letter case.
        copy = methodcaller("assign", **{name: itemgetter(near[0])})
        example = copy(example)
        if on_dask:
            frames = frames.map(copy)
    names: dict[str, Any] = {"unit": unit.name, "metric": str(example.attrs.get("metric", "label"))}
    if on_dask:
        return replace(accounted(coded_table(frames, example, options, by, metrics, on_dask=True)), **names)

    def with_label(name: str, options: AnalysisOptions) -> Table:
        frame = example if name == "label" else example.assign(label=metric_values(example, name))
        stopped = None
        if is_stopped(frame):
            frame, options, stopped, notes = as_sampled(frame, options, name)
        if stopped:
            table = coded_table(Parts([frame]), frame, options, by, metrics)
            known = partial(ordinary, stopped.known, name) if len(stopped.known) else None
            return replace(
                table, left_out=notes, stopped=stopped, open_known=known, reopen=with_label, **names
            )
        return ordinary(frame, name, options)

    def ordinary(frame: pd.DataFrame, name: str, options: AnalysisOptions) -> Table:
        if is_automatic(name):
            frame = frame.drop(columns=[*ROUND_COLUMNS, "label_prob"], errors="ignore")
        given = frame
        frame, left_out = as_drawn(given)
        table = coded_table(Parts([frame]), frame, options, by, metrics)
        if len(frame) < len(given) and DRAW_VIEW in frame:
            table = replace(table, awaiting=Counter(given["model"]) - Counter(frame["model"]))
        if is_judge_name(name):  # It matches itself, which is no sign of a copy.
            table = replace(table, left_out=(), copied={})
        table = accounted(replace(table, left_out=[*left_out, *table.left_out]))
        again = (
            with_label
            if table.left_out or is_stopped(example) or has_rounds(frame) or "opponent" in frame
            else None
        )
        return replace(table, reopen=again, **names)

    return with_label("label", options)
