"""One model of a table, as `evaluate` measures it against a limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from llmeval.checks.check import Check
from llmeval.checks.effect import Looks, Measurable, Measurement, Missing
from llmeval.checks.own_value import own_mean, own_quantile
from llmeval.errors import InputError
from llmeval.rows import (
    Account,
    AnalysisOptions,
    Finding,
    Readings,
    ReadTable,
    Table,
    account_of,
    at_worst,
    n_missing,
    passed_over,
    per_item,
)
from llmeval.text import counted


def table_for_model(read: ReadTable, options: AnalysisOptions, metric: str) -> Table:
    """The rows and draws by which `estimate` would score the options' candidate, beside any other models."""
    model, unnamed = str(options.candidate), replace(options, baseline=None, candidate=None)
    table = replace(read, compares=False).table(unnamed, metric)
    # An early stop sets aside the rows that it did not draw, even of a model that has all its values.
    if table.stopped and (table.stopped.known["model"] == model).any():
        table = ReadTable(table.stopped.known, read.declared, read.by, read.metrics).table(unnamed, metric)
    elif read.spread is None and not table.count("model")[model,]:
        own = read.frame[read.frame["model"] == model].reset_index(drop=True)
        table = ReadTable(own, read.declared, read.by, read.metrics).table(unnamed, metric)
    if table.stopped:  # The rows that it drew are a sample, and must not pass for all of the items.
        table = table.asking(population="infinite")
    return table.asking(baseline=None, candidate=model)


@dataclass(frozen=True)
class TableModel:
    """The rows of the candidate that the table's options name, and of no other model: a `Measurable`."""

    readings: Readings

    @cached_property
    def n_passed_over(self) -> int:
        """The rows that a comparison's draw left out. They are no random sample, so their values are open."""
        return self.readings.first.count("model", where=lambda part: passed_over(part) & ~part.failed).total()

    @cached_property
    def table(self) -> Table:
        table = self.readings.first
        return table.with_unknown(passed_over) if self.n_passed_over else table

    @cached_property
    def account(self) -> Account:
        account = account_of(self.readings.first)
        if not self.n_passed_over:
            return account
        action = (
            f"A comparison needed no label for {counted(self.n_passed_over, 'response')} on which the models "
            "are the same, so the interval allows any value there."
        )
        account = replace(account, design=account_of(self.table).design)
        return account.noting([Finding("equal views", self.n_passed_over, action)])

    @cached_property
    def n_missing(self) -> int:
        return n_missing(self.table)

    def second_readings(self) -> Sequence[tuple[Finding, Measurable]]:
        return [(finding, TableModel(Readings(table))) for finding, table in self.readings.others]

    def measure(self, check: Check, looks: Looks, missing: Missing) -> Measurement:
        table = self.table.asking(
            alpha=looks.alpha,
            sequential=looks.sequential,
            higher_is_better=not check.lower_is_better,
            pass_at=check.pass_at,
            pass_all=check.pass_all,
        )
        self._require_labels()
        if missing == "left out":
            table = per_item(table).answered()
        else:
            raised = table.models if missing == "highest" else ()
            table = at_worst(table, raised, for_quantile=check.quantile is not None)
        if not table.count("model"):
            raise InputError(f"Every request of {table.asked.candidate} failed. Resume the run.")
        found = own_mean(table, check.null) if check.quantile is None else own_quantile(table, check.quantile)
        # Models agree mostly where both are right, so the other rows' mean would mislead.
        return replace(found, estimate=math.nan) if missing == "left out" and self.n_passed_over else found

    def _require_labels(self) -> None:
        """Refuse answered rows without any label, for which the failed ones would otherwise stand."""
        table = self.table
        require_values(table)
        if table.answered().count("model") and not table.count("model", where=lambda part: part.labeled):
            raise InputError(f"{table.asked.candidate} has no value of {table.metric}.")


def require_values(table: Table) -> None:
    """Refuse a metric that a model has no value of, since another's do not say how large those are."""
    if not len(table.labels_seen) and not table.options.bounds:
        raise InputError(f"No row has a value of {table.metric}.")
    if table.automatic and n_missing(table):
        known = table.count("model", where=lambda part: part.labeled)
        for key in table.count("model", where=lambda part: part.skipped).keys() - known.keys():
            remedy = " Give its run --price." if table.metric == "cost" else ""
            raise InputError(f"{key[0]} has no value of {table.metric}.{remedy}")
