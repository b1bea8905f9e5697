"""Read large files a column at a time, through Arrow."""

from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from llmeval.scores.schema import is_judge_name, standard_name
from llmeval.scores.source import HEAD_ROWS, Chooser, Source

# Arrow refuses a record that is longer than a block.
BLOCK_BYTES = 1 << 24
_JSON_TYPES = {"string": pa.large_string(), "boolean": pa.bool_(), "integer": pa.int64()}


def is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def byte_stream(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if is_zipped(path) else None)


def open_parquet(path: Path) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(byte_stream(path).read_buffer() if is_zipped(path) else path)


def _as_frame(table: pa.Table) -> pd.DataFrame:
    """The table with its rows numbered from 1."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        # As floats, long ids would lose digits.
        exact = pa.types.is_integer(column.type) and column.null_count
        columns[name] = column.to_pandas(types_mapper=pd.ArrowDtype if exact else None)
    frame = pd.DataFrame(columns, copy=False)
    return frame.set_axis(frame.index + 1)


def read_parquet(path: Path, choose: Chooser | None) -> Source:
    def peek(name: str) -> pd.Series:
        with open_parquet(path) as file:
            batches = islice(file.iter_batches(HEAD_ROWS, columns=[name]), 1)
            return _as_frame(pa.Table.from_batches(batches, pa.schema([schema.field(name)])))[name]

    with open_parquet(path) as file:
        schema = file.schema_arrow
        header = wanted = [name for name in schema.names if not name.startswith("__index_level_")]
        if choose:
            judges = {name: peek(name) for name in header if is_judge_name(standard_name(name))}
            wanted = list(choose(pd.DataFrame(judges).reindex(columns=header)))
        frame = _as_frame(file.read(wanted))
    pa.default_memory_pool().release_unused()
    return Source(str(path), frame, header, peek=peek)


def read_uniform_lines(path: Path, head: pd.DataFrame, choose: Chooser | None) -> Source | None:
    """Read JSON Lines whose fields keep the types that they have in `head`; None for any other file."""
    from pyarrow import json as arrow_json

    kinds = {name: _JSON_TYPES.get(pd.api.types.infer_dtype(head[name])) for name in head.columns}
    # A score that starts with whole numbers may go on with fractions.
    fields = [(name, kind) for name, kind in kinds.items() if kind not in (None, pa.int64())]
    try:
        options = arrow_json.ParseOptions(explicit_schema=pa.schema(fields))
        table = arrow_json.read_json(
            byte_stream(path), arrow_json.ReadOptions(block_size=BLOCK_BYTES), options
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    header = list(dict.fromkeys([*head.columns, *table.column_names]))
    wanted = list(choose(head.reindex(columns=header))) if choose else header
    # Arrow would make dates of some strings, and fill in the fields of objects.
    if any(
        pa.types.is_nested(kind) or pa.types.is_temporal(kind) for kind in table.select(wanted).schema.types
    ):
        return None
    return Source(str(path), _as_frame(table.select(wanted)), header, peek=head.get)
