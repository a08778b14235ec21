"""Messages as they go into and come out of a queue, and the limits on them. Times are epoch milliseconds."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from delayq.errors import InvalidError, TooLargeError, shown

MIB = 1 << 20
MAX_BODY = MIB
MAX_BATCH = 1000
MAX_BATCH_BYTES = 16 * MIB
MAX_LABEL = 512
MAX_ATTRIBUTES = 64  # Each is a header of the delivery, and servers refuse more than about 100.
MAX_ATTRIBUTE_BYTES = 4096
MAX_PRIORITY = 100
MAX_ERROR = 2000
MAX_ATTEMPTS_KEPT = 100
MAX_PROGRESS = 4096
MAX_RESULT = 64 * 1024
# No character of a type has a meaning in a URL or a header, and it cannot be `.` or `..`.
TYPE = re.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
TYPE_FORM = "1 to 128 letters, digits, '.', '_' and '-', and start with a letter or a digit"

State = Literal["scheduled", "pending", "inFlight", "dead"]
Outcome = Literal["created", "duplicate", "replaced"]
Verdict = Literal["acked", "extended", "failed", "unanswered", "rejected", "returned"]  # see sql/settle.sql
Lease = tuple[int, int]  # a message's id, and the token of the claim that holds it
Receive = tuple[int, int, int]  # a lease, and the number of the receive that gave it out, which outlasts it
Target = int | str  # an id, or a key
Position = tuple[int, int | None, int]  # in the pending or the scheduled index: a priority, a time and an id
PageCursor = tuple[int, int]  # a time and an id


class Carried(msgspec.Struct, gc=False):
    """Texts that stay with a message in the history, a replay, a schedule's tick, a next step, a copy and an export."""

    type: str | None
    tag: str | None


CARRIED = Carried.__struct_fields__


def carried(source: msgspec.Struct) -> dict[str, Any]:
    return {name: getattr(source, name) for name in CARRIED}


class NewMessage(msgspec.Struct, gc=False):
    """Each field reaches the SQL function enqueue as the argument of the same name."""

    body: bytes
    content_type: str
    delay: int | None = None
    at: int | None = None
    priority: int = 0
    ttl: int | None = None
    group: str | None = None
    attributes: str | None = None  # JSON
    traceparent: str | None = None
    tracestate: str | None = None
    key: str | None = None
    replace: bool = False
    max_delay: int | None = None
    idempotency_key: str | None = None  # as `set_idempotency_key` writes it
    parts: int | None = None  # how many messages share that key
    sqs: str | None = None  # JSON that only the SQS protocol reads
    type: str | None = None
    tag: str | None = None
    after: str | None = None
    spread: int | None = None


class Moved(msgspec.Struct, gc=False, rename={"due_at": "due_ms", "ready_at": "ready_ms"}):
    """A row that a statement changed. `state` is the table's own word, or one of the few that the SQL adds."""

    id: int
    state: str
    priority: int
    due_at: int
    ready_at: int


class Accepted(Moved):
    outcome: Outcome = "created"


class Content(msgspec.Struct, gc=False):
    """What was sent, as it is read back. sql/fragments.sql lists the same columns."""

    body: bytes
    content_type: str
    priority: int
    key: str | None
    group: str | None
    attributes: str | None
    traceparent: str | None
    tracestate: str | None
    sqs: str | None
    type: str | None
    tag: str | None


class Claimed(Content):
    id: int
    lease: int
    due_at: int
    ready_at: int
    attempt: int
    suspect: bool  # Its last attempt, after one that may have failed through another message.
    last_error: str | None
    expires_at: int | None
    place: int  # in line: its due time, or the end of the last backoff that it waited out
    first_claimed_at: int | None  # only with `sqs`
    progress: str | None  # JSON
    after: str | None
    after_dead: int | None  # These two count the members of `after` when it was let go.
    after_left: int | None
    identity: str | None  # of its queue; None if the holder had not yet read the settings


class DeadLetter(Content):
    """A dead message as SQS receives it."""

    died_at: int
    id: int
    due_at: int
    attempt: int  # It counts on with each such receive.
    first_claimed_at: int | None


class Stored(Content):
    """A message as it is listed. Its `sqs` is not read."""

    id: int
    state: str
    due_at: int
    ready_at: int
    attempt: int
    last_error: str | None
    expires_at: int | None
    leased_by: str | None
    dead_reason: str | None
    cancelled: bool
    died_at: int | None
    held_back: str | None
    progress: str | None
    after: str | None
    after_dead: int | None
    after_left: int | None


class Result(NamedTuple):
    """What a handler answered."""

    body: bytes  # One byte past MAX_RESULT says that it was longer.
    content_type: str | None


class Step(msgspec.Struct, gc=False):
    """A message's next step. None keeps what the message has. Each field reaches take_steps under its own name."""

    body: bytes | None = None
    content_type: str | None = None
    type: str | None = None
    delay: int | None = None
    at: int | None = None


class Ending(msgspec.Struct, gc=False):
    """What becomes of an attempt."""

    verdict: Verdict
    delay: int | None = None  # until the next attempt, or the end of an extended lease
    error: str | None = None
    step: Step | None = None  # only with `acked`


ACK = Ending("acked")


class Settlement(NamedTuple):
    leases: Sequence[Lease | Receive]
    ending: Ending
    late: bool = False  # A lease that has run out counts until it is taken back.
    results: Mapping[Lease, Result] | None = None  # of acks, for the history

    @property
    def size(self) -> int:
        """The bytes that it brings to Postgres, beside a bounded rest."""
        if self.ending.step:
            return len(self.ending.step.body or b"") * len(self.leases)
        return sum([len(result.body) for result in self.results.values()]) if self.results else 0


