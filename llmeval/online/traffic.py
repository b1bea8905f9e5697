"""Store rows as they arrive, each once."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.online.assignment import check_assignment
from llmeval.online.row_keys import store_keys
from llmeval.online.settings import Settings
from llmeval.online.tables import last_id
from llmeval.scores.directions import FAILURE_RATE
from llmeval.scores.schema import USER_COLUMNS, VERSION, folded
from llmeval.scores.transcripts import attached_columns, comparable_text
from llmeval.text import counted

SPLIT = "candidate_share"
DETAIL = "(SELECT atom FROM json_each(details) WHERE key = ?)"  # SQL for one of a row's other columns
# SQL for the rows, each with its response if that came at a second try.
STORED = """(SELECT rows.id, item, model, task, split, coalesce(retries.scores, rows.scores) AS scores,
    coalesce(retries.details, rows.details) AS details, failed AND row IS NULL AS failed
    FROM rows LEFT JOIN retries ON row = rows.id)"""
LARGEST_NUMBER = 1e150  # The square of a much larger score or measure would overflow.
_NAN = np.array(np.nan, "<f8").tobytes()
# The score of a row that came without the judge's column: a NaN whose bits tell it from an empty cell's.
NOT_RUN = np.uint64(0x7FF8_0000_0000_0001).view(np.float64)
# Other columns, such as the time of an export, may differ between two deliveries of a row.
_COMPARED = ("prompt", "question", "question_hash", "response")
_SHORTEST_GROUP = 5  # A shorter run of one model at either end of a delivery may well be chance.
_USER_NAMES = ("cluster", *USER_COLUMNS)
_ROWS_TO_TELL = 1000  # If so many rows have one value for each model, it names an account and not a user.
_FEWEST_TO_CHECK = 10  # No order of fewer rows is surprising enough to refuse.

# item, model, task, split, scores, details, unit, failed
Record = tuple[str, int, str, str, bytes, str, str, bool]

notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class Delivery:
    """Rows in order of arrival. `model` is the place among `Settings.arms`."""

    item: Sequence[str]
    model: Ints
    judges: Sequence[str]
    scores: Floats
    task: Sequence[str] | None = None
    split: Sequence[str] | None = None
    details: Sequence[str] | None = None  # The other columns, as JSON objects.
    columns: Collection[str] | None = None  # The names of those, if the sender has them at hand.
    users: Mapping[str, Sequence[str]] = field(default_factory=dict)  # The `user_columns`; "" if blank.
    failed: Sequence[bool] | None = None
    numbered: bool = False  # Whether the sender knows the rows by their places here, unlike those of files.


class _RowError(InputError):
    """A row is refused for one of its columns. `key` is the start of its `Record`."""

    def __init__(self, key: tuple[object, ...], column: str, message: str) -> None:
        super().__init__(message)
        self.key, self.column = key, column


def models_in_play(db: sqlite3.Connection, settings: Settings) -> list[int]:
    """The baseline, and the candidates that have not been dropped."""
    latest = db.execute("SELECT models FROM draws ORDER BY id DESC LIMIT 1").fetchone()
    return list(json.loads(latest[0]) if latest else range(len(settings.arms)))


def judge_names(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM judges ORDER BY id")]


def unpack_scores(blobs: Sequence[bytes], n_judges: int) -> Floats:
    """The scores by row and judge. A judge that came later than a row has NaN for it."""
    packed = b"".join(blobs)
    if len(packed) < 8 * n_judges * len(blobs):
        packed = b"".join([blob + _NAN * (n_judges - len(blob) // 8) for blob in blobs])
    return np.frombuffer(packed, "<f8").reshape(len(blobs), n_judges)


def _arrival_order(rows: Delivery) -> Ints:
    """The order in which to store split traffic: as given, but interleaved if it was sorted by model."""
    order = np.arange(len(rows.model))
    splits = np.unique(rows.split, return_inverse=True)[1] if rows.split is not None else np.zeros_like(order)
    for positions in np.split(np.argsort(splits, kind="stable"), np.bincount(splits).cumsum()[:-1]):
        changes = np.flatnonzero(np.diff(rows.model[positions])) + 1
        sizes = np.diff(changes, prepend=0, append=len(positions))
        if 1 < len(sizes) == len(np.unique(rows.model[positions])) and sizes.min() >= _SHORTEST_GROUP:
            progress = [(np.arange(size) + 0.5) / size for size in sizes]
            order[positions] = positions[np.argsort(np.concatenate(progress), kind="stable")]
    if (np.diff(order) < 0).any():
        notes.info("The rows are grouped by model, so they count as one period with a steady split.")
    return order


def _deliver_again(db: sqlite3.Connection, records: list[Record], models: Sequence[str]) -> None:
    """Keep the responses of requests that had failed, and refuse any row that contradicts a stored one."""
    judges, late = judge_names(db), 0
    query = (
        f"SELECT split, scores, details, failed, id FROM {STORED} WHERE item = ? AND model = ? AND task = ?"
    )
    for record in records:
        item, model, task, split, scores, details, _, failed = record
        *stored, had_failed, row = db.execute(query, (item, model, task)).fetchone()
        if failed or stored == [split, scores, details]:
            continue
        if had_failed:
            _store_retries(db, [(row, scores, details)])
            continue
        # Scores that went through a text file may have lost their last digits.
        both = unpack_scores([stored[1], scores], len(judges))
        same = np.isclose(both[0], both[1], rtol=1e-9, atol=0) | np.isnan(both).any(axis=0)
        late += bool((np.isnan(both[0]) & ~np.isnan(both[1])).any())
        old, new = json.loads(stored[2]), json.loads(details)
        both_have = (name for name in old if old[name] is not None and new.get(name) is not None)
        changed = {name for name in both_have if old[name] != new[name]}
        if "sample" in changed:
            raise _RowError(
                record,
                "sample",
                f"Item {item!r} has several samples of model {models[model]!r}, and an experiment takes one "
                "response from each, so nothing was added. Keep one, or give each an item id of its own.",
            )
        columns = [name for name, agrees in zip(judges, same, strict=True) if not agrees]
        if stored[0] != split:
            columns.append(SPLIT)
        columns += [name for name in _COMPARED if name in changed]
        columns += [
            name
            for name in attached_columns(changed)
            if comparable_text(name, old[name]) != comparable_text(name, new[name])
        ]
        if columns:
            raise _RowError(
                record,
                columns[0],
                f"Item {item!r} of model {models[model]!r} conflicts in {columns[0]!r} with the row already "
                "stored, so nothing was added. Remove that row, or give each request an item id of its own.",
            )
    if late:
        notes.warning(
            f"Passed over the new scores of {counted(late, 'row')} already stored without them. A row keeps "
            "the scores that it first came with, so add rows once they are judged."
        )


def _store_retries(db: sqlite3.Connection, retries: Sequence[tuple[int, bytes, str]]) -> None:
    db.executemany("INSERT INTO retries VALUES (NULL, ?, ?, ?)", retries)
    db.executemany("UPDATE requests SET failed = 0 WHERE row = ?", [retry[:1] for retry in retries])


def user_columns(names: Iterable[str]) -> list[str]:
    """The columns that may name the user to whom a row was served, the likeliest first."""
    found = [name for name in names if folded(name) in _USER_NAMES]
    return sorted(found, key=lambda name: _USER_NAMES.index(folded(name)))


def adopt_user_column(db: sqlite3.Connection, users: Mapping[str, Collection[str]], n_models: int) -> str:
    """Record the first of these `user_columns` that tells users apart, and return it; or "" if none does.

    It says whom the mean is over, and so never changes. The independent unit may be wider. `users` are the
    values of rows that are about to be stored, "" where blank.
    """
    first = db.execute("SELECT details FROM rows WHERE id = 1").fetchone()
    passed_over = {
        name for name, cell in json.loads(first[0] if first else "{}").items() if cell not in (None, "")
    }
    for name, values in users.items():
        may_be_account = name != "cluster" and (len(values) >= _ROWS_TO_TELL or name in passed_over)
        if len(set(values) - {""}) > (n_models if may_be_account else 0):
            db.execute("UPDATE settings SET unit = ?", [name])
            return name
    return ""


def _users(db: sqlite3.Connection, rows: Delivery, settings: Settings) -> Iterable[str]:
    """Each row's user, or "" if unknown. The first rows that name users decide which column does."""
    (column,) = db.execute("SELECT unit FROM settings").fetchone()
    if not column and rows.users:
        column = adopt_user_column(db, rows.users, len(settings.arms))
    if not column:
        if settings.mean_over == "units" and not rows.users:
            raise InputError(
                f"{settings.mean_asked_for}, but the rows name no users. Nothing was added. Give a column "
                f"{settings.columns.get('cluster', 'user_id')!r}, or start an experiment with --mean-over "
                "items."
            )
        return repeat("")
    written = settings.columns.get(column, column)
    if column not in rows.users:
        raise InputError(
            f"Earlier rows had a column {written!r}, which names their user. Nothing was added. Give it here "
            "too, empty where the user is unknown."
        )
    # Once blocks were drawn, requests go on being drawn one by one, whoever sent them.
    if settings.mean_over == "items" and not last_id(db, "blocks"):
        alone = (user in ("", item) for user, item in zip(rows.users[column], rows.item, strict=True))
        if not all(alone):
            raise InputError(
                f"{settings.mean_asked_for}, but the column {written!r} names users, and an experiment with "
                "users can only measure the mean over users. Nothing was added. For that mean, start an "
                "experiment with --mean-over units, and add the rows there. For the mean over items, run "
                "`llmeval compare` on the log."
            )
    return rows.users[column]


