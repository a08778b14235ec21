"""One connection to the app, on httptools: 22k requests a second where aiohttp's client does 4.5k."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import cast

import httptools
import msgspec

from delayq.runtime.tasks import Alarm

MAX_REPLY_BYTES = 256 * 1024


class Reply(msgspec.Struct, gc=False):
    """An answer that ended properly."""

    status: int
    headers: dict[bytes, bytes]  # names in lower case
    body: bytes  # Unless it is wanted as it is, it lacks the leading white space that apps send while they work.
    truncated: bool  # The body went on past what the client keeps, and the rest was discarded.


class NoAnswerError(Exception):
    """The app may have seen the request, but gave no answer, or one that did not end properly."""

    def __init__(self, what: str, *, dropped: bool = False, timed_out: bool = False) -> None:
        super().__init__(what)
        self.dropped = dropped
        self.timed_out = timed_out


class ClosedSilentlyError(NoAnswerError):
    def __init__(self) -> None:
        super().__init__("the app closed the connection without answering", dropped=True)


class AbortedError(NoAnswerError):
    def __init__(self) -> None:
        super().__init__("the request was closed to interrupt a message")


Wanted = Callable[[dict[bytes, bytes]], int]  # From a 2xx's headers: how many bytes of its body to keep as they are.


class Connection(asyncio.Protocol):
    """Carries one exchange at a time. The `on_` methods are the parser's callbacks."""

    def __init__(self, most_kept: int, wanted: Wanted | None = None) -> None:
        self._most_kept = most_kept
        self._wanted = wanted
        self._exact = 0
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport
        self._loop = asyncio.get_running_loop()
        self._reply: asyncio.Future[Reply] | None = None
        self._deadline = math.inf
        self._alarm = Alarm(self._check_deadline)  # Exchanges share it: a timer for each costs a tenth of their time.
        self._status = 0
        self._unframed = 0  # bytes received since the last piece of the body
        self._headers: dict[bytes, bytes] = {}
        self._body = bytearray()
        self.reusable = True
        self.used_at = 0.0
        self.ended_at_close = False  # Nothing but the end of the connection marked the end of its answer.

    async def exchange(self, request: Callable[[], bytes], seconds: float) -> Reply:
        if not self.reusable:
            raise ClosedSilentlyError
        self._status = self._unframed = 0
        self._headers = {}
        reply: asyncio.Future[Reply] = self._loop.create_future()
        self._reply = reply
        self._transport.write(request())
        self._deadline = time.monotonic() + seconds
        self._alarm.ring_within(seconds)
        try:
            return await reply
        except asyncio.CancelledError:
            self.close()
            raise
        finally:
            self._body.clear()

    def close(self) -> None:
        self.reusable = False
        self._transport.abort()

    def abort(self) -> None:
        """Close it, unless its answer has come."""
        if self._reply:
            self._fail(AbortedError())
            self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        if self._reply is None:  # such as the 408 that some servers send to an idle connection
            self.close()
            return
        self._unframed += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            hint = "" if self._status else "; check the URL's port, which must serve HTTP/1, and its http or https"
            self._cut(f"the app's answer is not valid HTTP{hint}")
        if self._unframed > MAX_REPLY_BYTES:
            self._cut("the app's headers are too long")

    def connection_lost(self, error: Exception | None) -> None:
        self.reusable = False
        self._alarm.cancel()
        if self._status and error is None and self._ends_at_close():
            self.ended_at_close = self._reply is not None
            self._answer()
        elif self._status:
            self._cut("the app closed the connection", dropped=True)
        elif self._unframed:
            self._cut("the app closed the connection in mid-answer", dropped=True)
        else:
            self._fail(ClosedSilentlyError())

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reply:  # A server that is closing may send a second answer right after the first.
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._status = status
            self._exact = self._wanted(self._headers) if self._wanted and status < 300 else 0

    def on_body(self, chunk: bytes) -> None:
        self._unframed = 0
        if (room := (self._exact or self._most_kept) + 1 - len(self._body)) > 0:
            self._body += (chunk if self._body or self._exact else chunk.lstrip())[:room]

    def on_message_complete(self) -> None:
        if self._status:
            self._answer()
            # An app that answers before it has read everything would take the rest for a new request.
            if not self._parser.should_keep_alive() or self._transport.get_write_buffer_size():
                self.close()

    def _ends_at_close(self) -> bool:
        """Whether the answer has neither a length nor chunks."""
        chunked = b"chunked" in self._headers.get(b"transfer-encoding", b"").lower()
        return not chunked and b"content-length" not in self._headers

    def _check_deadline(self) -> None:
        """The alarm may have been set for an earlier exchange."""
        if self._reply and (left := self._deadline - time.monotonic()) > 0:
            self._alarm.ring_within(left)
        elif self._reply:
            self._cut(f"the app did not {'finish' if self._status else 'answer'} in time", timed_out=True)

    def _cut(self, why: str, *, dropped: bool = False, timed_out: bool = False) -> None:
        """Fail the exchange whatever its status, since an app that streams sends 200 before it does the work."""
        if self._status:
            why = f"HTTP {self._status}, but the answer was cut off: {why}"
        self._fail(NoAnswerError(why, dropped=dropped, timed_out=timed_out))
        self.close()

    def _answer(self) -> None:
        reply, self._reply = self._reply, None
        if reply and not reply.done():
            kept = bytes(self._body[: self._exact or self._most_kept])
            reply.set_result(Reply(self._status, self._headers, kept, len(self._body) > len(kept)))

    def _fail(self, error: NoAnswerError) -> None:
        reply, self._reply = self._reply, None
        if reply and not reply.done():
            reply.set_exception(error)
