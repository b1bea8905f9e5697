"""The ways in which a table's rows can be understood, where neither a record nor the user says which is so.

The first reading takes the rows as they stand. If the general check finds something that predicts whether a
row is present, labeled or read by a given rater, there is a second one, and a verdict must hold under both.
"""

from collections.abc import Callable
from dataclasses import dataclass

from llmeval.rows.account import Finding
from llmeval.rows.blanks import absent_rows, assumed_random, blank_labels
from llmeval.rows.perfect_judges import with_judges_in_doubt
from llmeval.rows.periods import other_orders
from llmeval.rows.raters import mix_of_raters
from llmeval.rows.stale import stale_labels
from llmeval.rows.table import Table
from llmeval.rows.uneven import labeled_part, uneven_columns


@dataclass(frozen=True)
class Readings:
    """A table as it stands, and its second readings, each with the finding that suggests it."""

    first: Table
    others: tuple[tuple[Finding, Table], ...] = ()

    @classmethod
    def of(cls, table: Table, compared: bool = True) -> "Readings":
        """All readings of a table. Raters and the order of requests matter only if models are `compared`."""
        others: list[tuple[Finding, Table]] = []
        if table.stopped is None:
            table, others = with_judges_in_doubt(table)
            others += _with_missing_values(table)
            if not any(finding.rule == "blank labels" for finding, _ in others):
                table = table.noting(*assumed_random(table))
            others += [*uneven_columns(table), *labeled_part(table)]
        others += stale_labels(table)
        if compared:
            others += [*mix_of_raters(table), *other_orders(table)]
        return cls(table, tuple(others))

    def of_slice(self) -> "Readings":
        """These readings of one slice, with any that only its own rows suggest. Slices can cancel out."""
        table, rules = self.first, {finding.rule for finding, _ in self.others}
        own = [*mix_of_raters(table)]
        if table.stopped is None:
            own += [*blank_labels(table), *uneven_columns(table)]
        return Readings(table, (*self.others, *(reading for reading in own if reading[0].rule not in rules)))

    @property
    def tables(self) -> list[Table]:
        return [self.first, *(table for _, table in self.others)]

    def map(self, change: Callable[[Table], Table]) -> "Readings":
        return self.with_tables([change(table) for table in self.tables])

    def with_tables(self, tables: list[Table]) -> "Readings":
        findings = (finding for finding, _ in self.others)
        return Readings(tables[0], tuple(zip(findings, tables[1:], strict=True)))


def _with_missing_values(table: Table) -> list[tuple[Finding, Table]]:
    """The readings for absent rows and for blank labels. Both can occur, so the second includes the first."""
    absent = list(absent_rows(table))
    return [*absent, *blank_labels(absent[0][1] if absent else table)]
