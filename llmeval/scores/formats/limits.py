"""Refuse files that are damaged or past a limit. The limits keep a small file from filling the memory."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from llmeval.databases import refuse_database
from llmeval.errors import InputError

# A packed file may always unpack to this many bytes, and beyond that to this multiple of its size.
# Tables and logs pack 3 to 30 times, and one byte repeated packs 1,000 times.
_ALWAYS_UNPACKED = 256_000_000
_MOST_EXPANSION = 200
# As many as a spreadsheet has.
MOST_COLUMNS = 16_384
CHUNK_BYTES = 1 << 22
# What gzip, zipfile, Arrow, json and the XML parser raise on a file that is cut short or of another format.
_DAMAGED = (OSError, EOFError, zipfile.BadZipFile, zlib.error, pa.ArrowException, RecursionError, SyntaxError)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file whose bytes cannot be decoded."""
    refuse_database(path)
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).') from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Save it as Parquet, or use fewer rows.") from None
    except _DAMAGED as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check that it is whole and its suffix is right."
        ) from None


def _allowed(size: int) -> int:
    return max(_ALWAYS_UNPACKED, _MOST_EXPANSION * size)


def _too_packed(path: Path, remedy: str) -> InputError:
    return InputError(
        f"{path} unpacks to more than {_ALWAYS_UNPACKED // 10**6} MB and to more than {_MOST_EXPANSION} "
        f"times its size, which is the limit. If it is what you expect, {remedy}."
    )


def check_gzip(path: Path) -> None:
    """A gzip file does not state its true size, so it is unpacked once without keeping anything."""
    status = path.stat()
    _check_gzip(path, status.st_size, status.st_mtime_ns)


@lru_cache
def _check_gzip(path: Path, size: int, _changed: int) -> None:
    with pa.input_stream(path, compression="gzip") as stream:
        left = _allowed(size)
        while chunk := stream.read_buffer(CHUNK_BYTES).size:
            if (left := left - chunk) < 0:
                raise _too_packed(path, "unpack it first")


def check_zip(path: Path, archive: zipfile.ZipFile, remedy: str) -> None:
    """Members are never read past the sizes that they state."""
    if sum(member.file_size for member in archive.infolist()) > _allowed(path.stat().st_size):
        raise _too_packed(path, remedy)


def check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Give each response a row."
        )
