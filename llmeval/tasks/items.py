"""Turn the rows of a table into items."""

import ast
import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from string import ascii_uppercase
from typing import Any

import numpy as np

from llmeval.errors import InputError
from llmeval.grading.equivalence.equality import MAX_ANSWER
from llmeval.grading.equivalence.latex import normalize
from llmeval.grading.extract.letters import option_letter
from llmeval.grading.extract.readers import bare_number, is_number
from llmeval.grading.extract.references import solution_answers
from llmeval.scores.schema import folded, question_hash
from llmeval.scores.source import Source, shown
from llmeval.scores.transcripts import Message, chat_messages
from llmeval.scores.values import cell_text
from llmeval.tasks.cells import accepted_answers, column_values, has_filled_nulls, plain, without_nulls
from llmeval.tasks.definition import TaskFile
from llmeval.tasks.task import PLACEHOLDER, Item

_DECIMAL_COMMA = re.compile(r"-?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+)")
# Characters; far above 26 real options, and few enough for Python's parser to read quickly.
_LONGEST_LITERAL = 100_000
# Similarity from which a name in braces is taken for a column's, misspelled: one letter in five.
_LIKELY_TYPO = 0.8
_ROLES = ("system", "developer", "user", "assistant")
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|tool_calls)["']""")
TOOLS_FORM = 'a list of tools, such as [{"type": "function", "function": {"name": "search"}}]'
_BLANK = re.compile(r"(?i)#?n/a|nan|null")


class _CellError(Exception):
    """Its arguments are the column, and what is wrong with the cell."""


def read_items(table: Source, definition: TaskFile, first_id: int) -> Iterator[Item]:
    columns = definition.columns
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows. It needs one for each question.")
    placeholders = list(dict.fromkeys(PLACEHOLDER.findall(definition.prompt.template)))
    others = _other_columns(table, definition, placeholders)
    if (
        "question" in placeholders
        or "question" in columns.model_fields_set
        or columns.question in table.header
    ):
        questions = _cells(table, columns.question, "question")
    else:
        used = [others[name] for name in placeholders if name in others]
        questions = ["\n\n".join(cells) for cells in zip(*used, strict=True)]
    if not {"question", *others}.intersection(placeholders):
        raise table.lacks(placeholders[0], "Put {question}, or a column's name, in prompt.template.")
    ids = _cells(table, columns.id, "id") if columns.id else range(first_id, first_id + len(questions))
    nothing = [None] * len(questions)
    references = _cells(table, columns.reference, "reference") if columns.reference else nothing
    options = _cells(table, columns.options, "options") if columns.options else nothing
    tools = _cells(table, columns.tools, "tools") if columns.tools else nothing
    typed = _typed_columns(table, definition)
    decimal_commas = definition.grader == "number" and any(
        isinstance(cell, str) and _DECIMAL_COMMA.fullmatch(cell.strip()) for cell in references
    )
    for position, cells in enumerate(zip(questions, references, options, strict=True)):
        try:
            if not (name := _text(ids[position])):
                raise _CellError(columns.id, "the id is empty. Give each row one of its own.")
            if chat := _chat_with_tools(cells[0], columns.question):
                history, question = [], [turn["content"] for turn in chat if turn["role"] == "user"][-1]
            else:
                *history, (_, question) = _turns(cells[0], columns.question)
            offered = tool_list(tools[position])
            if offered is None:
                raise _CellError(columns.tools, f"{shown(tools[position])} is not {TOOLS_FORM}.")
            if not question.strip("`"):
                raise _CellError(columns.question, "the question is empty. Fill it in, or remove the row.")
            choices = _options(cells[2], str(columns.options)) if columns.options else None
            erratum = definition.errata and definition.errata.get(question_hash(question))
            answers = erratum or [
                _checked(answer, choices, definition, decimal_commas)
                for answer in _answers(cells[1], question, definition)
            ]
        except _CellError as error:
            raise InputError(f"{table.row(position)}, column {error.args[0]!r}: {error.args[1]}") from None
        own = {column: texts[position] for column, texts in others.items()}
        values = {column: cells[position] for column, cells in typed.items()}
        reference = next(iter(answers), None)
        is_list = definition.grader != "math" and accepted_answers(cells[1]) is not None
        if columns.reference:
            values["reference"] = answers if is_list or len(answers) > 1 else reference
        yield Item(
            name, question, reference, choices, tuple(answers[1:]), own, tuple(history), values, chat, offered
        )


