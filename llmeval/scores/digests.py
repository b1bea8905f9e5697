"""Stand-ins for long texts that are only compared: 64-bit digests, equal when the texts are."""

import unicodedata
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from llmeval.arrays import Ints
from llmeval.scores.schema import DIGESTS
from llmeval.scores.source import BATCH_ROWS
from llmeval.scores.transcripts import attached_columns, comparable_text
from llmeval.scores.values import as_text, attached_text

_ASCII_SPACE = bytes(code for code in range(128) if chr(code).isspace())


def _without_space(text: bytes) -> bytes:
    if text.isascii():
        return text.translate(None, _ASCII_SPACE)
    return "".join(unicodedata.normalize("NFC", text.decode()).split()).encode()


def digest(texts: pd.Series, ignore_space: bool = False) -> pd.Series:
    """A number for each text, which is the same in every process. Nulls stay null.

    >>> digest(pd.Series(["2 + 2", "2+2", "3", None]), ignore_space=True).factorize()[0].tolist()
    [0, 0, 1, -1]
    """
    encoded = pa.array(as_text(texts)).cast(pa.large_binary())
    batches = (encoded.slice(start, BATCH_ROWS).fill_null(b"") for start in range(0, len(texts), BATCH_ROWS))
    cells = chain.from_iterable(batch.to_numpy(zero_copy_only=False) for batch in batches)
    hashes = map(xxh3_64_intdigest, map(_without_space, cells) if ignore_space else cells)
    numbers = np.fromiter(hashes, np.uint64, len(texts))
    return pd.Series(pd.arrays.IntegerArray(numbers, texts.isna().to_numpy()), texts.index)


def attached_digest(column: str, cells: pd.Series) -> pd.Series:
    """A number for each transcript or context, which is 0 for an empty one."""
    known: dict[int, int] = {}

    def number(cell: Any) -> int:
        stored = xxh3_64_intdigest(str(cell).encode())
        if stored not in known:  # Reading a transcript takes far longer than hashing it.
            text = comparable_text(column, cell)
            known[stored] = xxh3_64_intdigest(text.encode()) if text else 0
        return known[stored]

    numbers = map(number, as_text(cells, attached_text))
    return pd.Series(np.fromiter(numbers, np.uint64, len(cells)), cells.index)


def joined_digest(responses: pd.Series, attached: Iterable[pd.Series]) -> pd.Series:
    """The digests of responses together with those of their transcripts and contexts."""
    numbers = responses.to_numpy(np.uint64, na_value=0)
    for other in (digests.to_numpy() for digests in attached):
        numbers = np.where(other == 0, numbers, pd.util.hash_array(numbers) ^ other)
    return pd.Series(pd.arrays.IntegerArray(numbers, responses.isna().to_numpy()), responses.index)


def is_digest(column: pd.Series) -> bool:
    return column.name in DIGESTS and column.dtype == "UInt64"


def digest_codes(digests: pd.Series) -> Ints:
    """Numbers of 0 or more that tell the texts apart, and -1 for a null. They need no hash table."""
    codes = (digests.to_numpy(np.uint64, na_value=0) >> np.uint64(2)).view(np.int64)
    codes[digests.isna().to_numpy()] = -1
    return codes


def comparable(table: pd.DataFrame, text: str) -> pd.Series | None:
    """The column that tells which rows have the same `text`, such as "prompt": itself, or its digest.

    Responses are the same only if their transcripts and contexts are too.
    """
    if text == "response" and "response_digest" in table:
        return table["response_digest"]
    if text == "response" and "response" in table and (attached := attached_columns(table.columns)):
        others = [attached_digest(name, table[name]) for name in attached]
        return joined_digest(digest(table["response"]), others).rename("response_digest")
    return next((table[name] for name in (text, f"{text}_digest") if name in table.columns), None)
