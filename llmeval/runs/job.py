"""A run's inputs, checked and resolved before any request is sent."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

from llmeval.errors import InputError
from llmeval.judges.by_answer import AnswerAgreement, SelfConsistency
from llmeval.judges.functions import RowFunction
from llmeval.judges.parameters import misspelled
from llmeval.judges.prompted import Pairwise, Pointwise
from llmeval.judges.protocol import Case, Judge, Reply, Response, Score, Status
from llmeval.runs.columns import is_reserved
from llmeval.runs.model import Model, Request, as_model, new_version, require_range
from llmeval.runs.recorded import POSITION, Recorded
from llmeval.runs.row_cells import (
    CONTEXT,
    REFERENCES,
    Cells,
    is_answer_key,
    item_cells,
    model_cells,
    tells_the_label,
)
from llmeval.scores.schema import folded, short_hash
from llmeval.scores.source import shown
from llmeval.scores.transcripts import ATTACHED, CONTEXT_NAMES, MESSAGES, readable
from llmeval.scores.values import as_text
from llmeval.tasks.cells import ids_as_read
from llmeval.tasks.task import Item, Task

# Above what pass@k is reported for. An item's samples are all held in memory at once.
MAX_SAMPLES = 1024


@dataclass(slots=True)
class Row:
    """A response to the item at `position`, which grading and judging fill in.

    `source` is its row among the recorded responses, and `scores` and `reasoning` are by the judge's
    column. `columns` holds the cells that judges are shown. Only a live model's row has `tokens`, and the
    `extras` of its reply. `metrics` are by the scorer's name and column. `problems` says why a value is
    missing, by "label", a scorer's name or a judge's column.
    """

    position: int
    model: str
    sample: int
    status: Status
    text: str
    source: int | None = None
    answer: str | None = None
    label: float | None = None
    scores: dict[str, Score | None] = field(default_factory=dict)
    reasoning: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    latency: float | None = None
    prompt_tokens: int | None = None
    tokens: int | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    metrics: dict[tuple[str, str], float | None] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    def fail(self, cause: str) -> None:
        self.status, self.text, self.scores, self.reasoning = "failed", cause, {}, {}
        self.extras, self.metrics, self.problems = {}, {}, {}
        self.answer = self.label = self.latency = self.prompt_tokens = self.tokens = None


@dataclass(frozen=True)
class JudgeColumn:
    """A judge, its column, and the model that answers its requests."""

    judge: Judge
    name: str
    model: Model | None

    def requests(self, case: Case) -> list[Request]:
        model = self.model
        return [model.request(messages) for messages in self.judge.requests(case)] if model else []

    def version(self, scale: str) -> str | None:
        """A hash of all that decides the scores, which are on this `scale`. None if that is not known."""
        if isinstance(self.judge, RowFunction):
            return self.judge.fingerprint
        return short_hash(self.judge.settings(), self.model and [scale, self.model.behaviour()])


@dataclass
class Job:
    task: Task | None
    recorded: Recorded | None
    samples: int
    shots: int
    grader: RowFunction | None = None
    scorers: list[RowFunction] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    items: dict[int, Item] = field(default_factory=dict)
    given: dict[int, list[Row]] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    judges: list[JudgeColumn] = field(default_factory=list)
    references: list[Model] = field(default_factory=list)
    unversioned: list[Model] = field(default_factory=list)
    shown_columns: dict[int, dict[str, str]] = field(default_factory=dict)

    def versioned(self, given: object) -> Model:
        """The model that a user gave, with a new version if it is a function that has none."""
        model = as_model(given)
        if model.function and model.version in (None, ""):
            model = replace(model, version=new_version())
            self.unversioned.append(model)
        return model

    @property
    def asked(self) -> list[Model]:
        """Every model that may be sent a request."""
        return [*self.models, *self.references, *(column.model for column in self.judges if column.model)]

    @property
    def graded(self) -> bool:
        """Whether the grader labels any response."""
        return any(map(self.is_graded, self.items))

    def is_graded(self, position: int) -> bool:
        if self.grader:
            return self.has_what_it_needs(self.grader, Row(position, "", 0, "ok", ""))
        return bool(self.task and self.task.grader and self.items[position].references)

    def has_what_it_needs(self, function: RowFunction, row: Row) -> bool:
        """False if the function takes the reference, and the row's item has none."""
        needed = {"reference", "references"}.intersection(function.parameters.required())
        return not needed or self.cells.of(row)["reference"] is not None

    @cached_property
    def cells(self) -> Cells:
        return Cells(self)

    @cached_property
    def item_names(self) -> set[str]:
        """The names of the items' columns, in lower case."""
        return {folded(name) for item in self.items.values() for name in item_cells(item)}

    def is_taken(self, column: str) -> bool:
        """Whether the table has another use for this name than a scorer's or a model's own value."""
        return is_reserved(column) or folded(column) in (*self.item_names, *ATTACHED)

    @cached_property
    def functions(self) -> list[tuple[str, RowFunction]]:
        """Each function of a row, after its role."""
        judges = [column.judge for column in self.judges if isinstance(column.judge, RowFunction)]
        roles = {"grader": [self.grader] if self.grader else [], "scorer": self.scorers, "judge": judges}
        return [(role, function) for role, functions in roles.items() for function in functions]

    @property
    def order(self) -> list[int]:
        """The items' positions in a fixed random order, of which any beginning is a fair sample."""
        return sorted(self.items, key=lambda position: _rank(self.items[position]))

    def live_row(self, position: int, request: Request, reply: Reply) -> Row:
        columns = self.shown_columns.get(position, {})
        row = Row(position, request.model.label, request.sample, reply.status, reply.text, columns=columns)
        if reply.status != "failed":
            row.latency, row.prompt_tokens, row.tokens = (
                reply.latency,
                reply.prompt_tokens,
                reply.completion_tokens,
            )
            row.extras = {self._own_name(name): value for name, value in reply.extras.items()}
        return row

    def _own_name(self, name: str) -> str:
        """A model's value never takes the place of the item's, by which it may be scored."""
        is_free = name in (MESSAGES, CONTEXT, "cost") or not (
            self.is_taken(name) or name in self._scorer_names
        )
        return name if is_free else f"model_{name}"

    @cached_property
    def _scorer_names(self) -> set[str]:
        return {scorer.name for scorer in self.scorers}

    def measures(self, row: Row) -> dict[str, float | None]:
        """What a live response took."""
        model = next((model for model in self.models if model.label == row.model), None)
        priced = model.cost(row.prompt_tokens or 0, row.tokens) if model and row.tokens is not None else None
        cost = row.extras.get("cost", priced)
        return {
            "latency": row.latency,
            "prompt_tokens": row.prompt_tokens,
            "tokens": row.tokens,
            "cost": cost,
        }

    def response(self, row: Row) -> Response:
        """The part of a row that a judge may see."""
        cells = self.cells.of(row, for_judge=True)
        columns = row.columns | {name: readable(name, cells[name]) for name in self.attached_in_prompts}
        return Response(
            row.model, row.sample, row.text, row.answer, columns, cells, self.cells.transcript(row)
        )

    @cached_property
    def attached_in_prompts(self) -> set[str]:
        prompted = (column.judge for column in self.judges if isinstance(column.judge, Pointwise))
        return {name for judge in prompted for name in judge.columns if name in ATTACHED}

    def question(self, item: Item) -> str:
        """What the model was asked, and so what judges and people are shown."""
        return item.after_history(self.task.prompt.fill(item)) if self.task else item.question

    def generations(self, item: Item, only: Collection[str] | None = None) -> list[Request]:
        """The requests for an item's responses, from all models or `only` those named."""
        if not self.models and not self.references:
            return []
        alone = [{"role": "user", "content": item.question}]
        messages = self.task.messages(item, self.shots) if self.task else alone
        counts = [(model, self.samples) for model in self.models if only is None or model.label in only]
        counts += [(model, 1) for model in self.references]
        return [
            model.request(messages, item.id, sample, _inputs(model, item, sample))
            for model, samples in counts
            for sample in range(samples)
        ]


