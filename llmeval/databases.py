"""Recognise and copy SQLite files without cancelling this process's locks on them.

Closing any descriptor of a file drops every POSIX lock that the process holds on it. The next process to
close the database then takes itself for the last user and deletes the log, and whatever this one writes
afterwards is lost (https://sqlite.org/howtocorrupt.html, section 2.2). SQLite keeps its own descriptors open
for as long as a lock is held. So a path that a user names goes through `refuse_database` before it is opened.
"""

import itertools
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from llmeval.errors import InputError

_COMPANIONS = ("-wal", "-shm", "-journal")


def is_database(path: Path) -> bool:
    """Whether this is an SQLite file, whatever its name."""
    try:
        # SQLite takes a file of one byte for an empty database.
        if not path.is_file() or path.stat().st_size < 2 or _is_companion(path):
            return False
        # As immutable, the file is read without waiting for a lock, and nothing is made beside it.
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as db:
            db.execute("PRAGMA schema_version")
    except OSError:
        return False
    except sqlite3.DatabaseError as error:
        # Without its log, a database that is being written may look damaged.
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT
    return True


def _is_companion(path: Path) -> bool:
    """Whether SQLite keeps this file beside a database. Not even SQLite can open it without losing locks."""
    real = os.path.realpath(path)
    return any(real.endswith(end) and is_database(Path(real.removesuffix(end))) for end in _COMPANIONS)


def refuse_database(path: Path) -> None:
    """Raise an InputError if opening or replacing this file could lose a database's data."""
    if is_database(path.expanduser()) or _is_companion(path.expanduser()):
        raise InputError(
            f"{path} is a database or part of one, and was left alone. Name another file. "
            "An experiment is read by `llmeval ab status`, and a run by its folder."
        )


def keep_copy(path: Path, suffix: str) -> Path:
    """Copy a database to a new file beside it, which appears whole or not at all, and return that file.

    The caller keeps other writers out meanwhile. A draft that a killed process left is overwritten.
    """
    numbered = (Path(f"{path}{suffix}-{number}") for number in itertools.count(2))
    copy = next(name for name in itertools.chain([Path(f"{path}{suffix}")], numbered) if not name.exists())
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(draft)) as target:
            shutil.copymode(path, draft)
            target.execute("PRAGMA journal_mode = OFF")
            source.backup(target)
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(copy)
    except OSError as error:
        raise InputError(f"Cannot write {copy}: {error.strerror}. Free some space, and try again.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return copy
