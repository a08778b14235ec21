"""Ends and renews attempts. What waits to be settled rides on the next claim, or else gets a statement of its own."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from delayq.engine.batcher import CONTENTION_SECONDS
from delayq.engine.dispatch import Dispatch, Haul
from delayq.engine.events import Acked, Ended, Events, Taken
from delayq.engine.state import QueueState
from delayq.engine.tally import Tally
from delayq.errors import ContendedError, UnavailableError
from delayq.model.message import ACK, MIB, Aftermath, Claim, Ending, Lease, Receive, Result, Settlement
from delayq.runtime.tasks import Alarm, Coalescer
from delayq.stores.postgres.writes import Writes

_AT_ONCE = 2000
_BYTES_AT_ONCE = 4 * MIB
_GATHERING_SECONDS = 0.01  # Each claim that settles some acks is slower by a third, so a few are first gathered.
NEXT_CLAIM_SECONDS = 0.002  # A consumer that has room claims again within this time.
_ENDS = ("acked", "committed", "dead", "cancelled")
_USUAL_RESULTS = {"acked": "acked", "extended": "extended", "returned": "returned"}


class _Ticket(NamedTuple):
    settlement: Settlement
    can_wait: bool
    results: asyncio.Future[list[str]]


@dataclass
class _Gathered:
    """Acks that others may still join."""

    ripe_at: float  # From then on a statement takes them.
    answer: asyncio.Future[list[str]]
    can_wait: bool = True
    leases: list[Lease] = field(default_factory=list)
    results: dict[Lease, Result] = field(default_factory=dict)


class Settler:
    def __init__(self, state: QueueState, events: Events, dispatch: Dispatch, writes: Writes, tally: Tally) -> None:
        self._state = state
        self._events = events
        self._dispatch = dispatch
        self._writes = writes
        self._tally = tally
        self._waiting: deque[_Ticket] = deque()
        self._gathered: _Gathered | None = None
        self._with_steps: deque[_Ticket] = deque()
        self._claims = 0
        self._sender = Coalescer(self._send)
        self._alarm = Alarm(self._sender.poke)
        self._stepper = Coalescer(self._take_steps)

    async def settle(
        self, leases: Sequence[Lease | Receive], ending: Ending, answers: Mapping[Lease, Result] | None = None
    ) -> list[str]:
        """Settle leases now, and wait a moment for rows that are locked. The results are as for `submit`."""
        results: dict[Lease | Receive, str] = {}
        rest = list(dict.fromkeys(leases))
        deadline = time.monotonic() + CONTENTION_SECONDS
        pause = 0.005
        while rest:
            results.update(zip(rest, await self.submit(Settlement(rest, ending, results=answers)), strict=True))
            tried, rest = rest, [lease for lease in rest if results[lease] == "busy"]
            if len(rest) < len(tried):  # Large bodies take many steps.
                deadline = time.monotonic() + CONTENTION_SECONDS
            elif time.monotonic() > deadline:
                raise ContendedError
            else:
                await asyncio.sleep(pause := min(2 * pause, 0.2))
        return [results[lease] for lease in leases]

    def submit(self, settlement: Settlement, wait_seconds: float = 0) -> asyncio.Future[list[str]]:
        """Try once to settle leases that all differ, after waiting so long for a claim to take them along.

        Each result is `acked`, `extended`, `retried`, `returned`, `dead`, `cancelled` or `stale`; `committed` if the
        app had acked it in SQL; or `busy`, for a row that another transaction has locked. A next step that must wait
        for the end of an upgrade raises ConflictError.
        """
        results: asyncio.Future[list[str]] = asyncio.get_running_loop().create_future()
        if settlement.ending.error:
            settlement = _without_receipts(settlement)
        if settlement.ending.step:
            self._with_steps.append(_Ticket(settlement, False, results))
            self._stepper.poke()
        else:
            self._waiting.append(_Ticket(settlement, wait_seconds > 0, results))
            self._send_within(wait_seconds)
        return results

    def gather_acks(
        self, leases: list[Lease], results: Mapping[Lease, Result], *, hurry: bool, hand_over: bool
    ) -> asyncio.Future[list[str]]:
        """Add late leases to the acks that are being gathered. All that join them get one answer, in their order.

        With `hand_over` they ride on the next claim, which may take over a group's slot or room under the queue's
        limit. Otherwise, with `hurry`, they go at once.
        """
        if (gathered := self._gathered) is None:
            answer = asyncio.get_running_loop().create_future()
            gathered = self._gathered = _Gathered(time.monotonic() + _GATHERING_SECONDS, answer)
            self._send_within(_GATHERING_SECONDS + NEXT_CLAIM_SECONDS)
        gathered.leases += leases
        gathered.results.update(results)
        if hand_over and gathered.ripe_at:
            gathered.ripe_at = 0
            self._send_within(NEXT_CLAIM_SECONDS)
        elif hurry and not hand_over and gathered.can_wait:
            gathered.ripe_at, gathered.can_wait = 0, False
            self._sender.poke()
        return gathered.answer

    async def committed(self, leases: Sequence[Lease]) -> set[int]:
        """The messages under these leases that the app has acked in SQL. They count as acked from now on."""
        if ids := await self._writes.take_sql_acks(leases):
            typed = self._tally.by_type([(each, 0) for each in ids], ["acked"] * len(ids))
            self._ended(Counter(acked=len(ids)), typed, ids)
        return set(ids)

    async def exchange(self, claim: Claim | None) -> Haul:
        """Settle what waits, and make the claim in the same statement."""
        self._end_gathering()
        tickets = _take(self._waiting)
        if not self._waiting:
            self._reset_alarm()
        self._claims += claim is not None
        try:
            statement = self._writes.exchange([ticket.settlement for ticket in tickets], claim)
            return await self._answer(tickets, "claim" if claim else "ack", statement)
        finally:
            self._claims -= claim is not None
            self._end_gathering()
            if self._waiting:
                self._send_within(NEXT_CLAIM_SECONDS if all(each.can_wait for each in self._waiting) else 0)

    async def _take_steps(self) -> None:
        tickets = _take(self._with_steps)
        if self._with_steps:
            self._stepper.poke()
        if tickets := await self._admit(tickets):
            _, aftermath = await self._answer(tickets, "ack", self._writes.take_steps([t.settlement for t in tickets]))
            self._tally.sent(aftermath.step_types, ["created"] * len(aftermath.step_types))

    async def _admit(self, tickets: list[_Ticket]) -> list[_Ticket]:
        """Refuse the steps that name a type for as long as a send with one is refused, and return the others."""
        typed = {each.results for each in tickets if (step := each.settlement.ending.step) and step.type}
        if typed and self._state.may_be_upgrading:
            try:
                await self._writes.require_finished("a next step with a type")
            except Exception as error:
                for results in typed:
                    if not results.done():
                        results.set_exception(error)
                return [each for each in tickets if each.results not in typed]
        return tickets

    async def _answer(self, tickets: list[_Ticket], verb: str, statement: Awaitable[Haul]) -> Haul:
        try:
            claimed, aftermath = await self._tally.watch(verb, statement)
        except BaseException as error:
            cut_off = UnavailableError("PostgresBusy", "the statement was cut off")
            for ticket in tickets:
                if not ticket.results.done():
                    ticket.results.set_exception(error if isinstance(error, Exception) else cut_off)
            raise
        if tickets:
            self._report(tickets, aftermath)
        if claimed:
            self._events.emit(Taken(claimed))
        if aftermath.moved:
            taken = {message.id for message in claimed}
            self._dispatch.announce([row for row in aftermath.moved if row.id not in taken])
        return claimed, aftermath

    def _end_gathering(self) -> None:
        if (gathered := self._gathered) and gathered.ripe_at <= time.monotonic():
            settlement = Settlement(gathered.leases, ACK, late=True, results=gathered.results)
            self._waiting.append(_Ticket(settlement, gathered.can_wait, gathered.answer))
            self._gathered = None

    def _send_within(self, seconds: float) -> None:
        if seconds:
            self._alarm.ring_within(seconds)
        else:
            self._sender.poke()

    def _reset_alarm(self) -> None:
        """Leave it only for the acks that are still being gathered."""
        self._alarm.cancel()
        if self._gathered:
            self._send_within(max(self._gathered.ripe_at - time.monotonic(), 0) + NEXT_CLAIM_SECONDS)

    async def _send(self) -> None:
        """While a claim runs, what can wait is left to the next one."""
        self._end_gathering()
        self._reset_alarm()
        if self._waiting and not (self._claims and all(each.can_wait for each in self._waiting)):
            await self.exchange(None)

    def _report(self, tickets: list[_Ticket], aftermath: Aftermath) -> None:
        unusual = dict.fromkeys(aftermath.stale or (), "stale") | dict.fromkeys(aftermath.busy or (), "busy")
        final = {row.id: row.state for row in aftermath.moved or () if row.state in ("dead", "cancelled")}
        committed = {row.id for row in aftermath.moved or () if row.state == "committed"}
        outcomes: Counter[str] = Counter()
        failures: list[Ending] = []
        typed: list[tuple[str, str]] = []
        position = 1
        ended: list[int] = []
        settings = self._state.settings
        for (leases, ending, _, answers), _, future in tickets:
            usual = _USUAL_RESULTS.get(ending.verdict, "retried")
            results = [usual] * len(leases)
            if unusual or final:
                results = [unusual.get(n) or final.get(lease[0], usual) for n, lease in enumerate(leases, position)]
            if committed:
                results = [
                    "committed" if lease[0] in committed else r for lease, r in zip(leases, results, strict=True)
                ]
            position += len(leases)
            if ending.verdict != "extended":
                outcomes.update(results)
                typed += self._tally.by_type(leases, results)
            elif "cancelled" in results:  # Extending an interrupted attempt ends it.
                stopped = [lease for lease, result in zip(leases, results, strict=True) if result == "cancelled"]
                outcomes["cancelled"] += len(stopped)
                typed += self._tally.by_type(stopped, ["cancelled"] * len(stopped))
            if settings and settings.history:
                if ending.verdict == "acked" and not ending.step:
                    self._events.emit(Acked(leases, results, (settings.history_results and answers) or {}))
                ended += [lease[0] for lease, result in zip(leases, results, strict=True) if result in _ENDS]
            if ending.verdict not in ("acked", "extended"):
                failures += [ending for result in results if result not in ("busy", "committed")]
            if not future.done():
                future.set_result(results)
        del outcomes["busy"]
        if committed:
            outcomes["acked"] += outcomes.pop("committed", 0)
        if failures:
            self._tally.failed(failures, aftermath.moved or ())
        self._ended(outcomes, typed, ended)

    def _ended(self, outcomes: Counter[str], typed: Sequence[tuple[str, str]], ids: list[int]) -> None:
        if ids:
            self._events.emit(Ended(ids))
        self._tally.ended(outcomes, typed)
        if outcomes and self._state.settings and self._state.settings.concurrency is not None:
            self._dispatch.announce_room()


def _without_receipts(settlement: Settlement) -> Settlement:
    """An app's error may quote its receipt, whose token also opens the other messages of its claim to any reader."""
    error = settlement.ending.error or ""
    for token in {lease[1] for lease in settlement.leases}:
        error = error.replace(f"{token:016x}", "…")
    return settlement._replace(ending=replace(settlement.ending, error=error))


def _take(waiting: deque[_Ticket]) -> list[_Ticket]:
    """The first tickets, as far as they name different messages: a statement changes a row only once."""
    tickets: list[_Ticket] = []
    ids: set[int] = set()
    size = 0
    while waiting and len(ids) < _AT_ONCE and size < _BYTES_AT_ONCE:
        named = [lease[0] for lease in waiting[0].settlement.leases]
        if not ids.isdisjoint(named):
            break
        ids.update(named)
        size += waiting[0].settlement.size
        tickets.append(waiting.popleft())
    return tickets
