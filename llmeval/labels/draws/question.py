"""Choose the draws that answer a question, by rules that cannot depend on what their labels say."""

import json
import logging
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats, Ints
from llmeval.errors import InputError
from llmeval.labels.draws.asked import borrowed_rows, has_askers
from llmeval.labels.draws.carried import (
    ASKED_BY,
    COUNTED,
    EARLIER,
    HAD,
    IN_TABLE,
    MIRROR,
    PURPOSE,
    UNIT,
    Carried,
    single_record,
    unpack,
    with_cells,
    with_current_names,
)
from llmeval.labels.draws.judges import with_scores_at_draw
from llmeval.labels.draws.own import as_in_own_cells, drawn_by, marked_labels, own_rows
from llmeval.labels.draws.roles import of_criterion
from llmeval.labels.draws.same_rater import counted_ratings, has_split_item, mean_of
from llmeval.labels.rounds import Rounds
from llmeval.scores.codes import any_of, item_codes
from llmeval.scores.schema import (
    KNOWN_LABEL,
    RATINGS,
    UNIT_IDS,
    column_for,
    criterion_in,
    folded,
    judge_columns,
)
from llmeval.scores.stopped import DRAW
from llmeval.scores.values import as_text, failed_rows, numbers_in, parse_numbers
from llmeval.text import counted, listing


def for_question(
    table: pd.DataFrame, models: Sequence[str] | None, criterion: str, every_judge: bool = False
) -> pd.DataFrame:
    """The table with the labels, chances and scores of the draws that answer a question about `models`.

    Every analysis calls this once, before it looks at any row.

    Parameters
    ----------
    table : DataFrame
        As `read_scores` returns it, with any number of draws in its columns.
    models : sequence of str, or None
        The pair that is compared. None asks about each model on its own.
    criterion : str
        "label", or another column that is analysed in its place.
    every_judge : bool, default False
        Keep the judges that were added since the draw, for a question about the judges themselves.

    Returns
    -------
    DataFrame
        With one record for each model, and other draws' labels in `known_label`. `attrs["draw_notes"]` has
        sentences for the result.
    """
    if not any(str(name).endswith(PURPOSE) or str(name).startswith(ASKED_BY) for name in table.columns):
        if criterion == "label" and (notes := _known_notes(table, models)):
            table = table.copy(deep=False)
            table.attrs["draw_notes"] = _told(table, models, notes)
        return table
    bare, carried = unpack(table)
    if criterion == "label":
        return _answering(bare, carried, models, criterion_in(table.attrs), every_judge)
    # Another column takes the label's place for a moment.
    raters = bare.get(column_for(RATINGS, criterion))
    aside = bare.filter(["label", KNOWN_LABEL, RATINGS])
    other = bare.drop(columns=aside.columns).assign(label=numbers_in(bare, criterion))
    other = other if raters is None else other.assign(**{RATINGS: raters})
    other.attrs = bare.attrs | {"criterion": criterion}
    answering = _answering(other, carried, models, criterion, every_judge)
    if criterion in bare and bare[criterion].dtype.kind == "f":
        answering[criterion] = answering["label"]
    if len(answering) == len(bare) and answering["label"].count() == other["label"].count():
        answering["label"] = bare["label"]
    answering.attrs["criterion"] = criterion_in(bare.attrs)
    return answering


def _answering(
    bare: pd.DataFrame,
    carried: Sequence[Carried],
    models: Sequence[str] | None,
    criterion: str,
    every_judge: bool,
) -> pd.DataFrame:
    """`for_question`, for the `criterion` that is in the column `label`."""
    own = own_rows(bare, carried)
    carried = of_criterion(bare, carried, criterion)
    usable, notes = usable_draws(bare, carried)
    usable = [draws for draws in usable if draws.recorded]
    names, compared = set(bare["model"].unique() if models is None else models), models is not None
    covering = covering_draws(bare, usable, names)
    chosen = _chosen_draws(bare, usable, names, compared, own)
    answering = with_draws(bare, carried, chosen, names, compared)
    if page := next((draws for draws in chosen if draws.heading.unfinished), None):
        # What answered before the page began does so until the page has ended, or has more labels.
        earlier = [draws for draws in usable if draws.heading.started < page.heading.started]
        before = _chosen_draws(bare, earlier, names, compared, own)
        other, paged = with_draws(bare, carried, before, names, compared), page.models(bare) & names
        if _fewest_labels(other, paged) >= max(_fewest_labels(answering, paged), 1):
            chosen, answering = before, other
    answered = {name for draws in chosen for name in draws.models(bare)}
    sentences = [note for about, note in notes if about & names - answered]
    answered |= set(bare["model"][own].unique())
    if compared and not covering:
        others = {name for draws in carried if is_used(bare, draws) for name in draws.models(bare)}
        if not sentences and (unused := sorted(others & names - answered)):
            sentences.append(
                f"The labels of {listing(unused)} were drawn for another comparison, or for other responses. "
                "llmeval label and select reuse them wherever a new draw lands."
            )
    if not sentences:
        sentences = _known_notes(
            answering, names - {name for draws in carried for name in draws.models(bare)}
        )
    sentences = _told(answering, names, sentences)
    answering, of_judges = with_scores_at_draw(answering, chosen, every_judge)
    answering.attrs["draw_notes"] = list(dict.fromkeys([*sentences, *of_judges]))
    return _with_both_sides(answering)


