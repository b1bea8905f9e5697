"""Read a score table once, and account for its rows for each question that is put to it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Protocol, TypeAlias

import pandas as pd

from llmeval.errors import InputError
from llmeval.labels.draws import for_question
from llmeval.labels.rounds import as_drawn, has_rounds
from llmeval.labels.shown import shown_columns
from llmeval.read import read_scores
from llmeval.rows.account import Finding
from llmeval.rows.blanks import with_absent_rows
from llmeval.rows.coded import metric_values
from llmeval.rows.coding import coded_table
from llmeval.rows.declared import Declared
from llmeval.rows.design import Design
from llmeval.rows.metrics import is_automatic, with_blanks_as_declared, with_metric
from llmeval.rows.opinion import noting_opinion
from llmeval.rows.options import AnalysisOptions
from llmeval.rows.pair import rows_of_models
from llmeval.rows.population import with_population
from llmeval.rows.stale import moved_since_draw
from llmeval.rows.stopped import as_sampled, with_own_question
from llmeval.rows.table import Table, require_model
from llmeval.rows.ties import with_shown_in_digest, with_untied_unknown
from llmeval.rows.units import counting_units_alike, find_unit, unit_finding
from llmeval.rows.versions import with_versions_checked
from llmeval.sampling.series import Parts
from llmeval.scores.directions import FAILURE_RATE, RESOURCES
from llmeval.scores.schema import (
    DRAW_VIEW,
    LIMIT_COLUMNS,
    RATINGS,
    ROUND_COLUMNS,
    column_for,
    folded,
    is_judge_name,
    skipped_column,
    standard_name,
)
from llmeval.scores.source import Tables
from llmeval.scores.stopped import drawn_for, is_stopped
from llmeval.scores.values import parse_numbers


class Partitioned(Protocol):
    """A table on a cluster, such as a Dask DataFrame."""

    @property
    def npartitions(self) -> int: ...


ScoreTable: TypeAlias = Tables | Partitioned
_Models: TypeAlias = tuple[str, str] | None


def open_table(
    source: ScoreTable,
    options: AnalysisOptions,
    by: Sequence[str] = (),
    *,
    views: bool = False,
    apart: bool = False,
    compares: bool = False,
    every_judge: bool = False,
) -> Table:
    """The rows that count for the label. If the options name two models, no other model's rows do."""
    read = ReadTable.of(source, options, by, views=views, apart=apart, compares=compares)
    return replace(read, every_judge=every_judge).table(options)


