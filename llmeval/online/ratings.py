"""The log of what raters did, read as the project's ratings. A rating is of a view, and not of one row."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from llmeval.errors import InputError
from llmeval.labels.rating import UNNAMED, Rating, consensus

CRITERION = "label"
# An "overrule" is an adjudication. An "undo" takes back the rater's last entry on the view. With a "turn", a
# rater takes up the waiting steps without rating anything.
Kind = Literal["answer", "correction", "overrule", "skip", "undo", "write-off", "unrequested", "turn"]
RATED = ("answer", "correction", "overrule")
# What became of a label that was handed in, beside the `Kind` under which it may have been logged.
Fate = Kind | Literal["second", "after final", "confirmed", "repeat", "outdated"]


class Entry(NamedTuple):
    """A line of the table `labels`. `named` is False where a sheet's file stands in for its rater."""

    row: int
    label: float | None
    kind: Kind = "answer"
    rater: str = UNNAMED
    comment: str = ""
    named: bool = True

    @property
    def person(self) -> str:
        """Who is taken to have given it. All files without a name are one person's."""
        return self.rater if self.named else UNNAMED

    def as_rating(self, view: int) -> Rating:
        return Rating(view, CRITERION, self.rater, self.label, self.comment, final=self.kind == "overrule")


ENTRY_COLUMNS = ", ".join(f"labels.{name}" for name in Entry._fields)


