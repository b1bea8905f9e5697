"""Bound the requests in flight to one server, and lower the bound while it is overloaded."""

import asyncio
from collections import deque

# Growth per reply. A tenth regains the full rate in about seven round trips.
_RECOVERY = 0.1


class Throttle:
    """A first-come, first-served semaphore whose size halves on overload and grows back with each reply."""

    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.limit = float(ceiling)
        self._busy = 0
        self._cuts = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> int:
        """Returns the ticket to pass to `slow_down`."""
        if self._waiting or self._busy >= int(self.limit):
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
            await turn
        else:
            self._busy += 1
        return self._cuts

    async def __aexit__(self, *_: object) -> None:
        self._busy -= 1
        while self._waiting and self._busy < int(self.limit):
            turn = self._waiting.popleft()
            if not turn.done():
                self._busy += 1
                turn.set_result(None)

    def slow_down(self, ticket: int) -> None:
        # Requests that were sent before the last cut say nothing about the new limit.
        if ticket == self._cuts:
            self._cuts += 1
            self.limit = max(1.0, self.limit / 2)

    def speed_up(self) -> None:
        self.limit = min(self.ceiling, self.limit + max(_RECOVERY, 1 / self.limit))