def _inputs(model: Model, item: Item, sample: int) -> dict[str, Any]:
    """What a model is given of the item, beside its chat."""
    if model.function is None:
        return {"tools": list(item.tools)} if item.tools and "tools" not in model.body else {}
    cells, unasked = model_cells(item, sample)
    inputs = model.parameters.arguments(cells, model.leading, unasked)
    inputs.pop(MESSAGES, None)
    return inputs


def plan_job(
    task: Task | None,
    recorded: Recorded | None,
    models: Sequence[object],
    judges: Sequence[Judge],
    samples: int,
    shots: int,
    limit: int | None,
    first_items: bool = False,
    grader: RowFunction | None = None,
    scorers: Sequence[RowFunction] = (),
) -> Job:
    """The checked inputs of a run. `limit` draws items at random, or with `first_items` takes the first."""
    require_range("samples", samples, 1, MAX_SAMPLES, whole=True)
    if not models and recorded is None:
        raise InputError("There is nothing to run. Give a model (--model), or responses (--responses).")
    if task is None and recorded is None:
        raise InputError("Name the task that the models should answer, such as gsm8k.")
    if (samples > 1 or shots) and not models:
        raise InputError("--samples and --shots are for live models. Give --model, or remove them.")
    if task is None and shots:
        raise InputError("Worked examples come from a task. Name one, or remove --shots.")
    job = Job(task, recorded, samples, shots, grader)
    job.models = [job.versioned(model).for_generating(samples) for model in models]
    if task is not None:
        _check_ids(task)
    _choose_items(job, limit, first_items)
    _name_models(job)
    for judge in judges:
        _add_judge(job, judge)
    for scorer in scorers:
        _add_scorer(job, scorer)
    if (job.models or job.references) and not all(item.question for item in job.items.values()):
        raise InputError("The responses have no prompts to ask a live model. Add a column prompt, or a task.")
    for model in job.asked:
        _check_model(job, model)
    for role, function in job.functions:
        _check_function(job, role, function)
    if task is not None and shots:
        for item in job.items.values():
            task.messages(item, shots)
    return job