def insert(db: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    """Log the entries, each under its row's view if it is about that."""
    db.executemany(
        f"""INSERT INTO labels ({", ".join(Entry._fields)}, view) VALUES (?1, ?2, ?3, ?4, ?5, ?6,
        (SELECT view FROM requests WHERE row = ?1 AND ?3 NOT IN ('write-off', 'unrequested', 'turn')))""",
        entries,
    )


def numbered_logs(db: sqlite3.Connection, views: Iterable[int]) -> dict[int, dict[int, Entry]]:
    """Each view's ratings and skips that were not undone, by their ids, the latest last."""
    query = f"""SELECT view, id, {ENTRY_COLUMNS} FROM labels
        WHERE view IN (SELECT value FROM json_each(?)) ORDER BY id"""
    logs: dict[int, dict[int, Entry]] = defaultdict(dict)
    for view, number, *fields in db.execute(query, [json.dumps(list(views))]):
        entry, log = Entry(*fields), logs[view]
        if entry.kind == "undo":
            del log[max(earlier for earlier in log if log[earlier].rater == entry.rater)]
        else:
            log[number] = entry
    return logs


def logs_of(db: sqlite3.Connection, views: Iterable[int]) -> dict[int, list[Entry]]:
    """As `numbered_logs`, without the ids."""
    return defaultdict(list, {view: list(log.values()) for view, log in numbered_logs(db, views).items()})


def label_from(entries: Iterable[Entry]) -> float:
    """The consensus of one view's entries, or NaN if none gives a label."""
    return consensus(entry.as_rating(0) for entry in entries)


def has_skipped(log: Sequence[Entry], rater: str) -> bool:
    """Whether the rater's last word on a view is a skip."""
    return [entry.kind for entry in log if entry.rater == rater][-1:] == ["skip"]


def last_rated_row(db: sqlite3.Connection, rater: str) -> int | None:
    """The row of the rater's last rating or skip that was not undone."""
    undone: Counter[int] = Counter()
    query = "SELECT row, view, kind FROM labels WHERE rater = ? AND view IS NOT NULL ORDER BY id DESC"
    for row, view, kind in db.execute(query, [rater]):
        if kind != "undo" and not undone[view]:
            return int(row)
        undone[view] += 1 if kind == "undo" else -1
    return None


def last_person(db: sqlite3.Connection) -> str | None:
    """Who rated or skipped last, if anyone has."""
    query = f"""SELECT {ENTRY_COLUMNS} FROM labels
        WHERE kind NOT IN ('write-off', 'unrequested') ORDER BY id DESC LIMIT 1"""
    found = db.execute(query).fetchone()
    return Entry(*found).person if found else None


def news_among(
    db: sqlite3.Connection, given: Sequence[Entry], answering: bool, revert: bool
) -> tuple[list[Entry], Counter[Fate]]:
    """The entries to log for labels that were handed in, and how many met each fate.

    Only a label that is `answering` a request ever counts. An outdated one is what its rater gave before a
    correction, and is passed over unless `revert`.
    """
    rows = json.dumps([entry.row for entry in given])
    query = """SELECT row, view, label IS NULL FROM requests JOIN steps ON steps.id = step
        WHERE row IN (SELECT value FROM json_each(?)) AND NOT failed AND NOT written_off"""
    requests = db.execute(query, [rows]).fetchall() if answering else []
    view_of = {row: view for row, view, _ in requests}
    waiting = {row for row, _, lacks_label in requests if lacks_label}
    logs, aside = logs_of(db, view_of.values()), _given_aside(db, rows)
    news, fates = [], Counter[Fate]()
    for entry in _each_view_once(db, given, view_of):
        if entry.row in view_of:
            log = logs[view_of[entry.row]]
            entry, fate = _against_log(entry, log, revert)
            if fate == "repeat" and entry.row in waiting:  # It tells who is rating this step.
                fate = "confirmed"
        else:
            log, entry = aside[entry.row], entry._replace(kind="unrequested")
            fate = _against_earlier(entry.label, [earlier.label for earlier in log], revert) or "unrequested"
        fates[fate] += 1
        if fate not in ("repeat", "outdated"):
            news.append(entry)
            log.append(entry)
    return news, fates


def _given_aside(db: sqlite3.Connection, rows: str) -> dict[int, list[Entry]]:
    """Each row's unrequested labels or, if it has none, its ratings. `rows` is a JSON list."""
    query = f"SELECT {ENTRY_COLUMNS} FROM labels WHERE row IN (SELECT value FROM json_each(?)) ORDER BY id"
    unrequested, rated = defaultdict(list), defaultdict(list)
    for entry in map(Entry._make, db.execute(query, [rows])):
        if entry.kind == "unrequested":
            unrequested[entry.row].append(entry)
        elif entry.kind in RATED:
            rated[entry.row].append(entry)
    return defaultdict(list, rated | unrequested)


def _each_view_once(db: sqlite3.Connection, given: Sequence[Entry], view_of: dict[int, int]) -> list[Entry]:
    """The first label that each rater gives each view. Two that differ refuse them all."""
    first: dict[tuple[int, str, Kind], Entry] = {}
    for entry in given:
        other = first.setdefault((view_of.get(entry.row, entry.row), entry.rater, entry.kind), entry)
        if other.label != entry.label:
            query = "SELECT DISTINCT item FROM rows WHERE id IN (?, ?)"
            items = " and ".join(repr(item) for (item,) in db.execute(query, [other.row, entry.row]))
            raise InputError(
                f"One rater gives the same response conflicting labels, in item {items}, so no label was "
                "stored. Keep the right one, or name each sheet's rater."
            )
    return list(first.values())


def _against_earlier(label: float | None, earlier: Sequence[float | None], revert: bool) -> Fate | None:
    """Why a label is no news beside its rater's earlier ones, or None if it is news."""
    if earlier and earlier[-1] == label:
        return "repeat"
    return "outdated" if label in earlier and not revert else None


def _against_log(entry: Entry, log: Sequence[Entry], revert: bool) -> tuple[Entry, Fate]:
    """The entry as it would be logged after a view's earlier ones, and its fate."""
    finals = [earlier for earlier in log if earlier.kind == "overrule"]
    new_comment = bool(entry.comment) and all(earlier.comment != entry.comment for earlier in log)
    if entry.kind == "overrule":
        if label_from(log) != entry.label:
            return entry, "overrule" if any(earlier.kind in RATED for earlier in log) else "answer"
        return entry, "repeat" if finals and not new_comment else "confirmed"
    # A file that repeats what came without a rater's name is taken to be the source of that.
    new_file = not entry.named and all(earlier.rater != entry.rater for earlier in log)
    if new_file and any((earlier.rater, earlier.label) == (UNNAMED, entry.label) for earlier in log):
        entry = entry._replace(rater=UNNAMED)
    own = [earlier for earlier in log if earlier.rater == entry.rater]
    if any(earlier.kind in RATED for earlier in own):
        entry = entry._replace(kind="correction")
    if stale := _against_earlier(entry.label, [earlier.label for earlier in own], revert):
        return entry, "confirmed" if stale == "repeat" and new_comment else stale
    if finals:
        return entry, "after final"
    if entry.kind == "answer" and not entry.named and any(earlier.kind in RATED for earlier in log):
        return entry, "second"
    return entry, entry.kind