@dataclass(frozen=True)
class ReadTable:
    """A checked table. If it is `spread` over a cluster, `frame` has only its columns.

    `by` and `metrics` are the columns that a question may slice by, or take as its label. If it `compares`,
    a table's only two models are a pair, and are read by the draws for that, even if they are not named.
    Judges that were added after the draw are left out, unless the question is about `every_judge`.
    """

    frame: pd.DataFrame
    declared: Declared
    by: Sequence[str] = ()
    metrics: Sequence[str] = ()
    spread: Any = None
    compares: bool = False
    every_judge: bool = False
    _coded: dict[_Models, Table] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        source: ScoreTable,
        options: AnalysisOptions,
        by: Sequence[str] = (),
        metrics: Sequence[str] = (),
        *,
        views: bool = False,
        apart: bool = False,
        compares: bool = False,
    ) -> "ReadTable":
        """With `views`, the table tells which responses are equal. For `apart`, see `read_scores`."""
        by, covariates, metrics = (
            list(map(standard_name, names)) for names in (by, options.covariates, metrics)
        )
        metrics = [name for name in dict.fromkeys(metrics) if name not in ("label", FAILURE_RATE)]
        if "label" in (*by, *covariates):
            raise InputError(
                "The label cannot be a group or a covariate. Choose a column that every row has."
            )
        wanted, spread = [*by, *covariates, *metrics], None
        if hasattr(source, "npartitions"):
            from llmeval.rows.on_dask import gathered, spread_out

            if options.resampled:
                raise InputError(
                    f"The {options.interval} needs the table on one machine. Use the score interval."
                )
            spread, frame = spread_out(source, options.bounds, wanted)
            declared = Declared.at(source)
            if has_rounds(frame) or is_stopped(frame):  # It was drawn from on one machine, so it fits on one.
                spread, frame = None, gathered(spread)
        else:
            keep = [*wanted, "response_digest"] if views else wanted
            frame = read_scores(source, bounds=options.bounds, keep=keep, apart=apart)
            if frame.empty:
                raise InputError("The table has no rows.")
            declared = Declared.at(frame)
        frame = frame.copy(deep=False)
        if spellings := _other_spellings(frame, wanted, covariates):
            frame, spread = frame.assign(**spellings), None if spread is None else spread.assign(**spellings)
        return cls(frame, declared, by, metrics, spread, compares or options.names_a_model)

    @cached_property
    def models(self) -> list[str]:
        """In alphabetical order, with the opponents of battles."""
        rows = self.frame if self.spread is None else self.spread
        names = [rows[side].dropna().unique() for side in ("model", "opponent") if side in self.frame]
        return sorted({name for own in names for name in (own if self.spread is None else own.compute())})

    def mean_by_model(self, metric: str) -> "pd.Series[float]":
        """The plain mean of a column's values for each model, with no weights and no judge."""
        rows, metric = self.frame if self.spread is None else self.spread, standard_name(metric)
        if metric not in self.frame or self.frame[metric].dtype.kind not in "fiub":
            return pd.Series(dtype=float)
        means = rows.groupby("model")[metric].mean()
        return pd.Series(means if self.spread is None else means.compute(), dtype=float)

    def table(self, options: AnalysisOptions, metric: str = "label") -> Table:
        """The rows that count, with `metric` as their label, and the options completed by what is known."""
        metric, models = standard_name(metric), options.pair
        for name in models or ():
            require_model(name, self.models)
        if metric != "label":  # What was given is about the label.
            options = options.without("bounds", "higher_is_better")
        options = options.under(self.declared.design_of(metric))
        name = self.declared.label if metric == "label" else metric
        automatic = is_automatic(name) or self._has_gaps(name)
        if name.casefold() in RESOURCES:
            options = self._within_run_limits(options, metric, name.casefold())
        if self.spread is not None or not self._depends_on_the_label:
            table = replace(self._with_all_metrics(options, models), asked=options)
            table = table if metric == "label" else with_metric(table, metric, self._has_gaps(metric))
        elif metric == FAILURE_RATE:
            table = with_metric(self._on_one_machine(options, models, "label"), metric)
        else:
            table = self._on_one_machine(options, models, metric)
        if is_judge_name(metric):  # It must not predict itself.
            table = table.without_judges()
        design = table.asked.design.filled_from(Design(unit=table.unit, time=table.time), "default")
        if "cluster" in self.frame:
            design = replace(design, origins={**design.origins, "unit": "given"})
        table = replace(
            table,
            asked=replace(table.asked, design=design),
            metric=name,
            open_scale=name.casefold() in RESOURCES,
            automatic=automatic,
            ratings=None if automatic or name == FAILURE_RATE else column_for(RATINGS, metric),
        )
        table = with_population(noting_opinion(with_blanks_as_declared(table, metric, self._has_gaps(name))))
        table = with_versions_checked(
            table, self.frame if self.spread is None else self.spread, metric, models
        )
        if self.declared.weighted_by_user and "weight" in self.frame:
            if table.asked.mean_over == "items":
                raise InputError(
                    "The mean over items was asked for, by option or in llmeval.toml, but this is an "
                    "experiment's table, whose column 'weight' makes all users count alike. Pass --mean-over "
                    "units, or remove that column for the mean over items."
                )
            return table
        return counting_units_alike(table) if table.asked.mean_over == "units" else table

    def _has_gaps(self, metric: str) -> bool:
        """Whether a run says that the scorer of this column failed on some rows."""
        return metric != "label" and skipped_column(metric) in self.frame

    def _within_run_limits(self, options: AnalysisOptions, column: str, resource: str) -> AnalysisOptions:
        """The options with the most that these models' runs allowed, which bounds a sequential test."""
        rows, most = self.frame if self.spread is None else self.spread, math.inf
        if (recorded := LIMIT_COLUMNS.get(resource)) in rows.columns:
            rows = rows[rows[column].notnull()]
            rows = rows if options.pair is None else rows[rows["model"].isin(options.pair)]
            limits = rows[recorded].drop_duplicates()
            limits = parse_numbers(limits if self.spread is None else limits.compute())[0]
            # One row without a limit, such as a function's, leaves the whole range open.
            most = float(limits.max()) if len(limits) and (limits > 0).all() else math.inf
        options = replace(options, run_limits=(0.0, most))
        needed = options.sequential and most < math.inf
        return (
            options.under(Design().filled_from(Design(bounds=(0.0, most)), "recorded")) if needed else options
        )

    @cached_property
    def _depends_on_the_label(self) -> bool:
        """Whether draws, shown columns, or the mirror image of battles make the rows differ by metric."""
        frame = self.frame
        if "shown" in frame.attrs.get("design", {}):
            return True
        return any(name.startswith(("draw", "stop_")) for name in frame.columns) or "opponent" in frame

    def _with_all_metrics(self, options: AnalysisOptions, models: _Models) -> Table:
        """The models' rows with every metric as an array. They are coded once, however many are asked for."""
        if models not in self._coded and self.spread is None:
            self._coded[models] = self._on_one_machine(options, models, "label")
        elif models not in self._coded:
            from llmeval.rows.on_dask import in_whole_units

            frames, example, unit = in_whole_units(self.spread, self.frame, models)
            table = coded_table(frames, example, options, self.by, self.metrics, on_dask=True)
            self._coded[models] = _with_unit(table, unit.name)
        return self._coded[models]

    def _on_one_machine(self, options: AnalysisOptions, models: _Models, metric: str) -> Table:
        only_pair = self.models if self.compares and len(self.models) == 2 else None
        frame = for_question(self.frame, models or only_pair, metric, self.every_judge)
        findings = [Finding("recorded draw", 0, note) for note in frame.attrs.get("draw_notes", ())]
        shown = shown_columns(self.frame, None if metric == "label" else metric)
        frame = with_shown_in_digest(_rows_that_concern(frame, models), shown)
        frame.attrs = {}  # pandas would copy them at every step
        unit = find_unit(Parts([frame]), frame.columns.tolist())
        frame = unit.assign(frame)
        if metric != "label":
            frame = frame.assign(label=metric_values(frame, metric))
        stopped, moved = None, moved_since_draw(frame)
        if is_stopped(frame):
            read_as = self.declared.label if metric == "label" else metric
            options = with_own_question(frame, options, read_as)
            frame, options, stopped, more = as_sampled(frame, options, read_as, metric == "label")
            findings += more
        given = frame
        if not stopped:
            if is_automatic(metric) or self._has_gaps(metric):
                frame = frame.drop(columns=[*ROUND_COLUMNS, "label_prob"], errors="ignore")
            frame, notes = as_drawn(frame)
            findings += [Finding("recorded draw", len(given) - len(frame), note) for note in notes]
        table = coded_table(Parts([frame]), frame, options, self.by, self.metrics)
        table = _with_unit(replace(table, stopped=stopped, moved=moved), unit.name).noting(*findings)
        if len(frame) < len(given) and DRAW_VIEW in frame and options.failures != "ignore":
            # Which rows await a round depends on the responses, so the items that remain are no fair sample.
            undrawn = Counter(given["model"]) - Counter(frame["model"])
            table = with_absent_rows(replace(table, undrawn=undrawn), set(undrawn) & set(table.models))
        return table if stopped or not (pair := models or only_pair) else with_untied_unknown(table, pair)


