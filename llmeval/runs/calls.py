"""Answer requests from the store where it can, and otherwise from the model, with retries and limits."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from llmeval.judges.protocol import Reply, Status, characters, is_async
from llmeval.runs.faults import Failure, Stop, TimedOut, Transient
from llmeval.runs.function import FunctionCaller
from llmeval.runs.model import Model, Request
from llmeval.runs.store import RunStore
from llmeval.runs.throttle import Throttle
from llmeval.runs.windows import MOST_CHARACTERS_PER_TOKEN, fills_a_window, were_cut

if TYPE_CHECKING:
    from llmeval.runs.endpoint import Endpoint

# Keeps a local server's batches filled, and is within most providers' limits.
DEFAULT_CONCURRENCY = 16
# Seconds before a retry. The pause doubles, so the default retries outlast a fault of some ten seconds.
FIRST_PAUSE = 0.25
# Seconds. A limit per minute is then tried at least twice in each minute.
_LONGEST_PAUSE = 30
# So many failures with no reply between them mean that the model is down, and not that items are bad.
_FAILURES_IN_A_ROW = 20
# So many timeouts, one after another with no reply to any request, mean that the server hangs.
_SILENT_TIMEOUTS = 3
# Tokens. No server's context is shorter, so a smaller count is no sign of a cut.
_SHORTEST_CONTEXT = 1000


@dataclass
class Usage:
    """One model's part in the run. `requested` and `new_tokens` leave out what the store already held."""

    requested: int = 0
    new_tokens: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    longest_prompt: int = 0
    cut_prompts: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    served_by: Counter[str] = field(default_factory=Counter)
    stored_fingerprints: set[str] = field(default_factory=set)
    new_fingerprints: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)
    last_failure: str | None = None

    def count(self, request: Request, reply: Reply, is_new: bool) -> None:
        self.statuses[reply.status] += 1
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.completion_tokens
        self.dropped.update(reply.dropped)
        if reply.served_by:
            self.served_by[reply.served_by] += 1
        if reply.status == "failed":
            self.last_failure = reply.text
        if reply.fingerprint:
            (self.new_fingerprints if is_new else self.stored_fingerprints).add(reply.fingerprint)
        self.longest_prompt = max(self.longest_prompt, reply.prompt_tokens)
        fewest_tokens = characters(request.messages) / MOST_CHARACTERS_PER_TOKEN
        self.cut_prompts += _SHORTEST_CONTEXT < reply.prompt_tokens < fewest_tokens


@dataclass
class _Silence:
    """The timeouts since a model's last reply. Requests that waited side by side count as one."""

    timeouts: int = 0
    since: float = -math.inf