def _check_ids(task: Task) -> None:
    """Refuse ids that would be one in the table, before anything is paid for."""
    ids, seen = [item.id for item in task.items], dict[str, str]()
    for own, read in zip(ids, ids_as_read(ids), strict=True):
        if read in seen:
            raise InputError(
                f"Task {task.name} has the ids {shown(seen[read])} and {shown(own)}, which a table reads as "
                "one. Change one of them."
            )
        seen[read] = own


def _choose_items(job: Job, limit: int | None, first_items: bool) -> None:
    items = job.task.items if job.task else job.recorded.items if job.recorded else ()
    if job.recorded is not None:
        columns = (POSITION, "model", "sample", "status", "response")
        cells = zip(*(job.recorded.rows[name].tolist() for name in columns), strict=True)
        for source, (position, model, sample, status, text) in enumerate(cells):
            row = Row(position, model, sample, status, "" if status == "failed" else text, source)
            job.given.setdefault(position, []).append(row)
    positions = range(len(items)) if job.models else sorted(job.given)
    job.items = {position: items[position] for position in positions}
    if limit is not None:
        chosen = (positions if first_items else job.order)[:limit]
        job.items = {position: items[position] for position in sorted(chosen)}


def _rank(item: Item) -> bytes:
    """The item's key in the random order.

    It is a hash of the id alone, so that a larger limit, or a task with more rows, keeps the earlier draws'
    order.
    """
    return hashlib.blake2b(item.id.encode(), digest_size=8).digest()


