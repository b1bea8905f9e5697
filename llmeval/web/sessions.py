"""Start or resume the labeling of a table or a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llmeval.analysis.compare import compare
from llmeval.analysis.estimate import estimate
from llmeval.analysis.rank import rank
from llmeval.analysis.select.for_page import Drawing
from llmeval.errors import InputError
from llmeval.labels.criteria import name_and_scale
from llmeval.labels.draws.attach import Fitted, cells_of
from llmeval.labels.draws.fit import TableRows
from llmeval.labels.draws.record import Purpose
from llmeval.labels.draws.same_rater import has_split_item
from llmeval.labels.labeled import convert_runs_beside, read_labeled
from llmeval.labels.match import CleanedTable
from llmeval.labels.sessions.resume import session_of
from llmeval.labels.sessions.work import TableWork
from llmeval.labels.sheets import open_sheet
from llmeval.labels.show import further_columns, main_text, show_of, with_columns
from llmeval.labels.shown import remember, remembered, settled_show
from llmeval.read import read_with
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import table_path
from llmeval.scores.schema import folded
from llmeval.scores.values import failed_rows
from llmeval.text import counted, decimal_style, figure, span
from llmeval.web.asking import Asked, holds_battles, require_responses, require_scales

# These options adjust the last session. Any other describes a session afresh.
_ADJUSTING = {"budget", "margin", "alpha", "alternative", "ask", "twice"}
# The project's criteria hold these, for as long as their ratings do.
_OF_THE_CRITERION = {"ask", "bounds", "higher_is_better"}


@dataclass(frozen=True)
class Page:
    """The `work` on some `models`, as it was `asked` for. `read` gives the table as every command sees it."""

    work: TableWork
    asked: Asked
    models: Sequence[str]
    read: Callable[[], pd.DataFrame]

    def results(self) -> list[object]:
        """What `compare`, `estimate` or `rank` says now."""
        table, asked, models, label = self.read(), self.asked, self.models, self.work.criteria[0]
        common: dict[str, Any] = {"alpha": asked.alpha, "bounds": (label.low, label.high)}
        higher = not label.lower_is_better
        if len(models) > 2 or asked.until == "best":
            return [rank(table, higher_is_better=higher, **common)]
        common["alternative"] = asked.alternative
        if len(models) == 2:
            return [
                compare(table, models[0], models[1], margin=asked.margin, higher_is_better=higher, **common)
            ]
        (found,) = estimate(table, **common).to_dict("records")
        style = decimal_style(found["high"] - found["low"])
        return [
            f"{found['model']}: {figure(found['estimate'], style)}, {100 * (1 - asked.alpha):g}% interval "
            f"{span(found['low'], found['high'], style)}, from {counted(found['n_labeled'], 'label')}. "
            f"{found['note']}"
        ]


def open_session(
    paths: Sequence[Path], layout: Layout, options: Mapping[str, Any], labels: Path | None = None
) -> Page:
    """Go on with the draws that these models have, or begin some. `options` are those of `Asked`."""
    sheets = [] if labels is None else [open_sheet(table_path(labels), layout.mapped)]
    layout = replace(layout, rated=[layout.mapped.get("label", "label")])
    convert_runs_beside(paths, layout)
    read = read_labeled(paths, layout, sheets, to_rate=True)
    table, label = read.joined.table, folded(read.label)
    to_show, before = options.get("show"), remembered(read.attrs, label)
    options = _with_last_options(
        options, [one for one in read.fitted if one.draws.purpose.criteria[0] == label]
    )
    if to_show is None:  # Of the last page's, only this is not the criterion's to remember.
        to_show = {main_text(show_of(options.get("show", ())))} - {"response"}
    named = [name_and_scale(text)[0] for text in options.get("criteria", ())]
    show, shown = settled_show(table, to_show, [label, *named], before)
    if "show" in options or show != "response":
        options["show"] = show
    asked = Asked(**options)
    require_responses(table, asked.show)
    models = asked.models(table)
    read.draws.convert()

    ratings = read.draws.ratings(CleanedTable(table))
    drawing = Drawing(TableRows(table), read.fitted, ratings, label, asked.show)
    own = drawing.own_draws(models)
    stored = drawing.stored(own)
    asked = replace(asked, show=with_columns(asked.show, own.heading.shown if own else ()))
    if stored and asked.baseline is None and asked.candidate is None and len(stored.fit.names) == len(models):
        models = [name for name in stored.fit.names if name] if stored.fit.whole else models
    # A criterion that is no longer asked for would lose its result.
    repeated = {folded(name_and_scale(text)[0]) for text in asked.criteria}
    further = [name for name in drawing.further_criteria(models) if name not in repeated]
    asked = replace(asked, criteria=(*further, *asked.criteria))
    criteria = asked.settled_criteria(read.stored, read.label, record=False)
    require_scales(table, criteria)
    purpose = Purpose(
        kind="compare" if len(models) == 2 else "estimate",
        models=models,
        criteria=[folded(criterion.name) for criterion in criteria],
        show=asked.show,
        battles=holds_battles(table),
        budget=asked.budget,
        seed=asked.seed,
        options={name: value for name, value in options.items() if name not in _OF_THE_CRITERION},
    )
    chosen = None if asked.until or asked.width is not None else drawing.open_sheet(models, purpose)
    if chosen is None:
        rows = table if purpose.battles else table[table["model"].isin(models)]
        is_labeled = table["label"][~failed_rows(table)].notna().all() and not further_columns(asked.show)
        if not stored and is_labeled and not has_split_item(rows, np.arange(len(rows))):
            raise InputError(
                "Every response has a label already. To rate something else, name a new column for it, as in "
                "--label-column helpful."
            )
        chosen = drawing.for_purpose(replace(purpose, goal=asked.goal(rows, models, criteria[0])))

    if shown != before:
        remember(read.stored, label, shown)
    record_criteria = partial(asked.settled_criteria, read.stored, read.label, record=True)
    if not len(drawing.rated):  # Otherwise the first rating does, so that opening the page changes no result.
        record_criteria()
    session = session_of(chosen.draws, ratings, cells_of(read.table, "label", chosen.rows), live=True)
    store = read.draws.store
    work = TableWork(
        session, criteria, table, chosen.rows, read.stored.ratings, store, chosen.keeping, record_criteria
    )
    if not session.draws.drawn and np.any(chosen.rows >= 0):
        work.draw()  # Labels that are known may settle it before anybody comes.
    return Page(work, asked, models, partial(read_with, paths, layout, sheets, None))


def _with_last_options(given: Mapping[str, Any], fitted: Sequence[Fitted]) -> dict[str, Any]:
    """The options, with those of the table's last page if they only adjust it."""
    pages = [one for one in fitted if one.draws.purpose.options is not None]
    if not pages:
        return dict(given)
    whole = [one for one in pages if one.fit.whole]
    if not whole or not given.keys() <= _ADJUSTING:
        twice = (pages[-1].draws.purpose.options or {}).get("twice")
        return ({"twice": twice} if twice else {}) | dict(given)
    purpose = whole[-1].draws.purpose
    earlier = {
        name: value for name, value in (purpose.options or {}).items() if name not in _OF_THE_CRITERION
    }
    renamed = dict(zip(purpose.models, whole[-1].fit.names, strict=True))
    for side in earlier.keys() & {"baseline", "candidate"}:
        earlier[side] = renamed.get(earlier[side], earlier[side])
    return earlier | dict(given)