def tool_list(cell: Any) -> tuple[dict[str, Any], ...] | None:
    """The tools that a cell holds or spells, of which a blank one has none. None if it is anything else."""
    listed = plain(_literal(cell) if isinstance(cell, str) else cell) or []
    valid = isinstance(listed, list) and all(isinstance(tool, dict) and tool.get("type") for tool in listed)
    return tuple(map(without_nulls, listed)) if valid else None


def _typed_columns(table: Source, definition: TaskFile) -> dict[str, list[Any]]:
    """Every column but the question's, as functions receive it."""
    typed = {}
    for name in table.frame.columns:
        if folded(name) != folded(definition.columns.question):
            cells = column_values(table.frame[name], table.untyped)
            is_filled = has_filled_nulls(name, table.frame[name], table.name)
            typed[str(name)] = without_nulls(cells) if is_filled else cells
    return typed


def _other_columns(table: Source, definition: TaskFile, placeholders: list[str]) -> dict[str, list[str]]:
    """The texts of the columns that have no role, each spelled as the template spells it."""
    columns = definition.columns
    options = [columns.options] if isinstance(columns.options, str) else columns.options or []
    named = (columns.question, columns.reference, columns.tools, *options)
    with_a_role = {folded(name) for name in named if name}
    if folded(columns.question) in {folded(name) for name in placeholders if name != "question"}:
        raise InputError(f"prompt.template has {{{columns.question}}}. Write it as {{question}}.")
    spellings = {folded(name): name for name in placeholders if name not in table.header}
    others = {
        spellings.get(folded(name), str(name)): [_text(cell) for cell in table.frame[name].tolist()]
        for name in table.frame.columns
        if folded(name) not in with_a_role
    }
    # Other braces are text, as in "the set {x}".
    unknown = [name for name in placeholders if name not in (*others, "question", "options")]
    for name in unknown:
        if close := get_close_matches(name, others, 1, _LIKELY_TYPO):
            raise InputError(
                f"prompt.template has {{{name}}}, and {table.name} has no such column. "
                f"Write {{{close[0]}}}, or leave out the braces."
            )
        if len(name) > 1 and name.isidentifier() and folded(name) not in with_a_role:
            logging.getLogger("llmeval").warning(
                f"{table.name} has no column {name!r}, so {{{name}}} in prompt.template is sent as it stands."
            )
    return others


def _chat_with_tools(cell: Any, column: str) -> tuple[Message, ...]:
    """The cell's chat if it holds a tool's call or result: as it is, or converted from another API's form."""
    given = plain(_literal(cell) if isinstance(cell, str) and _CHAT_AS_TEXT.match(cell) else cell)
    chat = (isinstance(given, list) and chat_messages(given)) or []
    if not any(turn["role"] == "tool" or "tool_calls" in turn for turn in chat):
        return ()
    if chat[-1]["role"] not in ("user", "tool") or not any(turn["role"] == "user" for turn in chat):
        problem = "the chat needs a turn of the user's, and must end with one or with a tool's result."
        raise _CellError(column, problem)
    as_given = len(given) == len(chat) and all(map(_is_sendable, given, chat))
    return tuple({"content": None, **without_nulls(turn)} for turn in given) if as_given else tuple(chat)


def _is_sendable(given: Message, converted: Message) -> bool:
    """Whether a turn already has the form of OpenAI's chat completions."""
    calls = without_nulls(given.get("tool_calls") or [])
    has_text = isinstance(given.get("content"), str) or (bool(calls) and given.get("content") is None)
    return given.get("role") in (*_ROLES, "tool") and has_text and calls == converted.get("tool_calls", [])


def _turns(cell: Any, column: str) -> list[tuple[str, str]]:
    """The role and the text of each turn, if the cell holds a chat; otherwise its text as the user's turn."""
    if isinstance(cell, str) and _CHAT_AS_TEXT.match(cell):
        cell = _literal(cell)
        if isinstance(cell, str):
            raise _CellError(column, f"{shown(cell)} begins like a chat, but is not valid JSON. Correct it.")
    if not isinstance(cell, list | np.ndarray) or not any(isinstance(turn, dict) for turn in cell):
        return [("user", _text(cell))]
    turns = []
    for turn in cell:
        role, content = (turn.get("role"), turn.get("content")) if isinstance(turn, dict) else (None, None)
        if isinstance(content, list | np.ndarray):
            parts = [part.get("text") if isinstance(part, dict) else None for part in content]
            content = None if None in parts else "\n".join(map(str, parts))
        if role not in _ROLES or not isinstance(content, str):
            problem = f"each turn of a chat needs text as its content, and a role: {', '.join(_ROLES)}."
            raise _CellError(column, f"{shown(turn)} cannot be sent; {problem}")
        turns.append((role, _text(content)))
    if turns[-1][0] != "user":
        raise _CellError(column, "the chat does not end with the user's turn. Remove the turns after it.")
    return turns


