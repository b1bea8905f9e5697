"""Answer requests from the store where it can, and otherwise from the model, with retries and limits."""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from llmeval.judges.protocol import Reply, is_async
from llmeval.runs.faults import Failure, NotSent, Stop, Transient
from llmeval.runs.function import FunctionCaller
from llmeval.runs.model import Model, Request
from llmeval.runs.store import Store
from llmeval.runs.throttle import Throttle

DEFAULT_CONCURRENCY = 16
FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_FAILURES_IN_A_ROW = 20


class Sender(Protocol):
    async def send(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


@dataclass
class Usage:
    """One model's part in the run. `requested` and `new_tokens` leave out what the store already held."""

    requested: int = 0
    new_tokens: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cut_prompts: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    served_by: Counter[str] = field(default_factory=Counter)
    dropped: set[str] = field(default_factory=set)
    last_failure: str | None = None

    def count(self, request: Request, reply: Reply) -> None:
        self.statuses[reply.status] += 1
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.completion_tokens
        self.dropped.update(reply.dropped)
        if reply.served_by:
            self.served_by[reply.served_by] += 1
        if reply.status == "failed":
            self.last_failure = reply.text
        # No tokenizer averages eight characters a token, so the server did not read it all.
        if 1000 < reply.prompt_tokens < sum(len(message["content"]) for message in request.messages) / 8:
            self.cut_prompts += 1


@dataclass
class _Line:
    sender: Sender
    throttle: Throttle
    replies: int = 0
    failures_in_a_row: int = 0


class Calls:
    def __init__(self, models: Sequence[Model], store: Store, token_budget: int | None) -> None:
        self.usage = {model: Usage() for model in models}
        self.stopped: Stop | None = None
        self.unsent = 0
        self._store = store
        self._budget = token_budget or math.inf
        self._tokens = 0
        self._lines: dict[Model, _Line] = {}
        self._pending: dict[bytes, asyncio.Future[Reply | None]] = {}
        # Models on one server share its bound, the smallest that any of them sets.
        servers: dict[object, list[Model]] = {}
        for model in models:
            owner = getattr(model.function, "__self__", model.function)
            servers.setdefault(model.address.public if owner is None else id(owner), []).append(model)
        self._throttles: dict[Model, Throttle] = {}
        for group in servers.values():
            self._throttles |= dict.fromkeys(group, Throttle(_concurrency(group)))

    @property
    def concurrency(self) -> int:
        return sum(throttle.ceiling for throttle in set(self._throttles.values()))

    async def ask_all(self, requests: Sequence[Request]) -> list[Reply | None]:
        """Each request's reply, or None where the run had stopped sending."""
        if len(requests) <= 1:
            return [await self._ask(request) for request in requests]
        return await asyncio.gather(*map(self._ask, requests))

    async def close(self) -> None:
        for line in self._lines.values():
            await line.sender.close()

    async def _ask(self, request: Request) -> Reply | None:
        if request.key in self._pending:
            return await asyncio.shield(self._pending[request.key])
        reply = self._store.get(request)
        if reply is None or reply.status == "failed":
            shared = self._pending[request.key] = asyncio.get_running_loop().create_future()
            reply = await self._fetch(request, failed_before=reply is not None)
            del self._pending[request.key]
            shared.set_result(reply)
        if reply is not None:
            self.usage[request.model].count(request, reply)
        return reply

    async def _fetch(self, request: Request, failed_before: bool) -> Reply | None:
        model = request.model
        line = self._line(model)
        replies_before = line.replies
        try:
            reply = await self._send(request, line)
        except NotSent:
            self.unsent += 1
            return None
        except Stop as stop:
            self._stop(model, str(stop))
            return None
        except Failure as failure:
            reply = Reply(str(failure), "failed")
            # Bad items among good ones, or ones already known to fail, do not show that the model is down.
            if line.replies == replies_before and not failed_before:
                line.failures_in_a_row += 1
            if line.failures_in_a_row >= _FAILURES_IN_A_ROW:
                self._stop(model, f"{_FAILURES_IN_A_ROW} requests in a row failed ({failure}). Fix that")
        else:
            line.replies += 1
            line.failures_in_a_row = 0
        # Nothing is awaited between the reply and this write, so no other request starts before it.
        try:
            self._store.put(request, reply)
        except Stop as stop:
            self.stopped = self.stopped or stop
            return None
        tokens = reply.prompt_tokens + reply.completion_tokens
        self._tokens += tokens
        self.usage[model].new_tokens += tokens
        self.usage[model].requested += 1
        return reply

    async def _send(self, request: Request, line: _Line) -> Reply:
        tries, spent = 0, 0.0
        while True:
            async with line.throttle as ticket:
                if self.stopped or self._tokens >= self._budget:
                    raise NotSent
                try:
                    reply = await line.sender.send(request)
                except Transient as fault:
                    # Twice the tries for an overloaded server outlast a limit per minute.
                    spent += 0.5 if fault.overloaded else 1
                    if fault.overloaded:
                        line.throttle.slow_down(ticket)
                    if spent > request.model.retries:
                        raise
                    # The place stays taken, or the next request would break the pause that was asked for.
                    await asyncio.sleep(fault.wait)
                else:
                    line.throttle.speed_up()
                    return reply
            await asyncio.sleep(min(FIRST_PAUSE * 2**tries, _LONGEST_PAUSE) * random.uniform(0.5, 1))
            tries += 1

    def _line(self, model: Model) -> _Line:
        if model not in self._lines:
            throttle = self._throttles[model]
            sender: Sender
            if model.function:
                sender = FunctionCaller(model.function, throttle.ceiling)
            else:
                from llmeval.runs.endpoint import Endpoint

                sender = Endpoint(model)
            self._lines[model] = _Line(sender, throttle)
        return self._lines[model]

    def _stop(self, model: Model, cause: str) -> None:
        where = "" if model.function else f" at {model.address.public}"
        self.stopped = self.stopped or Stop(
            f"{model.label}{where}: {cause}, then repeat the command. The replies so far are kept."
        )


def _concurrency(models: Sequence[Model]) -> int:
    function = models[0].function
    # A plain function, such as a local pipeline, may not be safe in several threads.
    default = 1 if function and not is_async(function) else DEFAULT_CONCURRENCY
    return min((model.concurrency for model in models if model.concurrency), default=default)
