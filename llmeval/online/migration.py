"""Fill the tables of format 2 from those of format 1, which have been renamed `old_...`."""

import json
import sqlite3

import numpy as np

from llmeval.online.units import adopt_user_column, unit_columns

FORMAT_1_TABLES = (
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
        first_label
    FROM old_requests request JOIN old_bets bet ON bet.id = (request.id + 1) / 2;
INSERT INTO labels SELECT *, '', '' FROM old_labels;
INSERT INTO verdicts SELECT *, 1 FROM old_verdicts
"""


def _copy_rows(db: sqlite3.Connection) -> None:
    """Format 1 kept a row's user among its other columns, where a whole number may read 7 or 7.0."""
    user = """coalesce((
        SELECT trim(iif(type = 'real' AND atom = CAST(atom AS INTEGER), CAST(atom AS INTEGER), atom))
        FROM json_each(details) WHERE key = ?), '')"""
    names = db.execute("SELECT DISTINCT key FROM old_rows, json_each(details)")
    users = {
        name: [value for (value,) in db.execute(f"SELECT {user} FROM old_rows", [name])]
        for name in unit_columns(name for (name,) in names)
    }
    column = adopt_user_column(db, users, n_models=2)
    db.execute(f"INSERT INTO rows SELECT *, {user}, 0 FROM old_rows", [column or None])


def copy_format_1(db: sqlite3.Connection) -> None:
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
            db.execute("INSERT INTO draws VALUES (NULL, NULL, ?, 0, '[0, 1]')", [reach])
            db.executemany("INSERT INTO steps VALUES (NULL, ?, ?, 0)", [(n_draws, it) for it in blocks])
        db.execute("INSERT INTO events VALUES (NULL, ?, ?, 0, ?, ?)", [time, n_rows, n_draws, n_labels])


def copy_draw(source: sqlite3.Connection, target: sqlite3.Connection, draw: int) -> None:
    """Format 1 drew by other rules, so a replay takes its draws as they are stored."""
    queries = {
        "draws": "SELECT * FROM draws WHERE id = :draw",
        "blocks": """SELECT * FROM blocks WHERE id <= (SELECT blocks FROM draws WHERE id = :draw)
            AND id > coalesce((SELECT blocks FROM draws WHERE id = :draw - 1), 0)""",
        "steps": "SELECT id, draw, block, 0 FROM steps WHERE draw = :draw",
        "requests": """SELECT requests.id, step, model, row, scores, frozen, 0, NULL, NULL
            FROM requests JOIN steps ON steps.id = step WHERE draw = :draw""",
    }
    for table, query in queries.items():
        for record in source.execute(query, {"draw": draw}):
            target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(record))})", record)
