"""What happens to an experiment: rows arrive, requests are drawn, labels come back. No DataFrames here."""

import json
import logging
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from llmeval.errors import InputError
from llmeval.online import ratings, reuse, traffic
from llmeval.online.assessment import Assessment
from llmeval.online.blocks import Step, draw_blocks
from llmeval.online.migration import copy_draw
from llmeval.online.ratings import ENTRY_COLUMNS, Entry, Fate
from llmeval.online.readings import labeled_items
from llmeval.online.requests import give_views, give_views_to_retries
from llmeval.online.settings import Settings
from llmeval.online.snapshot import Memory, Snapshot
from llmeval.online.store import ExperimentStore
from llmeval.online.tables import LARGEST_ID, last_id
from llmeval.online.users import draw_users
from llmeval.online.write_offs import steps_to_write_off

notes = logging.getLogger("llmeval")


class Lengths(NamedTuple):
    """How far the tables that an event can change have grown."""

    rows: int = 0
    retries: int = 0
    draws: int = 0
    labels: int = 0

    @classmethod
    def of(cls, db: sqlite3.Connection) -> "Lengths":
        lengths = ", ".join(f"(SELECT coalesce(max(id), 0) FROM {table})" for table in cls._fields)
        return cls(*db.execute(f"SELECT {lengths}").fetchone())


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _log_draw(now: Snapshot, asked: int, models: list[int], rater: str | None, reuses: bool) -> int:
    draw = [min(asked, LARGEST_ID), now.n_blocks, now.unmatched, json.dumps(models), rater, reuses]
    now.db.execute("INSERT INTO draws VALUES (NULL, ?, ?, ?, ?, ?, ?)", draw)
    return last_id(now.db, "draws")


def _store_steps(db: sqlite3.Connection, draw: int, steps: Sequence[Step]) -> None:
    """Store the steps, and answer what their rater has rated before. Unless named, that is the last one."""
    named, reuses = db.execute("SELECT rater, reuses FROM draws WHERE id = ?", [draw]).fetchone()
    rater, first = ratings.last_person(db) if named is None else named, last_id(db, "steps") + 1
    db.executemany(
        "INSERT INTO steps VALUES (NULL, ?, ?, 0, ?, ?, 1)",
        [(draw, step.block, rater, reuses and named is None) for step in steps],
    )
    db.executemany(
        """INSERT INTO requests SELECT NULL, ?, ?, id, scores, ?,
        failed AND id NOT IN (SELECT row FROM retries), NULL, NULL, NULL FROM rows WHERE id = ?""",
        [
            (number, drawn.model, drawn.bet, drawn.row)
            for number, step in enumerate(steps, first)
            for drawn in step.rows
        ],
    )
    give_views(db, first, reuses)
    repeating = db.execute("SELECT id FROM steps WHERE id >= ? AND NOT fresh", [first])
    reuse.update_labels(db, [step for (step,) in repeating])


def _newly_wanted(db: sqlite3.Connection, first_step: int, rater: str | None) -> list[int]:
    """The rows to rate for the steps from this one on, less the views that earlier steps wait for."""
    query = f"""SELECT step, view, steps.rater {reuse.WAITING}
        AND view IN (SELECT view FROM requests WHERE step >= ?)"""
    waiting = db.execute(query, [first_step]).fetchall()
    # A named rater cannot count on what is out with somebody else.
    out = {
        view for step, view, whose in waiting if step < first_step and (not rater or whose in (None, rater))
    }
    wanted = {view for step, view, _ in waiting if step >= first_step} - out
    steps = reuse.waiting_steps(db) if rater else {step for step, *_ in waiting}
    return [need.row for need in reuse.to_rate(db, steps, rater) if need.view in wanted]


