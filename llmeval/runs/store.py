"""The run's SQLite store: every reply as it arrives, the draws, and the labels that people added."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from llmeval.errors import InputError
from llmeval.judges.protocol import Reply
from llmeval.runs.faults import Stop
from llmeval.runs.model import Model, Request
from llmeval.scores.formats.files import RUN_STORE

LOCK_NAME = "run.lock"
# Each step leads to the next format version, so a new store and an old one end up alike.
_MIGRATIONS = (
    """
    CREATE TABLE replies (
        key BLOB NOT NULL UNIQUE, model TEXT NOT NULL, item TEXT, sample INTEGER NOT NULL,
        received REAL NOT NULL, text TEXT NOT NULL, status TEXT NOT NULL, reasoning TEXT, logprobs TEXT,
        served_by TEXT, prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL,
        dropped TEXT NOT NULL
    );
    CREATE TABLE annotations (key TEXT PRIMARY KEY, cells TEXT NOT NULL);
    """,
    """
    ALTER TABLE replies ADD COLUMN latency REAL;
    ALTER TABLE replies ADD COLUMN fingerprint TEXT;
    CREATE TABLE models (name TEXT NOT NULL, settings BLOB, UNIQUE (name, settings));
    INSERT INTO models SELECT DISTINCT model, NULL FROM replies;
    CREATE TABLE draws (
        plan TEXT NOT NULL, number INTEGER NOT NULL, entry TEXT NOT NULL, UNIQUE (plan, number)
    );
    """,
    "ALTER TABLE replies ADD COLUMN extras TEXT;",
)
FORMAT_VERSION = len(_MIGRATIONS)


class RunStore:
    """A run's replies, draws and labels.

    `renamed` gives, for each model that took over replies, the name under which they were stored.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        self.renamed: dict[str, str] = {}
        self._other_names: dict[Model, tuple[list[str], list[str]]] = {}
        self._registered: set[Model] = set()

    def expect(self, models: Sequence[Model]) -> None:
        """Let each of a run's models take over the replies that it gave under another name.

        Twins, which differ only in name, never share a reply: they may be there to measure chance.
        """
        settings = {model: _settings(model) for model in models}
        for model in models:
            twins = list(dict.fromkeys(other.label for other in models if settings[other] == settings[model]))
            # The first format did not keep the settings, so any of its names may fit.
            query = "SELECT name FROM models WHERE settings = ? OR settings IS NULL ORDER BY rowid"
            names = dict.fromkeys(name for (name,) in self._connection.execute(query, (settings[model],)))
            if former := [name for name in names if name not in twins]:
                self._other_names[model] = former, twins[: twins.index(model.label)]

    def get(self, request: Request) -> Reply | None:
        own = self._reply(request)
        if own is not None or request.model not in self._other_names:
            return own
        former, earlier_twins = self._other_names[request.model]
        replies = ((name, self._reply(request, name)) for name in former)
        found = [(name, reply) for name, reply in replies if reply and reply.status != "failed"]
        taken = sum(self._reply(request, name) is None for name in earlier_twins)
        if len(found) <= taken:
            return None
        self.renamed.setdefault(request.model.label, found[taken][0])
        return found[taken][1]

    def _reply(self, request: Request, name: str | None = None) -> Reply | None:
        key = request.key if name is None else request.key_under(name)
        row = self._connection.execute(
            "SELECT text, status, reasoning, logprobs, served_by, prompt_tokens, completion_tokens, dropped, "
            "latency, fingerprint, extras FROM replies WHERE key = ?",
            (key,),
        ).fetchone()
        if row is None:
            return None
        text, status, reasoning, logprobs, served_by, asked, given, dropped, latency, fingerprint, extras = (
            row
        )
        # Earlier formats have no extras, and so lost the tool calls of a reply.
        if extras is None and {"tools", "functions"} & request.model.extra_body.keys():
            return None
        tokens = logprobs and json.loads(logprobs)
        usage = (asked, given, dropped.split(), latency)
        return Reply(
            text, status, reasoning, tokens, served_by, *usage, fingerprint, json.loads(extras or "{}")
        )

    def put(self, request: Request, reply: Reply) -> None:
        """Store the reply, and commit it at once, so that it outlives the process."""
        model = request.model
        logprobs = reply.logprobs and json.dumps(reply.logprobs, separators=(",", ":"))
        asked = (request.key, model.label, request.item, request.sample, time.time())
        given = (reply.text, reply.status, reply.reasoning, logprobs, reply.served_by)
        usage = (reply.prompt_tokens, reply.completion_tokens, " ".join(reply.dropped), reply.latency)
        try:
            if model not in self._registered:
                named = (model.label, _settings(model))
                self._connection.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", named)
                self._registered.add(model)
            values = (*asked, *given, *usage, reply.fingerprint, json.dumps(reply.extras))
            self._connection.execute(f"REPLACE INTO replies VALUES ({'?, ' * 15}?)", values)
        except sqlite3.DatabaseError as error:
            raise _explained(error, self._path) from None

    def draws(self, plan: str) -> list[dict[str, Any]]:
        """The record of a run that stops. `plan` stands for all that its draws depend on."""
        rows = self._connection.execute("SELECT entry FROM draws WHERE plan = ? ORDER BY number", (plan,))
        return [json.loads(entry) for (entry,) in rows]

    def add_draws(self, plan: str, first: int, entries: Sequence[dict[str, Any]]) -> None:
        rows = ((plan, number, json.dumps(entry)) for number, entry in enumerate(entries, first))
        try:
            self._connection.executemany("INSERT INTO draws VALUES (?, ?, ?)", rows)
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


def _settings(model: Model) -> bytes:
    return hashlib.sha256(model.identity().encode()).digest()


@contextmanager
def open_store(folder: Path | None, write: bool = True) -> Iterator[RunStore]:
    """The folder's store, with one writer at a time. Without `write`, nothing on disk changes."""
    path = (folder or Path()) / RUN_STORE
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
            if not write and _version(connection, path) < FORMAT_VERSION:
                copy = sqlite3.connect(":memory:", isolation_level=None)
                stack.callback(copy.close)
                connection.backup(copy)
                connection = copy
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
    """Lock the folder until `stack` closes. The system frees a dead process's lock, so none is ever stale."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = folder / LOCK_NAME
        # Locking empties the file.
        if lock.exists() and lock.stat().st_size:
            raise InputError(f"{lock} is not a file that a run wrote. Move it, or use another folder.")
        stack.enter_context(FileLock(lock, blocking=False))
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or use another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be the run's folder: {error.strerror}.") from None


def _version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade llmeval to read it."
        )
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if not ({"replies", "annotations"} <= tables if version > 0 else not tables):
        raise InputError(f"{path} is not the store of a run. Use another folder.")
    return max(version, 0)


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    version = _version(connection, path)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    if steps := "".join(_MIGRATIONS[version:]):
        connection.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
