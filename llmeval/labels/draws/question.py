"""Choose the draws that answer a question, by rules that cannot depend on what their labels say."""

import logging
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bools, Floats
from llmeval.labels.draws.asked import borrowed_rows
from llmeval.labels.draws.carried import (
    ASKED_BY,
    IN_TABLE,
    MIRROR,
    PURPOSE,
    Carried,
    unpack,
)
from llmeval.labels.draws.counted import earlier_raters, with_draws
from llmeval.labels.draws.judges import with_scores_at_draw
from llmeval.labels.draws.outgrown import usable_draws
from llmeval.labels.draws.own import own_rows
from llmeval.labels.draws.roles import of_criterion
from llmeval.labels.rounds import as_drawn
from llmeval.scores.codes import item_codes
from llmeval.scores.schema import (
    KNOWN_LABEL,
    RATINGS,
    column_for,
    criterion_in,
    judge_columns,
)
from llmeval.scores.stopped import DRAW
from llmeval.scores.values import as_text, numbers_in
from llmeval.text import counted, listing

# Marks a table in which each battle is a row of both of its models.
BOTH_SIDES = "draw_both_sides"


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
    waiting = (draws for draws in chosen if draws.heading.unfinished or not is_used(bare, draws))
    if newer := next(waiting, None):
        # What answered before does so until a sheet comes back, or until a page has ended or has more labels.
        earlier = [draws for draws in usable if draws.heading.started < newer.heading.started]
        before = _chosen_draws(bare, earlier, names, compared, own)
        other, shared = with_draws(bare, carried, before, names, compared), newer.models(bare) & names
        then, now = (_fewest_labels(as_drawn(table)[0], shared) for table in (other, answering))
        if then >= max(now, 1):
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
    if covering and ("opponent" in bare or (compared and covering[0].stopped)):
        return covering[:1]
    if covering and compared:
        # A third model's rows must not decide whose ratings count, or how far a sheet has come.
        return [covering[0].take(bare["model"].take(covering[0].rows).isin(models).to_numpy())]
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
            draws.passes_over(bare),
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
            if compared and (draws.stopped or draws.passes_over(bare)):
                continue
            if draws.stopped and own & left:
                return covering_draws(bare, [other for other in usable if other.stopped], own)[:1]
        if own & left:
            names = bare["model"].take(draws.rows)
            chosen.append(draws if draws.stopped else draws.take(names.isin(left).to_numpy()))
            left -= own
    stopped = [draws for draws in chosen if draws.stopped]
    return stopped or chosen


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
    both[BOTH_SIDES] = True
    both.attrs = table.attrs
    return both


def other_side(values: Floats) -> Floats:
    """Labels or scores of battles, as seen by the opponent."""
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.asarray((least + most if least < 0 or most > 1 else 1) - values)
