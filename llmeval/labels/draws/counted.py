"""The labels that count, once the draws that answer a question have been chosen."""

import json
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.labels.draws.asked import borrowed_rows, has_askers
from llmeval.labels.draws.carried import (
    COUNTED,
    EARLIER,
    HAD,
    IN_TABLE,
    Carried,
    single_record,
    with_cells,
    with_current_names,
)
from llmeval.labels.draws.own import as_in_own_cells, drawn_by, marked_labels
from llmeval.labels.draws.same_rater import counted_ratings, has_split_item, mean_of
from llmeval.labels.rounds import Rounds
from llmeval.labels.show import OUTRANKED, SHOWN, rated_without, recorded_shows, with_columns, without_labels
from llmeval.scores.codes import any_of
from llmeval.scores.schema import (
    KNOWN_LABEL,
    RATINGS,
    criterion_in,
)
from llmeval.scores.values import as_text, failed_rows, numbers_in, parse_numbers


def with_draws(
    bare: pd.DataFrame,
    carried: Sequence[Carried],
    chosen: Sequence[Carried],
    models: Collection[str],
    compared: bool = True,
) -> pd.DataFrame:
    """The table as if, of all that it `carried`, only the `chosen` draws had been made."""
    marked = marked_labels(len(bare), carried, criterion_in(bare.attrs))
    marked[drawn_by(len(bare), chosen)] = np.nan
    bare = as_in_own_cells(bare, marked, np.flatnonzero(bare["model"].isin(models)))
    for draws in chosen:
        bare = _as_shown(_with_own_ratings(bare, draws), draws)
    plain = bare["label"].to_numpy(float)
    others = [draws for draws in carried if draws.heading.id not in {one.heading.id for one in chosen}]
    brought = np.zeros(len(bare), bool)
    for draws in others:
        brought[draws.rows[draws.drawn & ((draws.numbers(HAD) != 1) | (draws.role != "led"))]] = True
    brought &= np.isnan(marked)
    complete, raters = _complete(bare, models, compared), dict[int, str]()
    labels = np.where(brought & ~complete, np.nan, plain)

    records: list[pd.DataFrame] = []
    for number, draws in enumerate(chosen):
        if compared and (draws.heading.on_page or EARLIER in draws.cells):
            # These draws began afresh, and the labels from before may be of one model, by another rater.
            labels[draws.rows[(draws.numbers(HAD) == 1) & ~draws.drawn & ~complete[draws.rows]]] = np.nan
        labels[draws.rows[draws.drawn]], texts = _counted(bare, draws)
        labels[_ahead_of_sheet(bare, draws, labels, brought)] = np.nan
        raters |= texts
        record = single_record(draws)
        if draws.heading.id != IN_TABLE:
            record = with_current_names(record, draws.model, bare["model"].take(draws.rows))
        if number and "draw_round" in record:
            # Two models whose labels begin in one round were drawn together, and these were not.
            last = max(earlier.get("draw_round", pd.Series([0])).abs().max() for earlier in records)
            record["draw_round"] += np.sign(record["draw_round"]) * last
        records.append(record)

    table = with_cells(bare, records).assign(label=labels)
    if (aside := np.isnan(labels) & ~np.isnan(plain)).any():
        table[KNOWN_LABEL] = np.where(aside, plain, numbers_in(bare, KNOWN_LABEL))
    if RATINGS in table:
        counting = pd.Series(raters, dtype="str").reindex(range(len(table))).set_axis(table.index)
        table[RATINGS] = counting.fillna(as_text(table[RATINGS])).mask(np.isnan(labels))
    table.attrs = dict(bare.attrs)
    return table