class Ledger:
    """An experiment's logic over its store. Rows are known by their ids, which count from 1."""

    def __init__(self, store: ExperimentStore) -> None:
        self.store = store
        with store.reading() as db:
            self.settings = Settings.from_json(db.execute("SELECT json FROM settings").fetchone()[0])
        self._memory = Memory(self.settings, store.rollbacks)

    @classmethod
    def create(cls, settings: Settings, path: Path | None = None) -> "Ledger":
        return cls(ExperimentStore.create(path, settings.to_json()))

    def snapshot(self, db: sqlite3.Connection) -> Snapshot:
        if self._memory.rollbacks != self.store.rollbacks:
            self._memory = Memory(self.settings, self.store.rollbacks)
        return Snapshot(db, self.settings, self._memory)

    @contextmanager
    def _event(self, changes_evidence: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. If it changes anything, it is logged with how far each table had then grown.

        One that `changes_evidence` also records any change of verdict.
        """
        with self.store.writing() as db:
            before = Lengths.of(db)
            yield db
            if (after := Lengths.of(db)) == before:
                return
            db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", [_now(), *after])
            if after.retries > before.retries:
                reuse.update_labels(db, give_views_to_retries(db, before.retries))
            if changes_evidence:
                self._record_verdicts(self.snapshot(db))

    def _record_verdicts(self, now: Snapshot) -> None:
        latest = dict(now.db.execute("SELECT model, verdict FROM verdicts ORDER BY id"))
        for arm in range(1, len(self.settings.arms)):
            found = Assessment(now, arm)
            if found.effect.verdict != latest.get(arm, "inconclusive"):
                n_labeled = int(labeled_items(found.steps, self.settings.paired).sum())
                record = [_now(), found.effect.verdict, n_labeled, arm]
                now.db.execute("INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?)", record)

    def add(self, rows: traffic.Delivery) -> int:
        with self._event() as db:
            return traffic.insert(db, rows, self.settings)

    def _worth_labeling(self, now: Snapshot) -> list[int]:
        """The baseline, and the candidates whose labels could still matter.

        One candidate alone is labeled for as long as the user asks, unless its test can never say so.
        """
        several = bool(self.settings.other_candidates)
        if not several and self.settings.alternative == "two-sided":
            return now.in_play
        candidates = [Assessment(now, arm) for arm in now.in_play[1:]]
        return [0, *(one.arm for one in candidates if not (one.beaten if several else one.far_behind))]

    def request(self, n_steps: int, rater: str | None = None, reuses: bool = True) -> list[int]:
        """Draw at most `n_steps` steps for a `rater`, if known. Returns the rows that newly need rating."""
        with self._event() as db:
            now = self.snapshot(db)
            models = self._worth_labeling(now)
            if len(models) == 1:
                notes.warning("Drew nothing: no candidate can pass any more. See llmeval ab status.")
                return []
            if models != now.in_play:
                _log_draw(now, n_steps, models, rater, reuses)
                if self.settings.paired:  # Items need wait for the dropped candidate no longer.
                    traffic.pair_up(db, models, None)
                now = self.snapshot(db)
            if not now.steps_left:
                notes.warning(
                    f"Drew nothing: all {self.settings.max_labels:,} planned labels were requested."
                )
            if not (wanted := int(min(n_steps, now.steps_left, now.blocks_ready))):
                return []
            if self.settings.mean_over == "units" and not now.draws_users:
                raise InputError(
                    f"{self.settings.mean_asked_for}, but no column of the rows tells users apart yet. "
                    "Nothing was drawn. Add rows that do, or start an experiment with --mean-over items."
                )
            steps = (draw_users if now.draws_users else draw_blocks)(now, models, wanted)
            first = last_id(db, "steps") + 1
            _store_steps(db, _log_draw(now, n_steps, models, rater, reuses), steps)
            if db.execute("SELECT 1 FROM requests WHERE step >= ? AND label NOTNULL", [first]).fetchone():
                self._record_verdicts(self.snapshot(db))
            return _newly_wanted(db, first, rater)

    def n_steps(self) -> int:
        """How many steps were drawn, with those that were written off."""
        with self.store.reading() as db:
            return last_id(db, "steps")

    def pending(self, rater: str | None = None) -> list[tuple[int, int]]:
        """The step and row of each view that is wanted from a `rater` or from anyone, in the order drawn."""
        with self.store.reading() as db:
            wanted = [(need.step, need.row) for need in reuse.to_rate(db, reuse.waiting_steps(db), rater)]
            if wanted or rater is None or (row := reuse.could_answer_at_once(db, rater)) is None:
                return wanted
            # Steps wait for someone else, though this rater knows their views. One rating makes them theirs.
            return db.execute("SELECT step, row FROM requests WHERE row = ?", [row]).fetchall()

    def take_turn(self, rater: str) -> None:
        """Note that this rater is at work, if their earlier ratings answer a step that waits for another."""
        with self.store.reading() as db:
            matters = reuse.could_answer_at_once(db, rater) is not None
        if matters:
            with self._event(changes_evidence=True) as db:
                reuse.append(db, [Entry(0, None, "turn", rater)])

    def view_of(self, row: int) -> int:
        """The view of a request that can be answered. Any other row is refused."""
        query = """SELECT view FROM requests JOIN steps ON steps.id = step
            WHERE NOT written_off AND NOT failed AND row = ?"""
        with self.store.reading() as db:
            if not (found := db.execute(query, [row]).fetchone()):
                raise InputError(f"No request has the id {row}. Take the id from the list of open requests.")
            return int(found[0])

    def label(self, given: Sequence[Entry], answering: bool = True, revert: bool = False) -> Counter[Fate]:
        with self._event(changes_evidence=answering) as db:
            news, fates = ratings.news_among(db, given, answering, revert)
            reuse.append(db, news)
            return fates

    def skip(self, row: int, rater: str, comment: str = "") -> None:
        with self._event(changes_evidence=True) as db:
            view = self.view_of(row)
            if not ratings.has_skipped(ratings.logs_of(db, [view])[view], rater):
                reuse.append(db, [Entry(row, None, "skip", rater, comment)])

    def last_rated_row(self, rater: str) -> int | None:
        with self.store.reading() as db:
            return ratings.last_rated_row(db, rater)

    def undo(self, rater: str) -> int | None:
        with self._event(changes_evidence=True) as db:
            if (row := ratings.last_rated_row(db, rater)) is not None:
                reuse.append(db, [Entry(row, None, "undo", rater)])
            return row

    def write_off(self, rows: Collection[int] | None) -> int:
        """Drop steps that no rater touched: those of `rows`, or else each draw's tail. Counts their rows."""
        with self._event(changes_evidence=True) as db:
            now = self.snapshot(db)
            lost = now.steps[steps_to_write_off(now, rows)]
            reuse.append(db, [Entry(row, None, "write-off") for row in lost.rows[:, 0].tolist()])
            return int(lost.waiting.sum())

    def replay(self) -> "Ledger":
        """A new experiment in memory, made by applying this one's events again and drawing afresh."""
        again, done = Ledger.create(self.settings), Lengths()
        with self.store.reading() as db:
            events = db.execute(f"SELECT {', '.join(Lengths._fields)} FROM events ORDER BY id").fetchall()
            for event in map(Lengths._make, events):
                if (event.rows, event.retries) != (done.rows, done.retries):
                    with again._event() as copy:
                        traffic.copy_rows(db, copy, event.rows, event.retries, self.settings)
                if event.draws > done.draws:
                    query = "SELECT asked, rater, reuses FROM draws WHERE id = ?"
                    asked, rater, reuses = db.execute(query, [event.draws]).fetchone()
                    if asked is None:
                        with again._event() as copy:
                            copy_draw(db, copy, event.draws)
                    else:
                        again.request(asked, rater, reuses)
                query = f"SELECT {ENTRY_COLUMNS} FROM labels WHERE id > ? AND id <= ? ORDER BY id"
                if entries := list(map(Entry._make, db.execute(query, (done.labels, event.labels)))):
                    with again._event(changes_evidence=True) as copy:
                        reuse.append(copy, entries)
                done = event
        return again
