"""Tables on Dask. It brings each item's rows together; the analysis then runs on its partitions as parts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds
from llmeval.databases import refuse_database
from llmeval.errors import InputError
from llmeval.project import find_project
from llmeval.read import ANY_LABEL, read_scores
from llmeval.rows.coded import PLACE
from llmeval.rows.pair import rows_of_models
from llmeval.rows.units import Unit, find_unit
from llmeval.sampling.series import Part, Parts, Result
from llmeval.scores.codes import item_codes, unit_codes
from llmeval.scores.columns import Layout, may_be_trait
from llmeval.scores.formats.files import table_path
from llmeval.scores.formats.limits import reading
from llmeval.scores.inputs import default_names
from llmeval.scores.schema import standard_name

try:
    import dask
    import dask.dataframe as dd
    from distributed import Client
except ImportError:
    raise InputError('This needs the dask extra. In the checkout, run: pip install ".[dask]"') from None

# A scheduler that is up answers at once, so a mistyped address need not be waited for any longer.
_CONNECT_SECONDS = 10
# Parquet grows severalfold in memory, and a worker holds a few partitions at a time.
_PARTITION_BYTES = "32MiB"
# Dask must be told the cleaned columns and their types beforehand, and these first rows show them quickly.
_EXAMPLE_ROWS = 1000


class _DaskParts(Parts[Part]):
    def __init__(self, tasks: Sequence[Any]) -> None:
        self._tasks = tasks

    def map(self, work: Callable[[Part], Result]) -> "_DaskParts[Result]":
        task = dask.delayed(work, pure=False, traverse=False)
        return _DaskParts([task(part) for part in self._tasks])

    def kept(self) -> "_DaskParts[Part]":
        return _DaskParts(dask.persist(*self._tasks))

    def collect(self, work: Callable[[Part], Result]) -> list[Result]:
        return list(dask.compute(*self.map(work)._tasks))


@dataclass(frozen=True)
class Files:
    """Dask DataFrames, each with the model's name to use if it has no such column, and how to read them."""

    frames: Sequence[tuple[Any, str | None]]
    reading_options: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)  # What `read_scores` would set.

    @property
    def npartitions(self) -> int:
        return sum(frame.npartitions for frame, _ in self.frames)


@contextmanager
def parquet_on_cluster(address: str, paths: Sequence[Path], options: Mapping[str, Any]) -> Iterator[Files]:
    """Connect to the scheduler. Its workers must see the files at the same paths."""
    options = dict(options)
    if not paths or options.pop("labels"):
        raise InputError(
            "With --scheduler, give Parquet files or folders of them, with their labels in them."
        )
    frames, project = [], find_project(paths)
    for path, name in zip(paths, default_names(paths), strict=True):
        for part in path.rglob("*.parquet"):
            refuse_database(part)
        with reading(path):
            frames.append((dd.read_parquet(table_path(path).resolve(), blocksize=_PARTITION_BYTES), name))
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler answers at {address}. Start it, or check the address.") from None
    with client:
        for role, name in project.columns.items():
            if options[f"{role}_column"] is None and all(name in frame.columns for frame, _ in frames):
                options[f"{role}_column"] = name
        yield Files(
            frames, options, {"metric": options["label_column"] or "label", "design": project.declared}
        )


def spread_out(source: Any, bounds: Bounds | None, keep: Sequence[str]) -> tuple[Any, pd.DataFrame]:
    """A checked Dask DataFrame whose partitions hold whole items, and an empty table with its columns."""
    files = source if isinstance(source, Files) else Files([(source, None)])
    cleaned = [_cleaned(frame, name, files.reading_options, bounds, keep) for frame, name in files.frames]
    table = cleaned[0] if len(cleaned) == 1 else dd.concat(cleaned)
    example = table._meta.assign(**{PLACE: np.int64(0)})
    table = table.map_partitions(_with_places, meta=example)
    if "item" in example:
        table = table.shuffle("item", ignore_index=True).map_partitions(
            _checked, [*keep, PLACE], meta=example
        )
    return table.persist(), example


def in_whole_units(
    table: Any, example: pd.DataFrame, models: tuple[str, str] | None
) -> tuple[Parts[pd.DataFrame], pd.DataFrame, Unit]:
    """The rows of `models`, or all, in parts that each hold whole units; their columns; and that unit."""
    if models is not None:
        table = table.map_partitions(lambda part: part[rows_of_models(part, models)], meta=example)
    unit = find_unit(_DaskParts(table.to_delayed()), example.columns.tolist(), on_dask=True)
    if unit.column != "item":
        example = unit.assign(example)
        table = table.map_partitions(unit.assign, meta=example).shuffle("cluster", ignore_index=True)
    return _DaskParts(table.to_delayed()), example, unit


def gathered(table: Any) -> pd.DataFrame:
    """The whole table on this machine, in its order."""
    return pd.DataFrame(table.compute()).sort_values(PLACE, ignore_index=True)


def _with_places(part: pd.DataFrame, partition_info: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Numbers that keep the rows' order through a shuffle."""
    first = (partition_info or {"number": 0})["number"] << 32
    return part.assign(**{PLACE: first + np.arange(len(part))})


def _cleaned(
    frame: Any, name: str | None, options: Mapping[str, Any], bounds: Bounds | None, keep: Sequence[str]
) -> Any:
    layout = Layout.from_options(keep=keep, **options)
    head = frame.partitions[0].map_partitions(pd.DataFrame.head, _EXAMPLE_ROWS).compute()
    frame = frame[layout.needed(head)]
    unnamed = name is not None and "model" not in (*map(standard_name, frame.columns), *layout.mapped)

    def read(part: pd.DataFrame, keep: Sequence[str] = keep) -> pd.DataFrame:
        return read_scores(part.assign(model=name) if unnamed else part, bounds=bounds, keep=keep, **options)

    # The first rows decide which other columns are kept, so that all parts have the same.
    head = head[list(frame.columns)]
    keep = [*keep, *filter(may_be_trait, read(head).columns)]
    example = read(head, keep).iloc[:0]
    return frame.map_partitions(lambda part: read(part, keep).reindex(columns=example.columns), meta=example)


def _checked(part: pd.DataFrame, keep: Sequence[str]) -> pd.DataFrame:
    """Refuse what only shows once an item's rows are together: conflicts, and two clusters for it."""
    checked = read_scores(part, bounds=ANY_LABEL, keep=[*keep, *filter(may_be_trait, part.columns)]).reindex(
        columns=part.columns
    )
    if "cluster" in checked:
        unit_codes(checked, item_codes(checked))
    return checked