class Calls:
    """`may_fail` are the models behind judges' functions, whose exceptions never stop the run."""

    def __init__(
        self,
        models: Sequence[Model],
        store: RunStore,
        token_budget: int | None,
        may_fail: Collection[Model] = (),
    ) -> None:
        self.may_fail = may_fail
        self.usage = {model: Usage() for model in models}
        self.stopped: Stop | None = None
        self.unsent = 0
        self.needless = False  # Once the answer is known, requests that wait for a place are not sent.
        self._store = store
        store.expect(models)
        self._budget = token_budget or math.inf
        self.tokens = 0
        self._senders: dict[Model, FunctionCaller | Endpoint] = {}
        self._replies = Counter[Model]()
        self._failures_in_a_row = Counter[Model]()
        self._silence = {model: _Silence() for model in models}
        self._at_a_window: list[tuple[Request, int, Status]] = []
        self._pending: dict[bytes, asyncio.Future[Reply | None]] = {}
        # Models on one server share its bound, the smallest that any of them sets.
        servers: dict[object, list[Model]] = {}
        for model in models:
            owner = getattr(model.function, "__self__", model.function)
            servers.setdefault(model.address.url if owner is None else id(owner), []).append(model)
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

    def has_replies(self, requests: Sequence[Request]) -> bool:
        """Whether the store has a reply, other than a failure, to each of the requests."""
        return all(reply and reply.status != "failed" for reply in map(self._store.get, requests))

    def fail_cut_prompts(self) -> dict[tuple[Model, int], str]:
        """Store the replies to prompts that a server cut as failures. Only all replies together show that.

        Returns the cause, by the model and the count of prompt tokens that marks such a reply.
        """
        causes = {}
        for model, usage in self.usage.items():
            window = usage.longest_prompt
            suspects = [
                (request, status)
                for request, tokens, status in self._at_a_window
                if (request.model, tokens) == (model, window)
            ]
            if not were_cut([request for request, _ in suspects], window):
                continue
            cause = f"the server cut the prompt to {window:,} tokens; raise its context length"
            causes[model, window], usage.last_failure, usage.cut_prompts = cause, cause, 0
            usage.statuses -= Counter(status for _, status in suspects)
            usage.statuses["failed"] += len(suspects)
            for request, _ in suspects:
                self._store.put(request, Reply(cause, "failed"))
        return causes

    async def close(self) -> None:
        for sender in self._senders.values():
            await sender.close()

    async def _ask(self, request: Request) -> Reply | None:
        if request.key in self._pending:
            return await asyncio.shield(self._pending[request.key])
        reply = self._store.get(request)
        if is_new := reply is None or reply.status == "failed":
            shared = self._pending[request.key] = asyncio.get_running_loop().create_future()
            reply = await self._fetch(request, failed_before=reply is not None)
            del self._pending[request.key]
            shared.set_result(reply)
        if reply is not None:
            self.usage[request.model].count(request, reply, is_new)
            if not request.model.function and fills_a_window(reply.prompt_tokens):
                self._at_a_window.append((request, reply.prompt_tokens, reply.status))
        return reply

    async def _fetch(self, request: Request, failed_before: bool) -> Reply | None:
        model = request.model
        replies_before = self._replies[model]
        try:
            reply = await self._send(request, failed_before)
        except Stop as stop:
            self._stop(model, str(stop))
            return None
        except Failure as failure:
            reply = Reply(str(failure), "failed")
            # Bad items among good ones, or ones already known to fail, do not show that the model is down.
            alone = self._replies[model] == replies_before
            self._failures_in_a_row[model] += alone and not failed_before and model not in self.may_fail
            if self._failures_in_a_row[model] >= _FAILURES_IN_A_ROW:
                self._stop(model, f"{_FAILURES_IN_A_ROW} requests in a row failed ({failure}). Fix that")
        if reply is None:
            self.unsent += not self.needless
            return None
        # Nothing is awaited between the reply and this write, so no other request starts before it.
        try:
            self._store.put(request, reply)
        except Stop as stop:
            self.stopped = self.stopped or stop
            return None
        tokens = reply.prompt_tokens + reply.completion_tokens
        self.tokens += tokens
        self.usage[model].new_tokens += tokens
        self.usage[model].requested += 1
        return reply

    async def _send(self, request: Request, failed_before: bool) -> Reply | None:
        """The reply, after as many tries as it takes or the model allows; None once sending has stopped."""
        model, tries, spent = request.model, 0, 0.0
        throttle, silence = self._throttles[model], self._silence[model]
        is_suspect = failed_before
        while True:
            async with throttle as ticket:
                if self.stopped or self.needless or self.tokens >= self._budget:
                    return None
                if silence.timeouts >= _SILENT_TIMEOUTS:
                    # A few prompts that never end must not cost the run its table.
                    cause = f"no reply to any request in {_SILENT_TIMEOUTS} timeouts of {model.timeout:g} s"
                    raise TimedOut(cause) if is_suspect else Stop(f"{cause}. Check it, or raise --timeout")
                started, replies = time.monotonic(), self._replies[model]
                try:
                    reply = await self._sender(model).send(request)
                except Transient as fault:
                    if isinstance(fault, TimedOut) and self._replies[model] == replies:
                        if started >= silence.since:
                            silence.timeouts, silence.since = silence.timeouts + 1, time.monotonic()
                        if is_suspect:
                            raise
                        is_suspect = True
                    # Twice the tries for an overloaded server outlast a limit per minute.
                    spent += 0.5 if fault.overloaded else 1
                    if fault.overloaded:
                        throttle.slow_down(ticket)
                    if spent > model.retries:
                        raise
                    # The place stays taken, or the next request would break the pause that was asked for.
                    await asyncio.sleep(fault.wait)
                else:
                    throttle.speed_up()
                    self._replies[model] += 1
                    self._failures_in_a_row[model] = silence.timeouts = 0
                    return reply
            await asyncio.sleep(min(FIRST_PAUSE * 2**tries, _LONGEST_PAUSE) * random.uniform(0.5, 1))
            tries += 1

    def _sender(self, model: Model) -> "FunctionCaller | Endpoint":
        if model not in self._senders:
            if model.function:
                self._senders[model] = FunctionCaller(model.parameters, self._throttles[model].ceiling)
            else:
                from llmeval.runs.endpoint import Endpoint  # Slow to import, and a finished run needs none.

                self._senders[model] = Endpoint(model)
        return self._senders[model]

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
