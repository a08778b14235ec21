"""Keeps the leases of pushed messages alive, and settles them.

Neither holds up a delivery. An ending that Postgres cannot take yet is kept and tried again, for as long as the process
lives.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from delayq.engine.queue import Queue
from delayq.engine.settle import NEXT_CLAIM_SECONDS
from delayq.errors import ConflictError, UnavailableError
from delayq.model.message import ACK, Claimed, Ending, Lease, Result, Settlement, storable_error
from delayq.runtime.supervisor import Beat
from delayq.runtime.tasks import wait_for_event
from delayq_sidecar.delivery.outcomes import log_outcome
from delayq_sidecar.delivery.push.verdicts import Judgement, Judgements

_AT_ONCE = 2000
_RETRY_SECONDS = 0.2
_FEW = 32  # So many acks are not gathered any longer.

_Ended = tuple[Lease, str | None, int, Judgement | None]  # with the key and the attempt, but not the body


class Leases:
    def __init__(self, queue: Queue, *, log_successes: bool, on_settled: Callable[[], None]) -> None:
        self._queue = queue
        self._log_successes = log_successes
        self._on_settled = on_settled
        self._renew_at: dict[Lease, float] = {}
        self._ended: list[_Ended] = []  # in this turn of the event loop
        self._frees_slot = False  # One of those has a group.
        self._retries: list[list[_Ended]] = []
        self._gathered: asyncio.Future[list[str]] | None = None  # the answer for `_acked`
        self._acked: list[_Ended] = []
        self._holding = asyncio.Event()
        self._locked: set[Lease] = set()  # Their rows are held by another transaction.
        self._unstored = 0
        self.unsettled_bytes = 0  # of results and next steps

    @property
    def unsettled(self) -> int:
        """How many endings wait for Postgres, and not for an app's transaction."""
        return self._unstored - len(self._locked)

    def hold(self, messages: list[Claimed], claimed_at: float, visibility: int) -> None:
        renew_at = claimed_at + visibility / 3000
        self._renew_at.update({(message.id, message.lease): renew_at for message in messages})
        self._holding.set()

    def held(self) -> list[int]:
        return [message_id for message_id, _ in self._renew_at]

    def holds(self, message: Claimed) -> bool:
        return (message.id, message.lease) in self._renew_at

    def end(self, messages: list[Claimed], judgements: Judgements) -> None:
        """The attempts that end in one turn of the event loop are handed in together."""
        if not self._ended:
            asyncio.get_running_loop().call_soon(self._hand_in)
        self._unstored += len(messages)
        for message in messages:
            if judgement := judgements.get(message.id):
                self.unsettled_bytes += _size(judgement)
            self._ended.append(((message.id, message.lease), message.key, message.attempt, judgement))
            if message.group:
                self._frees_slot = True

    async def renew(self, beat: Beat) -> None:
        while True:
            beat()
            self._holding.clear()
            if not self._renew_at:
                await wait_for_event(self._holding, 10)
            await asyncio.sleep(0.1)  # under a third of the shortest lease
            now = time.monotonic()
            due = [lease for lease, moment in self._renew_at.items() if moment <= now]
            with contextlib.suppress(UnavailableError):
                for start in range(0, len(due), _AT_ONCE):
                    beat()
                    await self._extend(due[start : start + _AT_ONCE])

    async def flush(self, seconds: float) -> int:
        """Wait for the endings to be stored, and say how many are not."""
        deadline = time.monotonic() + seconds
        while self._unstored and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return self._unstored

    async def _extend(self, leases: list[Lease]) -> None:
        settings = self._queue.settings
        assert settings
        renew_at = time.monotonic() + settings.visibility_timeout / 3000
        renewal = Settlement(leases, Ending("extended", settings.visibility_timeout), late=True)
        for lease, result in zip(leases, await self._queue.settler.submit(renewal), strict=True):
            if result == "stale":
                self._renew_at.pop(lease, None)
            elif result == "extended" and lease in self._renew_at:
                self._renew_at[lease] = renew_at

    def _hand_in(self) -> None:
        settings = self._queue.settings
        hand_over = self._frees_slot or bool(settings and settings.concurrency)
        ended, self._ended, self._frees_slot = self._ended, [], False
        if hand_over:
            self._queue.claimer.expect_work()
        acked: list[_Ended] = []
        for each in ended:
            if (judgement := each[3]) and judgement.ending is not ACK:
                self._submit([each], NEXT_CLAIM_SECONDS if hand_over else 0)
            else:
                acked.append(each)
        if acked:
            hurry = len(acked) < len(ended) or self.unsettled >= _FEW
            leases = [each[0] for each in acked]
            answer = self._queue.settler.gather_acks(leases, _results(acked), hurry=hurry, hand_over=hand_over)
            if answer is not self._gathered:
                self._gathered, self._acked = answer, []
                answer.add_done_callback(partial(self._settled, self._acked))
            self._acked += acked

    def _submit(self, ended: list[_Ended], wait: float = 0) -> None:
        """They all have the same ending."""
        ending = judgement.ending if (judgement := ended[0][3]) else ACK
        settlement = Settlement([each[0] for each in ended], ending, late=True, results=_results(ended))
        self._queue.settler.submit(settlement, wait).add_done_callback(partial(self._settled, ended))

    def _settled(self, ended: list[_Ended], answer: asyncio.Future[list[str]]) -> None:
        if answer is self._gathered:
            self._gathered, self._acked = None, []
        if isinstance(refusal := answer.exception(), ConflictError):
            self._fail_steps(ended, str(refusal))
            return
        if refusal:
            self._retry(ended)
            return
        locked = []
        for each, result in zip(ended, answer.result(), strict=True):
            lease, key, attempt, judgement = each
            if result == "busy":
                locked.append(each)
                continue
            self._renew_at.pop(lease, None)
            if judgement:
                self.unsettled_bytes -= _size(judgement)
            if result != "acked" or self._log_successes:
                log_outcome(self._queue, result, lease[0], key, attempt, (judgement and judgement.cause) or None)
        self._unstored -= len(ended) - len(locked)
        if self._locked:
            self._locked.difference_update(each[0] for each in ended)
        if locked:
            self._locked.update(each[0] for each in locked)
            self._retry(locked)
        self._on_settled()

    def _fail_steps(self, ended: list[_Ended], cause: str) -> None:
        """Their next steps are refused, and an ack would end their chains unnoticed."""
        self.unsettled_bytes -= sum(_size(each[3]) for each in ended if each[3])
        failure = Judgement(Ending("failed", error=storable_error(cause)), cause)
        self._submit([(*each[:3], failure) for each in ended])

    def _retry(self, ended: list[_Ended]) -> None:
        if not self._retries:
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._submit_again)
        self._retries.append(ended)

    def _submit_again(self) -> None:
        retries, self._retries = self._retries, []
        for ended in retries:
            self._submit(ended)


def _results(ended: list[_Ended]) -> dict[Lease, Result]:
    return {lease: judgement.result for lease, _, _, judgement in ended if judgement and judgement.result}


def _size(judgement: Judgement) -> int:
    content = judgement.result or judgement.ending.step
    return len(content.body or b"") if content else 0
