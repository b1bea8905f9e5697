"""Take each item through generation, grading and judging, many items at a time."""

import asyncio
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Never

from tqdm import tqdm

from llmeval.grading.grader import Grader
from llmeval.judges.prompted import Pointwise
from llmeval.judges.protocol import Case, Reply
from llmeval.runs.calls import Calls
from llmeval.runs.job import Job, JudgeColumn, Row
from llmeval.runs.model import Model
from llmeval.runs.windows import fills_a_window

# One can wait for a slow symbolic comparison while the other grades plain numbers.
_GRADING_THREADS = 2
# How long replies that are already paid for may take to arrive after a fatal error.
_GRACE_SECONDS = 2
# Keeps the grading threads fed when few requests, or none, are in flight.
_LEAST_WORKERS = 16
_NOT_ASKED = Reply("not asked", "failed")


class Pipeline:
    def __init__(self, job: Job, calls: Calls, grader: Grader | None) -> None:
        self._job, self._calls, self._grader = job, calls, grader
        self._rows: list[Row] = []
        # Each reply whose prompt may have been cut: its model, its count, its row, and its judge's column.
        self._maybe_cut: list[tuple[Model | None, int, Row, str | None]] = []
        self._threads = ThreadPoolExecutor(_GRADING_THREADS)

    async def run(self, positions: Iterable[int] | None = None) -> list[Row]:
        """The rows of every item whose responses are all there, in the order of the items.

        The items at `positions` are taken up in that order; by default all, in the job's random order.
        """
        job, calls = self._job, self._calls
        order = iter(job.order if positions is None else positions)
        live = "ipykernel" in sys.modules or sys.stderr.isatty()
        bar = tqdm(total=len(job.items), unit="item", disable=not job.asked, mininterval=0.2 if live else 30)
        # Twice the places, so that an item being graded or waiting to retry leaves none idle.
        count = min(len(job.items), max(2 * calls.concurrency, _LEAST_WORKERS))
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
        self._drop_cut()
        places = {name: place for place, name in enumerate(job.names)}
        return sorted(self._rows, key=lambda row: (row.position, places[row.model], row.sample))

    async def _work(self, order: Iterator[int], bar: "tqdm[Never]") -> None:
        for position in order:
            if self._calls.stopped:
                return
            if await self._process(position):
                failed = sum(usage.statuses["failed"] for usage in self._calls.usage.values())
                bar.set_postfix_str(f"{failed:,} failed, {self._calls.tokens:,} tokens", refresh=False)
                bar.update()

    async def _process(self, position: int) -> bool:
        job = self._job
        rows = list(job.given.get(position, ()))
        requests = job.generations(job.items[position])
        for request, reply in zip(requests, await self._calls.ask_all(requests), strict=True):
            if reply is None:
                return False
            row = job.live_row(position, request, reply.status, reply.text)
            rows.append(row)
            if reply.status != "failed":
                row.latency, row.prompt_tokens = reply.latency, reply.prompt_tokens
                row.tokens = reply.completion_tokens
            if fills_a_window(reply.prompt_tokens):
                self._maybe_cut.append((request.model, reply.prompt_tokens, row, None))
        answered = [row for row in rows if row.status != "failed"]
        case = await asyncio.get_running_loop().run_in_executor(
            self._threads, self._grade, position, answered
        )
        # Live reference models serve the agreement judge, and are not measured.
        measured = [row for row in answered if row.model in job.names]
        case = Case(case.question, [row.response for row in measured], case.same)
        asked = [(column, column.requests(case)) for column in job.judges if column.model]
        replies = iter(await self._calls.ask_all([request for _, own in asked for request in own]))
        for column, own in asked:
            verdicts = [next(replies) or _NOT_ASKED for _ in own]
            _score(measured, column, case, verdicts)
            self._keep_reasoning(measured, column, case, verdicts)
        self._rows += [row for row in rows if row.model in job.names]
        return True

    def _keep_reasoning(self, rows: list[Row], column: JudgeColumn, case: Case, replies: list[Reply]) -> None:
        if not isinstance(column.judge, Pointwise):
            return
        for row, about in zip(rows, column.judge.about(case), strict=True):
            given = [(heading, replies[at]) for at, heading in about if replies[at].status != "failed"]
            texts = (heading + "\n\n".join(filter(None, (it.reasoning, it.text))) for heading, it in given)
            row.reasoning[column.name] = "\n\n".join(texts)
            counts = (reply.prompt_tokens for _, reply in given if fills_a_window(reply.prompt_tokens))
            self._maybe_cut += [(column.model, count, row, column.name) for count in counts]

    def _drop_cut(self) -> None:
        """A reply to part of a prompt is neither right nor wrong, and is no verdict."""
        causes = self._calls.fail_cut_prompts()
        for model, count, row, column in self._maybe_cut:
            if model and (cause := causes.get((model, count))):
                if column is None:
                    row.fail(cause)
                else:
                    row.scores[column], row.reasoning[column] = None, ""

    def _grade(self, position: int, rows: list[Row]) -> Case:
        """Fill in answers, labels and the scores that compare answers. It may block, so it has a thread."""
        job, grader, item = self._job, self._grader, self._job.items[position]
        for row in rows:
            if grader and row.status != "refused":
                row.answer = grader.extract(row.text, item.options, truncated=row.status == "truncated")
            if grader and item.references and row.model in job.names:
                row.label = grader.correct(row.answer, item.references, item.options)
        same = partial(grader.same, options=item.options) if grader else str.__eq__
        case = Case(job.question(item), [row.response for row in rows], same)
        for column in job.judges:
            if column.model is None:
                _score(rows, column, case, [])
        return case


def _score(rows: list[Row], column: JudgeColumn, case: Case, replies: Sequence[Reply]) -> None:
    for row, score in zip(rows, column.judge.scores(case, replies), strict=True):
        row.scores[column.name] = score


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
