"""The connection to an experiment's SQLite database.

Before SQLite 3.51.3, a connection that writes to a WAL database while another checkpoints it can corrupt it
(the "WAL-reset bug"). SQLite checkpoints just after a commit, when it has let the next writer in. So writers
also hold a lock of our own until their commit has returned.
"""

import logging
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from llmeval.databases import keep_copy
from llmeval.errors import InputError
from llmeval.guard import locked
from llmeval.online.migration import convert
from llmeval.online.tables import APPLICATION_ID, FORMAT_VERSION, make_indexes, make_tables

_WAIT_SECONDS = 600  # Another process may hold the lock for minutes while it adds millions of rows.
_CACHE_KIB = 262_144  # Random ids touch the whole index of rows, so it should stay in memory.

notes = logging.getLogger("llmeval")


def _writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


class ExperimentStore:
    """One connection, whose transactions are whole, durable, and safe beside other processes and threads."""

    def __init__(self, path: Path | None, read_only: bool = False) -> None:
        self.name = "The experiment" if path is None else str(path)
        self._path, self._read_only = path and path.resolve(), read_only
        self._lock = threading.RLock()
        self.rollbacks = 0  # After one, what was read in its transaction may never have been stored.
        self._connect()

    def _connect(self) -> None:
        """WAL makes files beside the database even to read it. Where it cannot, and there is no log, the file
        is whole and nobody has it open, so it is read as it stands."""
        address, self._as_of = ":memory:", None
        if self._path is not None:
            if self._read_only and not Path(f"{self._path}-wal").exists():
                self._as_of = self._path.stat().st_mtime_ns
            address = self._path.as_uri()
            if self._read_only:
                address += "?immutable=1" if self._as_of else "?mode=ro"
        with self._explained():
            self._db = sqlite3.connect(
                address, uri=True, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self.close = weakref.finalize(self, self._db.close)
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")

    @classmethod
    def create(cls, path: Path | None, settings: str) -> "ExperimentStore":
        taken = InputError(
            f"{path} already exists. Go on with it (see `llmeval ab status`), or choose another path."
        )
        if path is not None:
            if path.exists() and path.stat().st_size:
                raise taken
            path.parent.mkdir(parents=True, exist_ok=True)
        store = cls(path)
        with store._explained():
            # Random ids touch most of a large index, which larger pages write back in fewer calls.
            store._db.execute("PRAGMA page_size = 16384")
            store._db.execute("PRAGMA journal_mode = WAL")
        with store.writing() as db:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise taken
            make_tables(db)
            make_indexes(db)
            db.execute("INSERT INTO settings VALUES (?, NULL)", [settings])
        return store

    @classmethod
    def open(cls, path: Path) -> "ExperimentStore":
        if not path.is_file():
            raise InputError(f"There is no experiment at {path}. Start one with `llmeval ab new`.")
        writable = _writable(path)
        store = cls(path, read_only=not writable)
        with store.reading() as db:
            application, version = db.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        if application != APPLICATION_ID:
            raise InputError(f"{path} is not an experiment. Name the file that `llmeval ab new` made.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this llmeval reads up to {FORMAT_VERSION}. "
                "Upgrade to a newer llmeval."
            )
        if version < FORMAT_VERSION and writable:
            store._migrate(path)
        elif version < FORMAT_VERSION:
            with closing(store) as stored, stored._explained():
                store = cls(None)
                stored._db.backup(store._db)
            store._migrate(None)
        store.name, store._read_only = str(path), not writable
        return store

    def _migrate(self, path: Path | None) -> None:
        """Bring an older format up to date in one transaction, after copying its file."""
        with self.writing() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version == FORMAT_VERSION:
                return  # Another process came first.
            if path is not None:
                copy = keep_copy(path, f".format{version}")
                notes.warning(
                    f"Converting {path} to format {FORMAT_VERSION}. The old file is kept as {copy}."
                )
            convert(db, version)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.name} cannot be used as an experiment: {error}. Check that it is the file that "
                "`llmeval ab new` made, on a local disk with room to write."
            ) from None

    @contextmanager
    def _counting_rollbacks(self) -> Iterator[None]:
        changes = self._db.total_changes
        try:
            yield
        except BaseException:
            self.rollbacks += self._db.total_changes != changes
            raise

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._counting_rollbacks():
            if self._db.in_transaction:
                yield self._db
                return
            if self._as_of:  # Such a connection would miss what has been written since.
                self.close()
                self._connect()
            with locked(*[self._path] if writes and self._path else []), self._db:
                self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield self._db
            if self._path and self._as_of and self._as_of != self._path.stat().st_mtime_ns:
                raise InputError(f"{self.name} was written to while it was being read. Try again.")

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction(writes=False)

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        if self._read_only:
            raise InputError(
                f"{self.name} or its folder is read-only. Make both writable, or work on a copy."
            )
        return self._transaction(writes=True)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A part of a writing transaction that, if it fails, is undone without the rest."""
        with self.writing() as db:
            db.execute("SAVEPOINT attempt")
            try:
                yield
            except BaseException:
                db.execute("ROLLBACK TO attempt")
                raise
            finally:
                db.execute("RELEASE attempt")
