"""Push delivery for one queue. One loop claims for all free slots at once; each slot's work is a task of its own.

A slot is free as soon as the app has answered. The ack rides on the claim that fills it again.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial

from delayq.engine.queue import Queue
from delayq.errors import UnavailableError
from delayq.model.message import MIB, Claimed
from delayq.model.report import Activity
from delayq.pod.annotations import Delivery
from delayq.runtime.supervisor import Beat, Supervisor
from delayq.runtime.tasks import wait_for_event
from delayq_sidecar.delivery.push.halving import Halving
from delayq_sidecar.delivery.push.interruptions import follow_interruptions
from delayq_sidecar.delivery.push.leases import Leases
from delayq_sidecar.delivery.push.lineup import Batch, Lineup
from delayq_sidecar.delivery.push.memory import PushMemory, Share
from delayq_sidecar.delivery.push.sender import Sender
from delayq_sidecar.delivery.push.verdicts import NOT_SENT, for_all
from delayq_sidecar.delivery.suspects import split_at_suspect
from delayq_sidecar.tracing import Tracer

log = logging.getLogger(__name__)

_MOST_CLAIMED = 2000
_MOST_UNSETTLED = 4000
_MOST_UNSETTLED_BYTES = 8 * MIB
_PROBE_SECONDS = (0.05, 1.0)  # first and longest wait for an app that is not ready
_LOOK_SECONDS = 1  # No event tells of a pause, or of memory that another queue has freed.
_FLUSH_SECONDS = 5
_SET_ASIDE = "claiming nothing until a message has had its last attempt alone"


class Pusher:
    def __init__(
        self,
        queue: Queue,
        delivery: Delivery,
        token: str | None,
        tracer: Tracer | None,
        memory: PushMemory,
        most_leases: int,
    ) -> None:
        self._queue = queue
        self._delivery = delivery
        self._share = Share(memory, delivery.batch_size)
        self._most_unsettled = min(most_leases, _MOST_UNSETTLED)
        self._sender = Sender(queue, delivery, token, tracer)
        self._readiness = self._sender.readiness
        self._freed = asyncio.Event()
        self._leases = Leases(queue, log_successes=delivery.log_successes, on_settled=self._freed.set)
        self._halving = Halving(queue.name, self._sender.post, self._leases.end, self._stopped)
        self._lineup = Lineup(delivery.batch_size, self._give_back)
        self._open: set[asyncio.Task[None]] = set()
        self._claiming = False
        self._draining = False
        self._set_aside = False  # The last claim held a suspect. More may follow, so the next is for one message.

    def start(self, supervisor: Supervisor) -> None:
        supervisor.spawn(f"the claiming of {self._queue.name}", self._run, patience=120)
        supervisor.spawn(f"the lease renewal of {self._queue.name}", self._leases.renew)
        follow = partial(follow_interruptions, self._queue, self._leases.held, self._sender)
        supervisor.spawn(f"the interruptions of {self._queue.name}", follow)

    def activity(self) -> Activity:
        if self._draining:
            return Activity("draining")
        if self._readiness.problem:
            return Activity("waitingForApp", self._readiness.problem, self._sender.slow_seconds)
        return Activity("delivering", _SET_ASIDE if self._set_aside and self._open else None, self._sender.slow_seconds)

    def drain(self) -> None:
        self._draining = True
        self._freed.set()

    @property
    def idle(self) -> bool:
        return not self._open and not self._claiming

    async def close(self) -> None:
        if left := await self._leases.flush(_FLUSH_SECONDS):
            about = {"queue": str(self._queue.name), "count": left}
            log.warning(
                "stopping with results that Postgres has not taken; those messages will come again", extra=about
            )
        self._sender.close()

    async def _run(self, beat: Beat) -> None:
        pause = _PROBE_SECONDS[0]
        await self._readiness.check()
        while True:
            beat()
            self._freed.clear()
            if not self._room():
                await wait_for_event(self._freed, _LOOK_SECONDS)
            elif self._readiness.problem:
                await asyncio.sleep(pause)
                pause = _PROBE_SECONDS[0] if await self._readiness.check() else min(2 * pause, _PROBE_SECONDS[1])
            elif await self._queue.claimer.wait(10) and await self._app_is_ready():
                self._claiming = True
                with contextlib.suppress(UnavailableError):  # The claimer rests, and the heartbeat reports the cause.
                    await self._claim(beat)
                self._claiming = False

    async def _app_is_ready(self) -> bool:
        return self._readiness.known or await self._readiness.check()

    def _stopped(self) -> bool:
        settings = self._queue.settings
        return self._draining or bool(settings and settings.paused)

    def _free_slots(self) -> int:
        return self._delivery.concurrency - len(self._open)

    def _wanted(self, message: Claimed) -> bool:
        """Whether a message that has waited since its claim may still be sent."""
        expired = message.expires_at is not None and message.expires_at <= self._queue.now()
        return self._leases.holds(message) and not expired and not self._stopped()

    def _room(self) -> int:
        """How many messages may be claimed."""
        if self._draining or self._leases.unsettled >= self._most_unsettled:
            return 0
        if self._leases.unsettled_bytes >= _MOST_UNSETTLED_BYTES:
            return 0
        limited = self._queue.settings and self._queue.settings.limited  # What waits here would use up the limit.
        slots = self._free_slots() * (self._delivery.batch_size if limited else self._lineup.slot_size)
        return min(slots, self._share.room, 1 if self._set_aside else _MOST_CLAIMED)

    async def _claim(self, beat: Beat) -> None:
        settings = self._queue.settings
        if settings is None or not (room := self._room()):
            return
        started = time.monotonic()
        claim = partial(self._queue.claimer.claim, visibility=settings.visibility_timeout)
        claimed = await self._share.fetch(claim, room)
        ahead, suspect = split_at_suspect([] if self._draining else claimed)
        weights = self._share.admit(ahead + suspect)
        kept, returned = claimed[: len(weights)], claimed[len(weights) :]
        self._set_aside = len(kept) > len(ahead)
        self._leases.hold(kept, started, settings.visibility_timeout)
        self._start(kept[: len(ahead)], weights[: len(ahead)])
        del claimed, ahead, kept  # Their bodies must go when their requests end, however long the rest of this takes.
        if returned:
            for message in returned:
                message.body = b""
            await self._queue.claimer.give_back(returned)
        if self._set_aside:
            await self._run_alone(suspect[0], weights[-1], beat)

    async def _run_alone(self, suspect: Claimed, weight: int, beat: Beat) -> None:
        """Keep a suspect until the other work has ended. If it were given back, it would stop each pod in turn."""
        wanted = partial(self._wanted, suspect)
        await self._wait_for_quiet(wanted, beat)
        if wanted() and await self._app_is_ready():
            self._start([suspect], [weight])
            await self._wait_for_quiet(lambda: not self._draining, beat)
        else:
            self._give_back(Batch([suspect], weight))

    async def _wait_for_quiet(self, wanted: Callable[[], bool], beat: Beat) -> None:
        while (self._open or self._leases.unsettled) and wanted():
            beat()
            self._freed.clear()
            await wait_for_event(self._freed, _LOOK_SECONDS)

    def _start(self, messages: list[Claimed], weights: list[int]) -> None:
        self._lineup.add(messages, weights, self._free_slots())
        while self._lineup.batches and self._free_slots():
            self._open.add(asyncio.create_task(self._deliver(self._lineup.batches.popleft())))

    async def _deliver(self, batch: Batch) -> None:
        """Send a batch, and then those that wait for a slot."""
        await self._send(batch)
        while self._lineup.batches:
            batch = self._lineup.batches.popleft()
            if all(map(self._wanted, batch.messages)):
                await self._send(batch)
            else:
                self._give_back(batch)
        self._open.discard(asyncio.current_task())
        self._freed.set()

    async def _send(self, batch: Batch) -> None:
        assert self._queue.settings
        await self._halving.deliver(batch.messages, self._queue.settings)
        self._share.release(batch.weight)

    def _give_back(self, batch: Batch) -> None:
        self._leases.end(batch.messages, for_all(batch.messages, NOT_SENT))
        self._share.release(batch.weight)
