"""Which judge, grader or scorer gave a column's scores. A run writes that in a column `<name>_version`.

A judge with another prompt or model scores the same responses differently, so a difference between two
versions' scores says nothing about the models.
"""

from collections.abc import Collection

import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.schema import REFERENCE_VERSION, VERSION, folded, is_judge_name
from llmeval.scores.source import Source, shown
from llmeval.scores.values import as_text
from llmeval.text import counted

# The versions that a message lists, and the models for each.
_LISTED = 3


def version_column(name: str) -> str:
    """The column with a hash of all that decides the values in the column `name`."""
    return name + VERSION


def take_versions(source: Source) -> dict[str, pd.Series]:
    """Each column's versions. Those of the label and the judges leave the table, until it has our names."""
    frame, versions = source.frame, {}
    columns = {folded(name): name for name in frame.columns}
    for name in [name for name in frame.columns if folded(name).endswith(VERSION)]:
        scored = folded(name).removesuffix(VERSION)
        if scored in columns:
            versions[columns[scored]] = as_text(frame[name])
            if scored == "label" or is_judge_name(scored):
                del frame[name]
    return versions


def restore_versions(source: Source, versions: dict[str, pd.Series]) -> None:
    """Put the versions of the label and the judges beside their scores, under the names that those have."""
    for name in source.frame.columns.tolist():
        role, written = name.removeprefix("unused_"), source.written_as.get(name, name)
        if written in versions and (role == "label" or is_judge_name(role)):
            source.frame[name + VERSION] = versions[written]


def mixed_versions(
    table: pd.DataFrame, column: str, models: Collection[str] | None = None, name: str | None = None
) -> str | None:
    """Which version scored which model, if the scores of these models on some task are not of one version.

    Labels may have versions of another kind, such as the raters' guidelines. Those are mixed only if they
    differ between the models. `name` is the column's in the user's file.

    >>> rows = pd.DataFrame({"model": ["old", "new"], "judge": [1, 0], "judge_version": ["a", "b"]})
    >>> mixed_versions(rows, "judge"), mixed_versions(rows, "judge", ["old"])
    ("'a' for old; 'b' for new", None)
    """
    if not {column, column + VERSION} <= set(table.columns):
        return None
    rows = table.filter(["task", "model"]).assign(version=as_text(table[column + VERSION]))
    rows = rows[table[column].notna()].drop_duplicates().dropna(subset="version")
    if models is not None:
        rows = rows[rows["model"].isin(models)]
    for _, own in rows.groupby("task") if "task" in rows else [("", rows)]:
        scored = own.groupby("version", sort=False)["model"].agg(sorted)
        if len(scored) > 1 and (is_judge_name(name or column) or len(set(map(tuple, scored))) > 1):
            listed = scored.head(_LISTED).items()
            return "; ".join(
                f"{shown(version)} for {', '.join(names[:_LISTED])}" for version, names in listed
            )
    return None


def require_one_version(
    table: pd.DataFrame, column: str, models: Collection[str] | None = None, name: str | None = None
) -> None:
    """Refuse to measure a column whose scores come from different judges."""
    name = name or column
    _require_same_references(table, column, models, name)
    if not (mixed := mixed_versions(table, column, models, name)):
        return
    if is_judge_name(name):
        scorer, option, cause = "judge", "--judge", "its prompt, model or code changed"
    else:
        scorer = "grader" if name == "label" else "scorer"
        option, cause = f"--{scorer}", "its code or settings changed"
    raise InputError(
        f"The scores in {name} cannot be compared, since they come from different versions of the {scorer} "
        f"({mixed}): {cause} between the runs. Score all responses with one version, as in "
        f"`llmeval run --responses OLD_RUN {option} ... --out NEW_FOLDER`, which reuses the responses."
    )


def _require_same_references(
    table: pd.DataFrame, column: str, models: Collection[str] | None, name: str
) -> None:
    recorded = name + REFERENCE_VERSION
    if not {column, recorded, "item"} <= set(table.columns):
        return
    ids = [key for key in ("task", "item") if key in table]
    rows = table.loc[table[column].notna() & table[recorded].notna(), [*ids, "model", recorded]]
    rows = rows if models is None else rows[rows["model"].isin(models)]
    rows = rows.drop_duplicates([*ids, recorded])
    if len(changed := rows[rows.duplicated(ids)].drop_duplicates(ids)):
        raise InputError(
            f"The scores in {name} cannot be compared, since the right answer of "
            f"{counted(len(changed), 'item')} changed between the runs, as for item "
            f"{shown(changed['item'].iloc[0])}. Score the earlier responses against today's task, with "
            "`llmeval run TASK --responses OLD_RUN ... --out NEW_FOLDER`, which reuses the responses."
        )
