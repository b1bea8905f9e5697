"""Match a file of responses to a task's items, or make items of its own prompts."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from llmeval.errors import InputError
from llmeval.grading.grader import Grader
from llmeval.runs.columns import RUN_LABEL, is_reserved
from llmeval.runs.origins import without_scores
from llmeval.scores.formats.files import format_of, table_path
from llmeval.scores.responses import read_responses
from llmeval.scores.schema import question_hash
from llmeval.scores.source import TableLike, shown
from llmeval.scores.transcripts import MESSAGES, chat_messages
from llmeval.tasks.cells import EXPECTED_CALLS, has_filled_nulls, ids_as_read, plain, without_nulls
from llmeval.tasks.task import Item, Task
from llmeval.text import counted

# Not a name that a column of the user's would have.
POSITION = "_item_position"
# Each is searched for every question of the task. Shifted ids show in the first few.
_PROMPTS_CHECKED = 20
# Responses graded against two items' references: enough to show a shift for a model that is right in a tenth.
_RESPONSES_CHECKED = 200
# Standard errors by which the items one row up must fit better, to show a shift whatever the first id.
_CLEAR_SHIFT = 3

notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class Recorded:
    """The responses, with `sample` and `status` filled in and `POSITION` pointing into `items`.

    `untyped` says that they come from a format without types, such as CSV.
    """

    items: Sequence[Item]
    rows: pd.DataFrame
    name: str
    untyped: bool = False


def read_recorded(
    sources: Sequence[TableLike],
    task: Task | None,
    prompt_column: str | None = None,
    response_column: str | None = None,
    scorers: Sequence[str] = (),
) -> Recorded:
    """The responses, without the columns that the run's `scorers` filled in an earlier run."""
    rows = read_responses(*sources, prompt_column=prompt_column, response_column=response_column)
    name = ", ".join(
        "the responses" if isinstance(source, pd.DataFrame) else str(source) for source in sources
    )
    files = [table_path(source) for source in sources if not isinstance(source, pd.DataFrame)]
    untyped = any(file.is_file() and format_of(file) in ("csv", "tsv", "xlsx") for file in files)
    if RUN_LABEL in rows:
        _require_responses(rows, name)
        rows = without_scores(rows, [scorer for scorer in scorers if not is_reserved(scorer)])
    elif EXPECTED_CALLS in rows and has_filled_nulls(EXPECTED_CALLS, rows[EXPECTED_CALLS], name):
        rows[EXPECTED_CALLS] = rows[EXPECTED_CALLS].map(lambda cell: without_nulls(plain(cell)))
    if task is None:
        items, positions = _own_items(rows, name)
    else:
        rows = _rows_of_task(rows, task, name)
        items = list(task.items)
        positions = (_by_id if "item" in rows.columns else _by_question)(rows, task, name)
    rows[POSITION] = positions
    rows["sample"] = _sample_numbers(rows, name)
    status = rows["status"] if "status" in rows.columns else pd.Series("ok", rows.index)
    rows["status"] = status.mask(rows["response"].isna(), "failed")
    return Recorded(items, rows, name, untyped)


def _require_responses(rows: pd.DataFrame, name: str) -> None:
    """Refuse a baseline that came from a history of labels alone, or its rows would count as failed."""
    if (lacking := rows[RUN_LABEL].notna() & rows["response"].isna()).any():
        raise InputError(
            f"{name}: {_describe(rows, int(lacking.argmax()))} has a label and no response, so it cannot be "
            "scored again. Repeat the run that made the table, with this model among its own."
        )


