"""Tell whether the labels in a table's own cells answer the question that its project asks under their name.

Two tables may hold the same responses, and a `label` that is toxicity in one and accuracy in the other.
"""

from collections.abc import Sequence

import numpy as np

from llmeval.arrays import Bools, Floats
from llmeval.errors import InputError
from llmeval.labels.criteria import meaning
from llmeval.labels.draws.attach import Fitted
from llmeval.labels.label_column import follows_ratings, own_pairs
from llmeval.labels.match import CleanedTable
from llmeval.labels.stored import StoredLabels
from llmeval.scores.schema import folded
from llmeval.scores.values import numbers_in
from llmeval.text import counted

# So many cells may be typed corrections: this number, or this share of the rated rows if that is more.
_FEW_CELLS, _FEW_SHARE = 10, 0.1
# A run has the first, and also the second if its labels came with the responses and are not its grader's.
GRADER_COLUMNS = ("run_label", "grader_label")


def answers_another_question(
    cleaned: CleanedTable, stored: StoredLabels, label: str, fitted: Sequence[Fitted], adding: bool
) -> bool:
    """Whether the project's ratings, draws and facts of the criterion `label` must be kept from this table.

    Raises InputError if that cannot be told, or if it is so and the command is `adding` ratings.
    """
    name, cells = folded(label), numbers_in(cleaned.table, "label")
    filled = ~np.isnan(cells) & ~cleaned.failed
    if stored.criteria is None or not filled.any():
        return False
    if name in stored.criteria.declared or name in stored.old_criteria():
        return False
    facts, usual = stored.facts(name), stored.criteria.usual(name)
    is_usual = all(facts.get(key, usual[key]) == usual[key] for key in ("bounds", "lower_is_better"))
    draws = [one for one in fitted if name in one.draws.purpose.criteria]
    # What a draw found in the cells is recorded only for its first criterion.
    if any(one.draws.purpose.criteria[0] != name for one in draws):
        return False
    if is_usual and not (facts.get("ask") and draws):
        return False

    pairs = own_pairs(cleaned, stored.ratings_of(cleaned, [name]))
    if pairs.empty and not draws:
        return False
    rated = np.isin(np.arange(len(cells)), pairs["at"])
    had = [_had(one, cells) for one in draws]
    if is_usual and all((own & ~rated).any() for own in had):
        return False
    # Whoever opened the page saw its question, and so took the labels that the table had for answers to it.
    on_page = [own for own, one in zip(had, draws, strict=True) if one.draws.purpose.options is not None]
    follows = follows_ratings(pairs, cells)
    strange = filled & ~np.any([follows, *on_page], axis=0)
    is_graded = "run_label" in cleaned.table and "grader_label" not in cleaned.table
    is_graded = is_graded and (cells == numbers_in(cleaned.table, "run_label"))[filled].mean() > 0.5
    is_complete = (filled | cleaned.failed).all()
    was_written = (follows[pairs["at"]] & pairs["merged"]).any()
    may_be_typed = not is_graded and (was_written or not is_complete)
    if strange.sum() <= max(_FEW_CELLS if may_be_typed else 0, _FEW_SHARE * rated.sum()):
        return False

    is_unrelated = is_complete and not draws and not was_written
    if (is_graded or is_unrelated) and not adding:
        return True
    raise InputError(
        f"In this project, {label} {meaning(facts)}. {stored.paths[0]} has "
        f"{counted(int(strange.sum()), 'label')} in its own cells that no rater gave to that question. "
        + (
            "Rate it under a name of its own, as in --label-column polite. "
            if is_graded
            else "If they answer another, rename their column, and name it with --label-column. "
        )
        + f"If they answer the same, write [criterion.{label}] in {stored.project.settings_file}."
    )


def _had(fitted: Fitted, cells: Floats) -> Bools:
    """The table's rows whose labels the draws found when they began."""
    frame, rows = fitted.draws.frame, fitted.fit.rows
    same = np.isnan(frame.held) | np.isclose(frame.held, cells[rows])
    return np.isin(np.arange(len(cells)), rows[frame.had & same])
