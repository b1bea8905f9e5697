"""Who gave a row which label. A request's label is the mean of its raters' present ratings."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

# "overrule" is a correction of every rater's rating. "undo" takes back the rater's last entry on the row.
Kind = Literal["answer", "correction", "overrule", "skip", "undo", "write-off", "unrequested"]
_RATINGS = ("answer", "correction", "overrule")


class Entry(NamedTuple):
    """A line of the table `labels`."""

    row: int
    label: float | None
    kind: Kind
    rater: str
    comment: str = ""


class Rating(NamedTuple):
    """A label as it is handed in. `named` is False where a sheet's file stands in for its rater."""

    row: int
    label: float
    rater: str = ""
    named: bool = True
    comment: str = ""


def _without_undone(entries: Iterable[Entry]) -> list[Entry]:
    standing: list[Entry] = []
    for entry in entries:
        if entry.kind != "undo":
            standing.append(entry)
            continue
        del standing[max(place for place, it in enumerate(standing) if _can_undo(it, entry.rater))]
    return standing


def _can_undo(entry: Entry, rater: str) -> bool:
    return entry.rater == rater and entry.kind in (*_RATINGS, "skip")


def entries_of(db: sqlite3.Connection, rows: Iterable[int]) -> dict[int, list[Entry]]:
    """Each row's entries that were not undone, the latest last."""
    query = """SELECT row, label, kind, rater, comment FROM labels
        WHERE row IN (SELECT value FROM json_each(?)) ORDER BY id"""
    found = defaultdict(list)
    for entry in map(Entry._make, db.execute(query, [json.dumps(list(rows))])):
        found[entry.row].append(entry)
    return defaultdict(list, {row: _without_undone(entries) for row, entries in found.items()})


def has_skipped(entries: Iterable[Entry], rater: str | None) -> bool:
    return any(it.kind == "skip" and it.rater == rater for it in entries)


def _present(entries: Iterable[Entry]) -> dict[str, float]:
    ratings: dict[str, float] = {}
    for entry in entries:
        if entry.kind in _RATINGS and entry.label is not None:
            ratings = ({} if entry.kind == "overrule" else ratings) | {entry.rater: entry.label}
    return ratings


def append(db: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    """Log the entries, and bring their requests up to date."""
    db.executemany("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?)", entries)
    db.executemany(
        "UPDATE steps SET written_off = 1 WHERE id = (SELECT step FROM requests WHERE row = ?)",
        [(it.row,) for it in entries if it.kind == "write-off"],
    )
    updates = []
    for row, own in entries_of(db, {it.row for it in entries if it.kind != "unrequested"}).items():
        present, first = _present(own), _present(it for it in own if it.kind == "answer")
        updates.append((*(fmean(it.values()) if it else None for it in (present, first)), row))
    db.executemany("UPDATE requests SET label = ?, uncorrected = ? WHERE row = ?", updates)


def record(
    db: sqlite3.Connection, ratings: Sequence[Rating], answering: bool, revert: bool, overrule: bool
) -> Counter[str]:
    """Log the ratings that are news, and count all by `Kind`, or as "second", "repeat" or "outdated".

    Only a rating that is `answering` a request ever counts. An outdated one is what its rater gave before a
    correction, and is passed over unless `revert`.
    """
    rows = [it.row for it in ratings]
    query = """SELECT row FROM requests JOIN steps ON steps.id = step
        WHERE row IN (SELECT value FROM json_each(?)) AND NOT failed AND NOT written_off"""
    requested = {row for (row,) in db.execute(query, [json.dumps(rows)])} if answering else set()
    logs, kinds, news = entries_of(db, rows), Counter[str](), []
    for row, label, rater, named, comment in ratings:
        rated = [it for it in logs[row] if it.kind in _RATINGS]
        present = _present(rated)
        kind: Kind
        if row not in requested:
            kind = "unrequested"
            earlier = [it.label for it in [it for it in logs[row] if it.kind == kind] or rated]
            same = earlier[-1:] == [label]
        elif overrule and rated:
            kind, earlier, same = "overrule", [], set(present.values()) == {label}
        else:
            # A file that repeats what came without a rater's name is taken to be the source of that.
            if not named and any((it.rater, it.label) == ("", label) for it in rated):
                rater = rater if rater in present else ""
            earlier = [it.label for it in rated if it.rater == rater]
            kind, same = "correction" if earlier else "answer", present.get(rater) == label
        if same or (label in earlier and not revert):
            kinds["repeat" if same else "outdated"] += 1
            continue
        kinds["second" if kind == "answer" and present and not named else kind] += 1
        news.append(Entry(row, label, kind, rater, comment))
        logs[row].append(news[-1])
    append(db, news)
    return kinds


def last_of(db: sqlite3.Connection, rater: str) -> int | None:
    """The row of the rater's last rating or skip that still stands."""
    undone: Counter[int] = Counter()
    query = "SELECT row, label, kind, rater, comment FROM labels WHERE rater = ? ORDER BY id DESC"
    for entry in map(Entry._make, db.execute(query, [rater])):
        if _can_undo(entry, rater) and not undone[entry.row]:
            return entry.row
        undone[entry.row] += (entry.kind == "undo") - _can_undo(entry, rater)
    return None
