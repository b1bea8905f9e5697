"""Load a task from its TOML file."""

from collections.abc import Iterable
from pathlib import Path

from llmeval.definitions import find_definition, read_definition
from llmeval.errors import InputError, require_choice
from llmeval.scores.source import Source, shown
from llmeval.tasks.definition import TaskFile
from llmeval.tasks.items import read_items
from llmeval.tasks.sources import hub_tables, local_tables
from llmeval.tasks.task import PLACEHOLDER, Item, Prompt, Task


def load_task(task: str | Path, split: str = "test", data: str | Path | None = None) -> Task:
    """Load a split of a built-in task, or of the task that a TOML file defines.

    Parameters
    ----------
    task : str or Path
        ``"gsm8k"``, ``"math"``, ``"math500"``, ``"aqua_rat"``, or the path of a task file.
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
    definition = read_definition(path, TaskFile)
    items: list[Item] = []
    ids: set[str] = set()
    for table in _tables(path, definition, split, data):
        for position, item in enumerate(read_items(table, definition, len(items))):
            if item.id in ids:
                raise InputError(
                    f"{table.row(position)}, column {definition.columns.id!r}: an earlier row has the id "
                    f"{shown(item.id)} too. Give each row one of its own."
                )
            ids.add(item.id)
            items.append(item)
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
    return Task(path.stem, split, tuple(items), definition.grader, prompt)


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
