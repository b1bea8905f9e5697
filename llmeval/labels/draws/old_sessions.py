"""Read the labeling page's sessions from the SQLite file that earlier releases kept beside a table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Ints
from llmeval.betting.pool.goal import Goal
from llmeval.labels.draws.carried import IN_TABLE
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.outgrown import unit_columns
from llmeval.labels.draws.record import Draws, Purpose
from llmeval.labels.draws.store import new_id
from llmeval.labels.migration import LAST_SESSIONS, has_table, reading
from llmeval.labels.rating import Show
from llmeval.labels.rounds import Rounds, has_rounds
from llmeval.labels.sessions.shuffled import rounds_so_far
from llmeval.labels.sessions.stopping import pool_of, with_both_sides
from llmeval.labels.show import BARE
from llmeval.labels.views import row_hashes
from llmeval.scores.codes import item_codes, renumbered
from llmeval.scores.schema import folded
from llmeval.scores.stopped import unit_values
from llmeval.scores.values import numbers_in

# Of each row at the start: the hashes of its ids and its view, its unit, the round of select that drew it,
# and the label that was known for it, or NaN.
_ROW = np.dtype([("row", "<u8"), ("view", "<u8"), ("unit", "<i8"), ("round", "<i8"), ("known", "<f8")])


@dataclass(frozen=True)
class OldSession:
    """A session's `settings`, the table's `rows` at its start, and the units that it has `drawn`."""

    settings: Mapping[str, Any]
    rows: NDArray[np.void]
    drawn: Sequence[Any]

    @property
    def models(self) -> list[str]:
        return list(self.settings["models"])

    @property
    def criteria(self) -> list[str]:
        return [folded(criterion["name"]) for criterion in self.settings["criteria"]]

    @property
    def show(self) -> Show:
        """The kind of view that its rows' hashes are of."""
        return BARE if self.settings["show"] == "response" else "answer"

    @property
    def id(self) -> str:
        """The id that its draws have in the folder."""
        return new_id(self.rows[self.rows["unit"] >= 0], self.settings["seed"], self.criteria[0])

    def as_draws(self, table: TableRows, label: str) -> Draws | None:
        """None unless the table still has its rows. `label` names the table's label."""
        return _converted(self, table, label)

    def positions(self, table: TableRows) -> Ints | None:
        """Where the table has the rows to draw from. None if one has changed, or select has drawn since."""
        if not table.can_show(self.show):
            return None
        old, hashes = self.rows[self.rows["unit"] >= 0], row_hashes(table.table)
        order = np.argsort(hashes, kind="stable")
        rows = order[hashes[order].searchsorted(old["row"]).clip(max=len(order) - 1)]
        now = {
            "row": hashes[rows],
            "view": table.views(self.show).hashes[rows],
            "round": np.nan_to_num(numbers_in(table.table, "draw_round"))[rows],
        }
        return rows if all(np.array_equal(old[name], values) for name, values in now.items()) else None


def old_sessions(store: Path, on_sheets: bool = False) -> list[OldSession]:
    """The sessions that count. Those `on_sheets` drew nothing themselves, and are left out by default."""
    found = []
    with reading(store) as db:
        for number, settings, rows in (
            db.execute(LAST_SESSIONS).fetchall() if has_table(db, "sessions") else []
        ):
            entries = db.execute("SELECT entry FROM draws WHERE session = ? ORDER BY number", [number])
            drawn = [json.loads(entry) for (entry,) in entries]
            found.append(OldSession(json.loads(settings), np.frombuffer(rows, _ROW), drawn))
    return [session for session in found if on_sheets or not session.settings["selected"]]


def _converted(session: OldSession, table: TableRows, label: str) -> Draws | None:
    settings, drawn, old = session.settings, session.drawn, session.rows[session.rows["unit"] >= 0]
    show, models, criteria = settings["show"], session.models, session.criteria
    if (rows := session.positions(table)) is None:
        return None
    goal = settings["goal"] and Goal(**settings["goal"])
    part = table.table.take(rows)
    frame = table.frame(rows, models, show, np.zeros(0, np.uint64))
    frame = replace(
        frame, item=renumbered(item_codes(part)), unit=old["unit"].copy(), held=old["known"].copy()
    )
    purpose = Purpose(
        kind="compare" if len(models) == 2 else "estimate",
        models=models,
        criteria=criteria,
        show=show,
        battles="opponent" in part and bool(part["opponent"].notna().any()),
        goal=goal,
        budget=settings["budget"],
        seed=settings["seed"],
        options=settings["options"],
    )
    draws = Draws(id=session.id, purpose=purpose, frame=frame, drawn=drawn)
    if goal:
        then = table.views(session.show).take(rows)  # Its bets passed over the rows that were equal then.
        as_drawn = replace(draws, frame=replace(frame, view=then.hashes, swapped=then.swapped))
        return replace(draws, start=_start(as_drawn, goal), unit_columns=unit_columns(part))
    # Units whose labels were all known were passed without a draw, and did not count in the budget.
    to_rate = np.append(np.unique(frame.unit[np.isnan(frame.held) & ~frame.failed]), frame.unit.max() + 1)
    budget = purpose.budget and int(to_rate[min(purpose.budget, len(to_rate) - 1)])
    rounds: Rounds | None = rounds_so_far(part) if criteria[0] == folded(label) else None
    return replace(
        draws,
        purpose=replace(purpose, budget=budget),
        drawn=[{"unit": unit} for unit in range(to_rate[len(drawn)] if drawn else 0)],
        rounds=rounds,
        replaces=[IN_TABLE] if rounds and has_rounds(part) else [],
        start={},
    )


def _start(draws: Draws, goal: Goal) -> Mapping[str, Any]:
    """The pool's heading, in which the units with known labels are settled."""
    frame = with_both_sides(draws.frame) if draws.purpose.battles else draws.frame
    shape = int(frame.unit.max()) + 1, len(draws.purpose.models)
    cell = frame.unit * shape[1] + frame.model
    low, high = (unit_values(cell, frame.item, frame.held, shape, end) for end in goal.bounds)
    return pool_of(frame, goal, shape[1], np.where(low == high, low, np.nan)).record()[0]
