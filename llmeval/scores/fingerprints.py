"""Scan and hash millions of ids in place, a block at a time.

A hash table of the ids would take more memory than the table; their fingerprints take 8 bytes a row.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from llmeval.arrays import Ints

Hashes = NDArray[np.uint64]
_BLOCK = 1 << 16
_LONG = 128
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def arrow_text(column: pd.Series) -> pa.ChunkedArray:
    """The Arrow array behind a `str` column."""
    return column.array.__arrow_array__()


def _blocks(column: pd.Series) -> Iterator[tuple[NDArray[np.uint8], Ints]]:
    """The UTF-8 bytes of a `str` column, padded with zeros, and where each cell starts and ends."""
    for chunk in arrow_text(column).chunks:
        for start in range(0, len(chunk), _BLOCK):
            block = chunk.slice(start, _BLOCK)
            if block.null_count or block.type != pa.large_string():
                block = block.cast(pa.large_string()).fill_null("")
            _, offsets, data = block.buffers()
            edges = np.frombuffer(offsets, np.int64, len(block) + 1, 8 * block.offset)
            text = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
            yield np.concatenate([text, np.zeros(_LONG + 8, np.uint8)]), edges - edges[0]


def plainly_tidy(column: pd.Series) -> bool:
    """True only if every cell is ASCII, not blank, has no space around it, no `+`, and ends in no `.0`."""
    for data, edges in _blocks(column):
        starts, ends = edges[:-1], edges[1:]
        last = data[ends - 1]
        if data.max() > 127 or (starts == ends).any() or min(data[starts].min(), last.min()) <= ord(" "):
            return False
        if (data == ord("+")).any():
            return False
        zeros = ends[last == ord("0")] - 1
        while len(zeros):
            zeros = zeros - 1
            if (data[zeros] == ord(".")).any():
                return False
            zeros = zeros[data[zeros] == ord("0")]
    return True


def _mix(hashes: Hashes, words: Hashes) -> None:
    hashes ^= words
    hashes *= _ODD
    hashes ^= hashes >> np.uint64(29)


def _text_hashes(data: NDArray[np.uint8], edges: Ints) -> Hashes:
    starts, lengths = edges[:-1], edges[1:] - edges[:-1]
    words: Hashes = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    hashes = lengths.astype(np.uint64) * _ODD
    for offset in range(0, min(int(lengths.max()), _LONG), 8):
        # A cell that has ended adds zero, so its hash does not depend on its neighbours.
        word = words[starts + offset] & _LOW_BYTES.take(lengths - offset, mode="clip")
        _mix(word, word >> np.uint64(32))
        hashes += word * np.uint64(pow(int(_ODD), offset + 1, 1 << 64))
    for row in np.flatnonzero(lengths > _LONG):
        hashes[row] = hash(data[edges[row] : edges[row + 1]].tobytes()) % (1 << 64)
    return hashes


def fingerprints(columns: Sequence[pd.Series]) -> Hashes:
    """A number for each row of `str` or integer columns. Equal rows get equal numbers, within a process."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if column.dtype == np.int64:
            _mix(hashes, column.to_numpy().view(np.uint64))
            continue
        start = 0
        for data, edges in _blocks(column):
            stop = start + len(edges) - 1
            _mix(hashes[start:stop], _text_hashes(data, edges))
            start = stop
    return hashes


def count_repeats(columns: Sequence[pd.Series]) -> int:
    """How many rows repeat an earlier row's fingerprint."""
    hashes = fingerprints(columns)
    hashes.sort()
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def repeated_rows(columns: Sequence[pd.Series]) -> Ints:
    """The positions of the rows that share a fingerprint with another, those that share one side by side."""
    if not count_repeats(columns):
        return np.zeros(0, np.int64)
    hashes = fingerprints(columns)
    order = np.argsort(hashes, kind="stable")
    hashes.sort()
    repeats = hashes[1:] == hashes[:-1]
    del hashes
    rows: Ints = order[np.append(repeats, False) | np.append(False, repeats)]
    return rows
