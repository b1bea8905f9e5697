"""One call of a user's function that stands in for a model."""

import asyncio
import inspect
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from llmeval.judges.protocol import Messages, Reply, is_async
from llmeval.runs.address import ambient_redactor
from llmeval.runs.faults import Failure
from llmeval.runs.model import Request
from llmeval.runs.wire import CHARACTERS_PER_TOKEN, storable


class FunctionCaller:
    def __init__(self, function: Callable[[Messages], Any], concurrency: int) -> None:
        self._function = function
        self._threads = None if is_async(function) else ThreadPoolExecutor(concurrency)

    async def send(self, request: Request) -> Reply:
        messages = [dict(message) for message in request.messages]
        started = time.perf_counter()
        try:
            call, loop = partial(self._function, messages), asyncio.get_running_loop()
            text = await loop.run_in_executor(self._threads, call) if self._threads else call()
            if inspect.isawaitable(text):
                text = await text
        except Exception as error:
            raise Failure(storable(ambient_redactor().error(f"{type(error).__name__}: {error}"))) from None
        latency = time.perf_counter() - started
        if not isinstance(text, str):
            raise Failure(f"the function returned {type(text).__name__}, not the reply's text")
        asked = sum(len(message["content"]) for message in request.messages)
        read, written = asked // CHARACTERS_PER_TOKEN, len(text) // CHARACTERS_PER_TOKEN
        return Reply(storable(text), prompt_tokens=read, completion_tokens=written, latency=latency)

    async def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(wait=False, cancel_futures=True)
