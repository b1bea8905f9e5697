"""Take each item through generation, grading and judging, many items at a time."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, Never

from tqdm import tqdm

from llmeval.grading.grader import Grader
from llmeval.judges.functions import RowFunction
from llmeval.judges.prompted import Pointwise
from llmeval.judges.protocol import Case, Reply
from llmeval.runs.calls import Calls
from llmeval.runs.faults import Stop
from llmeval.runs.job import Job, JudgeColumn, Row, unknown_parameter
from llmeval.runs.model import Model
from llmeval.runs.scoring import ONLY_A_CALL, Scoring, ends_in_a_call
from llmeval.runs.stopping import Stopper
from llmeval.runs.windows import fills_a_window

# One can wait for a slow symbolic comparison while the other grades plain numbers.
_GRADING_THREADS = 2
# How long replies that are already paid for may take to arrive after a fatal error.
_GRACE_SECONDS = 2
# Keeps the grading threads fed when few requests, or none, are in flight.
_LEAST_WORKERS = 16
# Seconds between updates of the progress bar. A log keeps every one of them.
_ON_SCREEN, _IN_A_LOG = 0.2, 30
_NOT_ASKED = Reply("not asked", "failed")


class Pipeline:
    _bar: "tqdm[Never]"

    def __init__(self, job: Job, calls: Calls, grader: Grader | None) -> None:
        self._job, self._calls, self._grader = job, calls, grader
        self._rows: list[Row] = []
        self._scoring, self._is_checked = Scoring(job), not job.cells.may_grow
        # Each reply whose prompt may have been cut: its model, its count, its row, and its judge's column.
        self._maybe_cut: list[tuple[Model | None, int, Row, str | None]] = []
        self._threads = ThreadPoolExecutor(_GRADING_THREADS)
        self._interval_text, self._shown_at = "", -math.inf

    async def run(self, stopper: Stopper | None = None) -> list[Row]:
        """The rows of every item whose responses are all there, in the order of the items.

        All items are taken up, in the job's random order, unless a `stopper` draws them.
        """
        job, calls = self._job, self._calls
        live = "ipykernel" in sys.modules or sys.stderr.isatty()
        self._bar = tqdm(
            total=len(job.items),
            unit="item",
            disable=not job.asked,
            mininterval=_ON_SCREEN if live else _IN_A_LOG,
        )
        try:
            if stopper is None:
                await self._in_parallel(partial(self._take_items, iter(job.order)))
            else:
                await self._until_known(stopper)
        finally:
            await _cancel(asyncio.all_tasks() - {asyncio.current_task()})
            await calls.close()
            await self._scoring.close()
            self._threads.shutdown(cancel_futures=True)
            self._bar.close()
        self._drop_cut()
        places = {name: place for place, name in enumerate(job.names)}
        return sorted(self._rows, key=lambda row: (row.position, places[row.model], row.sample))

    async def _in_parallel(
        self, work: Callable[[], Coroutine[None, None, None]], alone: bool = False
    ) -> None:
        # Twice the places, so that an item being graded or waiting to retry leaves none idle.
        count = min(len(self._job.items), max(2 * self._calls.concurrency, _LEAST_WORKERS))
        workers = [asyncio.create_task(work()) for _ in range(1 if alone else count)]
        try:
            for finished in asyncio.as_completed(workers):
                await finished
                if self._calls.stopped:
                    await asyncio.wait(workers, timeout=_GRACE_SECONDS)
                    raise self._calls.stopped
        finally:
            # Several workers may have failed. An error that nobody collects is logged at some later time.
            await _cancel(workers)

    async def _take_items(self, order: Iterator[int]) -> None:
        for position in order:
            if self._calls.stopped:
                return
            if await self._process(position) is not None:
                self._advance(1)

    async def _until_known(self, stopper: Stopper) -> None:
        job, calls = self._job, self._calls
        stored: list[int] = []
        unanswered: list[int] = []
        for unit in stopper.pool.outstanding.tolist():
            requests = [
                request
                for position in stopper.members[unit]
                for request in job.generations(job.items[position], stopper.asked_in(unit))
            ]
            (stored if calls.has_replies(requests) else unanswered).append(unit)
        # The stored replies may reach the goal again, and then nothing is sent.
        await self._in_parallel(partial(self._buy_all, stopper, iter(stored)))
        calls.needless = stopper.pool.answer.ending is not None
        # A draw is steered by the replies that have come. Taken one at a time, they leave nothing to timing.
        alone = all(model.concurrency == 1 for model in job.models)
        buy = partial(self._draw_and_buy, stopper, iter(unanswered), asyncio.Condition())
        await self._in_parallel(buy, alone)
        self._advance(0, stopper)

    async def _buy_all(self, stopper: Stopper, units: Iterator[int]) -> None:
        for unit in units:
            await self._buy(stopper, unit)

    async def _draw_and_buy(self, stopper: Stopper, earlier: Iterator[int], turn: asyncio.Condition) -> None:
        calls = self._calls

        def is_over() -> bool:
            return bool(calls.stopped or calls.unsent or calls.needless)

        def may_go_on() -> bool:
            return is_over() or stopper.finished or not stopper.must_wait(calls.concurrency)

        while not is_over():
            if not (units := list(islice(earlier, 1))):
                async with turn:
                    await turn.wait_for(may_go_on)
                    units = [] if is_over() else stopper.draw()
                    turn.notify()
            if not units:
                break
            await self._buy(stopper, units[0])
            calls.needless = stopper.pool.answer.ending is not None
        async with turn:
            turn.notify_all()

    async def _buy(self, stopper: Stopper, unit: int) -> None:
        models = stopper.asked_in(unit)
        items = await asyncio.gather(*(self._process(position, models) for position in stopper.members[unit]))
        if None not in items:
            stopper.give(unit, [row for rows in items for row in rows or ()])
            self._advance(len(items), stopper)

    def _advance(self, items: int, stopper: Stopper | None = None) -> None:
        if stopper and (not items or time.monotonic() > self._shown_at + self._bar.mininterval):
            self._interval_text, self._shown_at = f"{stopper.progress()}; ", time.monotonic()
        failed = sum(usage.statuses["failed"] for usage in self._calls.usage.values())
        figures = f"{self._interval_text}{failed:,} failed, {self._calls.tokens:,} tokens"
        self._bar.set_postfix_str(figures, refresh=False)
        self._bar.update(items)

    async def _process(self, position: int, only: Collection[str] | None = None) -> list[Row] | None:
        """The item's rows, or None if the run stopped sending before all its responses were asked for."""
        job = self._job
        rows = [row for row in job.given.get(position, ()) if only is None or row.model in only]
        requests = job.generations(job.items[position], only)
        for request, reply in zip(requests, await self._calls.ask_all(requests), strict=True):
            if reply is None:
                return None
            row = job.live_row(position, request, reply)
            rows.append(row)
            if fills_a_window(reply.prompt_tokens):
                self._maybe_cut.append((request.model, reply.prompt_tokens, row, None))
        answered = [row for row in rows if row.status != "failed"]
        self._check_parameters(answered)
        case = await asyncio.get_running_loop().run_in_executor(
            self._threads, self._grade, position, answered
        )
        # Live reference models serve the agreement judge, and are not measured.
        measured = [row for row in answered if row.model in job.names]
        for row in measured:
            await self._scoring.apply(row)
        own_responses = [response for response in case.responses if response.model in job.names]
        case = Case(case.question, own_responses, case.same)
        asked = [(column, column.requests(case)) for column in job.judges if column.model]
        replies = iter(await self._calls.ask_all([request for _, own in asked for request in own]))
        for column, own in asked:
            verdicts = [next(replies) or _NOT_ASKED for _ in own]
            _score(measured, column, case, verdicts)
            self._keep_reasoning(measured, column, case, verdicts)
            if isinstance(column.judge, RowFunction):
                for row, verdict in zip(measured, verdicts, strict=True):
                    if row.scores[column.name] is None:
                        failed = verdict.status == "failed"
                        row.problems[column.name] = verdict.text if failed else "it returned no score"
        rows = [row for row in rows if row.model in job.names]
        self._rows += rows
        return rows

    def _check_parameters(self, rows: list[Row]) -> None:
        """Stop at the first live responses if they lack a value that only they could give to a function."""
        if self._is_checked or all(row.source is not None for row in rows):
            return
        if refusal := unknown_parameter(self._job, [name for row in rows for name in row.extras]):
            self._calls.stopped = Stop(f"{refusal} The replies so far are kept.")
            raise self._calls.stopped
        self._is_checked = True

    def _keep_reasoning(self, rows: list[Row], column: JudgeColumn, case: Case, replies: list[Reply]) -> None:
        if not isinstance(column.judge, Pointwise):
            return
        for row, about in zip(rows, column.judge.about(case), strict=True):
            given = [(heading, replies[at]) for at, heading in about if replies[at].status != "failed"]
            texts = (
                heading + "\n\n".join(filter(None, (reply.reasoning, reply.text))) for heading, reply in given
            )
            row.reasoning[column.name] = "\n\n".join(texts)
            counts = (reply.prompt_tokens for _, reply in given if fills_a_window(reply.prompt_tokens))
            self._maybe_cut += [(column.model, count, row, column.name) for count in counts]

    def _drop_cut(self) -> None:
        """Fail each response, and blank each judge's score, whose prompt the server cut short."""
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
            if grader and item.references and row.model in job.names and job.grader is None:
                if row.answer is None and row.status != "refused" and ends_in_a_call(job, row):
                    row.problems["label"] = ONLY_A_CALL
                else:
                    row.label = grader.correct(row.answer, item.references, item.options)
        same = partial(grader.same, options=item.options) if grader else str.__eq__
        case = Case(job.question(item), [job.response(row) for row in rows], same)
        for column in job.judges:
            if column.model is None and not isinstance(column.judge, RowFunction):
                _score(rows, column, case, [])
        return case


def _score(rows: list[Row], column: JudgeColumn, case: Case, replies: Sequence[Reply]) -> None:
    for row, score in zip(rows, column.judge.scores(case, replies), strict=True):
        row.scores[column.name] = score


async def _cancel(tasks: "Collection[asyncio.Task[Any]]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
