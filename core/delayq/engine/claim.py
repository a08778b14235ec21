"""Waits until there may be work for a consumer, and claims it.

Any number of tasks may wait here. An event wakes them all, the first to claim lowers the flag, and a claim that leaves
more behind raises it again, so a hundred long polls cost what one does.
"""

import asyncio
import math
import secrets
import time
from functools import partial

from delayq.engine.cursor import Cursor
from delayq.engine.dispatch import POLL_SECONDS, Dispatch, Haul
from delayq.engine.events import Changed, Event, Events, Ready, Reconnected
from delayq.engine.settle import Settler
from delayq.engine.state import QueueState
from delayq.engine.tally import Tally
from delayq.errors import UnavailableError
from delayq.model.message import Aftermath, Claim, Claimed, Ending, Lease, Settlement
from delayq.runtime.tasks import Alarm, Coalescer
from delayq.stores.postgres.reads import Reads

_MOST_LOST_CLAIMS = 100
_FIRST_LOOK_SECONDS = 0.005
_NAP_SECONDS = 0.1
# Messages that fall due close together should share claims. So after a claim of several, the alarm for the next due
# time waits this long for each but the first, up to a bound. Below 500 messages a second that hardly ever applies.
_GAP_SECONDS = 0.002
_LONGEST_GAP_SECONDS = 0.01


class Claimer:
    def __init__(
        self, state: QueueState, events: Events, dispatch: Dispatch, reads: Reads, settler: Settler, tally: Tally
    ) -> None:
        self._state = state
        self._events = events
        self._dispatch = dispatch
        self._reads = reads
        self._settler = settler
        self._work = asyncio.Event()  # set while a claim is worth trying
        self._work.set()
        self._cursor = Cursor()
        self._rest_until = 0.0
        self._alarm = Alarm(self._work.set)
        self._look_after = _FIRST_LOOK_SECONDS
        self._lost_claims: list[int] = []
        self._unreturned: list[Lease] = []
        self._recovery = Coalescer(self._return_lost_claims)
        self._tally = tally
        self.waiters = 0
        for kind in (Ready, Changed, Reconnected):
            events.subscribe(kind, self._wake)

    async def wait(self, seconds: float) -> bool:
        """Wait until a claim is worth trying, and say whether it is. The caller must then try at once."""
        deadline = time.monotonic() + seconds
        self.waiters += 1
        try:
            while (left := deadline - time.monotonic()) > 0:
                settings = self._state.settings
                resting = self._rest_until - time.monotonic()
                if resting > 0 or settings is None or settings.paused or settings.topic:
                    await asyncio.sleep(min(left, resting if resting > 0 else left, _NAP_SECONDS))
                elif self._work.is_set():
                    return True
                else:
                    await self._dispatch.wait(self._work, left)
            return False
        finally:
            self.waiters -= 1

    async def claim(self, count: int, visibility: int | None = None, *, thorough: bool = False) -> list[Claimed]:
        """Lease up to `count` messages, in claim order. `thorough` does not take Redis's word that there are none."""
        self._work.clear()
        lease = partial(self._lease, count, visibility)
        try:
            claimed, aftermath = await self._dispatch.claim(count, lease, thorough=thorough)
        except UnavailableError:
            self._rest(POLL_SECONDS)
            raise
        limited = bool(self._state.settings and self._state.settings.limited)
        self._tally.claimed(claimed, limited=limited and not claimed)
        self._plan_next(aftermath, found=len(claimed))
        return claimed

    def expect_work(self) -> None:
        """Have a consumer of this process claim, since what waits to be settled may make room for a message."""
        self._events.emit(Ready())

    async def give_back(self, claimed: list[Claimed]) -> None:
        """Return messages that no app has seen. They lose no attempt, now or once Postgres is back."""
        leases = [(message.id, message.lease) for message in claimed]
        try:
            await self._return(leases)
        except UnavailableError:
            self._unreturned += leases
        else:
            await self._dispatch.flush()

    def _wake(self, event: Event) -> None:
        self._work.set()
        if isinstance(event, Changed):
            self._rest_until = 0
        if self._lost_claims or self._unreturned:
            self._recovery.poke()

    def _rest(self, seconds: float) -> None:
        """Try again after this long, and not before."""
        self._rest_until = time.monotonic() + seconds
        self._work.set()

    def _plan_next(self, aftermath: Aftermath, *, found: int) -> None:
        """Arrange the next claim, where no event will: a message falls due, or a limit makes room."""
        waits = []
        if aftermath.next_due:
            gap = min((found - 1) * _GAP_SECONDS, _LONGEST_GAP_SECONDS)
            waits.append(max((aftermath.next_due - self._state.clock.now()) / 1000, gap))
        self._look_after = _FIRST_LOOK_SECONDS if found or aftermath.limit_wait != 0 else min(2 * self._look_after, 1)
        if aftermath.limit_wait:
            self._rest(aftermath.limit_wait / 1000)
        elif aftermath.more:
            self._work.set()
        elif aftermath.limit_wait == 0:
            waits.append(self._look_after)
        if waits and not self._work.is_set():
            self._alarm.ring_within(max(math.ceil(min(waits) * 1000), 1) / 1000)  # Timers count whole milliseconds.

    async def _lease(self, count: int, visibility: int | None, ids: list[int] | None) -> Haul:
        token, state = secrets.randbits(63), self._state
        identity = state.settings.identity if state.settings else None
        claim = partial(Claim, count, token, visibility, state.process, identity, ids)
        start = None if ids else self._cursor.position()
        try:
            claimed, aftermath = await self._settler.exchange(claim(start))
            if start and not claimed:
                claimed, aftermath = await self._settler.exchange(claim(start := None))
        except UnavailableError:
            if len(self._lost_claims) < _MOST_LOST_CLAIMS:  # The first are the ones that may have reached Postgres.
                self._lost_claims.append(token)
            raise
        if not ids:
            self._cursor.note(start, claimed, aftermath.search_seconds)
        return claimed, aftermath

    async def _return_lost_claims(self) -> None:
        """A claim whose answer never came may have committed. No app saw its messages, so they lose no attempt."""
        tokens = self._lost_claims[:]
        if leases := await self._reads.leased_under(tokens):
            self._unreturned += leases
        del self._lost_claims[: len(tokens)]
        if leases := self._unreturned[:]:
            await self._return(leases)
            del self._unreturned[: len(leases)]

    async def _return(self, leases: list[Lease]) -> None:
        outcomes = await self._settler.submit(Settlement(leases, Ending("returned"), late=True))
        if locked := [lease for lease, outcome in zip(leases, outcomes, strict=True) if outcome == "busy"]:
            self._unreturned += locked
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._recovery.poke)
        self._work.set()
