"""The run's SQLite store: every reply as it arrives, and the labels that people added."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from llmeval.errors import InputError
from llmeval.judges.protocol import Reply
from llmeval.runs.faults import Stop
from llmeval.runs.model import Request

FILE_NAME = "run.sqlite"
FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE replies (
    key BLOB NOT NULL UNIQUE, model TEXT NOT NULL, item TEXT, sample INTEGER NOT NULL, received REAL NOT NULL,
    text TEXT NOT NULL, status TEXT NOT NULL, reasoning TEXT, logprobs TEXT, served_by TEXT,
    prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL, dropped TEXT NOT NULL
);
CREATE TABLE annotations (key TEXT PRIMARY KEY, cells TEXT NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class RunStore:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path

    def get(self, request: Request) -> Reply | None:
        row = self._connection.execute(
            "SELECT text, status, reasoning, logprobs, served_by, prompt_tokens, completion_tokens, dropped "
            "FROM replies WHERE key = ?",
            (request.key,),
        ).fetchone()
        if row is None:
            return None
        text, status, reasoning, logprobs, served_by, asked, given, dropped = row
        tokens = logprobs and json.loads(logprobs)
        return Reply(text, status, reasoning, tokens, served_by, asked, given, dropped.split())

    def put(self, request: Request, reply: Reply) -> None:
        """Committed on return, so that it outlives the process."""
        logprobs = reply.logprobs and json.dumps(reply.logprobs, separators=(",", ":"))
        asked = (request.key, request.model.label, request.item, request.sample, time.time())
        given = (reply.text, reply.status, reply.reasoning, logprobs, reply.served_by)
        usage = (reply.prompt_tokens, reply.completion_tokens, " ".join(reply.dropped))
        try:
            self._connection.execute(f"REPLACE INTO replies VALUES ({'?, ' * 12}?)", asked + given + usage)
        except sqlite3.DatabaseError as error:
            raise _explained(error, self._path) from None

    def annotations(self) -> dict[str, dict[str, Any]]:
        rows = self._connection.execute("SELECT key, cells FROM annotations")
        return {key: json.loads(cells) for key, cells in rows}

    def annotate(self, rows: Iterable[tuple[str, dict[str, Any]]]) -> None:
        """Replace what is kept for each key, in one transaction."""
        with self._connection:
            self._connection.execute("BEGIN")
            self._connection.executemany(
                "REPLACE INTO annotations VALUES (?, ?)",
                ((key, json.dumps(cells, default=str)) for key, cells in rows),
            )
            self._connection.execute("DELETE FROM annotations WHERE cells = '{}'")


@contextmanager
def open_store(folder: Path | None, write: bool = True) -> Iterator[RunStore]:
    """The folder's store, with one writer at a time. Without `write`, no store is made on disk."""
    path = (folder or Path()) / FILE_NAME
    on_disk = folder is not None and (write or path.exists())
    with ExitStack() as stack:
        if write:
            _lock(path.parent, stack)
        try:
            # The event loop's thread and the caller's take turns with the connection.
            connection = sqlite3.connect(
                path if on_disk else ":memory:", isolation_level=None, check_same_thread=False
            )
            stack.callback(connection.close)
            _prepare(connection, path)
            yield RunStore(connection, path)
        except sqlite3.DatabaseError as error:
            raise _explained(error, path) from None


def _explained(error: sqlite3.DatabaseError, path: Path) -> Stop:
    if not isinstance(error, sqlite3.OperationalError):
        return Stop(f"{path} is damaged ({error}). Restore it, or use another folder.")
    return Stop(
        f"{path} cannot be written ({error}). Free some disk space or fix the folder's permissions, "
        "then repeat the command: the replies so far are kept."
    )


def _lock(folder: Path, stack: ExitStack) -> None:
    """The system frees the lock when its process dies, so none is ever stale."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(folder / "run.lock", blocking=False))
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or use another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be the run's folder: {error.strerror}.") from None


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade llmeval to read it."
        )
    if version == 0 and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise InputError(f"{path} is not the store of a run. Use another folder.")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    if version == 0:
        connection.executescript(_SCHEMA)