def _known_notes(table: pd.DataFrame, models: Collection[str] | None) -> list[str]:
    """A sentence on those of the models, none of which a draw fits, that have only known labels."""
    if KNOWN_LABEL not in table:
        return []
    model = table["model"]
    known = model[~np.isnan(numbers_in(table, KNOWN_LABEL)) & ~model.isin(model[table["label"].notna()])]
    known = known if models is None else known[known.isin(models)]
    if known.empty:
        return []
    labels = f"{counted(len(known), 'known label')} of {listing(sorted(known.unique()))}"
    return [
        f"Not counted: {labels}. They were drawn from other rows, or some responses have changed since. "
        "llmeval label and select reuse them wherever a new draw lands."
    ]


def _told(table: pd.DataFrame, models: Collection[str] | None, sentences: list[str]) -> list[str]:
    """The sentences, which are logged too if a model has no labels, and so no result to put them in."""
    if sentences and not _fewest_labels(
        table, table["model"].unique().tolist() if models is None else models
    ):
        for sentence in sentences:
            logging.getLogger("llmeval").warning(sentence)
    return sentences


def _chosen_draws(
    bare: pd.DataFrame, usable: Sequence[Carried], models: Collection[str], compared: bool, own: Bools
) -> list[Carried]:
    """The one set of draws that answers for these models together, or else those for each of them.

    If the table has its `own` labels for all of them, draws that were made for another question are not used.
    """
    covering = covering_draws(bare, usable, models)
    if covering and (compared or "opponent" in bare):
        return covering[:1]
    if not covering and set(bare["model"][own].unique()) >= set(models):
        usable = _beside_own_labels(bare, usable, models, compared)
    return _for_each_model(bare, usable, models, compared)


def _beside_own_labels(
    bare: pd.DataFrame, usable: Sequence[Carried], models: Collection[str], compared: bool
) -> list[Carried]:
    """The draws that still take part when the table has its own labels for all of the models."""
    if not compared:
        return [
            draws
            for draws in usable
            if draws.heading.kind == "estimate" or len(draws.models(bare)) >= draws.heading.size
        ]
    singly = [draws for draws in usable if draws.heading.kind == "estimate" and is_used(bare, draws)]
    if {name for draws in singly for name in draws.models(bare)} >= set(models):
        return singly
    return [draws for draws in usable if draws.heading.id == IN_TABLE]


def _fewest_labels(table: pd.DataFrame, models: Collection[str]) -> int:
    """The number of labels of the model that has fewest. A battle counts for both sides."""
    sides = table.filter(["model", "opponent"])[table["label"].notna()]
    return min((int((sides == name).any(axis=1).sum()) for name in models), default=0)


def has_answer(bare: pd.DataFrame, carried: Sequence[Carried], models: Collection[str]) -> bool:
    """Whether each of these models has labels that count in a question about them all."""
    usable, compared = [draws for draws in usable_draws(bare, carried)[0] if draws.recorded], len(models) == 2
    chosen = _chosen_draws(bare, usable, models, compared, own_rows(bare, carried))
    return _fewest_labels(with_draws(bare, carried, chosen, models, compared), models) > 0


def usable_draws(
    bare: pd.DataFrame, carried: Sequence[Carried]
) -> tuple[list[Carried], list[tuple[set[str], str]]]:
    """The draws that still hold; and for each that the table has outgrown, its models and a note."""
    replaced = {name for draws in carried for name in draws.heading.replaces if name != IN_TABLE}
    usable, notes, criterion = [], [], criterion_in(bare.attrs)
    for draws in carried:
        if draws.heading.draws_id in replaced:
            continue
        if draws.role == "partly":
            first = draws.heading.criteria[0]
            note = (
                f"Raters were asked for {criterion} on only a part of the draw for {first}, so those labels "
                f"do not count. Run llmeval label or select with --label-column {criterion} to reuse them."
            )
            notes.append((draws.models(bare), note))
        elif column := overlooked_column(bare, draws):
            command = "llmeval label" if criterion == "label" else f"llmeval label --label-column {criterion}"
            note = (
                f"The labeling page drew without regard to the column {column!r}, so its verdict is open "
                f"again. Run {command}, which asks only for views that have not been rated."
            )
            notes.append((draws.models(bare), note))
        elif draws.heading.picked_over:
            note = (
                "Many rows that were drawn for labeling have been removed, and hardly any others, so the "
                "rest are no random sample. Restore them, or draw again, which reuses the labels."
            )
            notes.append((draws.models(bare), note))
        else:
            usable.append(draws)
    return usable, notes


def unit_columns(table: pd.DataFrame) -> dict[str, int]:
    """Each column that may name independent units, with the number of pairs of rows that it ties together."""
    found = {}
    for name in table.columns:
        if folded(name) in ("cluster", *UNIT_IDS):
            sizes = table.groupby([name, "model"]).size().to_numpy()
            found[folded(name)] = int(sizes @ (sizes - 1))
    return found


