"""Call users' functions, and read what one that stands in for a model returns."""

import asyncio
import inspect
import json
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import dropwhile
from typing import Any

from llmeval.judges.functions import Unreadable
from llmeval.judges.parameters import Parameters
from llmeval.judges.protocol import Messages, Reply, characters, is_async
from llmeval.runs.address import ambient_redactor
from llmeval.runs.columns import MEASURED
from llmeval.runs.earlier_turns import without_earlier_turns
from llmeval.runs.faults import Failure
from llmeval.runs.model import Request
from llmeval.runs.wire import CHARACTERS_PER_TOKEN, storable
from llmeval.scores.source import shown
from llmeval.scores.transcripts import MESSAGES, chat_messages, context_column, final_text
from llmeval.tasks.cells import plain


class Caller:
    """Calls a function without holding up the run: on the event loop if it is `async`, else in threads."""

    def __init__(self, parameters: Parameters, concurrency: int) -> None:
        self._parameters = parameters
        self._threads = None if is_async(parameters.function) else ThreadPoolExecutor(concurrency)

    async def call(self, leading: list[Any], arguments: Mapping[str, Any]) -> Any:
        """What the function returns. Any exception, or a call of sys.exit, becomes a `Failure`."""
        call = self._parameters.call(leading, arguments)
        try:
            if self._threads:
                value = await asyncio.get_running_loop().run_in_executor(self._threads, _guarded, call)
            else:
                value = call()
            return await value if inspect.isawaitable(value) else value
        except (Failure, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # A cancellation is the function's own fault, unless the run is ending.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            raise failure(error) from None

    async def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(wait=False, cancel_futures=True)


def _guarded(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except (
        StopIteration
    ) as error:  # As from next() on no tool calls. A future cannot hold it, and would hang.
        raise failure(error) from None


def failure(error: BaseException) -> Failure:
    cause = str(error) if isinstance(error, Unreadable) else f"{type(error).__name__}: {error}"
    return Failure(storable(ambient_redactor().error(cause.removesuffix(": "))))


class FunctionCaller(Caller):
    """Answers requests with a model's function."""

    async def send(self, request: Request) -> Reply:
        messages, inputs = deepcopy((request.messages, dict(request.inputs)))
        started = time.perf_counter()
        if request.model.leading:
            returned = await self.call([messages], inputs)
        else:
            returned = await self.call([], {**inputs, MESSAGES: messages})
        latency = time.perf_counter() - started
        try:
            return _reply(returned, request.messages, latency)
        except RecursionError:
            raise Failure("the function returned a value that holds itself") from None


def _reply(returned: Any, asked: Messages, latency: float) -> Reply:
    extras = _fields(plain(returned, ambient_redactor().reply))
    if extras is None:
        raise Failure(f"the function returned {type(returned).__name__}, not text, messages or a dict")
    text, given = extras.pop("response", None), extras.pop(MESSAGES, None)
    written = 0
    if given:
        if (transcript := chat_messages(given)) is None:
            raise Failure(f"the function's messages are not a list of chat messages: {shown(given)}")
        if own := without_earlier_turns(transcript, asked):
            extras[MESSAGES] = json.dumps(own, ensure_ascii=False)
        new = list(dropwhile(lambda turn: turn["role"] in ("system", "user"), own))
        text, written = final_text(new) if text is None else text, characters(new)
    if text is None:
        raise Failure(
            "the function returned no 'response', and no 'messages' with a reply of the assistant's"
        )
    if not isinstance(text, str):
        text = json.dumps(text, ensure_ascii=False)
    if name := context_column(extras):
        extras["context"] = extras.pop(name)
    measures = {name: _measure(name, extras.pop(name)) for name in MEASURED if name in extras}
    if measures.get("cost") is not None:
        extras["cost"] = measures["cost"]
    estimated = {
        "prompt_tokens": characters(asked) // CHARACTERS_PER_TOKEN,
        "tokens": max(len(text), written) // CHARACTERS_PER_TOKEN,
        "latency": latency,
    }
    figures = estimated | {name: value for name, value in measures.items() if value is not None}
    return Reply(
        text,
        prompt_tokens=round(figures["prompt_tokens"]),
        completion_tokens=round(figures["tokens"]),
        latency=figures["latency"],
        extras=extras,
    )


def _fields(returned: Any) -> dict[str, Any] | None:
    """Any of the forms that a function may return, as a dict."""
    if isinstance(returned, str):
        return {"response": returned}
    if isinstance(returned, list):
        return {MESSAGES: returned}
    if not isinstance(returned, dict):
        return None
    is_one_message = not {"response", MESSAGES} & returned.keys() and chat_messages([returned])
    return {MESSAGES: [returned]} if is_one_message else returned


def _measure(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise Failure(f"the function's {name} is {shown(value)}, not a number of 0 or more")
    return value