class Claim(NamedTuple):
    most: int
    token: int
    visibility: int | None
    holder: str
    identity: str | None  # of the queue, as the holder knows it
    among: list[int] | None  # Without ids, it reads the pending index.
    after: Position | None


class Aftermath(msgspec.Struct, gc=False):
    """What a consumer learns from a statement beside its messages."""

    stale: list[int] | None = None  # These two are positions among the leases, from 1.
    busy: list[int] | None = None
    moved: list[Moved] | None = None
    more: bool = False  # Another claim may find something at once.
    next_due: int | None = None
    limit_wait: int | None = None  # see sql/limits.sql
    search_seconds: float = 0
    step_types: tuple[str | None, ...] = ()  # of the next steps that it has sent


class Counts(msgspec.Struct, rename="camel", frozen=True):
    scheduled: int
    pending: int
    in_flight: int
    dead: int
    held_back: int  # the part of `pending` that waits for its group
    estimated: list[str]
    lag_seconds: float
    mode: str
    paused: bool
    limited: str | None
    degraded: bool
    degraded_reason: str | None
    oldest_wait_seconds: float  # of any due message, even one that may not go
    oldest_held_back: Literal["paused", "groupPaused", "groupRate", "group", "concurrency", "rate"] | None
    oldest_group: str | None
    paused_by: str | None
    paused_at: Annotated[str, msgspec.Meta(extra_json_schema={"format": "date-time"})] | None

    @property
    def deliverable(self) -> int:
        return 0 if self.paused else self.pending - self.held_back


class Selection(msgspec.Struct, frozen=True):
    """The messages that a listing, a purge or a redrive is about."""

    state: State | None
    ids: list[int] | None = None
    group: str | None = None
    key: str | None = None
    reason: str | None = None
    error: str | None = None
    pattern: str | None = None
    schedule: str | None = None
    type: str | None = None
    tag: str | None = None


class Change(msgspec.Struct, frozen=True):
    """What is to change in a waiting message. Each field reaches reschedule as the argument of the same name."""

    delay: int | None = None
    at: int | None = None
    priority: int | None = None
    run: bool = False


def table_states(state: State | None) -> tuple[str, ...]:
    if state is None:
        return ("scheduled", "parked", "pending", "in_flight", "dead")
    return {"pending": ("pending", "parked"), "inFlight": ("in_flight",)}.get(state, (state,))


def public_state(table_state: str) -> str:
    return {"parked": "pending", "in_flight": "inFlight"}.get(table_state, table_state)


def utf8(field: str, text: str) -> bytes:
    """The bytes of a text that Postgres can store."""
    if "\0" in text:
        raise InvalidError(field, "must not hold a NUL character")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidError(field, "is not valid UTF-8") from None


def check_label(field: str, text: str) -> str:
    """A key, a group or a tag."""
    if not 0 < len(utf8(field, text)) <= MAX_LABEL:
        raise InvalidError(field, f"must be 1 to {MAX_LABEL} bytes long")
    return text


def check_type(field: str, text: str) -> str:
    if not TYPE.fullmatch(text):
        raise InvalidError(field, f"must be {TYPE_FORM}")
    return text


def deduplicate(message: NewMessage, name: str) -> None:
    """Make a message a duplicate of any that had this name in the last five minutes, whatever it held."""
    message.idempotency_key = f"sqs:{name}"


def check_body(field: str, body: bytes) -> bytes:
    if len(body) > MAX_BODY:
        raise TooLargeError(field, "is larger than 1 MiB; store the data elsewhere and send a reference to it")
    return body


_CONTENT_TYPE = re.compile(r"[!-~][ -~]{0,254}")
_ORIGIN = ("topic", "topic-id", "topic-key")  # A topic adds these to a copy, so they count against no limit.
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z0-9-]+")
# W3C Trace Context forbids the version ff and ids of all zeros. A version after 00 may add fields, which pass through.
TRACEPARENT = re.compile(
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-[!-+\--~]{0,456})?"
)
TRACESTATE = re.compile(r"[ -~]{1,512}")


def check_content_type(field: str, text: str) -> str:
    if not _CONTENT_TYPE.fullmatch(text := text.strip(" ")):
        raise InvalidError(field, "must be 1 to 255 printable ASCII characters, such as application/json")
    return text


def encode_attributes(field: str, given: Mapping[str, str | None]) -> str | None:
    """Names are put in lower case, as those of headers are, and a null is left out."""
    size = count = 0
    attributes: dict[str, str] = {}
    for name, value in given.items():
        if value is None:
            continue
        if not _ATTRIBUTE_NAME.fullmatch(name):
            raise InvalidError(field, f"the name {shown(name)} may hold only a-z, 0-9 and '-'")
        if (lowered := name.lower()) in attributes:
            raise InvalidError(field, f"the name {shown(name)} differs from another only in case")
        attributes[lowered] = value
        if (length := len(utf8(f"{field}.{name[:60]}", value))) > MAX_LABEL or name not in _ORIGIN:
            size, count = size + len(name) + length, count + 1
    if size > MAX_ATTRIBUTE_BYTES or count > MAX_ATTRIBUTES:
        raise TooLargeError(field, f"must be at most {MAX_ATTRIBUTES}, and 4 KiB in all; put the rest in the body")
    return msgspec.json.encode(attributes).decode() if attributes else None


def decode_attributes(attributes: str | None) -> dict[str, str]:
    return msgspec.json.decode(attributes, type=dict[str, str]) if attributes else {}


def storable_error(text: str) -> str:
    """An error is cut to fit and never refused: the nack that carries it matters more."""
    return text[:MAX_ERROR].replace("\0", "\ufffd").encode(errors="replace").decode()
