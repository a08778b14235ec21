"""Makes one request to the app, and notes what the answer says of the app's health."""

import logging
import time
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter

from delayq.content_types import body_kind
from delayq.engine.queue import Queue
from delayq.model.message import MAX_BODY, MAX_RESULT, Claimed, Ending
from delayq.pod.annotations import Delivery
from delayq.runtime import metrics
from delayq_sidecar.delivery.pace import Slowness
from delayq_sidecar.delivery.push.batch_replies import MAX_JSON_BYTES
from delayq_sidecar.delivery.push.client import Client, NotListeningError
from delayq_sidecar.delivery.push.connection import MAX_REPLY_BYTES, AbortedError, NoAnswerError
from delayq_sidecar.delivery.push.readiness import Readiness
from delayq_sidecar.delivery.push.requests import Requests
from delayq_sidecar.delivery.push.verdicts import (
    EXCERPT_BYTES,
    INTERRUPTED,
    NOT_SENT,
    Judgement,
    Judgements,
    for_all,
    judge_reply,
    judge_silence,
)
from delayq_sidecar.tracing import Tracer

log = logging.getLogger(__name__)

_ID = attrgetter("id")


class Sender:
    def __init__(self, queue: Queue, delivery: Delivery, token: str | None, tracer: Tracer | None) -> None:
        self._queue = queue
        self._name = queue.name
        self._batched = delivery.batch_size > 1
        self._timeout = delivery.timeout
        self._token = token
        self._tracer = tracer
        kept = (MAX_REPLY_BYTES, _wanted_of_batch) if self._batched else (EXCERPT_BYTES, self._wanted)
        self._client = Client(delivery.url, *kept)
        self._open: dict[Callable[[], bytes], list[Claimed]] = {}
        self._interrupted: set[int] = set()
        self._requests = Requests(queue.name, delivery, token, queue.process)
        self._started: dict[int, float] = {}  # for each open request, oldest first
        self._slowness = Slowness()
        self._handler_seconds = cache(partial(metrics.HANDLER.labels, queue.name))  # by the label of a type
        self._handler_seconds("")
        self.readiness = Readiness(queue.name, delivery, self._client)

    @property
    def slow_seconds(self) -> float:
        return self._slowness.seconds(next(iter(self._started.values()), None), time.monotonic())

    @property
    def longest_open_seconds(self) -> float:
        now = time.monotonic()
        return now - next(iter(self._started.values()), now)

    def interrupt(self, ids: set[int]) -> bool:
        """Close the requests that hold one of these messages, and send none of them. Says whether any was open."""
        self._interrupted = ids
        requests = [request for request, messages in self._open.items() if not ids.isdisjoint(map(_ID, messages))]
        for request in requests:
            self._client.abort(request)
        return bool(requests)

    def close(self) -> None:
        self._client.close()

    async def post(self, messages: list[Claimed]) -> Judgements:
        if self._interrupted and not self._interrupted.isdisjoint(map(_ID, messages)):
            return for_all(messages, NOT_SENT)
        span = self._tracer and self._tracer.delivering(self._name, messages)
        self._started[id(messages)] = started = time.monotonic()
        try:
            judgements = await self._exchange(messages, span.traceparent if span else None, started)
        except Exception:  # A fault of ours must not leave a lease that is renewed for ever.
            log.exception("cannot deliver", extra={"queue": str(self._name)})
            cause = "the sidecar failed; see its log"
            judgements = for_all(messages, Judgement(Ending("unanswered", error=cause), cause, "unanswered"))
        del self._started[id(messages)]
        first = next((each for each in judgements.values() if each.cause), None) if judgements else None
        if first and first.kind == "throttled":  # It names no message, so the log holds back its repeats.
            log.warning("the app asks for a delay", extra={"queue": str(self._name), "error": first.cause})
        if span:
            span.end(first.cause if first else None)
        return judgements

    async def _exchange(self, messages: list[Claimed], traceparent: str | None, started: float) -> Judgements:
        if self._batched:
            request = partial(self._requests.batch, messages, traceparent)
        else:
            request = partial(self._requests.single, messages[0], traceparent)
        settings, name = self._queue.settings, messages[0].type
        assert settings
        self._open[request] = messages
        try:
            reply = await self._client.send(request, (settings.timeout_of(name) or self._timeout) / 1000)
        except NotListeningError:
            self.readiness.doubt()
            return for_all(messages, NOT_SENT)
        except AbortedError:
            return for_all(messages, INTERRUPTED)
        except NoAnswerError as error:
            self.readiness.doubt()
            now, judgements = time.monotonic(), judge_silence(error, messages)
            if error.timed_out:
                self._slowness.timed_out(messages[0].id, started, now)
        else:
            now = time.monotonic()
            judgements = judge_reply(
                reply, messages, batched=self._batched, token=self._token, results=self._keeps_results
            )
            self._slowness.answered(map(_ID, messages), now - started if reply.status < 300 else 0, now)
        finally:
            del self._open[request]
        self._handler_seconds(settings.label_of(name)).observe(now - started)
        return judgements

    @property
    def _keeps_results(self) -> bool:
        return bool((settings := self._queue.settings) and settings.history_results)

    def _wanted(self, headers: dict[bytes, bytes]) -> int:
        """The body of a 2xx may be that of a next step, or a result."""
        return MAX_BODY if b"delayq-outcome" in headers else MAX_RESULT + 1 if self._keeps_results else 0


def _wanted_of_batch(headers: dict[bytes, bytes]) -> int:
    """JSON may hold next steps and results. A stream of text is not worth so much memory."""
    return MAX_JSON_BYTES if body_kind(headers.get(b"content-type", b"").decode("latin-1")) == "json" else 0
