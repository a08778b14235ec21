"""Tells whoever acts next about rows that have moved: through Redis while it is well, and else by NOTIFY.

All of it happens after the commit and in the background. What is lost here, the scheduler's next poll makes up for.
"""

import asyncio
import contextlib
from collections.abc import Iterable

from delayq.errors import UnavailableError
from delayq.message import MAX_PRIORITY, Moved
from delayq.session import Session
from delayq.tasks import Chore
from delayq.times import HOUR

_REDIS_HORIZON = HOUR
_MOST_WAITING = 100_000  # ids held for a slow Redis
_SLACK = 100  # milliseconds, for the error in the clock's estimate
_GROUPS_AT_ONCE = 500
_REST_SECONDS = 0.002
_PATIENCE_SECONDS = 0.75


def rank(priority: int, due_at: int) -> int:
    """Claim order as one number, which fits the 53 bits of a Redis score until the year 3000."""
    return (MAX_PRIORITY - priority) << 45 | max(due_at, 0)


class Announcer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._ready: list[tuple[int, int]] = []
        self._delayed: list[tuple[int, int]] = []
        self._gone: list[int] = []
        self._any_ready = False
        self._unindexed = False  # Some of what is ready is not going to Redis.
        self._earliest: int | None = None
        self._sending_news = False
        self._tell = Chore(self._send, rest=_REST_SECONDS)
        self._groups = Chore(self._release_groups)

    def moved(self, rows: Iterable[Moved], *, crowd: bool = False) -> None:
        """A `crowd` stays out of Redis, and is claimed from Postgres's index: 26,000 a second against 20,000."""
        session = self._session
        room = not crowd and len(self._ready) + len(self._delayed) < _MOST_WAITING
        indexed = room and session.redis.index is not None
        now = session.clock.now()
        # Without Redis, a scheduler finds by itself what falls due after its next poll.
        reach = session.settings.database_poll_interval + _SLACK if session.settings else _REDIS_HORIZON
        horizon = now + (_REDIS_HORIZON if indexed else reach)
        for row in rows:
            if row.state == "pending":
                self._any_ready = True
                if indexed:
                    self._ready.append((rank(row.priority, row.due_at), row.id))
                else:
                    self._unindexed = True
            elif row.state == "scheduled" and row.ready_at < horizon:
                self._earliest = min(row.ready_at, self._earliest or row.ready_at)
                if indexed:
                    self._delayed.append((row.ready_at, row.id))
            elif row.state == "parked":
                self._groups.poke()
        if self._any_ready or self._earliest:
            self._tell.poke()

    def give_back(self, entries: list[tuple[int, int]]) -> None:
        """Ids that were popped from Redis and not claimed."""
        if entries:
            self._ready += entries
            self._any_ready = True
            self._tell.poke()

    def claimed_elsewhere(self, ids: list[int]) -> None:
        """Ids that were claimed straight from Postgres, and that Redis may still hold."""
        if ids and self._session.redis.index:
            self._gone += ids
            self._tell.poke()

    def attempts_ended(self) -> None:
        settings = self._session.settings
        if settings and settings.concurrency is not None:
            self._any_ready = True
            self._tell.poke()

    def groups_changed(self) -> None:
        self._groups.poke()

    @property
    def busy(self) -> bool:
        return self._groups.busy or self._telling

    @property
    def _telling(self) -> bool:
        """Ids that are only being removed from Redis are no news."""
        return self._tell.busy and (self._any_ready or self._earliest is not None or self._sending_news)

    async def caught_up(self, *, groups: bool = True) -> None:
        """Wait, for a moment at most, until what has moved so far can be found."""
        if (groups and self._groups.busy) or self._telling:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    if groups:
                        await self._groups.caught_up()
                    await self._tell.caught_up()

    async def _send(self) -> None:
        session = self._session
        ready, delayed, gone, any_ready, earliest = (
            self._ready,
            self._delayed,
            self._gone,
            self._any_ready,
            self._earliest,
        )
        self._ready, self._delayed, self._gone, self._any_ready, self._earliest = [], [], [], False, None
        unindexed, self._unindexed = self._unindexed, False
        self._sending_news = any_ready or earliest is not None
        if (index := session.redis.index) and session.settings and (ready or delayed or gone):
            reach = session.clock.now() + session.settings.redis_poll_interval + _SLACK
            try:
                await index.offer(ready, delayed, gone, wake=earliest is not None and earliest < reach)
            except UnavailableError as error:
                session.redis.trip(index, error)
            else:
                any_ready, earliest = unindexed or (any_ready and not ready), None if delayed else earliest
        for news in filter(None, ("ready" if any_ready else None, f"due:{earliest}" if earliest else None)):
            if not session.listening:
                session.hear(news)
            await session.store.announce(news)

    async def _release_groups(self) -> None:
        rows = await self._session.store.release_groups(_GROUPS_AT_ONCE)
        self.moved(rows)
        if rows and rows[0].state == "busy":
            await asyncio.sleep(0.005)
            self._groups.poke()
        elif sum(row.state == "locked" for row in rows) > _GROUPS_AT_ONCE // 2:  # They fill every batch meanwhile.
            await asyncio.sleep(0.2)
