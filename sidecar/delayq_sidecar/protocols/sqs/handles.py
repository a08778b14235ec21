"""A receipt handle names a queue, a message, its lease and the number of the receive."""

import re

from delayq.errors import shown
from delayq.model.message import Claimed, DeadLetter, Receive
from delayq_sidecar.protocols.sqs.catalog import View
from delayq_sidecar.protocols.sqs.errors import SqsError, missing

_match = re.compile(r"([0-9a-f]{8})([0-9a-f]{12,14})([0-9a-f]{16})([0-7][0-9a-f]{7})").fullmatch


def mark(view: View) -> str:
    """Tells this queue's handles from those of any other, and of an earlier one with its name."""
    return view.identity[:8]


def receive_of(message: Claimed | DeadLetter) -> Receive:
    """A dead letter has no lease. It gets a negative one, as lock_receives in sql/settle.sql expects."""
    return message.id, message.lease if isinstance(message, Claimed) else -message.died_at, message.attempt


def write(queue_mark: str, receive: Receive) -> str:
    message_id, lease, number = receive
    return f"{queue_mark}{message_id:012x}{lease.to_bytes(8, signed=True).hex()}{number:08x}"


def read(handle: str | None) -> tuple[str, Receive]:
    if not handle:
        raise missing("ReceiptHandle")
    if not (match := _match(handle)):
        raise refused(handle)
    queue_mark, message_id, lease, number = match.groups()
    return queue_mark, (int(message_id, 16), int.from_bytes(bytes.fromhex(lease), signed=True), int(number, 16))


def refused(handle: str) -> SqsError:
    return SqsError("ReceiptHandleIsInvalid", f"{shown(handle)} is not a receipt handle of this queue.")
