"""Load a task from its TOML file, or from a file of questions."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from llmeval.definitions import find_definition, read_definition
from llmeval.errors import InputError, require_choice
from llmeval.scores.formats.files import open_table, read_json
from llmeval.scores.schema import folded
from llmeval.scores.source import Source, shown
from llmeval.tasks.definition import ColumnsSection, TaskFile
from llmeval.tasks.items import TOOLS_FORM, read_items, tool_list
from llmeval.tasks.sources import SUFFIXES, hub_tables, local_tables
from llmeval.tasks.task import PLACEHOLDER, Item, Prompt, Task

# In a file of questions without a task file, the first of these names that it has plays each part.
_USUAL_NAMES = {
    "id": ("item", "id"),
    "question": ("question", "prompt", "input", "query", "user_input", "messages"),
    "reference": ("reference", "answer", "expected_answer", "expected_output", "ground_truth", "expected"),
}


def load_task(task: str | Path, split: str = "test", data: str | Path | None = None) -> Task:
    """Load a split of a built-in task, the task that a TOML file defines, or a file of questions.

    Parameters
    ----------
    task : str or Path
        ``"gsm8k"``, ``"math"``, ``"math500"``, ``"aqua_rat"``, or the path of a task file. Or the path of
        a table, such as a CSV file, with a column ``question`` and perhaps ``id`` and ``reference``. Such
        a task has no grader of its own.
    split : str, default "test"
        The part of the data set to load. When `data` is one file, this only names it.
    data : str or Path, optional
        A local file or folder to read in place of the task's own source, with no network request.

    Returns
    -------
    Task
        Its ``name``, ``split``, ``items``, ``grader`` and ``prompt``. An item's id is its zero-based row
        in the split, unless the task names an id column.

    Raises
    ------
    InputError
        If the task file is not valid, its data cannot be loaded, or a row has no question or a reference
        that the grader cannot use.

    Examples
    --------
    >>> task = load_task("gsm8k", data="gsm8k_test.jsonl")  # doctest: +SKIP
    >>> task.items[0].reference, task.messages(task.items[0])[0]["role"]  # doctest: +SKIP
    ('18', 'user')
    """
    path = find_definition("tasks", task)
    tables: Iterable[Source]
    if path.suffix.lower() in SUFFIXES:
        if data is not None:
            raise InputError(f"{path} holds the questions itself, so remove --data.")
        tables = [table := open_table(path, _USUAL_NAMES["question"])]
        definition = TaskFile(columns=_usual_columns(table))
    else:
        definition = read_definition(path, TaskFile)
        tables = _tables(path, definition, split, data)
    items: list[Item] = []
    ids: set[str] = set()
    for table in tables:
        for position, item in enumerate(read_items(table, definition, len(items))):
            if item.id in ids:
                raise InputError(
                    f"{table.row(position)}, column {definition.columns.id!r}: an earlier row has the id "
                    f"{shown(item.id)} too. Give each row one of its own."
                )
            ids.add(item.id)
            items.append(item)
    if definition.prompt.tools:
        tools = _read_tools(path.parent / Path(definition.prompt.tools).expanduser())
        items = [replace(item, tools=tools) for item in items]
    used = items[0].columns.keys() & PLACEHOLDER.findall(definition.prompt.template)
    if lacking := {name for example in definition.examples for name in used - example.columns.keys()}:
        raise InputError(f'{path}: give each of the [[examples]] a line columns.{min(lacking)} = "...".')
    examples = tuple(
        (
            Item("example", example.question.strip(), None, example.options, columns=example.columns),
            example.response.strip(),
        )
        for example in definition.examples
    )
    prompt = Prompt(definition.prompt.template, definition.prompt.system, examples, definition.prompt.show)
    name = Path(path.name.removesuffix(".gz")).stem
    return Task(name, split, tuple(items), definition.grader, prompt, definition.columns.id)


def _usual_columns(table: Source) -> ColumnsSection:
    spelled = {folded(name): name for name in table.header}
    found = {
        role: next((spelled[name] for name in names if name in spelled), None)
        for role, names in _USUAL_NAMES.items()
    }
    if found["question"] is None:
        raise table.lacks("question", "Rename the column of questions, or name it in a task file.")
    # A column of this name may also list the tools that the model is expected to call.
    if "tools" in spelled and None not in map(tool_list, table.frame[spelled["tools"]].tolist()):
        found["tools"] = spelled["tools"]
    return ColumnsSection.model_validate(found)


def _read_tools(path: Path) -> tuple[dict[str, Any], ...]:
    if not path.is_file() or not (tools := tool_list(read_json(path)[0])):
        raise InputError(f"prompt.tools names {path}, which must be a JSON file with {TOOLS_FORM}.")
    return tools


def _tables(path: Path, definition: TaskFile, split: str, data: str | Path | None) -> Iterable[Source]:
    origin, columns = definition.source, definition.columns
    options = [columns.options] if isinstance(columns.options, str) else columns.options or []
    names = [name for name in (columns.id, columns.question, columns.reference, *options) if name]
    if data is not None:
        return local_tables(Path(data).expanduser(), origin, split, names)
    if origin.splits:
        require_choice("split", split, origin.splits)
    if origin.path:
        return local_tables(path.parent / Path(origin.path).expanduser(), origin, split, names)
    if origin.hub:
        return hub_tables(origin, split)
    raise InputError(
        f"{path} names no data. Set source.hub or source.path in it, or give a file with --data."
    )
