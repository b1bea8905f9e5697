"""What happens to an experiment: rows arrive, requests are drawn, labels come back. No DataFrames here."""

import json
import logging
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from llmeval.errors import InputError
from llmeval.online import ratings, traffic
from llmeval.online.blocks import Step, draw_blocks
from llmeval.online.design import Design
from llmeval.online.migration import copy_draw
from llmeval.online.ratings import Entry, Rating
from llmeval.online.snapshot import Memory, Snapshot
from llmeval.online.standing import Standing
from llmeval.online.store import LARGEST_ID, ExperimentStore, last_id
from llmeval.online.users import draw_users
from llmeval.text import counted

_LOGGED = ("rows", "retries", "draws", "labels")
_LENGTHS = "SELECT " + ", ".join(f"(SELECT coalesce(max(id), 0) FROM {table})" for table in _LOGGED)
COUNTING = "FROM requests JOIN steps ON steps.id = step WHERE NOT written_off AND NOT failed"

notes = logging.getLogger("llmeval")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _log_draw(now: Snapshot, asked: int, models: list[int]) -> int:
    draw = [min(asked, LARGEST_ID), now.n_blocks, now.unmatched, json.dumps(models)]
    now.db.execute("INSERT INTO draws VALUES (NULL, ?, ?, ?, ?)", draw)
    return last_id(now.db, "draws")


def _store_steps(db: sqlite3.Connection, draw: int, steps: Sequence[Step]) -> list[int]:
    """Returns the rows that have a response to label."""
    first, before = last_id(db, "steps") + 1, last_id(db, "requests")
    db.executemany("INSERT INTO steps VALUES (NULL, ?, ?, 0)", [(draw, block) for block, _ in steps])
    db.executemany(
        """INSERT INTO requests SELECT NULL, ?, ?, id, scores, ?,
        failed AND id NOT IN (SELECT row FROM retries), NULL, NULL FROM rows WHERE id = ?""",
        [(step, model, bet, row) for step, (_, own) in enumerate(steps, first) for model, row, bet in own],
    )
    query = "SELECT row FROM requests WHERE id > ? AND NOT failed ORDER BY id"
    return [row for (row,) in db.execute(query, [before])]


