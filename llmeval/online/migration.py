"""Bring an experiment of an older format up to date."""

import json
import sqlite3
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np

from llmeval.online import reuse
from llmeval.online.one_form import in_one_form, is_attached
from llmeval.online.ratings import numbered_logs
from llmeval.online.requests import give_views
from llmeval.online.row_keys import store_keys
from llmeval.online.tables import make_indexes, make_tables
from llmeval.online.traffic import adopt_user_column, user_columns

_FORMAT_1_TABLES = (
    *("settings", "judges", "rows", "pairs", "blocks", "bets", "requests", "labels", "events", "verdicts"),
)
# Format 1 had one candidate, no failed rows and no raters. Its draws are those without `asked`.
_COPIES = """
INSERT INTO settings SELECT json, NULL FROM old_settings;
INSERT INTO judges SELECT * FROM old_judges;
INSERT INTO tallies SELECT model, split, count(*), 0 FROM old_rows GROUP BY model, split;
INSERT INTO pairs SELECT id, baseline FROM old_pairs;
INSERT INTO requests
    SELECT request.id, bet.id, 1 - request.id % 2, row, scores, iif(request.id % 2, NULL, frozen), 0, label,
        first_label, NULL
    FROM old_requests request JOIN old_bets bet ON bet.id = (request.id + 1) / 2;
INSERT INTO labels SELECT *, '', '', 1, NULL FROM old_labels;
INSERT INTO verdicts SELECT *, 1 FROM old_verdicts
"""
_NEW_IN_FORMAT_3 = {
    "draws": ("rater TEXT", "reuses INTEGER NOT NULL DEFAULT 0"),
    "steps": ("rater TEXT", "presumed INTEGER NOT NULL DEFAULT 0", "fresh INTEGER NOT NULL DEFAULT 1"),
    "requests": ("view INTEGER",),
    "labels": ("named INTEGER NOT NULL DEFAULT 1", "view INTEGER"),
}


def convert(db: sqlite3.Connection, version: int) -> None:
    """Convert the tables of this older `version`, within the caller's transaction."""
    if version == 1:
        for table in _FORMAT_1_TABLES:
            db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        make_tables(db)
        _copy_format_1(db)
        for table in _FORMAT_1_TABLES:
            db.execute(f"DROP TABLE old_{table}")
    else:
        for table, columns in _NEW_IN_FORMAT_3.items():
            for column in columns:
                db.execute(f"ALTER TABLE {table} ADD COLUMN {column}")
    make_indexes(db)
    _give_one_form(db)
    store_keys(db, rows_before=0, retries_before=0)
    _rate_by_view(db)


def _give_one_form(db: sqlite3.Connection) -> None:
    """Transcripts and contexts used to be stored as any other column is."""
    for table, failed in (("rows", "failed"), ("retries", "0")):
        names = db.execute(f"SELECT DISTINCT key FROM {table}, json_each(details)")
        if any(is_attached(name) for (name,) in names.fetchall()):
            db.create_function("in_one_form", 2, _details_in_one_form)
            db.execute(f"UPDATE {table} SET details = in_one_form(details, {failed})")


def _details_in_one_form(details: str, failed: int) -> str:
    return json.dumps(in_one_form(json.loads(details), bool(failed)), ensure_ascii=False)


def _rate_by_view(db: sqlite3.Connection) -> None:
    """Turn converted labels of rows into ratings of views. Only an adjudicated row's label can change."""
    give_views(db, first_step=1, reuses=False)
    db.execute(
        """UPDATE labels SET view = (SELECT view FROM requests WHERE row = labels.row)
        WHERE kind NOT IN ('unrequested', 'write-off')"""
    )
    # A sheet without a rater's name was logged under its full path.
    for (rater,) in db.execute("SELECT DISTINCT rater FROM labels").fetchall():
        if PurePosixPath(rater).is_absolute() or PureWindowsPath(rater).is_absolute():
            db.execute("UPDATE labels SET named = 0 WHERE rater = ?", [rater])
    # A skip used to leave its rater's earlier rating in force, where it now takes that back.
    views = [view for (view,) in db.execute("SELECT view FROM labels WHERE kind = 'skip'")]
    for log in numbered_logs(db, views).values():
        given: dict[str, float | None] = {}
        for number, entry in log.items():
            if entry.kind != "skip":
                given[entry.rater] = entry.label
            elif entry.rater in given:
                query = "UPDATE labels SET kind = 'correction', label = ? WHERE id = ?"
                db.execute(query, [given[entry.rater], number])
    query = "SELECT step FROM requests JOIN labels USING (row) WHERE kind = 'overrule'"
    reuse.update_labels(db, {step for (step,) in db.execute(query)})


