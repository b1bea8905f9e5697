"""Keep the scores of different judges, graders or scorers from being measured as one."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from llmeval.rows.account import Finding
from llmeval.rows.table import Table
from llmeval.scores.schema import VERSION
from llmeval.scores.versions import mixed_versions, require_one_version


def with_versions_checked(table: Table, rows: Any, column: str, models: Collection[str] | None) -> Table:
    """Refuse a measured `column` of several versions, and note such a judge. `rows` may be on Dask."""
    require_one_version(_versions_in(rows, column), column, models, table.metric)
    findings = [
        Finding(
            "versions of a judge",
            table.count("model").total(),
            f"{judge} has different versions ({mixed}). Its scores only save labels here, since each "
            "model's own labels correct them.",
        )
        for judge in table.judges
        if column == "label" and (mixed := mixed_versions(_versions_in(rows, judge), judge, models))
    ]
    return replace(table, findings=(*table.findings, *findings))


def _versions_in(rows: Any, column: str) -> Any:
    """A DataFrame that shows which versions scored which models."""
    if not hasattr(rows, "npartitions") or not {column, column + VERSION} <= set(rows.columns):
        return rows
    names = [name for name in ("task", "model", column + VERSION) if name in rows.columns]
    return rows[rows[column].notnull()][names].drop_duplicates().compute().assign(**{column: 1.0})