def overlooked_column(bare: pd.DataFrame, draws: Carried) -> str | None:
    """A column of weights or units that the page's bets did not allow for. Rounds hold with any."""
    if not draws.stopped or UNIT not in draws.cells:
        return None
    rows = bare.take(draws.rows)
    if "weight" in rows and rows["weight"].nunique() > 1:
        return "weight"
    ties = unit_columns(rows)
    for name in rows.columns:
        # The count for one model is a part of that for all, so it can only be lower.
        if ties.get(folded(name), 0) in (0, draws.heading.unit_columns.get(folded(name))):
            continue
        if folded(name) in draws.heading.unit_columns and len(set(draws.model)) < draws.heading.size:
            continue
        units = pd.Series(draws.numbers(UNIT)).groupby(rows[name].to_numpy()).nunique()
        # One value for each model names a run or an account, not a user.
        if (units > 1).any() and len(units) > draws.heading.size:
            return str(name)
    return None


def covering_draws(bare: pd.DataFrame, carried: Sequence[Carried], models: Collection[str]) -> list[Carried]:
    """The draws that cover all of these models, with those that answer for them first.

    Those are the earliest that were made for just these models, so a later draw is never a second chance.
    A sheet's time is that of its first answer, since it binds nobody until then. One that the criterion led
    goes before one that only asked for it.
    """

    def rank(draws: Carried) -> tuple[bool, bool, bool, bool, float, str]:
        heading = draws.heading
        made_for = heading.size == len(models) and (heading.kind == "compare" or len(models) != 2)
        unused, further = not is_used(bare, draws), draws.role != "led"
        begun = max(heading.started, heading.first_answer)
        return unused, not made_for, further, heading.id == IN_TABLE, begun, heading.id

    return sorted((draws for draws in carried if draws.models(bare) >= set(models)), key=rank)


def is_used(bare: pd.DataFrame, draws: Carried) -> bool:
    """Whether the draws have brought any label."""
    if draws.heading.on_page:
        return draws.recorded
    labeled = bare["label"].notna().to_numpy()[draws.rows] & draws.drawn
    labeled &= ~borrowed_rows(bare, draws, criterion_in(bare.attrs))
    place = draws.numbers("draw_order")
    if ((place > 0) & ~labeled).any():  # Labels that were known do not show that the open sheet is in use.
        labeled &= ~(place < 0) & np.array([not names for names in earlier_raters(draws.cells)], bool)
    return bool(labeled.any())


def by_preference(bare: pd.DataFrame, carried: Sequence[Carried]) -> list[Carried]:
    """The draws in the order in which they serve a question about one model."""

    def rank(draws: Carried) -> tuple[bool, bool, bool, bool, bool, bool, float]:
        # Of those that stopped, a table can be read by only one, and the newest has the newest model.
        started = -draws.heading.started if draws.stopped else draws.heading.started
        unused, in_table = not is_used(bare, draws), draws.heading.id == IN_TABLE
        return (
            not draws.recorded,
            unused,
            draws.stopped,
            draws.passes_over,
            draws.role != "led",
            in_table,
            started,
        )

    return sorted(carried, key=rank)


def _for_each_model(
    bare: pd.DataFrame, usable: Sequence[Carried], models: Collection[str], compared: bool
) -> list[Carried]:
    """Parts of several draws that have no model in common."""
    chosen: list[Carried] = []
    left = set(models)
    for draws in by_preference(bare, usable):
        own = draws.models(bare)
        if draws.heading.id != IN_TABLE:
            # What was drawn to compare a model with a second is no sample for comparing it with a third.
            if compared and (draws.stopped or draws.passes_over):
                continue
            if draws.stopped and own & left:
                return covering_draws(bare, [other for other in usable if other.stopped], own)[:1]
        if own & left:
            names = bare["model"].take(draws.rows)
            chosen.append(draws if draws.stopped else draws.take(names.isin(left).to_numpy()))
            left -= own
    stopped = [draws for draws in chosen if draws.stopped]
    return stopped or chosen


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


def _with_both_sides(table: pd.DataFrame) -> pd.DataFrame:
    """Battles between two models as a paired table: one side's win is the other's loss."""
    if MIRROR not in table:
        return table
    sides = {"model": "opponent", "response": "opponent_response", DRAW: MIRROR}
    sides |= {"response_digest": "opponent_response_digest"}
    sides = {one: other for one, other in sides.items() if one in table and other in table}
    mirrored = table.rename(columns=sides | {other: one for one, other in sides.items()})
    for name in ["label", *judge_columns(table)]:
        mirrored[name] = other_side(table[name].to_numpy(float))
    both = pd.concat([table, mirrored], ignore_index=True).drop(columns=["opponent", MIRROR])
    if "item" not in table:
        both["item"] = as_text(pd.Series(np.tile(item_codes(table), 2)))
    both.attrs = table.attrs
    return both


def other_side(values: Floats) -> Floats:
    """Labels or scores of battles, as seen by the opponent."""
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.asarray((least + most if least < 0 or most > 1 else 1) - values)