def _copy_rows(db: sqlite3.Connection) -> None:
    """Format 1 kept a row's user among its other columns, where a whole number may read 7 or 7.0."""
    user = """coalesce((
        SELECT trim(iif(type = 'real' AND atom = CAST(atom AS INTEGER), CAST(atom AS INTEGER), atom))
        FROM json_each(details) WHERE key = ?), '')"""
    names = db.execute("SELECT DISTINCT key FROM old_rows, json_each(details)")
    users = {
        name: [value for (value,) in db.execute(f"SELECT {user} FROM old_rows", [name])]
        for name in user_columns(name for (name,) in names)
    }
    column = adopt_user_column(db, users, n_models=2)
    db.execute(f"INSERT INTO rows SELECT *, {user}, 0 FROM old_rows", [column or None])


def _copy_format_1(db: sqlite3.Connection) -> None:
    """Fill the tables from those of format 1, which have been renamed `old_...`."""
    for statement in _COPIES.split(";"):
        db.execute(statement)
    _copy_rows(db)
    paired = json.loads(db.execute("SELECT json FROM settings").fetchone()[0])["paired"]
    pairs = np.array(db.execute("SELECT baseline, candidate FROM old_pairs ORDER BY id").fetchall(), int)
    blocks_with_bets, n_blocks = [], 0
    for n_blocks, blob in db.execute("SELECT id, chances FROM old_blocks ORDER BY id").fetchall():
        chances = np.frombuffer(blob, "<f8")
        places = np.arange(len(chances)) + len(chances) * (n_blocks - 1)
        rows = pairs.ravel()[places] if paired else places + 1
        db.execute("INSERT INTO blocks VALUES (?, ?, ?)", [n_blocks, rows.astype("<i8").tobytes(), blob])
        if chances.any():
            blocks_with_bets.append(n_blocks)
    n_steps = n_draws = 0
    for time, n_rows, n_bets, n_labels in db.execute(
        "SELECT time, rows, bets, labels FROM old_events ORDER BY id"
    ).fetchall():
        if blocks := blocks_with_bets[n_steps:n_bets]:
            n_steps, n_draws = n_bets, n_draws + 1
            reach = n_blocks if n_steps == len(blocks_with_bets) else blocks[-1]
            db.execute("INSERT INTO draws VALUES (NULL, NULL, ?, 0, '[0, 1]', NULL, 0)", [reach])
            query = "INSERT INTO steps (draw, block, written_off) VALUES (?, ?, 0)"
            db.executemany(query, [(n_draws, block) for block in blocks])
        db.execute("INSERT INTO events VALUES (NULL, ?, ?, 0, ?, ?)", [time, n_rows, n_draws, n_labels])


def copy_draw(source: sqlite3.Connection, target: sqlite3.Connection, draw: int) -> None:
    """Format 1 drew by other rules, so a replay takes its draws as they are stored."""
    queries = {
        "draws": "SELECT * FROM draws WHERE id = :draw",
        "blocks": """SELECT * FROM blocks WHERE id <= (SELECT blocks FROM draws WHERE id = :draw)
            AND id > coalesce((SELECT blocks FROM draws WHERE id = :draw - 1), 0)""",
        "steps": "SELECT id, draw, block, 0, NULL, 0, fresh FROM steps WHERE draw = :draw",
        "requests": """SELECT requests.id, step, model, row, scores, frozen, 0, NULL, NULL, view
            FROM requests JOIN steps ON steps.id = step WHERE draw = :draw""",
    }
    for table, query in queries.items():
        for record in source.execute(query, {"draw": draw}):
            target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(record))})", record)