def _name_models(job: Job) -> None:
    recorded = job.recorded.rows["model"].unique().tolist() if job.recorded else []
    job.names = [*recorded, *(model.label for model in job.models)]
    folded = [name.casefold() for name in job.names]
    if repeated := [name for at, name in enumerate(job.names) if folded.index(folded[at]) < at]:
        raise InputError(f"Two models are named {repeated[0]!r}. Give one an alias: --model ALIAS=NAME.")


def _add_judge(job: Job, judge: Judge) -> None:
    if isinstance(judge, AnswerAgreement | SelfConsistency) and not (job.task and job.task.grader):
        raise InputError(f"The judge {judge.name} compares final answers, so it needs a task's grader.")
    model = None
    if isinstance(judge, AnswerAgreement):
        _find_reference(job, judge)
    elif isinstance(judge, SelfConsistency):
        repeats = (len(given) > len({row.model for row in given}) for given in job.given.values())
        if job.samples == 1 and not any(repeats):
            raise InputError(f"The judge {judge.name} needs several samples an item. Give --samples.")
    elif isinstance(judge, RowFunction):
        if function := judge.model:
            model = job.versioned(Model(judge.name, function=function, version=judge.version))
    elif judge.model is not None:
        model = job.versioned(judge.model).for_judging()
    if isinstance(judge, Pairwise):
        judge = replace(judge, against=judge.against or job.names[0])
        if len(job.names) < 2 or judge.against not in job.names:
            raise InputError(
                f"The judge {judge.name} needs {judge.against!r} and another model to compare with it. "
                f"The run has: {', '.join(job.names)}."
            )
    for name in judge.columns if isinstance(judge, Pointwise) else ():
        if name in CONTEXT_NAMES and not job.cells.has_context:
            raise InputError(
                f"The prompt of the judge {judge.name} has {{{name}}}, and there is no such column. Add one "
                "to the task or the responses, or return it from the model's function."
            )
        if name not in ATTACHED:
            _show_column(job, judge, name)
    column = "judge_" + re.sub(r"\W+", "_", judge.name)
    taken = [other.name for other in job.judges]
    if column in taken:
        column += "_" + re.sub(r"\W+", "_", model.label if model else getattr(judge, "against", ""))
    if column in taken or column.endswith("_"):
        raise InputError(f"Two judges are named {judge.name!r}. Remove one, or give it another name.")
    job.judges.append(JudgeColumn(judge, column, model))


def _add_scorer(job: Job, scorer: RowFunction) -> None:
    names = [other.name for other in job.scorers]
    if scorer.is_built_in and scorer.name in names:
        numbered = (f"{scorer.name}_{number}" for number in count(2))
        scorer = replace(scorer, name=next(name for name in numbered if name not in names))
    if scorer.name in names or job.is_taken(scorer.name):
        raise InputError(
            f"The scorer {scorer.name} is named like another column of the table. Give it another name, "
            "with llmeval.load_judge or as in --scorer NAME=module:function."
        )
    job.scorers.append(scorer)


def _check_model(job: Job, model: Model) -> None:
    """Refuse a model's function that takes what no item has. A judge's model is given only the messages."""
    if model.function is None:
        return
    items = job.items.values() if model in (*job.models, *job.references) else ()
    offered = {name: None for item in items for name in model_cells(item, 0)[0]}
    if lacking := model.parameters.lacking([MESSAGES, *offered], model.leading):
        raise InputError(_no_such_cell(f"function {model.label}", lacking[0], [MESSAGES, *offered]))
    parameters = model.parameters
    if not model.leading and MESSAGES not in parameters.names() and not parameters.takes_rest:
        raise InputError(f"The function {model.label} must take the chat as its first parameter, messages.")


