"""Read large files a column at a time, through Arrow."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.scores.schema import is_judge_name, standard_name
from llmeval.scores.source import HEAD_ROWS, Chooser, Source

_BATCH = 1 << 17
_JSON_TYPES = {"string": pa.large_string(), "boolean": pa.bool_(), "integer": pa.int64()}


def is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def byte_stream(path: Path) -> Any:
    return pa.input_stream(path, compression="gzip" if is_zipped(path) else None)


def open_parquet(path: Path) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.py_buffer(gzip.decompress(path.read_bytes())) if is_zipped(path) else path)


def _series(column: pa.ChunkedArray) -> pd.Series:
    # As floats, long ids would lose digits.
    exact = pa.types.is_integer(column.type) and column.null_count
    series: pd.Series = column.to_pandas(types_mapper=pd.ArrowDtype if exact else None)
    return series


def _parquet_column(file: Any, name: str) -> pd.Series:
    """One column, with no more than a batch of it held twice."""
    kind = file.schema_arrow.field(name).type
    batches = (batch.column(0) for batch in file.iter_batches(_BATCH, columns=[name], use_threads=False))
    if pa.types.is_floating(kind):
        values, start = np.empty(file.metadata.num_rows), 0
        for batch in batches:
            values[start : start + len(batch)] = batch.to_numpy(zero_copy_only=False)
            start += len(batch)
        return pd.Series(values, copy=False)
    if "string" in str(kind) and not pa.types.is_nested(kind):
        # Copying drops the spare room that the decoder leaves in its buffers.
        kind = pa.large_string()
        batches = (pa.concat_arrays([batch.cast(kind)]) for batch in batches)
    return _series(pa.chunked_array(list(batches), kind))


def _parquet_head(file: Any, names: list[str]) -> pd.DataFrame:
    first = next(file.iter_batches(HEAD_ROWS, columns=names), None) if names else None
    head: pd.DataFrame = (
        pd.DataFrame(columns=names) if first is None else first.to_pandas(ignore_metadata=True)
    )
    return head.set_axis(head.index + 1)


def read_parquet(path: Path, choose: Chooser | None) -> Source:
    with open_parquet(path) as file:
        schema = file.schema_arrow
        header = wanted = [name for name in schema.names if not name.startswith("__index_level_")]
        if choose:
            judges = [name for name in header if is_judge_name(standard_name(name))]
            worded = [name for name in judges if "string" in str(schema.field(name).type)]
            wanted = list(choose(_parquet_head(file, worded).reindex(columns=header)))
        frame = pd.DataFrame({name: _parquet_column(file, name) for name in wanted}, copy=False)
    pa.default_memory_pool().release_unused()
    frame.index += 1

    def peek(name: str) -> pd.Series:
        with open_parquet(path) as file:
            return _parquet_head(file, [name])[name]

    return Source(str(path), frame, header, peek=peek)


def read_uniform_lines(path: Path, head: pd.DataFrame, choose: Chooser | None) -> Source | None:
    """Read JSON Lines whose fields keep the types that they have in `head`; None for any other file."""
    from pyarrow import json as arrow_json

    kinds = {name: _JSON_TYPES.get(pd.api.types.infer_dtype(head[name])) for name in head.columns}
    # A score that starts with whole numbers may go on with fractions.
    fields = [(name, kind) for name, kind in kinds.items() if kind not in (None, pa.int64())]
    try:
        options = arrow_json.ParseOptions(explicit_schema=pa.schema(fields))
        table = arrow_json.read_json(byte_stream(path), arrow_json.ReadOptions(block_size=1 << 24), options)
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
    frame = pd.DataFrame({name: _series(table[name]) for name in wanted}, copy=False)
    frame.index += 1
    return Source(str(path), frame, header, peek=head.get)
