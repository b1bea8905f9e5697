"""Read large files a column at a time, through Arrow."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from llmeval.scores.formats.limits import CHUNK_BYTES, check_gzip, check_width, reading
from llmeval.scores.schema import ANALYSED, RESPONSES, standard_name
from llmeval.scores.source import BATCH_ROWS, HEAD_ROWS, PIECE_ROWS, Chooser, Source
from llmeval.scores.transcripts import ATTACHED, MESSAGES
from llmeval.scores.values import cell_text

# Arrow refuses a record that is longer than a block.
BLOCK_BYTES = 1 << 24
_JSON_TYPES = {"string": pa.large_string(), "boolean": pa.bool_(), "integer": pa.int64()}


def is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def byte_stream(path: Path) -> pa.NativeFile:
    if is_zipped(path):
        check_gzip(path)
    return pa.input_stream(path, compression="gzip" if is_zipped(path) else None)


def open_parquet(path: Path) -> Any:
    import pyarrow.parquet as pq

    # Without a buffer, a batch would load its whole row group.
    source = byte_stream(path).read_buffer() if is_zipped(path) else path
    return pq.ParquetFile(source, buffer_size=CHUNK_BYTES, pre_buffer=False)


def _as_frame(table: pa.Table) -> pd.DataFrame:
    """The table with its rows numbered from 1."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        # As floats, long ids would lose digits.
        exact = pa.types.is_integer(column.type) and column.null_count
        columns[name] = column.to_pandas(types_mapper=pd.ArrowDtype if exact else None)
    frame = pd.DataFrame(columns, copy=False)
    return frame.set_axis(frame.index + 1)


def _partition(path: Path, part: Path) -> dict[str, str | None]:
    """The columns that a part's folders state, as in `model=new/part-0.parquet`."""
    pairs = [name.split("=", 1) for name in part.relative_to(path).parts[:-1] if "=" in name]
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
    }


def _with_partition(table: pa.Table, rows: int, partition: dict[str, str | None]) -> pa.Table:
    stated = {name: pa.repeat(pa.scalar(value, pa.large_string()), rows) for name, value in partition.items()}
    # Writers differ in how they store text, and all parts must agree.
    own = {
        name: column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    return pa.table(stated | own)


def _holds_lists(file: Any, name: str) -> bool:
    """Whether the column has transcripts or contexts as lists, which take much memory as Python objects."""
    kind = file.schema_arrow.field(name).type
    return standard_name(name) in ATTACHED and (pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _batches(file: Any, name: str, rows: int) -> Iterator[pa.Array]:
    if not _holds_lists(file, name):
        yield from (batch[0] for batch in file.iter_batches(rows, columns=[name]))
        return
    for batch in file.iter_batches(PIECE_ROWS, columns=[name]):
        yield pa.array(map(cell_text, batch[0].to_pylist()), pa.large_string())


def _read_columns(file: Any, names: list[str], lists_as_text: bool) -> pa.Table:
    listed = [name for name in names if lists_as_text and _holds_lists(file, name)]
    table = file.read([name for name in names if name not in listed])
    for name in listed:
        cells = pa.chunked_array(_batches(file, name, PIECE_ROWS), pa.large_string())
        table = table.add_column(names.index(name), name, cells)
    return table


def read_parquet(path: Path, choose: Chooser | None, parts: Sequence[Path] = ()) -> Source:
    """A Parquet file, or a folder with its `parts`, which may differ in their columns."""
    columns = {}
    for part in parts or [path]:
        with reading(part), open_parquet(part) as file:
            columns[part] = [
                name for name in file.schema_arrow.names if not name.startswith("__index_level_")
            ]
    header = [name for part, own in columns.items() for name in (*own, *_partition(path, part))]
    header = wanted = list(dict.fromkeys(header))
    check_width(str(path), len(header))

    def stream(name: str, rows: int = BATCH_ROWS) -> Iterator[pd.Series]:
        for part, own in columns.items():
            with reading(part), open_parquet(part) as file:
                if name in own and file.metadata.num_rows:
                    yield from (cells.to_pandas() for cells in _batches(file, name, rows))
                else:
                    yield pd.Series(_partition(path, part).get(name), range(file.metadata.num_rows), "str")

    if choose:
        by_content = [name for name in header if standard_name(name) not in (*ANALYSED, *RESPONSES, MESSAGES)]
        heads = {name: next(stream(name, HEAD_ROWS)) for name in by_content}
        wanted = list(choose(pd.DataFrame(heads).reindex(columns=header)))
    tables = []
    for part, own in columns.items():
        with reading(part), open_parquet(part) as file:
            table = _read_columns(file, [name for name in own if name in wanted], choose is not None)
            stated = {name: value for name, value in _partition(path, part).items() if name in wanted}
            tables.append(_with_partition(table, file.metadata.num_rows, stated) if parts else table)
    frame = _as_frame(pa.concat_tables(tables, promote_options="permissive"))
    del table, tables
    pa.default_memory_pool().release_unused()
    return Source(str(path), frame, header, stream=stream)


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

    def stream(name: str) -> Iterator[pd.Series]:
        for batch in table.select([name]).to_batches(BATCH_ROWS):
            yield batch[0].to_pandas()

    # Arrow would make dates of some strings, and fill in the fields of objects.
    if any(
        pa.types.is_nested(kind) or pa.types.is_temporal(kind) for kind in table.select(wanted).schema.types
    ):
        return None
    return Source(str(path), _as_frame(table.select(wanted)), header, stream=stream)
