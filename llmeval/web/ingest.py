"""Store many callers' rows with one wait for the disk."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from llmeval.online.experiment import ABTest
from llmeval.online.ledger import Ledger

Rows = Sequence[Mapping[str, Any]]


class Ingest:
    """Deliveries that arrive during a commit share the next one. Each is stored whole or not at all."""

    def __init__(self, ledger: Ledger) -> None:
        self._store, self._test = ledger.store, ABTest._over(ledger)
        self._waiting: list[tuple[Rows, asyncio.Future[int]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def add(self, rows: Rows) -> int:
        """The number of new rows, once they are on disk."""
        answer: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting.append((rows, answer))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return await asyncio.shield(answer)

    async def _write(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            outcomes: Sequence[int | Exception]
            try:
                outcomes = await asyncio.to_thread(self._commit, [rows for rows, _ in group])
            except Exception as error:
                outcomes = [error] * len(group)
            for (_, answer), outcome in zip(group, outcomes, strict=True):
                if isinstance(outcome, Exception):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome)

    def _commit(self, deliveries: Sequence[Rows]) -> list[int | Exception]:
        outcomes: list[int | Exception] = []
        with self._store.writing():
            for rows in deliveries:
                try:
                    with self._store.attempt():
                        outcomes.append(self._test.add(rows))
                except Exception as error:  # It is raised to its own caller, and costs the others nothing.
                    outcomes.append(error)
        return outcomes
