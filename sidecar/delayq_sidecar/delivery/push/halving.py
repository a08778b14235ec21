"""Sends a batch, and sends it again in halves if the app fails it or finds it too large. All that is one attempt."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from delayq.model.message import Claimed, Ending
from delayq.model.names import QueueName
from delayq.model.settings import Settings
from delayq_sidecar.delivery.push.memory import weigh
from delayq_sidecar.delivery.push.verdicts import NOT_SENT, Judgement, Judgements, for_all

log = logging.getLogger(__name__)

_MOST_LONE_FAILURES = 3  # in a row. After those the fault is likely the app's, and halving would only add to its load.
_TOO_LARGE_SECONDS = 60  # Then a full batch is tried again, in case the app's limit was raised.

_Part = tuple[list[Claimed], Judgement | None]  # with the failure of the request that it was last in


class Halving:
    def __init__(
        self,
        queue: QueueName,
        post: Callable[[list[Claimed]], Awaitable[Judgements]],
        end: Callable[[list[Claimed], Judgements], None],
        stopped: Callable[[], bool],
    ) -> None:
        """`end` gets each message once. While `stopped`, no further part of a batch is sent."""
        self._queue = queue
        self._post = post
        self._end = end
        self._stopped = stopped
        self._too_large = math.inf  # the least weight that the app has refused
        self._too_large_until = 0.0

    async def deliver(self, messages: list[Claimed], settings: Settings) -> None:
        parts: list[_Part] = [(messages, None)]
        lone_failures = 0
        while parts:
            part, earlier = parts.pop()
            if earlier and lone_failures >= _MOST_LONE_FAILURES:  # Only a last attempt must still fail alone.
                most = settings.attempts_of(part[0].type)
                self._end_all([message for message in part if message.attempt < most], earlier)
                if not (part := [message for message in part if message.attempt >= most]):
                    continue
            if len(part) > 1 and time.monotonic() < self._too_large_until and sum(weigh(part)) >= self._too_large:
                parts += _halves(part, earlier)
                continue

            judgements = await self._post(part)
            judgement = judgements.get(part[0].id)
            kind = judgement.kind if judgement else None
            if kind == "tooLarge":
                self._note_too_large(part)
            if len(part) > 1 and kind in ("failed", "tooLarge"):
                parts += _halves(part, judgement if kind == "failed" else earlier)
            elif earlier and kind == "notSent":  # The app stopped after it failed these, perhaps because of one.
                self._end_all(part, earlier._replace(ending=Ending("unanswered", error=earlier.ending.error)))
            else:
                self._end(part, judgements)
                lone_failures = lone_failures + 1 if kind == "failed" else 0

            if parts and (kind in ("throttled", "unanswered") or self._stopped()):
                rest = [message for part, _ in parts for message in part]
                self._end_all(rest, judgement if judgement and kind == "throttled" else NOT_SENT)
                return

    def _end_all(self, messages: list[Claimed], judgement: Judgement) -> None:
        self._end(messages, for_all(messages, judgement))

    def _note_too_large(self, part: list[Claimed]) -> None:
        if len(part) == 1:  # This message explains the refusals before it, so they say nothing of other batches.
            self._too_large_until = 0
            return
        now, weight = time.monotonic(), sum(weigh(part))
        self._too_large = min(weight, self._too_large) if now < self._too_large_until else weight
        self._too_large_until = now + _TOO_LARGE_SECONDS
        log.warning("the app finds a batch too large; sending smaller ones", extra={"queue": str(self._queue)})


def _halves(part: list[Claimed], earlier: Judgement | None) -> list[_Part]:
    """The first half comes last, since parts are taken from the end."""
    return [(part[len(part) // 2 :], earlier), (part[: len(part) // 2], earlier)]
