"""Small tools for tasks."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

from delayq.errors import UnavailableError

log = logging.getLogger(__name__)


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait for an event, and say whether it came in time."""
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        return False
    return True


class Alarm:
    """Calls back once, at the earliest of the times that it has been set for. Then it can be set again."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def ring_within(self, seconds: float) -> None:
        if (at := time.monotonic() + seconds) < self._at:
            self.cancel()
            self._at, self._timer = at, asyncio.get_running_loop().call_later(seconds, self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._at, self._timer = math.inf, None

    def _ring(self) -> None:
        """Forget the time first: a timer can ring a moment early, and the callback may set the alarm again."""
        self.cancel()
        self._callback()


class Coalescer:
    """Runs `work` once for any number of pokes, never twice at a time, and rests between runs.

    It has no task while there is nothing to do. It is for work that a poll makes up for, so an outage is passed over.
    """

    def __init__(self, work: Callable[[], Awaitable[None]], rest: float = 0) -> None:
        self._work = work
        self._rest = rest
        self._task: asyncio.Task[None] | None = None
        self._next: asyncio.Event | None = None
        self._current: asyncio.Event | None = None

    def poke(self) -> None:
        if self._next is None:
            self._next = asyncio.Event()
            if self._task is None:
                self._task = asyncio.create_task(self._run())

    async def caught_up(self, seconds: float = 0.75) -> None:
        """Wait for the run that covers the pokes so far, but no longer than this."""
        if (done := self._next or self._current) and not done.is_set():
            await wait_for_event(done, seconds)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        try:
            while self._next:
                self._current, self._next = self._next, None
                try:
                    await self._work()
                except UnavailableError:
                    pass
                except Exception:
                    log.exception("%s failed", self._work.__qualname__)
                finally:
                    self._current.set()
                if self._rest:
                    await asyncio.sleep(self._rest)
        finally:
            self._task = None
