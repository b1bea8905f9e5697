"""What a row offers to a function, and an item to a model's function, by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from llmeval.runs.columns import MEASURED, ORIGINS, RUN_LABEL
from llmeval.runs.earlier_turns import without_earlier_turns
from llmeval.runs.origins import read_origins, restored
from llmeval.runs.recorded import POSITION
from llmeval.scores.schema import ANALYSED, IDS, ROW_KEY, folded, is_draw_column
from llmeval.scores.transcripts import (
    CONTEXT_NAMES,
    MESSAGES,
    Message,
    chat_messages,
    context_column,
    structured,
)
from llmeval.tasks.cells import accepted_answers, column_values, plain
from llmeval.tasks.task import Item

if TYPE_CHECKING:
    from llmeval.runs.job import Job, Row

CONTEXT = "context"
# Columns that give the answer away. A judge that saw them only on the labeled rows would look too good.
REFERENCES = frozenset({"reference", "references", "answer", "gold", "target", "solution"})
_LABEL_RECORDS = ANALYSED - {*ROW_KEY, "cluster", "status", "question_hash", "weight"}


def tells_the_label(name: str) -> bool:
    """Whether a column holds a label, or shows which rows have one."""
    name = folded(name)
    endings = ("_label", "_by_rater", "label_prob", "label_version", "_in_folder")
    return name in _LABEL_RECORDS or name.endswith(endings) or is_draw_column(name)


def is_answer_key(name: str) -> bool:
    name = folded(name)
    return name in REFERENCES or name.startswith(("expected", "ground_truth", "reference_", "gold_"))


def item_cells(item: Item) -> dict[str, Any]:
    """The item's columns. One that was made in Python has them only as text."""
    references = list(item.references)
    made = {"reference": references if len(references) > 1 else item.reference} if references else {}
    return dict(item.values) or {**item.columns, **made}


def model_cells(item: Item, sample: int) -> tuple[dict[str, Any], list[str]]:
    """What a model's function may name, and which of that it gets unasked, in `**kwargs`."""
    cells, others = item_cells(item), set(map(folded, item.columns))
    unasked = [
        name
        for name in cells
        if folded(name) in others and not (is_answer_key(name) or tells_the_label(name))
    ]
    facts = {"item": item.id, "sample": sample, "question": item.question, "options": plain(item.options)}
    if item.tools:
        return facts | cells | {"tools": list(item.tools)}, [*unasked, "tools"]
    return facts | cells, unasked