def _require_same_ids(db: sqlite3.Connection, rows: Delivery) -> None:
    first = db.execute("SELECT task != '' FROM rows WHERE id = 1").fetchone()
    if first and first[0] != (rows.task is not None):
        had, remedy = ("a", "Add it") if first[0] else ("no", "Remove it")
        raise InputError(f"Earlier rows had {had} column 'task', which is part of a row's id. {remedy} here.")


def _require_measures(db: sqlite3.Connection, after: int, settings: Settings) -> None:
    query = f"""SELECT item, model, task FROM (SELECT *, {DETAIL} AS measure FROM rows WHERE id > ?)
        WHERE NOT iif(measure IS NULL, failed, measure BETWEEN -{LARGEST_NUMBER} AND {LARGEST_NUMBER})"""
    for metric in sorted({check.metric for check in settings.checks} - {FAILURE_RATE}):
        if lacking := db.execute(query, [metric, after]).fetchone():
            raise _RowError(
                lacking,
                metric,
                f"Item {lacking[0]!r} of model {settings.arms[lacking[1]]!r} has no number in the column "
                f"{metric!r}, which a guardrail checks. Nothing was added. Give it on every answered row.",
            )
    for name in sorted({check.by for check in settings.checks if check.by}):
        value, names = ("nullif(task, '')", []) if name == "task" else (DETAIL, [name])
        query = f"SELECT item, model, task FROM rows WHERE id > ? AND {value} IS NULL"
        if lacking := db.execute(query, [after, *names]).fetchone():
            raise _RowError(
                lacking,
                name,
                f"Item {lacking[0]!r} has no value in the column {name!r}, by which a guardrail slices the "
                "traffic. Nothing was added. Give it on every row.",
            )