def _check_function(job: Job, role: str, function: RowFunction) -> None:
    """Refuse a function that takes what no row can have, or a judge that takes what only some rows have."""
    offered, leading = job.cells.names, 0
    if role == "judge":
        leading, uneven = (
            function.leading(offered),
            {folded(name): item for name, item in job.cells.uneven.items()},
        )
        offered = [name for name in offered if not tells_the_label(name)]
        for name in function.parameters.names(leading):
            if tells_the_label(name) and name in function.parameters.required(leading):
                raise InputError(
                    f"Remove {name!r} from the parameters of {function.name}: a judge never sees the label, "
                    "because it must treat labeled and unlabeled rows alike."
                )
            if folded(name) in uneven:
                raise InputError(
                    f"The judge {function.name} takes {name!r}, and item {uneven[folded(name)]} has none. A "
                    f"judge must treat all rows alike, so give every item a {name}, or use it as a scorer."
                )
    elif role == "scorer" and job.graded:
        offered = [*offered, "label"]
    for name in function.parameters.lacking(offered, leading):
        # A model's function may yet return it, which its first response will show.
        may_come = job.cells.may_grow and not (
            function.is_built_in or is_reserved(name) or is_answer_key(name)
        )
        if not may_come or misspelled(name, offered):
            raise InputError(_no_such_cell(f"{role} {function.name}", name, offered))


def unknown_parameter(job: Job, returned: Collection[str]) -> str | None:
    """The refusal of a function that takes a value which the models have not `returned`, if there is one."""
    offered = [*job.cells.names, *returned, "label"]
    for role, function in job.functions:
        leading = function.leading(offered) if role == "judge" else 0
        if lacking := function.parameters.lacking(offered, leading):
            return _no_such_cell(f"{role} {function.name}", lacking[0], offered[:-1])
    return None


def _no_such_cell(who: str, name: str, offered: Iterable[str]) -> str:
    names = [other for other in dict.fromkeys(map(folded, offered)) if other not in CONTEXT_NAMES[:-1]]
    close = misspelled(name, names)
    remedy = f"Write {close}" if close else f"Use one of {', '.join(names)}"
    return f"The {who} takes {name!r}, and there is no such column. {remedy}, or give it a default."


def _show_column(job: Job, judge: Judge, name: str) -> None:
    """Give each row its cell of a column that the judge sees: a recorded response's, or else its item's."""
    recorded = job.recorded.rows if job.recorded else None
    own = as_text(recorded[name]).fillna("").tolist() if recorded is not None and name in recorded else None
    known = {column for item in job.items.values() for column in item.columns} | {"reference"}
    if own is None and name not in known:
        known |= set(() if recorded is None else recorded.columns) - {POSITION, "label", "response"}
        raise InputError(
            f"The prompt of the judge {judge.name} has {{{name}}}, and there is no such column. "
            f"It can use: {', '.join(sorted(known | {'question'}))}."
        )
    for position, item in job.items.items():
        given = job.given.get(position, [])
        of_item = (name == "reference" and item.reference_text) or item.columns.get(name)
        cells = [
            (own[row.source] if own and row.source is not None else "") or of_item or "" for row in given
        ]
        shared = job.shown_columns.setdefault(position, {})[name] = of_item or next(filter(None, cells), "")
        for row, cell in zip(given, cells, strict=True):
            row.columns[name] = (cell or shared) if name in REFERENCES else cell
        if name in REFERENCES and not shared:
            raise InputError(
                f"The judge {judge.name} uses {{{name}}}, and item {item.id} has none. A judge must treat "
                f"all rows alike, so give every row a {name}, or remove it from the judge's prompt."
            )
        if isinstance(judge, Pairwise) and any(row.columns[name] != shared for row in given):
            raise InputError(
                f"The judge {judge.name} uses {{{name}}}, which differs between the responses to item "
                f"{item.id}. Make it the same for both, or remove it from the judge's prompt."
            )


def _find_reference(job: Job, judge: AnswerAgreement) -> None:
    if judge.against in (*job.names, *(model.label for model in job.references)):
        if job.names == [judge.against]:
            raise InputError(
                f"{judge.against} is the only model, and cannot be its own reference. Add another."
            )
    elif judge.model is None:
        raise InputError(
            f"The reference model {judge.against!r} is not among the run's: {', '.join(job.names)}. "
            "Name one of them, or ask it live with --judge-base-url."
        )
    else:
        job.references.append(job.versioned(judge.model).for_generating(samples=1))