class Cells:
    """The cells of a job's rows."""

    def __init__(self, job: "Job") -> None:
        self._job = job
        self._file = job.recorded.rows.drop(columns=POSITION) if job.recorded else pd.DataFrame()
        self._file_names = [str(name) for name in self._file.columns if name != ORIGINS]
        self._origins = read_origins(self._file)
        self._is_run = RUN_LABEL in self._file_names
        self._columns: dict[str, list[Any]] = {}
        texts = [name for name in self._file_names if self._file[name].dtype.kind not in "fiub"]
        self.context_name = context_column(texts)
        self._has_transcripts = MESSAGES in texts
        self._models = {model.label: model for model in job.models}
        self.may_grow = any(model.function for model in job.models)

    @cached_property
    def _item_names(self) -> list[str]:
        return list(dict.fromkeys(name for item in self._job.items.values() for name in item_cells(item)))

    @cached_property
    def has_context(self) -> bool:
        """Whether any row can have one."""
        return bool(self.may_grow or self.context_name or context_column(map(folded, self._item_names)))

    @cached_property
    def names(self) -> list[str]:
        """All that is known to be offered before the run. A model's function may return more."""
        job, columns = self._job, [*self._item_names, *self._file_names]
        names = ["question", "prompt", "response", MESSAGES, "item", "model", "sample", "status", *columns]
        if job.task and job.task.grader:
            names.append("answer")
        if {"reference", "references"} & set(columns):
            names += ["reference", "references"]
        if self.has_context:
            names += CONTEXT_NAMES
        if any(item.options for item in job.items.values()):
            names.append("options")
        if job.models:
            priced = any(model.function or model.input_price is not None for model in job.models)
            names += [name for name in MEASURED if name != "cost" or priced]
        return list(dict.fromkeys(names))

    @cached_property
    def uneven(self) -> dict[str, str]:
        """The references that some item lacks, each with the id of such an item."""
        job, found = self._job, {}
        others = {folded(name) for item in job.items.values() for name in item.columns}
        # A task's column of references is also offered under its own name.
        own_names = [name for name in self._item_names if folded(name) not in others]
        for name in (name for name in self.names if folded(name) in REFERENCES or name in own_names):
            if name == "answer" and job.task and job.task.grader:
                continue
            cell = (
                self._reference_cell
                if name in ("reference", "references")
                else partial(self._of_item, name=name)
            )
            lacking = (item.id for at, item in job.items.items() if cell(at) in (None, []))
            if (item := next(lacking, None)) is not None:
                found[name] = item
        return found

    @cached_property
    def _for_judges(self) -> list[str]:
        return [name for name in self.names if not tells_the_label(name) and name not in self.uneven]

    def of(self, row: "Row", for_judge: bool = False) -> Mapping[str, Any]:
        def names() -> list[str]:
            known = self._for_judges if for_judge else self.names
            return [*known, *row.extras, *(["label"] if row.label is not None and not for_judge else [])]

        return _Lazy(names, partial(self._cell, row))

    def values(self, rows: Sequence["Row"], name: str) -> list[Any]:
        """What functions get for a column of the task, of the file or of the models' own."""
        if name in CONTEXT_NAMES:
            # A list of passages is always read as one.
            return [None if isinstance(cell := self.context(row, name), list) else cell for row in rows]
        of_items = {position: item_cells(item).get(name) for position, item in self._job.items.items()}
        return [of_items[row.position] if (own := self._own(row, name)) is None else own for row in rows]

    def transcript(self, row: "Row") -> str | None:
        """The response's own messages, as JSON text."""
        if row.source is not None and self._has_transcripts:
            cell = self._file[MESSAGES].iat[row.source]
            return cell if isinstance(cell, str) else None
        transcript: str | None = row.extras.get(MESSAGES)
        return transcript

    def context(self, row: "Row", name: str = CONTEXT) -> Any:
        """The row's own context, or else its item's. Where a table has several, `name` may choose."""
        if CONTEXT in row.extras:
            return row.extras[CONTEXT]
        column = name if name != CONTEXT and name in self._file_names else self.context_name
        if column and row.source is not None:
            cell = plain(self._file[column].iat[row.source])
            return restored(cell, self._origins[row.source].get(column, {}))
        cells = {folded(name): cell for name, cell in item_cells(self._job.items[row.position]).items()}
        if own := name if name != CONTEXT and name in cells else context_column(cells):
            return cells[own]
        # An endpoint retrieves nothing, so it is judged by the context that came with the file's prompt.
        given, model = self._job.given.get(row.position), self._models.get(row.model)
        return self.context(given[0], name) if given and model and not model.function else None

    def _cell(self, row: "Row", name: str) -> Any:
        job, item = self._job, self._job.items[row.position]
        if name == "question":
            return job.question(item)
        if name == "response":
            return row.text
        if name == MESSAGES:
            transcript = chat_messages(self.transcript(row))
            # A run has stored only the model's own turns. Another file may hold the whole chat.
            if transcript and job.task and row.source is not None and not self._is_run:
                transcript = without_earlier_turns(transcript, item.turns(job.task.prompt.fill(item)))
            return transcript or self._as_transcript(row)
        if name in CONTEXT_NAMES:
            cell = self.context(row, name)
            return listed if isinstance(listed := structured(cell), list) else "" if cell is None else cell
        if name in ("reference", "references"):
            return self._reference(row, as_list=name == "references" or self._lists_references)
        if name == "answer" and job.task and job.task.grader:
            return row.answer
        if name in MEASURED and row.source is None:
            return job.measures(row)[name]
        if (own := self._own(row, name)) is not None:
            return own
        facts = {"item": item.id, "model": row.model, "sample": row.sample, "status": row.status}
        if name == "prompt":
            return job.question(item)
        of_item = self._of_item(row.position, name)
        return (
            (facts | {"options": item.options, "label": row.label}).get(name) if of_item is None else of_item
        )

    def _own(self, row: "Row", name: str) -> Any:
        if row.source is None or name not in self._file_names:
            return row.extras.get(name)
        # An earlier run's table has the task's columns as text, and the labels of an earlier grader.
        if self._is_run and (name in self._item_names or (name == "label" and row.label is not None)):
            return None
        if name not in self._columns:
            is_text = name in ("reference", "prompt", "answer", *IDS)
            untyped = not is_text and bool(self._job.recorded and self._job.recorded.untyped)
            cells = column_values(self._file[name], untyped and self._spells_lists(name))
            counts = {"type": "int"} if self._is_run and name in ("tokens", "prompt_tokens") else {}
            self._columns[name] = [
                restored(cell, origin) if (origin := origins.get(name, counts)) else cell
                for cell, origins in zip(cells, self._origins, strict=True)
            ]
        return self._columns[name][row.source]

    def _spells_lists(self, name: str) -> bool:
        column = self._file[name]
        return column.dtype == "str" and bool(column.dropna().str.match(r"\s*[\[{]|$").all())

    def _of_item(self, position: int, name: str) -> Any:
        """The item's cell. A file of responses may hold the right answer for all models."""
        cell = item_cells(self._job.items[position]).get(name)
        if cell is None and is_answer_key(name):
            given = (self._own(row, name) for row in self._job.given.get(position, ()))
            return next((own for own in given if own not in (None, "")), None)
        return cell

    @cached_property
    def _lists_references(self) -> bool:
        """Whether any item has a list of accepted answers. Then all do, so that a function meets one type."""
        return any(accepted_answers(self._reference_cell(at)) is not None for at in self._job.items)

    def _reference_cell(self, position: int) -> Any:
        own = item_cells(self._job.items[position]).get("reference")
        return (
            own
            or accepted_answers(self._of_item(position, "references"))
            or self._of_item(position, "reference")
        )

    def _reference(self, row: "Row", as_list: bool) -> str | list[str] | None:
        cell = self._reference_cell(row.position)
        if cell is None or cell == "":
            return None
        if (listed := accepted_answers(cell)) is not None:
            return listed or None
        text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        return [text] if as_list else text

    def _as_transcript(self, row: "Row") -> list[Message]:
        question = self._job.question(self._job.items[row.position])
        return [{"role": "user", "content": question}, {"role": "assistant", "content": row.text}]


class _Lazy(Mapping[str, Any]):
    """Cells that are worked out when asked for. Each is a fresh copy, which a function may change."""

    def __init__(self, names: Callable[[], list[str]], cell: Callable[[str], Any]) -> None:
        self._list_names, self._cell = names, cell

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys(self._list_names())

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return plain(self._cell(name))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
