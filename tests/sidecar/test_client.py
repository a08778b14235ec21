"""The HTTP client, against a socket that answers with exact bytes."""

import asyncio

import pytest

from delayq_sidecar.delivery.client import MAX_REPLY_BYTES, Client, NoAnswerError

OK = b"HTTP/1.1 200 OK\r\n"


async def exchange(answer, *, close):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        if not close:
            await asyncio.gather(reader.read(), return_exceptions=True)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        client = Client(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        try:
            return await client.send(b"POST / HTTP/1.1\r\n\r\n", 30)
        finally:
            client.close()


@pytest.mark.parametrize(
    ("answer", "close", "status", "body", "whole"),
    [
        (b"HTTP/1.1 204 No Content\r\n\r\n", False, 204, b"", True),
        (b"HTTP/1.0 200 OK\r\n\r\nuntil the end", True, 200, b"until the end", True),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n", False, 200, b"ab", True),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n", False, 500, b"", True),
        (OK + b"Content-Length: 9\r\n\r\ncut", True, 200, b"cut", False),
        (OK + b"Content-Length: 0\r\n\r\nHTTP/1.1 500 Twice\r\nContent-Length: 0\r\n\r\n", False, 200, b"", True),
    ],
)
async def test_replies(answer, close, status, body, whole):
    reply = await exchange(answer, close=close)
    assert (reply.status, reply.body, reply.whole) == (status, body, whole)


async def test_a_long_body_is_cut_and_its_status_stands():
    reply = await exchange(OK + b"\r\n" + b"x" * 20 * MAX_REPLY_BYTES, close=False)
    assert (reply.status, reply.whole) == (200, False)
    assert len(reply.body) < 3 * MAX_REPLY_BYTES


@pytest.mark.parametrize(
    ("answer", "close", "cause"),
    [
        (b"", True, "without answering"),
        (b"HTTP/1.1 200", True, "mid-answer"),
        (b"+PONG\r\n", False, "not valid HTTP"),
        pytest.param(OK + b"a: b\r\n" * MAX_REPLY_BYTES, False, "too long", id="endless headers"),
    ],
)
async def test_what_is_no_answer(answer, close, cause):
    with pytest.raises(NoAnswerError, match=cause):
        await exchange(answer, close=close)