def _own_items(rows: pd.DataFrame, name: str) -> tuple[list[Item], list[int]]:
    column = next((column for column in ("prompt", "question") if column in rows.columns), None)
    if column is None and MESSAGES in rows.columns:
        return _items_of_transcripts(rows)
    if column is None:
        raise InputError(
            f"{name} has no column 'prompt' to show a judge. Name it with --prompt-column, or name the task."
        )
    asked = rows[column]
    if asked.hasnans and "item" in rows.columns and "question" in rows.columns:
        # A baseline that a run took from its history has only the question.
        of_item = asked.groupby([rows[key] for key in ("task", "item") if key in rows]).transform("first")
        asked = asked.fillna(of_item).fillna(rows["question"])
    if asked.hasnans:
        raise InputError(f"{name}: {_describe(rows, int(asked.isna().argmax()))} has no {column}.")
    prompts = asked.tolist()
    ids = rows["item"].tolist() if "item" in rows.columns else [question_hash(text) for text in prompts]
    tasks = rows["task"].tolist() if "task" in rows.columns else [""] * len(rows)
    questions = rows["question"].fillna(asked).tolist() if "question" in rows.columns else prompts
    items: list[Item] = []
    places: dict[tuple[str, str], int] = {}
    for row, key in enumerate(zip(tasks, ids, strict=True)):
        if places.setdefault(key, len(items)) == len(items):
            items.append(Item(key[1], prompts[row]))
            questions[places[key]] = questions[row]
        elif question_hash(questions[places[key]]) != question_hash(questions[row]):
            raise InputError(
                f"{name}: item {shown(key[1])} has different prompts. Give each prompt an id of its own, "
                "or put what they have in common in a column named question."
            )
        elif prompts[row] != items[places[key]].question:
            # Models were prompted differently, so the judge is shown what they have in common.
            items[places[key]] = Item(key[1], questions[row])
    return items, [places[key] for key in zip(tasks, ids, strict=True)]


def _items_of_transcripts(rows: pd.DataFrame) -> tuple[list[Item], list[int]]:
    """Items without a question. Without ids, transcripts in which the user begins alike are one item's."""
    ids = rows["item"].tolist() if "item" in rows.columns else list(map(_opening_hash, rows[MESSAGES]))
    tasks = rows["task"].tolist() if "task" in rows.columns else [""] * len(rows)
    keys = list(zip(tasks, ids, strict=True))
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    return [Item(item, "") for _, item in places], [places[key] for key in keys]


def _opening_hash(transcript: object) -> str:
    said = (turn["content"] for turn in chat_messages(transcript) or () if turn["role"] == "user")
    return question_hash(next(said, str(transcript)))


def _rows_of_task(rows: pd.DataFrame, task: Task, name: str) -> pd.DataFrame:
    if "task" not in rows.columns or rows["task"].nunique() == 1:
        return rows
    ours = rows["task"].str.casefold() == task.name.casefold()
    if not ours.any():
        raise InputError(f"{name} holds several tasks, and {task.name} is not one. Split the file by task.")
    notes.warning(f"{name}: left out {counted(int((~ours).sum()), 'response')} to other tasks.")
    return rows[ours].reset_index(drop=True)


def _by_id(rows: pd.DataFrame, task: Task, name: str) -> list[int]:
    places = {item: position for position, item in enumerate(ids_as_read([one.id for one in task.items]))}
    found = [places.get(item) for item in rows["item"].tolist()]
    if None in found:
        raise InputError(
            f"{name}: {_describe(rows, found.index(None))} is not in {task.name} ({task.split}), "
            f"whose ids run from {task.items[0].id} to {task.items[-1].id}. Check them, --split and --data."
        )
    positions = [position for position in found if position is not None]
    if "question" not in rows.columns:
        _check_ids(rows, positions, task, name)
        return positions
    stated = rows["question"]
    if "question_hash" in rows.columns and "prompt" in rows.columns:
        # A run whose raters read the whole prompt has that here, in a template that may have changed since.
        hashes = [item_hash(task.items[position]) for position in positions]
        stated = stated.mask((stated == rows["prompt"]) & (rows["question_hash"] == hashes))
    questions, items = stated.tolist(), [task.items[position] for position in positions]
    matching = [_asks(question, item, task) for question, item in zip(questions, items, strict=True)]
    if not all(matching):
        row = matching.index(False)
        raise InputError(
            f"{name}: {_describe(rows, row)} has the question {shown(questions[row])}, but in {task.name} "
            f"({task.split}) that item is {shown(items[row].question)}. Ids are rows counted from 0: check "
            "them, --split and --data, or remove the item column to match by question."
        )
    return positions


