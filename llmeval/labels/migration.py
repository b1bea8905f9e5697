"""Read the SQLite file in which earlier releases kept a table's ratings, beside that table.

The file is never changed. What comes from it depends on nothing else, so converting it twice, or on two
branches, gives equal records, which count once.
"""

import json
import math
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from llmeval.errors import InputError
from llmeval.labels.criteria import Facts
from llmeval.labels.rating import UNNAMED, Rating
from llmeval.scores.formats.files import RUN_TABLE
from llmeval.scores.schema import folded

_FILE_NAME = "ratings.sqlite"
_FORMAT_VERSION = 1
# An earlier release holds the file only while it inserts, which takes seconds for a million ratings.
_WAIT_SECONDS = 60
# For each criterion, only the last session of the labeling page counted.
LAST_SESSIONS = (
    "SELECT id, settings, rows FROM sessions WHERE id IN (SELECT max(id) FROM sessions GROUP BY criterion)"
)
_SHEET_NAME = re.compile(r"(?i).+\.(csv|tsv|tab|txt|json|jsonl|ndjson|parquet|pq|xlsx|xlsm)(\.gz)?")


def old_store_of(table: Path) -> Path:
    """Where the store of this file or folder lies, if it has one."""
    file = table.expanduser().resolve()
    if (file / RUN_TABLE).is_file():
        return file / _FILE_NAME
    return file.with_name(_FILE_NAME if file.name == RUN_TABLE else f"{file.name or '_'}.{_FILE_NAME}")


def old_ratings(store: Path, origin: str) -> list[Rating]:
    """The store's ratings, oldest first. Those for a single row get the table's `origin`."""
    with reading(store) as db:
        query = (
            "SELECT view, criterion, rater, value, comment, adjudicated, withdrawn, show, row, given, merged "
            "FROM ratings ORDER BY id"
        )
        lines = db.execute(query).fetchall() if has_table(db, "ratings") else []
    ratings, clock = [], -math.inf
    for view, criterion, rater, value, comment, final, withdrawn, show, row, given, merged in lines:
        # The order of the lines was what counted, also where the clock was set back.
        clock = max(given, clock + 1e-6)
        if not withdrawn:
            rating = Rating(int(view, 16), criterion, rater, value, comment, bool(final), False, show)
            alone = int(row, 16)
            ratings.append(
                rating._replace(row=alone, given=clock, merged=bool(merged), origin=origin if alone else "")
            )
    return _without_sheet_names(ratings)


def old_criteria(store: Path) -> dict[str, Facts]:
    """What the labeling page asked, by criterion."""
    with reading(store) as db:
        sessions = db.execute(LAST_SESSIONS).fetchall() if has_table(db, "sessions") else []
    further, found = dict[str, Facts](), dict[str, Facts]()
    for settings in (json.loads(text) for _, text, _ in sessions):
        scales = {folded(one["name"]): [one["low"], one["high"]] for one in settings["criteria"]}
        further |= {name: Facts(ask="", bounds=scale) for name, scale in scales.items()}
        options, name = settings["options"], next(iter(scales))
        found[name] = Facts(ask=options.get("ask") or "", bounds=scales[name])
        if "higher_is_better" in options:
            found[name]["lower_is_better"] = not options["higher_is_better"]
    return further | found


def _without_sheet_names(ratings: Sequence[Rating]) -> list[Rating]:
    """The ratings, in which a sheet's file name no longer stands for a rater.

    Sheets that rated the same views keep their names, since a label is the mean of them all.
    """
    of_sheets = {
        (rating.rater, rating._replace(rater=UNNAMED).subject)
        for rating in ratings
        if rating.merged and _SHEET_NAME.fullmatch(rating.rater)
    }
    counts = Counter(subject for _, subject in of_sheets)
    overlapping = {name for name, subject in of_sheets if counts[subject] > 1}
    unnamed = {name for name, _ in of_sheets} - overlapping
    return [rating._replace(rater=UNNAMED) if rating.rater in unnamed else rating for rating in ratings]


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone() is not None


@contextmanager
def reading(store: Path) -> Iterator[sqlite3.Connection]:
    # Not "ro": after a writer was killed, the next reader rolls its journal back.
    address = f"{store.as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)) as db:
            db.execute("BEGIN")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > _FORMAT_VERSION:
                raise InputError(f"{store} was written by a later version. Upgrade llmeval to read it.")
            if not version and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise InputError(f"{store} is not a store of ratings. Move it elsewhere.")
            yield db
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot read the ratings in {store}: {error}. Check its permissions, or restore it from a copy."
        ) from None