def _literal(text: str) -> Any:
    """The list that a cell spells in JSON, or in Python as pandas writes it; else the text itself."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if len(text) < _LONGEST_LITERAL:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(re.sub(r"'\s+'", "', '", text))
    return text


def _cells(table: Source, name: str | tuple[str, ...], role: str) -> list[Any]:
    """A column's cells; for several columns, a tuple for each row."""
    if isinstance(name, tuple):
        return list(zip(*(_cells(table, one, role) for one in name), strict=True))
    spellings = [name]
    if name not in table.header:
        spellings = [column for column in table.header if folded(column) == folded(name)]
    if len(spellings) != 1:
        unlabeled = " For a task without references, remove that line." if role == "reference" else ""
        raise table.lacks(
            name, f"Rename the column, or set columns.{role} in a copy of the task file.{unlabeled}"
        )
    return table.frame[spellings[0]].tolist()


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return (cell_text(cell) or "").replace("\r\n", "\n").strip()


def _options(cell: Any, column: str) -> tuple[str, ...]:
    if isinstance(cell, str):
        cell = _literal(cell)
    if isinstance(cell, dict):  # {"text": [...], "label": [...]}, or {"A": ..., "B": ...}
        cell = cell.get("text", [cell.get(letter) for letter in ascii_uppercase[: len(cell)]])
    texts = [] if isinstance(cell, str) or not hasattr(cell, "__len__") else [_text(one) for one in cell]
    while texts and not texts[-1]:
        texts.pop()
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise _CellError(column, f'{shown(cell)} is not a list of 2 to 26 options, such as ["18", "24"].')
    return tuple(texts)


def _answers(cell: Any, question: str, definition: TaskFile) -> list[str]:
    if definition.grader is None and (listed := accepted_answers(cell)) is not None:
        cell = listed if isinstance(cell, str) else cell
    if isinstance(cell, list | np.ndarray):
        texts = [text for one in cell if (text := _text(one))]
        return [", ".join(texts)] if texts and definition.grader == "math" else texts
    text = _text(cell)
    if not text or (definition.grader not in ("text", None) and _BLANK.fullmatch(text)):
        return []
    if definition.columns.reference_is != "solution":
        return [text]
    if answers := solution_answers(text, question):
        return answers
    # A solution whose box is empty has no reference, and a bare answer is its own.
    if re.search(r"\\boxed\{\s*\}|####$", text):
        return []
    if re.search(r"\n|[A-Za-z]{2} +[A-Za-z]{2}|\\boxed", text):
        remedy = "End it with '#### ANSWER', or put the answer in \\boxed{}."
        raise _CellError(definition.columns.reference, f"{shown(text)} marks no answer. {remedy}")
    return [text]


def _checked(answer: str, options: tuple[str, ...] | None, definition: TaskFile, decimal_commas: bool) -> str:
    """The reference, if its grader can use it; for a choice, as a letter."""
    column = definition.columns.reference

    def refusal(problem: str) -> _CellError:
        return _CellError(column, f"{shown(answer)} {problem}")

    if definition.grader and len(answer) > MAX_ANSWER:
        problem = f'it is over {MAX_ANSWER:,} characters. For a solution, set reference_is = "solution".'
        raise _CellError(column, problem)
    if definition.columns.reference_is == "index" and options:
        if answer not in map(str, range(len(options))):
            raise refusal(f"is not an option's index, from 0 to {len(options) - 1}.")
        return ascii_uppercase[int(answer)]
    if definition.grader == "choice":
        if letter := option_letter(answer, options):
            return letter
        raise refusal('names no option. Write its letter or text, or set reference_is = "index".')
    if definition.grader == "number" and not answer.isdigit():
        if decimal_commas and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", answer):
            raise refusal("may be a decimal or thousands. Write decimals with a point.")
        answer = answer.replace(",", ".") if _DECIMAL_COMMA.fullmatch(answer) else answer
        if re.fullmatch(r"\([^()]*\)", answer):
            raise refusal("may be negative. Write it without brackets.")
        if not is_number(bare_number(normalize(answer))):
            remedy = 'Write one, set reference_is = "solution" for a worked solution, or use another grader.'
            raise refusal(f"is not a number. {remedy}")
    return answer
