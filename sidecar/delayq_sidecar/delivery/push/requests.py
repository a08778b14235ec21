"""The bytes that are sent to the app. Users' text enters a header only percent-encoded, or after a strict check."""

import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote, urlsplit

import msgspec

from delayq.model.message import TYPE, Claimed, decode_attributes
from delayq.model.names import QueueName
from delayq.model.times import format_instant
from delayq.pod.annotations import Delivery, Headers
from delayq_sidecar.documents import claimed_document, format_receipt

# CloudEvents leaves all printable ASCII as it is, but for the space, '"' and '%'. Decoders of forms, such as
# Java's, would read a '+' as a space.
_PLAIN = "".join(character for character in map(chr, range(0x21, 0x7F)) if character not in '"%+')
_UNPRINTABLE = re.compile(r"[^ -~]")


def _encoded(text: str) -> str:
    return quote(text, safe=_PLAIN)


def _checked(text: str) -> str:
    """Checked at enqueue too, but a row may have been written by hand."""
    return text if text.isascii() and text.isprintable() else _UNPRINTABLE.sub("?", text)


def _head(method: str, url: str, headers: Headers) -> str:
    parts = urlsplit(url)
    given = {name.lower() for name, _ in headers}
    defaults = [
        header for header in (("Host", parts.netloc), ("User-Agent", "delayq")) if header[0].lower() not in given
    ]
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return f"{method} {target} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in (*defaults, *headers))


def probe_request(url: str, headers: Headers) -> bytes:
    return f"{_head('GET', url, headers)}Connection: close\r\n\r\n".encode()


class Requests:
    def __init__(self, queue: QueueName, delivery: Delivery, token: str | None, holder: str) -> None:
        ours = (("Delayq-Queue", queue.name), *((("Delayq-Token", token),) if token else ()))
        self._line, _, self._headers = _head("POST", delivery.url, (*delivery.headers, *ours)).partition("\r\n")
        self._source = f"/delayq/{queue}"
        self._holder = holder
        self._head = lru_cache(maxsize=64)(self._head_for)

    def single(self, message: Claimed, traceparent: str | None) -> bytes:
        """A binary-mode CloudEvent. Its source and id are always ours, since they tell a repeat from a new one."""
        head = (
            f"{self._head(message.type)}ce-specversion: 1.0\r\n"
            f"ce-source: {self._source}/{message.identity}\r\nce-id: {message.id}\r\n"
            f"Delayq-Receipt: {format_receipt(message)}\r\n"
            f"Delayq-Attempt: {message.attempt}\r\nDelayq-Due-At: {format_instant(message.due_at)}\r\n"
            f"Content-Type: {_checked(message.content_type)}\r\nContent-Length: {len(message.body)}\r\n"
        )
        if message.key is not None:
            head += f"Delayq-Key: {_encoded(message.key)}\r\n"
        if message.progress is not None:
            head += f"Delayq-Progress: {_checked(message.progress)}\r\n"
        if message.group is not None:
            head += f"Delayq-Group: {_encoded(message.group)}\r\n"
        if message.tag is not None:
            head += f"Delayq-Tag: {_encoded(message.tag)}\r\n"
        if message.after is not None:
            head += (
                f"Delayq-After: {_encoded(message.after)}\r\n"
                f"Delayq-After-Dead: {message.after_dead}\r\nDelayq-After-Left: {message.after_left}\r\n"
            )
        event_type = "dev.delayq.message"
        if message.attributes:
            attributes = {name: _encoded(value) for name, value in decode_attributes(message.attributes).items()}
            for name, value in attributes.items():
                head += f"Delayq-Attr-{quote(name, safe='')}: {value}\r\n"
            event_type = attributes.get("ce-type") or event_type
            if subject := attributes.get("ce-subject"):
                head += f"ce-subject: {subject}\r\n"
        if message.type is not None:
            event_type = _encoded(message.type)
            head += f"Delayq-Type: {event_type}\r\n"
        head += f"ce-type: {event_type}\r\n"
        if traceparent := traceparent or message.traceparent:
            head += f"traceparent: {_checked(traceparent)}\r\n"
            if message.tracestate:
                head += f"tracestate: {_checked(message.tracestate)}\r\n"
        return f"{head}\r\n".encode() + message.body

    def batch(self, messages: Sequence[Claimed], traceparent: str | None) -> bytes:
        body = msgspec.json.encode({"messages": [claimed_document(message, self._holder) for message in messages]})
        trace = f"traceparent: {traceparent}\r\n" if traceparent else ""
        head = f"{self._head(messages[0].type)}{trace}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"{head}\r\n".encode() + body

    def _head_for(self, name: str | None) -> str:
        """The type was checked at enqueue too, but a row may have been written by hand."""
        return (
            f"{self._line.replace('{type}', name if name and TYPE.fullmatch(name) else 'default')}\r\n{self._headers}"
        )