def _with_own_ratings(bare: pd.DataFrame, draws: Carried) -> pd.DataFrame:
    """The table with the ratings that these draws asked for, where a label that cannot serve outranks them.

    That is a label whose raters did not see these draws' columns, or one that the sheet asked for again.
    """
    criterion = criterion_in(bare.attrs)
    if OUTRANKED + criterion not in bare:
        return bare
    show = with_columns("answer" if draws.heading.answers_only else "response", draws.heading.shown)
    again = np.array([bool(names) for names in earlier_raters(draws.cells)], bool)
    unfit = rated_without(bare, show, np.zeros(len(bare), bool))[draws.rows]
    texts = as_text(bare[OUTRANKED + criterion]).replace("", None).reset_index(drop=True)
    texts = texts.take(draws.rows[draws.drawn & (again | unfit)]).dropna()
    try:
        by_show = zip(texts.index.tolist(), map(json.loads, texts), strict=True)
        own = {row: given[show] for row, given in by_show if given.get(show)}
        labels = [mean_of(given, given) for given in own.values()]
    except (ValueError, TypeError, AttributeError):
        raise InputError(
            f"Column {texts.name!r} has been changed. Use the table as it was written."
        ) from None
    if not own:
        return bare
    columns = {
        "label": (bare["label"], labels),
        RATINGS: (
            as_text(bare.reindex(columns=[RATINGS])[RATINGS]),
            [json.dumps(given) for given in own.values()],
        ),
        SHOWN + criterion: (recorded_shows(bare, criterion), [show] * len(own)),
    }
    bare = bare.copy(deep=False)
    for name, (cells, values) in columns.items():
        cells = cells.copy()
        cells.iloc[list(own)] = values
        bare[name] = cells
    return bare


def _as_shown(bare: pd.DataFrame, draws: Carried) -> pd.DataFrame:
    """The table without the labels of these draws' rows that were given without their further columns."""
    if not draws.heading.shown:
        return bare
    own, answered = np.zeros((2, len(bare)), bool)
    own[draws.rows], answered[draws.rows] = True, draws.drawn & (draws.numbers(HAD) != 1)
    return without_labels(
        bare, own & rated_without(bare, with_columns("response", draws.heading.shown), answered)
    )


def _ahead_of_sheet(bare: pd.DataFrame, draws: Carried, labels: Floats, drawn_by_others: Bools) -> Ints:
    """The rows whose labels other draws asked for, where nobody has got to them on these draws' own sheet.

    If it is not recorded who asked for a label, any other draw that drew its row may have.
    """
    criterion = criterion_in(bare.attrs)
    borrowed = borrowed_rows(bare, draws, criterion)
    if drawn_by_others.any():
        borrowed = borrowed | draws.listed & (drawn_by_others & ~has_askers(bare, criterion))[draws.rows]
    if not borrowed.any():
        return draws.rows[:0]
    labeled, usable = ~np.isnan(labels[draws.rows]), ~failed_rows(bare)[draws.rows]
    return draws.rows[Rounds.of(draws.cells).ahead(labeled, borrowed, usable)]


def _complete(bare: pd.DataFrame, models: Collection[str], compared: bool) -> Bools:
    """The rows of the models that are labeled throughout, where it does not matter what was drawn.

    For a comparison it does matter if the labels give a model a rater of its own.
    """
    model = bare["model"].factorize()[0]
    complete = ~any_of(model, bare["label"].isna().to_numpy() & ~failed_rows(bare))[model]
    asked = bare["model"].isin(models).to_numpy()
    if compared and (not complete[asked].all() or has_split_item(bare, np.flatnonzero(asked))):
        return np.zeros(len(bare), bool)
    return np.asarray(complete)


def _counted(bare: pd.DataFrame, draws: Carried) -> tuple[Floats, dict[int, str]]:
    """The labels of the drawn rows; and by row of the table, the ratings behind them as JSON."""
    rows, cells = draws.rows[draws.drawn], draws.cells[draws.drawn]
    labels, texts = bare["label"].to_numpy(float)[rows], {}
    if draws.heading.id != IN_TABLE and (RATINGS in bare or EARLIER in cells):
        borrowed = borrowed_rows(bare, draws, criterion_in(bare.attrs))[draws.drawn]
        for place, given in enumerate(counted_ratings(bare, rows, earlier_raters(cells), borrowed)):
            if given:
                texts[int(rows[place])] = json.dumps(given, ensure_ascii=False)
            if given is not None and not draws.stopped:
                labels[place] = mean_of(given, given)
    if COUNTED in cells and criterion_in(bare.attrs) in ("label", draws.heading.counted):
        labels = np.where(cells[COUNTED].notna(), parse_numbers(cells[COUNTED])[0], labels)
    return labels, texts


def earlier_raters(cells: pd.DataFrame) -> list[list[str]]:
    """By row, those who had rated it before a round drew it."""
    if EARLIER not in cells:
        return [[]] * len(cells)
    try:
        return [list(json.loads(text)) for text in as_text(cells[EARLIER]).fillna("[]").tolist()]
    except (ValueError, TypeError):
        raise InputError(f"Column {EARLIER!r} has been changed. Use the table as it was written.") from None
