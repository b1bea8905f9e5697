"""The rows of an experiment's score table, and what the table's own rules make of them."""

from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from llmeval.arrays import Ints
from llmeval.online.row_keys import BLANK, RowKeys
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.online.tables import last_id
from llmeval.online.users import eligible_rows
from llmeval.rows import Sharing, unit_columns, unit_name, widest
from llmeval.scores.schema import USER_COLUMNS, folded

# Of n labels, sqrt(n) times this may be out: at worst they move a mean by about its standard error.
_MISSING_ALLOWED = 0.2
_NO_KEY = np.iinfo(np.int64).max


class LiveUnit(NamedTuple):
    """What results call the unit, the column that makes it, and that column's keys that tie nothing."""

    name: str = "item"
    column: str | None = None
    popular: tuple[int, ...] = ()


def answered_steps(now: Snapshot) -> Steps:
    """The longest run of first steps that lacks hardly any label.

    Hard cases come back last, so labels in hand beyond that run are no random sample.
    """
    steps = now.steps
    allowed = _MISSING_ALLOWED * np.sqrt(np.arange(1, len(steps) + 1))
    few_missing = steps.waiting.cumsum(axis=0).max(axis=1, initial=0) <= allowed
    return steps[: np.flatnonzero(few_missing & steps.complete).max(initial=-1) + 1]


def rows_behind(now: Snapshot, steps: Steps) -> Ints:
    """The positions of the rows that these steps could have drawn, in order."""
    if not len(steps):
        return np.zeros(0, int)
    if now.draws_users:
        by_model = eligible_rows(now, range(len(now.settings.arms)))
        return now.columns.derived("rows of users", lambda: np.sort(np.concatenate(by_model)))
    rows, chances = now.blocks(steps.block)
    return np.sort(rows[chances > 0])


def failed_among(now: Snapshot, steps: Steps, arm: int) -> int:
    """How many of the rows behind these steps are failed requests to the baseline or to this candidate."""
    query = (
        "SELECT id - 1 FROM rows WHERE failed AND +model IN (0, ?) AND id NOT IN (SELECT row FROM retries)"
    )
    failed = [row for (row,) in now.db.execute(query, [arm])]
    return int(np.isin(failed, rows_behind(now, steps)).sum()) if failed else 0


def unit_of(now: Snapshot, rows: Ints, arm: int) -> LiveUnit:
    """The unit that a score table of the baseline's and this candidate's rows among these would have."""
    if not now.key_columns or not len(rows):
        return LiveUnit()
    return now.remembered(("unit", arm, xxh3_64_intdigest(rows.data)), lambda: _unit_of(now.keys(rows), arm))


def unit_behind(now: Snapshot, steps: Steps, arm: int) -> LiveUnit:
    """`unit_of` the rows that these steps could have drawn."""
    if now.draws_users:
        drawn_from: object = last_id(now.db, "rows"), bool(len(steps))
    else:
        drawn_from = hash(steps.block.tobytes())
    return now.remembered(("behind", arm, drawn_from), lambda: unit_of(now, rows_behind(now, steps), arm))


def _unit_of(keys: RowKeys, arm: int) -> LiveUnit:
    own = (keys.item != BLANK) & np.isin(keys.model, (0, arm))
    model, columns = keys.model[own], {name: column[own] for name, column in keys.columns.items()}
    names = unit_columns(columns)
    for declared in (name for name in columns if folded(name) == "cluster" and columns[name].any()):
        users = (name for name in names if folded(name) in USER_COLUMNS)
        copies = (name for name in users if _group_alike(columns[name], columns[declared]))
        return LiveUnit(next(copies, "cluster"), declared)
    item, values = _numbered(keys.item[own]), {}

    def sharing_of(name: str) -> Sharing:
        of_items = _key_of_items(columns[name], item)
        values[name], sizes = np.unique(of_items[of_items != _NO_KEY], return_counts=True)
        by_model = (columns[name][(model == place) & (columns[name] != BLANK)] for place in (0, arm))
        return Sharing(name, sizes, varies=any((cells != cells[:1]).any() for cells in by_model))

    if (best := widest(names, sharing_of)) is None:
        return LiveUnit()
    return LiveUnit(unit_name(best.column), best.column, tuple(values[best.column][best.popular].tolist()))


def _numbered(keys: Ints) -> Ints:
    """A code from 0 for each distinct key. Keys that never repeat need only the quicker sort of values."""
    in_order = np.sort(keys)
    if (in_order[1:] == in_order[:-1]).any():
        return np.unique(keys, return_inverse=True)[1]
    return np.arange(len(keys))


def _group_alike(one: Ints, other: Ints) -> bool:
    pairs = np.unique(np.column_stack([one, other]), axis=0)
    return len(pairs) == len(np.unique(one)) == len(np.unique(other))


def _key_of_items(keys: Ints, item: Ints) -> Ints:
    """Each item's key: the least, if its rows have several."""
    least = np.full(item.max(initial=-1) + 1, _NO_KEY)
    np.minimum.at(least, item, np.where(keys == BLANK, _NO_KEY, keys))
    return least


def unit_codes(now: Snapshot, unit: LiveUnit, rows: Ints, drawn_as: Ints) -> Ints:
    """Number the units of these rows. A row that the unit ties to no other goes by `drawn_as`.

    That numbers what was drawn: the rows' items, or their users. A user's rows from before their tenant was
    logged join the rest.
    """
    if unit.column is None:
        return drawn_as
    keys = now.keys(rows).columns[unit.column]
    if not now.draws_users or folded(unit.column) in ("cluster", *USER_COLUMNS):
        of_group = _key_of_items(keys, drawn_as)[drawn_as]
        keys = np.where(keys == BLANK, of_group, keys) if now.draws_users else of_group
    alone = np.isin(keys, (BLANK, _NO_KEY, *unit.popular))
    return np.unique(np.where(alone, -1 - drawn_as, keys), return_inverse=True)[1]
