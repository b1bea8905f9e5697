"""Choose the steps to give up, so that those which stay are still a random sample."""

import logging
from collections.abc import Collection

import numpy as np

from llmeval.arrays import Bools
from llmeval.online.snapshot import Snapshot
from llmeval.text import counted

notes = logging.getLogger("llmeval")


def _touched(now: Snapshot) -> Bools:
    """By step, whether a rater saw one of its rows, or has passed over a view for which it waits."""
    query = """SELECT row FROM labels WHERE view IS NOT NULL UNION
        SELECT row FROM requests
        WHERE label IS NULL AND view IN (SELECT view FROM labels WHERE kind = 'skip')"""
    return np.asarray(np.isin(now.steps.rows, [row for (row,) in now.db.execute(query)]).any(axis=1))


def steps_to_write_off(now: Snapshot, rows: Collection[int] | None) -> Bools:
    """By step, whether it goes: those of `rows` that no rater touched, or else each draw's untouched tail.

    Steps that earlier ratings answered go with the waiting ones around them. Keeping only those would favour
    the responses that repeat.
    """
    steps, touched = now.steps, _touched(now)
    # A gap is a run of untouched steps within one draw.
    gap = (touched | (np.diff(steps.draw, prepend=0) != 0)).cumsum()
    if rows is None:
        reached = np.full(steps.draw.max(initial=0) + 1, -1)
        np.maximum.at(reached, steps.draw[touched], np.flatnonzero(touched))
        in_tail = np.arange(len(steps)) > reached[steps.draw]
        return np.asarray(in_tail & np.isin(gap, gap[in_tail & ~steps.complete]))
    listed = np.asarray((np.isin(steps.rows, list(rows)) & steps.waiting).any(axis=1))
    if kept := int(steps.waiting[listed & touched].sum()):
        notes.warning(
            f"Kept {counted(kept, 'row')} that a rater skipped, or whose partner was labeled. "
            "Label them: until then they count at their worst."
        )
    query = "SELECT row FROM requests JOIN steps ON steps.id = step WHERE NOT fresh"
    repeats = np.isin(steps.rows, [row for (row,) in now.db.execute(query)]).any(axis=1)
    whole_gaps = np.intersect1d(gap[listed & ~touched], gap[repeats & ~touched])
    return np.asarray((listed | np.isin(gap, whole_gaps)) & ~touched)
