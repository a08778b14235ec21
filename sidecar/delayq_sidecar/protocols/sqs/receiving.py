"""ReceiveMessage."""

import asyncio
import base64
import math
import time
from collections.abc import Sequence
from weakref import WeakValueDictionary

import msgspec

from delayq.model.message import Claimed, DeadLetter, decode_attributes
from delayq.model.times import SECOND
from delayq_sidecar.protocols.sqs import content, handles, shapes
from delayq_sidecar.protocols.sqs.batches import Answer
from delayq_sidecar.protocols.sqs.call import ACCOUNT, Call
from delayq_sidecar.protocols.sqs.catalog import View
from delayq_sidecar.protocols.sqs.celery_tasks import is_from_kombu
from delayq_sidecar.protocols.sqs.content import Envelope
from delayq_sidecar.protocols.sqs.definitions import MOST_VISIBILITY, MOST_WAIT
from delayq_sidecar.protocols.sqs.errors import in_range
from delayq_sidecar.protocols.sqs.sending import sequence_number
from delayq_sidecar.protocols.sqs.settling import FREED
from delayq_sidecar.protocols.sqs.shapes import Attribute

_DEAD_POLL = 250  # milliseconds between two looks for dead letters, since nothing announces them
_ALL = ("All", "ALL")  # Celery spells it the second way.
_BASE64 = {"delayq-encoding": Attribute("String", "base64")}
_decode_envelope = msgspec.json.Decoder(Envelope).decode
# Of a queue's long polls, one looks for dead letters. The others wait to take its place, and cost Postgres nothing.
_watchers = WeakValueDictionary[tuple[str, bool], asyncio.Lock]()


async def receive(call: Call, request: shapes.Receive) -> Answer:
    view = call.catalog.at(request.queue_url)
    count, wait, visibility = _limits(view, request)
    sources = call.catalog.sources(view)
    call.workers.receives_on(call.connection)
    deadline = time.monotonic() + wait / SECOND

    async def look(patience: int) -> Answer:
        for source in sources:
            hidden_for = view.settings.visibility_timeout if visibility is None else visibility
            if letters := await source.operations.receive_dead(count, hidden_for):
                return _answer(source, request, letters, call.arn(source.name))
        if view.dead:
            await asyncio.sleep(patience / SECOND)
        elif claimed := await view.operations.receive(count, patience, visibility or None, call.gone):
            if visibility == 0:
                await view.operations.settle([(each.id, each.lease) for each in claimed], FREED)
            elif visibility is None and (tasks := [each for each in claimed if is_from_kombu(each.body)]):
                call.workers.hold(view, list(map(handles.receive_of, tasks)))
            return _answer(view, request, claimed, None)
        return {}

    if not (wait and sources):
        return await look(wait)
    if answer := await look(0):
        return answer
    turn = _watchers.setdefault((view.identity, view.dead), asyncio.Lock())
    try:
        await asyncio.wait_for(turn.acquire(), deadline - time.monotonic())
    except TimeoutError:
        return {}
    try:
        while not (answer or call.gone()) and (left := deadline - time.monotonic()) > 0:
            answer = await look(min(math.ceil(left * SECOND), _DEAD_POLL))
    finally:
        turn.release()
    return answer


def _limits(view: View, request: shapes.Receive) -> tuple[int, int, int | None]:
    """The count, the wait and the visibility, in milliseconds. There is no visibility if the app never gave one."""
    count, wait, visibility = request.max_number_of_messages, request.wait_time_seconds, request.visibility_timeout
    if visibility is None and "VisibilityTimeout" in view.definition.attributes:
        visibility = int(view.definition.attributes["VisibilityTimeout"])
    return (
        1 if count is None else in_range("MaxNumberOfMessages", count, 1, 10),
        view.sqs.receive_wait if wait is None else in_range("WaitTimeSeconds", wait, 0, MOST_WAIT) * SECOND,
        None if visibility is None else in_range("VisibilityTimeout", visibility, 0, MOST_VISIBILITY) * SECOND,
    )


def _answer(
    view: View, request: shapes.Receive, messages: Sequence[Claimed | DeadLetter], source: str | None
) -> Answer:
    """`source` is the ARN of the queue, if these are its dead letters."""
    system_names = {*(request.attribute_names or ()), *(request.message_system_attribute_names or ())}
    patterns = request.message_attribute_names
    mark = handles.mark(view)
    documents = []
    for message in messages:
        body, encoded = message.body, message.sqs is None and not _is_text(message.body)
        if encoded:
            body = base64.b64encode(body)
        document: Answer = {
            "MessageId": view.message_id(message.id),
            "ReceiptHandle": handles.write(mark, handles.receive_of(message)),
            "MD5OfBody": content.checksum(body),
            "Body": body.decode(),
        }
        if system_names or patterns or encoded:
            envelope = _envelope(view, message)
            if system := _system_attributes(view, message, envelope, source, system_names):
                document["Attributes"] = system
            if attributes := _wanted(envelope.attributes or {}, patterns or ()) | (_BASE64 if encoded else {}):
                document["MessageAttributes"] = attributes
                document["MD5OfMessageAttributes"] = content.attributes_checksum(attributes)
        documents.append(document)
    return {"Messages": documents}


def _is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return content.can_carry(body)


def _envelope(view: View, message: Claimed | DeadLetter) -> Envelope:
    if message.sqs:
        return _decode_envelope(message.sqs)
    attributes = {
        name: Attribute("String", text) for name, text in decode_attributes(message.attributes).items() if text
    }
    return Envelope(min(message.due_at, int(view.queue.now())), attributes)


def _wanted(attributes: dict[str, Attribute], patterns: Sequence[str]) -> dict[str, Attribute]:
    prefixes = tuple("" if each in _ALL else each[:-1].removesuffix(".") for each in patterns if _is_prefix(each))
    return {name: each for name, each in attributes.items() if name in patterns or name.startswith(prefixes)}


def _is_prefix(pattern: str) -> bool:
    return pattern in (*_ALL, "*") or pattern.endswith(".*")


def _system_attributes(
    view: View, message: Claimed | DeadLetter, envelope: Envelope, source: str | None, names: set[str]
) -> dict[str, str]:
    known = {
        "SenderId": ACCOUNT,
        "SentTimestamp": str(envelope.sent),
        "ApproximateReceiveCount": str(message.attempt),
        "ApproximateFirstReceiveTimestamp": str(message.first_claimed_at or int(view.queue.now())),
        "MessageGroupId": message.group or envelope.tenant,
        "MessageDeduplicationId": envelope.deduplication,
        "SequenceNumber": sequence_number(message.id) if view.fifo else None,
        "DeadLetterQueueSourceArn": source,
        content.TRACE_HEADER: envelope.trace,
    }
    everything = not names.isdisjoint(_ALL)
    return {name: value for name, value in known.items() if value and (everything or name in names)}