def _check_ids(rows: pd.DataFrame, positions: list[int], task: Task, name: str) -> None:
    """Refuse ids that seem to be shifted, since every response would be graded against the wrong item."""
    if "prompt" in rows.columns:
        # A prompt may wrap its question in anything, or reword it, so only a match elsewhere is proof.
        questions = ["".join(item.question.split()) for item in task.items]
        prompts = ["".join(text.split()) for text in rows["prompt"].fillna("").tolist()[:_PROMPTS_CHECKED]]
        held = [{at for at, question in enumerate(questions) if question in prompt} for prompt in prompts]
        if any(own in found for own, found in zip(positions, held, strict=False)):
            return
        if others := set.union(*held) - set.intersection(*held):
            row = next(row for row, found in enumerate(held) if found & others)
            raise InputError(
                f"{name}: the prompt of {_describe(rows, row)} asks item {min(held[row] & others)} of "
                f"{task.name} ({task.split}). Ids are rows counted from 0: check them, --split and --data."
            )
    are_rows = all(item.id == str(position) for position, item in enumerate(task.items))
    # An id of 0 shows that they count from 0.
    if not are_rows or min(positions) == 0:
        return
    as_given, shifted = _right_only_one_way(rows, positions, task)
    error = math.sqrt(as_given + shifted)
    is_confirmed = as_given - shifted >= max(error, 1)
    if shifted - as_given > _CLEAR_SHIFT * error or (min(positions) == 1 and not is_confirmed):
        raise InputError(
            f"{name}: the ids seem to be counted from 1, but {task.name} counts its rows from 0. "
            "Subtract 1 from each or, if they are right, add a column named question to show it."
        )


def _right_only_one_way(rows: pd.DataFrame, positions: list[int], task: Task) -> tuple[int, int]:
    """How many responses answer only their id's item, and how many only the item before it."""
    if task.grader is None:
        return 0, 0
    answered = [
        pair for pair in zip(positions, rows["response"].tolist(), strict=True) if isinstance(pair[1], str)
    ]
    grader, differences = Grader(task.grader), []
    try:
        for position, text in answered[:: math.ceil(len(answered) / _RESPONSES_CHECKED) or 1]:
            own, before = (
                grader.correct(grader.extract(text, item.options), item.references, item.options)
                for item in (task.items[position], task.items[position - 1])
            )
            differences.append(own - before)
    finally:
        grader.close()
    return differences.count(1), differences.count(-1)


def item_hash(item: Item) -> str:
    """The column `question_hash`, which leaves out the task's template, so that two prompts can be paired."""
    return question_hash(item.after_history(item.question))


def question_hashes(item: Item, task: Task) -> set[str]:
    """The hashes under which a file may hold the item: those of its bare question and of its whole prompt."""
    return set(
        map(
            question_hash, (item.question, task.prompt.bare(item), item.after_history(task.prompt.fill(item)))
        )
    )


def _asks(question: object, item: Item, task: Task) -> bool:
    """Whether a cell holds the item's question. An empty one says nothing against it."""
    return (
        not isinstance(question, str)
        or question == item.question
        or question_hash(question) in question_hashes(item, task)
    )


def _by_question(rows: pd.DataFrame, task: Task, name: str) -> list[int]:
    column = next((column for column in ("question", "prompt") if column in rows.columns), None)
    if column is None:
        raise InputError(f"{name} has no column 'item' or 'question'. Add one, to say what each row answers.")
    places: dict[str, list[int]] = {}
    for position, item in enumerate(task.items):
        for key in question_hashes(item, task):
            places.setdefault(key, []).append(position)
    keys = rows[column].fillna("").map(question_hash)
    groups = rows.groupby([keys, *(rows[key] for key in ("model", "sample") if key in rows.columns)])
    turns, repeats = groups.cumcount().tolist(), groups["model"].transform("size").tolist()
    positions = []
    for row, candidates in enumerate(places.get(key, []) for key in keys.tolist()):
        # A question that the task repeats is matched in order, when the file repeats it as often.
        in_order = repeats[row] == len(candidates)
        variants = {(task.items[place].options, task.items[place].reference) for place in candidates}
        if not in_order and len(variants) != 1:
            raise InputError(
                f"{name}: the {column} {shown(rows[column].iloc[row])} matches {len(candidates) or 'no'} "
                f"items of {task.name} ({task.split}). Check --split and --data, or add a column named item."
            )
        positions.append(candidates[turns[row] if in_order else 0])
    return positions


def _sample_numbers(rows: pd.DataFrame, name: str) -> "pd.Series[int]":
    key = [column for column in (POSITION, "model", "opponent") if column in rows.columns]
    if "sample" not in rows.columns or rows["sample"].dtype.kind != "i":
        return rows.groupby(key, dropna=False).cumcount()
    repeats = rows.duplicated([*key, "sample"])
    if repeats.any():
        raise InputError(
            f"{name}: {_describe(rows, int(repeats.argmax()))} repeats an earlier question and sample. "
            "Remove it, or give it a sample number of its own."
        )
    return rows["sample"]


def _describe(rows: pd.DataFrame, row: int) -> str:
    which = f"item {shown(rows['item'].iloc[row])}" if "item" in rows.columns else f"response {row + 1}"
    return f"{which} of model {shown(rows['model'].iloc[row])}"