def _require_one_version(db: sqlite3.Connection, after: int, settings: Settings) -> None:
    """A guardrail would take a change of its scorer for a change of the model."""
    measured = f"SELECT item, model, task, {DETAIL} AS version FROM rows WHERE {DETAIL} NOTNULL"
    for metric in sorted({check.metric for check in settings.checks} - {FAILURE_RATE}):
        column = metric + VERSION
        if not (first := db.execute(f"{measured} ORDER BY id LIMIT 1", [column, metric]).fetchone()):
            continue
        query = f"{measured} AND id > ? AND version IS NOT ?"
        if other := db.execute(query, [column, metric, after, first[3]]).fetchone():
            was, now = ("none" if row[3] is None else repr(row[3]) for row in (first, other))
            raise _RowError(
                other[:3],
                column,
                f"Item {other[0]!r} has {now} in the column {column!r}, and the first row has {was}. The "
                f"guardrail on {metric} cannot compare scores of different versions, so nothing was added. "
                "Score these rows as the first were scored, or start a new experiment.",
            )


def insert(db: sqlite3.Connection, rows: Delivery, settings: Settings) -> int:
    """Store the rows that are new, and count them. The response to a request that had failed is new too."""
    _require_same_ids(db, rows)
    scored = [
        name for name, given in zip(rows.judges, rows.scores.T, strict=True) if not np.isnan(given).all()
    ]
    db.executemany("INSERT OR IGNORE INTO judges (name) VALUES (?)", [(name,) for name in scored])
    judges = judge_names(db)
    scores = np.full((len(rows.model), len(judges)), NOT_RUN, "<f8")
    for name, given in zip(rows.judges, rows.scores.T, strict=True):
        if name in judges:
            scores[:, judges.index(name)] = given
    blobs = scores.view(f"V{8 * len(judges)}").ravel().tolist() if judges else repeat(b"")
    columns = (rows.task or repeat(""), rows.split or repeat(""), blobs, rows.details or repeat("{}"))
    marks = (_users(db, rows, settings), rows.failed or repeat(False))
    delivered: list[Record] = list(zip(rows.item, rows.model.tolist(), *columns, *marks, strict=False))
    records = delivered
    if not settings.paired and len(records) > _SHORTEST_GROUP:
        records = [records[position] for position in _arrival_order(rows).tolist()]
    if settings.failures == "ignore":
        records = [record for record in records if not record[-1]]
    before, retried = last_id(db, "rows"), last_id(db, "retries")
    db.executemany("INSERT OR IGNORE INTO rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", records)
    n_new = last_id(db, "rows") - before
    try:
        if n_new < len(records):
            _deliver_again(db, records, settings.arms)
        _require_measures(db, before, settings)
        _require_one_version(db, before, settings)
    except _RowError as error:
        places = (
            number for number, record in enumerate(delivered, 1) if record[: len(error.key)] == error.key
        )
        where = f"Row {next(places)}, field {error.column!r}: " if rows.numbered else ""
        raise InputError(f"{where}{error}") from None
    _count_in(db, before, settings)
    store_keys(db, before, retried, rows.columns if rows.details else ())
    if not settings.paired and n_new >= _FEWEST_TO_CHECK:
        # Only a user's first row in the delivery is a fresh assignment.
        query = """SELECT min(id), model > 0, task, split, scores FROM rows WHERE id > ?
            GROUP BY iif(unit = '', id, unit) ORDER BY 1"""
        _, model, task, split, stored = zip(*db.execute(query, [before]), strict=True)
        by_judge = dict(zip(judges, unpack_scores(stored, len(judges)).T, strict=True))
        check_assignment(np.array(model), np.array(task), np.array(split), by_judge)
    return n_new + last_id(db, "retries") - retried


