"""Run a coroutine to its end, whether or not the caller is inside an event loop."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")
# Seconds. An endless wait cannot be interrupted on Windows, and a person does not notice this one.
_WAKE_INTERVAL = 0.2


def run_to_end(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """The coroutine's result.

    It runs on a loop and thread of its own, so that a notebook's loop is no obstacle and Ctrl-C cuts no
    write.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    def work() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop):
            while not task.done():
                # sys.exit in a task of a user's function stops the loop, and then reaches whatever awaits it.
                with suppress(SystemExit):
                    loop.run_until_complete(task)
            return task.result()

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(work)
        try:
            while wait([outcome], timeout=_WAKE_INTERVAL).not_done:
                pass
        except BaseException:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)
            raise
    return outcome.result()
