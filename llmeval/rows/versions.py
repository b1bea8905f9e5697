"""Keep the scores of different judges, graders or scorers from being measured as one."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from llmeval.rows.account import Finding
from llmeval.rows.table import Table
from llmeval.scores.schema import REFERENCE_VERSION, VERSION
from llmeval.scores.versions import mixed_versions, require_one_version


def with_versions_checked(table: Table, rows: Any, column: str, models: Collection[str] | None) -> Table:
    """Refuse a measured `column` of several versions, and note such a judge. `rows` may be on Dask."""
    require_one_version(_versions_in(rows, column, table.metric), column, models, table.metric)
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


def _versions_in(rows: Any, column: str, measured_as: str = "") -> Any:
    """A DataFrame that shows which versions scored which models and, for a measured column, against what."""
    recorded = [name for name in (column + VERSION, measured_as + REFERENCE_VERSION) if name in rows.columns]
    if not hasattr(rows, "npartitions") or column not in rows.columns or not recorded:
        return rows
    ids = ["task", "model", "item"] if measured_as + REFERENCE_VERSION in recorded else ["task", "model"]
    names = [name for name in (*ids, *recorded) if name in rows.columns]
    return rows[rows[column].notnull()][names].drop_duplicates().compute().assign(**{column: 1.0})