def _count_in(db: sqlite3.Connection, after: int, settings: Settings) -> None:
    db.execute(
        """INSERT INTO tallies SELECT model, split, count(*), 0 FROM rows WHERE id > ? GROUP BY model, split
        ON CONFLICT (model, split) DO UPDATE SET n = n + excluded.n""",
        [after],
    )
    if settings.paired:
        pair_up(db, models_in_play(db, settings), after)


def pair_up(db: sqlite3.Connection, models: Sequence[int], after: int | None) -> None:
    """Record the items that all `models` have answered, among the rows `after` an id, or else all."""
    among = ", ".join(map(str, models))
    left_over = "AND base.id NOT IN (SELECT baseline FROM pairs)" if after is None else ""
    db.execute(
        f"""INSERT INTO pairs SELECT NULL, base.id FROM rows new
        CROSS JOIN rows base ON base.item = new.item AND base.model = 0 AND base.task = new.task
        WHERE new.id > ? AND +new.model IN ({among}) AND base.id <= new.id {left_over} AND {len(models)} = (
            SELECT count(*) FROM rows old
            WHERE old.item = new.item AND old.model IN ({among}) AND old.task = new.task
                AND +old.id <= new.id
        ) ORDER BY new.id""",
        [after or 0],
    )


def copy_rows(
    source: sqlite3.Connection, target: sqlite3.Connection, n_rows: int, n_retries: int, settings: Settings
) -> None:
    """Bring the target's rows and retries up to these lengths."""
    before, between = last_id(target, "rows"), "WHERE id > ? AND id <= ? ORDER BY id"
    rows = source.execute(f"SELECT * FROM rows {between}", (before, n_rows)).fetchall()
    query, retried = f"SELECT row, scores, details FROM retries {between}", last_id(target, "retries")
    retries = source.execute(query, (retried, n_retries)).fetchall()
    target.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    _store_retries(target, retries)
    n_judges = len(rows[-1][5] if rows else retries[-1][1]) // 8
    judges = source.execute("SELECT * FROM judges WHERE id <= ?", [n_judges])
    target.executemany("INSERT OR IGNORE INTO judges VALUES (?, ?)", judges)
    if any(unit for *_, unit, _ in rows):
        target.execute("UPDATE settings SET unit = ?", source.execute("SELECT unit FROM settings").fetchone())
    _count_in(target, before, settings)
    store_keys(target, before, retried)
