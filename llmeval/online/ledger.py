"""What happens to an experiment: rows arrive, blocks are drawn from, labels come back. No DataFrames here."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from llmeval.analysis.comparison import Hypothesis
from llmeval.analysis.options import Keywords
from llmeval.analysis.sequential.evidence import Evidence, label_bounds
from llmeval.arrays import Floats, Ints
from llmeval.betting.block import own_stream
from llmeval.betting.live import FROZEN, Frozen, draw_paired, draw_unpaired, settle
from llmeval.errors import InputError, require_whole
from llmeval.online import traffic
from llmeval.online.store import ExperimentStore, last_id

_LARGEST_BLOCK = 1_000_000  # A block is read whole, so it must fit in memory.
_ROWS_AT_ONCE = 200_000  # Bounds the memory of a request for many blocks.


@dataclass(frozen=True, kw_only=True)
class Design(Hypothesis, Keywords):
    """Everything that is fixed when an experiment is created. Each field is a parameter of `ABTest`."""

    paired: bool = True
    items_per_label: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        label_bounds(self)
        if not all(self.models):
            raise InputError("A model's name is empty. Give the names that the column 'model' will hold.")
        require_whole("items_per_label", self.items_per_label, 1, _LARGEST_BLOCK)
        require_whole("seed", self.seed, 0)

    def labeled_items(self, labels: Floats) -> Ints:
        """By step: a pair counts once both its labels are in."""
        known = ~np.isnan(labels)
        return np.asarray(known.all(axis=1) if self.paired else known.sum(axis=1), int)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _labels_of(db: sqlite3.Connection, row: int, *kinds: str) -> list[float]:
    """Every label of these kinds that the row has had, the latest last."""
    query = f"SELECT label FROM labels WHERE kind IN ({', '.join('?' * len(kinds))}) AND row = ? ORDER BY id"
    return [label for (label,) in db.execute(query, [*kinds, row])]


class Ledger:
    """An experiment's logic over its store. Rows are known by their ids, which count from 1."""

    def __init__(self, store: ExperimentStore) -> None:
        self.store = store
        with store.reading() as db:
            settings = json.loads(db.execute("SELECT json FROM settings").fetchone()[0])
        self.design = Design(**settings | {"bounds": settings["bounds"] and tuple(settings["bounds"])})

    @classmethod
    def create(cls, design: Design, path: Path | None = None) -> "Ledger":
        settings = json.dumps(asdict(design), default=lambda number: number.tolist())
        return cls(ExperimentStore.create(path, settings))

    @contextmanager
    def _event(self) -> Iterator[sqlite3.Connection]:
        """One transaction. If it changes anything, it is logged with how far each table had then grown."""
        with self.store.writing() as db:
            before = [last_id(db, table) for table in ("rows", "bets", "labels")]
            yield db
            after = [last_id(db, table) for table in ("rows", "bets", "labels")]
            if after != before:
                db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", [_now(), *after])
            if after[1:] != before[1:]:
                self._record_verdict(db)

    def _record_verdict(self, db: sqlite3.Connection) -> None:
        frozen, labels = self.bets(db)
        verdict, _ = Evidence(settle(frozen, labels), self.design).standing_verdict()
        latest = db.execute("SELECT verdict FROM verdicts ORDER BY id DESC").fetchone() or ["inconclusive"]
        if verdict != latest[0]:
            n_labeled = int(self.design.labeled_items(labels).sum())
            db.execute("INSERT INTO verdicts VALUES (NULL, ?, ?, ?)", [_now(), verdict, n_labeled])

    def bets(self, db: sqlite3.Connection) -> tuple[Frozen, Floats]:
        """The bets in the order drawn, and their labels in [0, 1] by step and model."""
        frozen = b"".join([blob for (blob,) in db.execute("SELECT frozen FROM bets ORDER BY id")])
        labels = np.array([label for (label,) in db.execute("SELECT label FROM requests ORDER BY id")], float)
        low, high = label_bounds(self.design)
        return np.frombuffer(frozen, FROZEN), ((labels - low) / (high - low)).reshape(-1, 2)

    def n_arrived(self, db: sqlite3.Connection) -> int:
        """The rows that blocks can take. Every block takes twice `items_per_label` of them."""
        return 2 * last_id(db, "pairs") if self.design.paired else last_id(db, "rows")

    def add(self, rows: traffic.Delivery) -> int:
        with self._event() as db:
            return traffic.insert(db, rows, self.design.models, self.design.paired)

    def request(self, n_steps: int) -> list[int]:
        """Draw from the next full blocks, for at most `n_steps` bets. Returns the drawn rows."""
        size = 2 * self.design.items_per_label
        drawn: list[int] = []
        with self._event() as db:
            blobs = [blob for (blob,) in db.execute("SELECT scores FROM requests ORDER BY id")]
            scores = traffic.unpack_scores(blobs, last_id(db, "judges"))
            past = (scores.reshape(len(blobs) // 2, 2, scores.shape[1]), self.bets(db)[1])
            # A block of split traffic that one model served alone gives no bet, so this may go round again.
            while True:
                first = last_id(db, "blocks")
                wanted = min(n_steps - len(drawn) // 2, max(_ROWS_AT_ONCE // size, 1))
                stop = min(first + wanted, self.n_arrived(db) // size)
                if stop == first:
                    return drawn
                drawn += self._draw(db, first, stop, past)

    def _draw(self, db: sqlite3.Connection, first: int, stop: int, past: tuple[Floats, Floats]) -> list[int]:
        design, size = self.design, 2 * self.design.items_per_label
        ids, model, split, scores = traffic.arrivals(db, design.paired, first * size, stop * size)
        # A block's random numbers depend on its number alone, however requests are batched.
        uniforms = np.random.Generator(own_stream(design.seed).advance(2 * first)).random((stop - first, 2))
        draw = partial(draw_paired, scores) if design.paired else partial(draw_unpaired, scores, model, split)
        frozen, drawn, chances = draw(design.items_per_label, *past, uniforms)
        by_block = chances.astype("<f8").reshape(-1, size)
        db.executemany("INSERT INTO blocks VALUES (NULL, ?)", [(block.tobytes(),) for block in by_block])
        db.executemany("INSERT INTO bets VALUES (NULL, ?)", [(bet.tobytes(),) for bet in frozen])
        rows: list[int] = ids[drawn.ravel()].tolist()
        db.executemany(
            "INSERT INTO requests (row, scores) SELECT id, scores FROM rows WHERE id = ?",
            [(row,) for row in rows],
        )
        return rows

    def pending(self) -> list[int]:
        with self.store.reading() as db:
            return [row for (row,) in db.execute("SELECT row FROM requests WHERE label IS NULL ORDER BY id")]

    def label(
        self, labels: Iterable[tuple[int, float]], answering: bool = True, revert: bool = False
    ) -> Counter[str]:
        """Record (row, label) pairs, counted by kind: answer, correction, unrequested, repeat or outdated.

        Only a label that is `answering` a request ever counts. An outdated one is what its row had before a
        correction, and is passed over unless `revert`.
        """
        kinds: Counter[str] = Counter()
        with self._event() as db:
            for row, label in labels:
                request = db.execute("SELECT label FROM requests WHERE row = ?", [row]).fetchone()
                if request and answering:
                    kind = "answer" if request[0] is None else "correction"
                    earlier = _labels_of(db, row, "answer", "correction")
                else:
                    kind = "unrequested"
                    earlier = _labels_of(db, row, kind) or _labels_of(db, row, "answer", "correction")
                if label in (earlier[-1:] if revert else earlier):
                    kinds["repeat" if label == earlier[-1] else "outdated"] += 1
                    continue
                kinds[kind] += 1
                db.execute("INSERT INTO labels VALUES (NULL, ?, ?, ?)", [row, label, kind])
                if kind != "unrequested":
                    db.execute(
                        "UPDATE requests SET label = :label, first_label = coalesce(first_label, :label) "
                        "WHERE row = :row",
                        {"row": row, "label": label},
                    )
        return kinds

    def replay(self) -> "Ledger":
        """A new experiment in memory, made by applying this one's events again and drawing afresh."""
        again, done = Ledger.create(self.design), (0, 0, 0)
        with self.store.reading() as db:
            for event in db.execute("SELECT rows, bets, labels FROM events ORDER BY id").fetchall():
                if event[0] > done[0]:
                    with again._event() as copy:
                        traffic.copy_rows(db, copy, event[0], self.design.paired)
                if event[1] > done[1]:
                    again.request(event[1] - done[1])
                query = "SELECT row, label, kind FROM labels WHERE id > ? AND id <= ? ORDER BY id"
                if labels := db.execute(query, (done[2], event[2])).fetchall():
                    answering = any(kind != "unrequested" for _, _, kind in labels)
                    again.label([(row, label) for row, label, _ in labels], answering, revert=True)
                done = event
        return again
