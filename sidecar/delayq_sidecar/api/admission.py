"""Bounds the memory that requests and answers hold, however many callers there are and however slow."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from aiohttp import web

from delayq.errors import InvalidError, TooLargeError, UnavailableError
from delayq.message import MIB
from delayq.tasks import wait_for_event
from delayq_sidecar.api.problems import RefusedError

_BYTES = 24 * MIB
SMALL = 16 * 1024  # These are bounded by their number, so that large ones cannot keep an ack out.
_WAIT_SECONDS = 2
_MOST_WAITING = 32  # Each holds what was read along with its headers, up to 256 KiB.
TRANSFER_SECONDS = 10


class Budget:
    def __init__(self) -> None:
        self._used = 0
        self._waiting = 0
        self._fetchers = asyncio.Semaphore(3)
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def fetching(self) -> AsyncIterator[None]:
        """For reading bodies from Postgres, whose size is known only afterwards: a few at a time, if there is room."""
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                await self._fetchers.acquire()
        except TimeoutError:
            if self._used > _BYTES:
                raise _overloaded() from None
            raise UnavailableError("PostgresBusy", "Postgres is not answering in time") from None
        try:
            await self.take(0)
            yield
        finally:
            self._fetchers.release()

    async def take(self, size: int) -> None:
        """Wait a moment for room. Meanwhile the unread bytes stay with the sender."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._used + size > _BYTES:
            self._freed.clear()
            self._waiting += 1
            try:
                freed = self._waiting <= _MOST_WAITING and await wait_for_event(
                    self._freed, deadline - time.monotonic()
                )
            finally:
                self._waiting -= 1
            if not freed:
                raise _overloaded()
        self._used += size

    def charge(self, size: int) -> None:
        """For an answer that exists already."""
        self._used += size

    def release(self, size: int) -> None:
        self._used -= size
        self._freed.set()


def expected_size(request: web.BaseRequest, limit: int) -> int:
    if not request.body_exists:
        return 0
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise InvalidError("Content-Encoding", "is not supported; send the bytes as the handler should get them")
    size = request.content_length
    if size is not None and size > limit:
        raise _too_large(limit)
    return limit if size is None else size


async def read_body(request: web.BaseRequest, limit: int) -> bytes:
    stream = request.content
    chunks = []
    size = 0
    try:
        if stream.is_eof() and len(body := stream.read_nowait()) <= limit:  # It came with its headers, as most do.
            return body
        if stream.is_eof():
            raise _too_large(limit)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with asyncio.timeout(TRANSFER_SECONDS):
            while chunk := await stream.readany():
                if (size := size + len(chunk)) > limit:
                    raise _too_large(limit)
                chunks.append(chunk)
    except TimeoutError:
        raise RefusedError("timeout", f"the body did not arrive within {TRANSFER_SECONDS} s") from None
    except (ConnectionError, web.RequestPayloadError):
        raise InvalidError("body", "was cut short, or is not valid HTTP") from None
    return b"".join(chunks)


def _overloaded() -> RefusedError:
    return RefusedError("overloaded", "the sidecar holds too much data for other requests; try again")


def _too_large(limit: int) -> TooLargeError:
    size = f"{limit // MIB} MiB" if limit >= MIB else f"{limit // 1024} KiB"
    return TooLargeError("body", f"is larger than {size}; split the request, or send a reference to the data")
