"""Lets a held message go once the messages that it waits for have ended."""

import math
import time

from delayq.engine.dispatch import Dispatch
from delayq.engine.events import Events, TagsChanged
from delayq.engine.maintenance import Chore
from delayq.engine.state import QueueState
from delayq.model.settings import Settings
from delayq.model.times import SECOND
from delayq.runtime.tasks import Alarm, Coalescer
from delayq.stores.postgres.tags import TagStore

_AT_ONCE = 1000
_REST = 100  # milliseconds between two steps, so that the acks of a drain share one
_AUDITED_AT_ONCE = 100
_AUDIT_SECONDS = 30


class FollowUps(Chore):
    """This also runs in any process that ends a tagged message or sends a follow-up, so that none waits for a poll."""

    name = "release follow-ups"
    sign = "tags"

    def __init__(self, state: QueueState, events: Events, dispatch: Dispatch, store: TagStore) -> None:
        self._state = state
        self._dispatch = dispatch
        self._store = store
        self._releaser = Coalescer(self._release_early, rest=_REST / SECOND)
        self._alarm = Alarm(self._releaser.poke)
        self._polled_by = 0.0  # A poll has seen this process's last change by then.
        events.subscribe(TagsChanged, self._changed)

    async def step(self, settings: Settings, *, poll: bool) -> None:
        await self._release()

    def close(self) -> None:
        self._releaser.cancel()
        self._alarm.cancel()

    def _changed(self, _event: TagsChanged) -> None:
        settings = self._state.settings
        self._polled_by = self._state.clock.now() + (settings.database_poll_interval if settings else 0) + _REST
        self._releaser.poke()

    async def _release(self) -> None:
        notify = self._dispatch.by_notify
        rows, more, next_at = await self._store.release(_AT_ONCE, notify=notify)
        self._dispatch.announce(rows, notified=notify)
        self.next_at = 0 if more else max(next_at or math.inf, self._state.clock.now() + _REST)

    async def _release_early(self) -> None:
        await self._release()
        self._alarm.cancel()
        if self.next_at <= self._polled_by:
            self._alarm.ring_within(max(0, (self.next_at - self._state.clock.now()) / SECOND))


class FollowUpAudit(Chore):
    """Goes slowly round the held messages, for those whose members were deleted by hand and so left no mark."""

    name = "audit follow-ups"
    sign = "follow-ups"

    def __init__(self, store: TagStore) -> None:
        self._store = store
        self._last_id = 0
        self._rest_until = 0.0

    async def step(self, settings: Settings, *, poll: bool) -> None:
        if time.monotonic() >= self._rest_until:
            self._last_id = await self._store.audit(self._last_id, _AUDITED_AT_ONCE)
            self._rest_until = time.monotonic() + _AUDIT_SECONDS