def _with_unit(table: Table, unit: str) -> Table:
    table = replace(table, unit=unit)
    return table if unit == "item" else table.noting(unit_finding(table))


def _rows_that_concern(frame: pd.DataFrame, models: _Models) -> pd.DataFrame:
    """A pair's own rows. Draws that stopped early are read with all the models that they were made for."""
    if models is None:
        return frame.copy(deep=False)
    own = rows_of_models(frame, models).to_numpy()
    if is_stopped(frame) and (drawn_for(frame) & own).any():
        own = own | drawn_for(frame)
    return frame.copy(deep=False) if own.all() else frame[own].reset_index(drop=True)


def _other_spellings(frame: pd.DataFrame, wanted: Sequence[str], exact: Sequence[str]) -> Mapping[str, Any]:
    """How to copy each wanted column that the table has in another letter case.

    One file of checks serves many tables, whose headers may differ in that way.
    """
    copies = {}
    for name in [name for name in wanted if name not in frame]:
        near = [column for column in frame.columns if folded(column) == folded(name)]
        if len(near) != 1 or name in exact:
            remedy = f"Write it as {near[0]!r}." if near else "Check its spelling."
            raise InputError(f"The table has no column {name!r}. {remedy}")
        copies[name] = itemgetter(near[0])
    return copies
