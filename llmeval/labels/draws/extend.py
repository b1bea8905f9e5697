"""Begin draws, or go on with earlier ones, from a table as it is now."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.labels.draws.carried import HAD, IN_TABLE, Carried
from llmeval.labels.draws.counted import earlier_raters
from llmeval.labels.draws.fit import TableRows, fits_of
from llmeval.labels.draws.record import Draws, Frame, Purpose
from llmeval.labels.draws.store import new_id
from llmeval.labels.rounds import Rounds


def models_after(current: Carried | None, table: TableRows, models: Sequence[str]) -> list[str]:
    """The models of the `current` draws in their places, and then those of `models` that they lack."""
    if current is None:
        return list(models)
    if current.heading.id == IN_TABLE:
        return list(dict.fromkeys([*models, *sorted(current.models(table.table))]))
    slots, first = np.unique(current.model, return_index=True)
    names = dict(zip(slots.tolist(), table.table["model"].take(current.rows[first]).tolist(), strict=True))
    # In battles, a place without rows is that of a model which is only an opponent.
    new = iter([name for name in models if name not in names.values()])
    battles = "opponent" in table.table
    placed = [
        names.get(slot) or (battles and next(new, None)) or f"model {slot + 1} of {current.heading.draws_id}"
        for slot in range(current.heading.size)
    ]
    return [*placed, *new]


def begun(purpose: Purpose, frame: Frame, replaces: Sequence[str], *more: object) -> Draws:
    """New draws, whose id follows from what they are, and from `more`."""
    order = np.lexsort([frame.ids, frame.model])
    content = [part[order] for part in (frame.ids, frame.view, frame.unit, *frame.scores.values())]
    return Draws(
        id=new_id(purpose, *content, replaces, *more), purpose=purpose, frame=frame, replaces=replaces
    )


def going_on(
    current: Carried | None,
    purpose: Purpose,
    frame: Frame,
    rows: Ints,
    rounds: Rounds | None,
    earlier: Mapping[int, Sequence[str]],
    replaces: Sequence[str],
) -> Draws:
    """The `current` draws, if any, with these `rounds` on a `frame` of the table's `rows`, which are sorted.

    A row keeps the scores that it had when it could first be drawn. `earlier` goes with the table's rows.
    """
    places = (
        {}
        if current is None
        else dict(zip(current.rows.tolist(), earlier_raters(current.cells), strict=True))
    )
    raters = {int(rows.searchsorted(row)): names for row, names in (places | dict(earlier)).items() if names}
    if current is None or current.heading.id == IN_TABLE:
        if current is not None:
            frame = replace(frame, had=frame.had & ~np.isin(rows, current.rows[current.drawn]))
        replaces = [*replaces, IN_TABLE] if current else replaces
        drawn = None if rounds is None else rounds.number[np.lexsort([frame.ids, frame.model])]
        return replace(begun(purpose, frame, replaces, drawn), rounds=rounds, earlier=raters)

    heading, at = current.heading, rows.searchsorted(current.rows)
    scores = _first_scores(current, frame, at)
    had = frame.had.copy()
    had[at[current.drawn]] = current.numbers(HAD)[current.drawn] == 1
    criteria = list(dict.fromkeys([*heading.criteria, *purpose.criteria]))
    return Draws(
        id=heading.draws_id,
        purpose=replace(
            purpose, kind=heading.kind, criteria=purpose.criteria if purpose.options is not None else criteria
        ),
        frame=replace(frame, scores=scores, had=had),
        rounds=rounds,
        earlier=raters,
        version=heading.version + 1,
        started=heading.started,
        replaces=[*heading.replaces, *replaces],
    )


def _first_scores(current: Carried, frame: Frame, at: Ints) -> dict[str, Floats]:
    """The frame's scores, with the `current` draws' own at their rows `at`, where those could be drawn.

    A score that came later is taken only while the draws have no label that it could have been fitted to.
    """
    scores, had_chance = {}, current.numbers("draw_prob") > 0
    has_labels = frame.had[at[current.drawn]].any()
    for name in dict.fromkeys([*current.judges, *frame.scores]):
        then, scores[name] = current.scores(name), frame.scores.get(name, np.full(len(frame), np.nan)).copy()
        kept = ~np.isnan(then) | (had_chance & has_labels)
        scores[name][at[kept]] = then[kept]
    return {name: values for name, values in scores.items() if not np.isnan(values).all()}


def with_absent_rows(draws: Draws, rows: Ints, before: Draws | None, table: TableRows) -> tuple[Draws, Ints]:
    """The draws with what their stored version `before` has beyond the table; and their `rows`, padded."""
    if (
        before is None
        or before.rounds is None
        or draws.rounds is None
        or before.purpose.show != draws.purpose.show
    ):
        return draws, rows
    fits = [fit for fit in fits_of(before, table) if {*fit.names} - {None} <= {*draws.purpose.models}]
    if not fits:
        return draws, rows
    present, absent = np.flatnonzero(fits[0].rows >= 0), np.flatnonzero(fits[0].rows < 0)
    # A row whose response has changed is in the new frame, as one that was added.
    now = set(zip(draws.frame.model.tolist(), draws.frame.ids.tolist(), strict=True))
    then = zip(before.frame.model[absent].tolist(), before.frame.ids[absent].tolist(), strict=True)
    absent = absent[np.array([row not in now for row in then], bool)]
    held, at = draws.frame.held.copy(), rows.searchsorted(fits[0].rows[present])
    held[at] = np.where(np.isnan(held[at]), before.frame.held[present], held[at])
    rest = replace(before.frame.take(absent), unit=np.full(len(absent), -1))
    parts = zip(vars(draws.rounds).values(), vars(before.rounds.take(absent)).values(), strict=True)
    earlier = {
        len(rows) + place: before.earlier[row]
        for place, row in enumerate(absent.tolist())
        if row in before.earlier
    }
    models = list(draws.purpose.models)
    for slot, name in enumerate(fits[0].names):
        models[slot] = before.purpose.models[slot] if name is None else models[slot]
    merged = replace(
        draws,
        purpose=replace(draws.purpose, models=models),
        frame=replace(draws.frame, held=held).followed_by(rest),
        rounds=Rounds(*(np.concatenate(pair) for pair in parts)),
        earlier={**draws.earlier, **earlier},
    )
    return merged, np.r_[rows, np.full(len(absent), -1)]
