"""A run's inputs, checked and resolved before any request is sent."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from llmeval.errors import InputError
from llmeval.judges.by_answer import AnswerAgreement, SelfConsistency
from llmeval.judges.prompted import FunctionJudge, Pairwise, Pointwise
from llmeval.judges.protocol import Case, Judge, Response, Score, Status
from llmeval.runs.model import Model, Request, as_model, new_version, require_range
from llmeval.runs.recorded import POSITION, Recorded
from llmeval.scores.values import as_text
from llmeval.tasks.task import Item, Task

# Above what pass@k is reported for. An item's samples are all held in memory at once.
MAX_SAMPLES = 1024
# Columns that give the answer away. A judge that saw them only on the labeled rows would look too good.
_REFERENCES = {"reference", "answer", "gold", "target", "solution"}


@dataclass(slots=True)
class Row:
    """A response to the item at `position`, which grading and judging fill in.

    `source` is its row among the recorded responses, and `scores` and `reasoning` are by the judge's
    column. `columns` holds the cells that judges are shown. Only a live model's row has `tokens`.
    """

    position: int
    model: str
    sample: int
    status: Status
    text: str
    source: int | None = None
    answer: str | None = None
    label: bool | None = None
    scores: dict[str, Score | None] = field(default_factory=dict)
    reasoning: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    latency: float | None = None
    prompt_tokens: int | None = None
    tokens: int | None = None

    def fail(self, cause: str) -> None:
        self.status, self.text, self.scores, self.reasoning = "failed", cause, {}, {}
        self.answer = self.label = self.latency = self.prompt_tokens = self.tokens = None

    @property
    def response(self) -> Response:
        """The part that a judge may see."""
        return Response(self.model, self.sample, self.text, self.answer, self.columns)


@dataclass(frozen=True)
class JudgeColumn:
    """A judge, its column, and the model that answers its requests."""

    judge: Judge
    name: str
    model: Model | None

    def requests(self, case: Case) -> list[Request]:
        model = self.model
        return [model.request(messages) for messages in self.judge.requests(case)] if model else []


@dataclass
class Job:
    task: Task | None
    recorded: Recorded | None
    samples: int
    shots: int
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
        return bool(self.task and self.task.grader) and any(item.references for item in self.items.values())

    @property
    def order(self) -> list[int]:
        """The items' positions in a fixed random order, of which any beginning is a fair sample."""
        return sorted(self.items, key=lambda position: _rank(self.items[position]))

    def live_row(self, position: int, request: Request, status: Status, text: str) -> Row:
        columns = self.shown_columns.get(position, {})
        return Row(position, request.model.label, request.sample, status, text, columns=columns)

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
            model.request(messages, item.id, sample) for model, count in counts for sample in range(count)
        ]


def plan_job(
    task: Task | None,
    recorded: Recorded | None,
    models: Sequence[object],
    judges: Sequence[Judge],
    samples: int,
    shots: int,
    limit: int | None,
    first_items: bool = False,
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
    job = Job(task, recorded, samples, shots)
    job.models = [job.versioned(model).for_generating(samples) for model in models]
    _choose_items(job, limit, first_items)
    _name_models(job)
    for judge in judges:
        _add_judge(job, judge)
    if task is not None and shots:
        for item in job.items.values():
            task.messages(item, shots)
    return job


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
    elif isinstance(judge, FunctionJudge):
        model = job.versioned(Model(judge.name, function=judge.model, version=judge.version))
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
        _show_column(job, judge, name)
    column = "judge_" + re.sub(r"\W+", "_", judge.name)
    taken = [other.name for other in job.judges]
    if column in taken:
        column += "_" + re.sub(r"\W+", "_", model.label if model else getattr(judge, "against", ""))
    if column in taken or column.endswith("_"):
        raise InputError(f"Two judges are named {judge.name!r}. Remove one, or give it another name.")
    job.judges.append(JudgeColumn(judge, column, model))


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
            row.columns[name] = (cell or shared) if name in _REFERENCES else cell
        if name in _REFERENCES and not shared:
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
