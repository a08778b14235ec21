"""Gives the free slots of groups to their earliest due messages."""

import asyncio

from delayq.engine.dispatch import Dispatch
from delayq.engine.events import Events, GroupsChanged
from delayq.engine.maintenance import Chore
from delayq.engine.state import QueueState
from delayq.model.settings import Settings
from delayq.runtime.tasks import Alarm, Coalescer
from delayq.stores.postgres.writes import Writes

_ROWS_AT_ONCE = 500
_AUDITED_AT_ONCE = 100  # groups
_GATE_SECONDS = 0.005  # until the next try, after one that moved nothing
_LAG = 250  # milliseconds in which a mark has usually committed
_FROM_THE_START = (0, 0)


class Groups(Chore):
    """This also runs in any process that changes a group, so that no slot waits for a poll."""

    name = "release groups"
    sign = "groups"

    def __init__(self, state: QueueState, events: Events, dispatch: Dispatch, writes: Writes) -> None:
        self._state = state
        self._held_until = 0
        self._polling = False  # A poll reads from the start until it has caught up.
        self._start = self._next_start = _FROM_THE_START  # a mark and a time, at least _LAG behind the latest
        self._last_mark = 0
        self._dispatch = dispatch
        self._writes = writes
        self._audited = ""  # the last group, by name
        self._releaser = Coalescer(self._release)
        self._alarm = Alarm(self._releaser.poke)
        self.caught_up = self._releaser.caught_up
        events.subscribe(GroupsChanged, lambda _: self._releaser.poke())

    async def step(self, settings: Settings, *, poll: bool) -> None:
        self._audited = await self._writes.mark_stranded_groups(self._audited, _AUDITED_AT_ONCE)
        self._polling = True
        await self._release()

    async def _release(self) -> None:
        notify, clock = self._dispatch.by_notify, self._state.clock
        if abs(clock.now() - self._next_start[1]) > _LAG:
            self._start, self._next_start, self._last_mark = self._next_start, (self._last_mark, int(clock.now())), 0
        start = _FROM_THE_START if self._polling else self._start
        after = 0 if self._state.distributed else start[0]  # Each node of Citus numbers marks from a range of its own.
        released = await self._writes.release_groups(_ROWS_AT_ONCE, after, start[1], notify=notify)
        self._dispatch.announce(released.rows, notified=notify)
        self._last_mark = released.last_mark or self._last_mark
        self._held_until = max(self._held_until, released.held_until or 0)
        if released.more:
            await asyncio.sleep(0 if released.rows else _GATE_SECONDS)
            self._releaser.poke()
            return
        self._polling &= start != _FROM_THE_START
        if released.room_at and released.room_at <= self._held_until:
            self._alarm.cancel()
            self._alarm.ring_within(max(_GATE_SECONDS, (released.room_at - clock.now()) / 1000))
