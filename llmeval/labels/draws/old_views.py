"""Give an earlier release's ratings the hashes that their rows' views have today.

That release left transcripts and contexts out of a view. So a rating of its store goes to the rows that it
was given for, with the contexts that those have, and to no other row with the same response.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from llmeval.arrays import Ints
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.old_partners import PartnerSearch, read_quietly
from llmeval.labels.draws.old_sessions import old_sessions
from llmeval.labels.migration import old_store_of
from llmeval.labels.rating import Rating
from llmeval.labels.show import BARE
from llmeval.labels.views import attached_in
from llmeval.scores.columns import Layout


def under_present_views(
    ratings: Sequence[Rating], path: Path, paths: Sequence[Path], layout: Layout, copied: Collection[float]
) -> list[Rating]:
    """The `ratings` of the store beside `path`, which is read together with `paths`.

    Those that were given at the times `copied` are in the folder, with the contexts that their rows had then.
    """
    own = read_quietly([path], layout, ratings[0].criterion) if ratings else []
    if not own or not attached_in(own[0].table):
        return list(ratings)
    rated = [(form, np.arange(len(form.table))) for form in own]
    for session in old_sessions(old_store_of(path), on_sheets=True):
        rated += PartnerSearch(session, path, layout, paths).rows()
    successors = _successors(rated)
    converted = []
    for rating in ratings:
        if rating.show == "answer":
            converted.append(rating)
        elif rating.given not in copied:
            for view, turned in successors.get(rating.view, {}).items():
                value = 1 - rating.value if turned and rating.value is not None else rating.value
                converted.append(rating._replace(view=view, value=value))
    return converted


def _successors(rated: Sequence[tuple[TableRows, Ints]]) -> dict[int, dict[int, bool]]:
    """By earlier hash: these rows' hashes today, and whether the sides of a battle have changed places."""
    found: dict[int, dict[int, bool]] = {}
    for table, rows in rated:
        then, now = table.views(BARE).take(rows), table.views("response").take(rows)
        columns = then.hashes, now.hashes, then.swapped != now.swapped
        for before, view, turned in zip(*(column.tolist() for column in columns), strict=True):
            found.setdefault(before, {})[view] = turned
    return found
