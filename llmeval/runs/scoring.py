"""Apply a run's own grader, its scorers and its built-in judges. None of their values is stored."""

from collections.abc import Mapping
from typing import Any

from llmeval.judges.functions import RowFunction, Unreadable, as_score
from llmeval.judges.protocol import Score
from llmeval.runs.faults import Failure, Stop
from llmeval.runs.function import Caller, failure
from llmeval.runs.job import Job, Row
from llmeval.scores.transcripts import chat_messages

ONLY_A_CALL = "the reply is a tool call, and the grader reads only text"
_TEXTS = {"question", "prompt", "response", "answer", "reference", "references", "pattern", "schema"}


class Scoring:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._judges = {
            column.name: column.judge
            for column in job.judges
            if isinstance(column.judge, RowFunction) and column.model is None
        }
        functions = [*filter(None, [job.grader]), *job.scorers, *self._judges.values()]
        self._callers = {id(function): Caller(function.parameters, 1) for function in functions}
        self._owners = {scorer.name: scorer for scorer in job.scorers}

    async def apply(self, row: Row) -> None:
        """Fill in the row's values, and the cause of each that is missing."""
        job = self._job
        if job.grader and job.has_what_it_needs(job.grader, row):
            if _reads_only_text(job.grader, job) and not row.text.strip() and ends_in_a_call(job, row):
                row.problems["label"] = ONLY_A_CALL
            else:
                row.label = await self._number(job.grader, row, "label", job.cells.of(row))
        for scorer in job.scorers:
            await self._score(scorer, row)
        for name, judge in self._judges.items():
            value = await self._number(judge, row, name, job.cells.of(row, for_judge=True))
            row.scores[name] = None if value is None else Score(value)

    async def close(self) -> None:
        for caller in self._callers.values():
            await caller.close()

    async def _call(self, function: RowFunction, cells: Mapping[str, Any]) -> Any:
        return await self._callers[id(function)].call([], function.parameters.arguments(cells))

    async def _number(
        self, function: RowFunction, row: Row, column: str, cells: Mapping[str, Any]
    ) -> float | None:
        try:
            return _read(await self._call(function, cells), row, column)
        except Failure as fault:
            row.problems[column] = str(fault)
            return None

    async def _score(self, scorer: RowFunction, row: Row) -> None:
        try:
            if not self._job.has_what_it_needs(scorer, row):
                raise Failure("the item has no reference")
            returned = await self._call(scorer, self._job.cells.of(row))
        except Failure as fault:
            row.problems[scorer.name] = str(fault)
            return
        for key, value in (returned if isinstance(returned, Mapping) else {scorer.name: returned}).items():
            column = str(key)
            if column not in self._owners:
                self._owners[column] = scorer
                if self._job.is_taken(column):
                    raise Stop(_clash(scorer, column))
            if self._owners[column] is not scorer:
                raise Stop(_clash(scorer, column))
            if (number := _read(value, row, scorer.name)) is not None or isinstance(returned, Mapping):
                row.metrics[scorer.name, column] = number


def ends_in_a_call(job: Job, row: Row) -> bool:
    """Whether the last thing that the assistant did was to call a tool."""
    said = [turn for turn in chat_messages(job.cells.transcript(row)) or () if turn["role"] == "assistant"]
    return bool(said) and "tool_calls" in said[-1]


def _reads_only_text(function: RowFunction, job: Job) -> bool:
    """Whether the function reads the response's text, and nothing else that the model gave."""
    names = set(function.parameters.names())
    of_response = names - _TEXTS - job.item_names
    return bool(names & {"response", "answer"}) and not of_response and not function.parameters.takes_rest


def _read(value: Any, row: Row, name: str) -> float | None:
    try:
        return as_score(value)
    except Unreadable as error:
        row.problems.setdefault(name, str(failure(error)))
        return None


def _clash(scorer: RowFunction, column: str) -> str:
    return (
        f"The scorer {scorer.name} returns {column!r}, and the table has another use for that name. Rename "
        "it, then repeat the run. The replies so far are kept."
    )