class Ledger:
    """An experiment's logic over its store. Rows are known by their ids, which count from 1."""

    def __init__(self, store: ExperimentStore) -> None:
        self.store = store
        with store.reading() as db:
            self.design = Design.from_json(db.execute("SELECT json FROM settings").fetchone()[0])
        self._memory = Memory(self.design, store.rollbacks)

    @classmethod
    def create(cls, design: Design, path: Path | None = None) -> "Ledger":
        return cls(ExperimentStore.create(path, design.to_json()))

    def snapshot(self, db: sqlite3.Connection) -> Snapshot:
        if self._memory.rollbacks != self.store.rollbacks:
            self._memory = Memory(self.design, self.store.rollbacks)
        return Snapshot(db, self.design, self._memory)

    @contextmanager
    def _event(self, weighs: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. If it changes anything, it is logged with how far each table had then grown.

        One that `weighs` on the evidence also records any change of verdict.
        """
        with self.store.writing() as db:
            before = db.execute(_LENGTHS).fetchone()
            yield db
            if (after := db.execute(_LENGTHS).fetchone()) != before:
                db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", [_now(), *after])
                if weighs:
                    self._record_verdicts(self.snapshot(db))

    def _record_verdicts(self, now: Snapshot) -> None:
        latest = dict(now.db.execute("SELECT model, verdict FROM verdicts ORDER BY id"))
        for arm in range(1, len(self.design.arms)):
            standing = Standing(now, arm)
            if standing.verdict != latest.get(arm, "inconclusive"):
                record = [_now(), standing.verdict, int(standing.labeled_items.sum()), arm]
                now.db.execute("INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?)", record)

    def add(self, rows: traffic.Delivery) -> int:
        with self._event() as db:
            return traffic.insert(db, rows, self.design)

    def _worth_labeling(self, now: Snapshot) -> list[int]:
        """The baseline, and the candidates whose labels could still matter.

        One candidate alone is labeled for as long as the user asks, unless its test can never say so.
        """
        several = bool(self.design.other_candidates)
        if not several and self.design.alternative == "two-sided":
            return now.in_play
        standings = [Standing(now, arm) for arm in now.in_play[1:]]
        return [0, *(it.arm for it in standings if not (it.beaten if several else it.far_behind))]

    def request(self, n_steps: int) -> list[int]:
        """Draw at most `n_steps` steps, and return their rows that have a response to label."""
        with self._event() as db:
            now = self.snapshot(db)
            models = self._worth_labeling(now)
            if len(models) == 1:
                notes.warning("Drew nothing: no candidate can pass any more. See llmeval ab status.")
                return []
            if models != now.in_play:
                _log_draw(now, n_steps, models)
                if self.design.paired:  # Items need wait for the dropped candidate no longer.
                    traffic.pair_up(db, models, None)
                now = self.snapshot(db)
            if not now.steps_left:
                notes.warning(f"Drew nothing: all {self.design.max_labels:,} planned labels were requested.")
            if not (wanted := int(min(n_steps, now.steps_left, now.blocks_ready))):
                return []
            steps = (draw_users if now.unit else draw_blocks)(now, models, wanted)
            return _store_steps(db, _log_draw(now, n_steps, models), steps)

    def pending(self, unless_skipped_by: str | None = None) -> list[tuple[int, int]]:
        """The step and row of each request that lacks its label, in the order drawn."""
        query = f"SELECT step, row {COUNTING} AND label IS NULL ORDER BY requests.id"
        with self.store.reading() as db:
            found = db.execute(query).fetchall()
            logs = ratings.entries_of(db, [row for _, row in found] if unless_skipped_by is not None else [])
        return [it for it in found if not ratings.has_skipped(logs[it[1]], unless_skipped_by)]

    def require_requested(self, row: int) -> None:
        with self.store.reading() as db:
            if not db.execute(f"SELECT 1 {COUNTING} AND row = ?", [row]).fetchone():
                raise InputError(f"No request has the id {row}. Take the id from the list of open requests.")

    def label(
        self, given: Sequence[Rating], answering: bool = True, revert: bool = False, overrule: bool = False
    ) -> Counter[str]:
        with self._event(weighs=answering) as db:
            return ratings.record(db, given, answering, revert, overrule)

    def skip(self, row: int, rater: str, comment: str = "") -> None:
        with self._event() as db:
            if not ratings.has_skipped(ratings.entries_of(db, [row])[row], rater):
                ratings.append(db, [Entry(row, None, "skip", rater, comment)])

    def undo(self, rater: str) -> int | None:
        with self._event(weighs=True) as db:
            if (row := ratings.last_of(db, rater)) is not None:
                ratings.append(db, [Entry(row, None, "undo", rater)])
            return row

    def write_off(self, rows: Collection[int] | None) -> int:
        """Drop steps that no rater touched: those of `rows`, or else each draw's tail. Counts their rows."""
        with self._event(weighs=True) as db:
            steps = self.snapshot(db).steps
            seen = "SELECT DISTINCT row FROM labels WHERE kind NOT IN ('unrequested', 'write-off')"
            touched = np.isin(steps.rows, [row for (row,) in db.execute(seen)]).any(axis=1)
            if rows is None:
                reached = np.full(steps.draw.max(initial=0) + 1, -1)
                np.maximum.at(reached, steps.draw[touched], np.flatnonzero(touched))
                lost = np.arange(len(steps)) > reached[steps.draw]
            else:
                lost = np.asarray((np.isin(steps.rows, list(rows)) & steps.waiting).any(axis=1))
                if kept := int(steps.waiting[lost & touched].sum()):
                    notes.warning(
                        f"Kept {counted(kept, 'row')} that a rater skipped, or whose partner was labeled. "
                        "Label them: until then they count at their worst."
                    )
                lost &= ~touched
            ratings.append(db, [Entry(row, None, "write-off", "") for row in steps.rows[lost, 0].tolist()])
            return int(steps.waiting[lost].sum())

    def replay(self) -> "Ledger":
        """A new experiment in memory, made by applying this one's events again and drawing afresh."""
        again, done = Ledger.create(self.design), (0, 0, 0, 0)
        with self.store.reading() as db:
            for event in db.execute(f"SELECT {', '.join(_LOGGED)} FROM events ORDER BY id").fetchall():
                if event[:2] != done[:2]:
                    with again._event() as copy:
                        traffic.copy_rows(db, copy, event[0], event[1], self.design)
                if event[2] > done[2]:
                    (asked,) = db.execute("SELECT asked FROM draws WHERE id = ?", [event[2]]).fetchone()
                    if asked is None:
                        with again._event() as copy:
                            copy_draw(db, copy, event[2])
                    else:
                        again.request(asked)
                query = f"SELECT {', '.join(Entry._fields)} FROM labels WHERE id > ? AND id <= ? ORDER BY id"
                if entries := list(map(Entry._make, db.execute(query, (done[3], event[3])))):
                    with again._event(weighs=True) as copy:
                        ratings.append(copy, entries)
                done = event
        return again
