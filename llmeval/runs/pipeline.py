"""Take each item through generation, grading and judging, many items at a time."""

import asyncio
import hashlib
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Never

from tqdm import tqdm

from llmeval.grading.grader import Grader
from llmeval.judges.protocol import Case, Reply, Response, Score
from llmeval.runs.calls import Calls
from llmeval.runs.job import Job, Output
from llmeval.tasks.task import Item

_GRADING_THREADS = 2
# How long replies that are already paid for may take to arrive after a fatal error.
_GRACE_SECONDS = 2
_NOT_ASKED = Reply("not asked", "failed")


@dataclass(slots=True)
class Row:
    position: int
    output: Output
    answer: str | None
    label: bool | None
    scores: list[Score | None]


class Pipeline:
    def __init__(self, job: Job, calls: Calls, grader: Grader | None) -> None:
        self._job, self._calls, self._grader = job, calls, grader
        self._rows: dict[int, list[Row]] = {}
        self._threads = ThreadPoolExecutor(_GRADING_THREADS)

    async def run(self) -> list[Row]:
        """The rows of every item whose responses are all there, in the order of the items."""
        job, calls = self._job, self._calls
        # In a fixed random order, a run that stops early has answered a fair sample of the items.
        order = iter(sorted(job.items, key=lambda position: _rank(job.items[position])))
        live = "ipykernel" in sys.modules or sys.stderr.isatty()
        bar = tqdm(total=len(job.items), unit="item", disable=not job.asked, mininterval=0.2 if live else 30)
        # Twice the places, so that an item being graded or waiting to retry leaves none idle.
        count = min(len(job.items), max(2 * calls.concurrency, 16))
        workers = [asyncio.create_task(self._work(order, bar)) for _ in range(count)]
        try:
            for finished in asyncio.as_completed(workers):
                await finished
                if calls.stopped:
                    await asyncio.wait(workers, timeout=_GRACE_SECONDS)
                    raise calls.stopped
        finally:
            await _cancel_other_tasks()
            await calls.close()
            self._threads.shutdown(cancel_futures=True)
            bar.close()
        return [row for position in sorted(self._rows) for row in self._rows[position]]

    async def _work(self, order: Iterator[int], bar: "tqdm[Never]") -> None:
        for position in order:
            if self._calls.stopped:
                return
            if await self._process(position):
                usage = self._calls.usage.values()
                failed, tokens = (
                    sum(it.statuses["failed"] for it in usage),
                    sum(it.new_tokens for it in usage),
                )
                bar.set_postfix_str(f"{failed:,} failed, {tokens:,} tokens", refresh=False)
                bar.update()

    async def _process(self, position: int) -> bool:
        job = self._job
        outputs = list(job.given.get(position, ()))
        requests = job.generations(job.items[position])
        for request, reply in zip(requests, await self._calls.ask_all(requests), strict=True):
            if reply is None:
                return False
            outputs.append(Output(request.model.label, request.sample, reply.status, reply.text))
        rows, case = await asyncio.get_running_loop().run_in_executor(
            self._threads, self._grade, position, outputs
        )
        seats = [(index, seat, seat.requests(case)) for index, seat in enumerate(job.seats) if seat.model]
        replies = iter(await self._calls.ask_all([request for *_, asked in seats for request in asked]))
        for index, seat, asked in seats:
            scores = seat.judge.scores(case, [next(replies) or _NOT_ASKED for _ in asked])
            for row, score in zip(rows, scores, strict=True):
                row.scores[index] = score
        failed = [output for output in outputs if output.status == "failed" and output.model in job.names]
        rows += [Row(position, output, None, None, [None] * len(job.seats)) for output in failed]
        self._rows[position] = sorted(
            rows, key=lambda row: (job.names.index(row.output.model), row.output.sample)
        )
        return True

    def _grade(self, position: int, outputs: Sequence[Output]) -> tuple[list[Row], Case]:
        """Comparing answers can block, so it happens off the event loop."""
        job, grader, item = self._job, self._grader, self._job.items[position]
        rows = []
        for output in outputs:
            if output.status != "failed":
                answer = label = None
                if grader and output.status != "refused":
                    answer = grader.extract(output.text, item.options, truncated=output.status == "truncated")
                if grader and item.reference is not None and output.model in job.names:
                    label = grader.correct(answer, item)
                rows.append(Row(position, output, answer, label, [None] * len(job.seats)))
        responses = [
            Response(row.output.model, row.output.sample, row.output.text, row.answer) for row in rows
        ]
        case = Case(
            job.question(item),
            responses,
            partial(grader.same, options=item.options) if grader else str.__eq__,
        )
        for index, seat in enumerate(job.seats):
            if seat.model is None:
                for row, score in zip(rows, seat.judge.scores(case, []), strict=True):
                    row.scores[index] = score
        # Live reference models come last. They serve the agreement judge, and are not measured.
        measured = sum(response.model in job.names for response in responses)
        return rows[:measured], Case(case.question, responses[:measured], case.same)


def _rank(item: Item) -> bytes:
    return hashlib.blake2b(item.id.encode(), digest_size=8).digest()


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
