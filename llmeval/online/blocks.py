"""Draw requests from blocks of traffic, taken at random from all that wait."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmeval.arrays import Floats, Ints
from llmeval.betting.block import own_stream
from llmeval.betting.frozen import draw_paired, draw_unpaired, runs_of
from llmeval.online.snapshot import Snapshot
from llmeval.online.tables import last_id
from llmeval.online.traffic import unpack_scores

_ROWS_AT_ONCE = 200_000  # Bounds the memory of a request for many blocks.


class DrawnRow(NamedTuple):
    """One model's row in a step. A candidate's has the frozen terms of its `bet`, unless users are drawn."""

    model: int
    row: int
    bet: bytes | None = None


class Step(NamedTuple):
    """Rows that are drawn together, from a `block` or else from the users."""

    block: int | None
    rows: list[DrawnRow]


def draw_blocks(now: Snapshot, models: Sequence[int], n_steps: int) -> list[Step]:
    """At most `n_steps` steps. The blocks that were drawn from are stored.

    Each block has a random key for good, and the lowest keys go first. So new traffic is drawn from until it
    has caught up with the old.
    """
    settings, db = now.settings, now.db
    stream = own_stream(settings.seed)
    keys = np.random.Generator(stream.jumped()).random(now.n_blocks)
    # A block's random numbers depend on its number alone, however requests are batched.
    uniforms = np.random.Generator(stream).random((now.n_blocks, len(settings.arms)))[:, models]
    waiting = np.argsort(keys)
    waiting = waiting[~np.isin(waiting, [number for (number,) in db.execute("SELECT id - 1 FROM blocks")])]
    past, steps = (now.steps.scores[:, models], now.steps.labels[:, models]), list[Step]()
    # A block of split traffic that one model served alone gives no step, so this may go round again.
    while len(waiting) and len(steps) < n_steps:
        at_once = min(n_steps - len(steps), max(_ROWS_AT_ONCE // settings.block_length, 1))
        chosen, waiting = waiting[:at_once], waiting[at_once:]
        ids, model, split, scores = _rows_of(now, chosen, models)
        if settings.paired:
            drawn = draw_paired(scores, settings.block_length, *past, uniforms[chosen])
        else:
            place = np.array(
                [models.index(arm) if arm in models else -1 for arm in range(len(settings.arms))]
            )
            run = runs_of(np.unique(split, return_inverse=True)[1], settings.block_length, len(settings.arms))
            drawn = draw_unpaired(scores, place[model], run, *past, uniforms[chosen])
            used = np.isin(np.arange(len(ids)) // settings.block_length, drawn.blocks)
            counts = Counter(zip(model[used].tolist(), split[used].tolist(), strict=True))
            query = "UPDATE tallies SET in_steps = in_steps + ? WHERE model = ? AND split = ?"
            db.executemany(query, [(count, *kind) for kind, count in counts.items()])
        by_block = (
            column.reshape(len(chosen), -1) for column in (ids.astype("<i8"), drawn.chances.astype("<f8"))
        )
        db.executemany(
            "INSERT INTO blocks VALUES (? + 1, ?, ?)",
            zip(chosen.tolist(), *(map(np.ndarray.tobytes, column) for column in by_block), strict=True),
        )
        rows = np.where(drawn.rows >= 0, ids[drawn.rows], 0).tolist()
        for block, own, bets in zip(chosen[drawn.blocks].tolist(), rows, drawn.frozen, strict=True):
            requests = map(DrawnRow, models, own, [None, *(bet.tobytes() for bet in bets)])
            steps.append(Step(block + 1, [request for request in requests if request.row]))
    return steps


def _rows_of(
    now: Snapshot, blocks: Ints, models: Sequence[int]
) -> tuple[Ints, Ints, NDArray[np.str_], Floats]:
    """The id, model, split and scores of these blocks' rows, block by block."""
    if now.settings.paired:
        query = f"""SELECT own.id, own.model, '', own.scores FROM json_each(:blocks) block
            CROSS JOIN pairs ON pairs.id > value * :length AND pairs.id <= (value + 1) * :length
            CROSS JOIN rows base ON base.id = baseline
            CROSS JOIN rows own ON own.item = base.item AND own.task = base.task
                AND own.model IN ({", ".join(map(str, models))})
            ORDER BY block.key, pairs.id, own.model"""
    else:
        query = """SELECT rows.id, model, split, scores FROM json_each(:blocks) block
            CROSS JOIN rows ON rows.id > value * :length AND rows.id <= (value + 1) * :length
            ORDER BY block.key, rows.id"""
    found = now.db.execute(
        query, {"blocks": json.dumps(blocks.tolist()), "length": now.settings.block_length}
    )
    ids, model, split, blobs = zip(*found, strict=True)
    return np.array(ids), np.array(model), np.array(split), unpack_scores(blobs, last_id(now.db, "judges"))
