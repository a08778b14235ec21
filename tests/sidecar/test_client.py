"""The HTTP client, against a socket that answers with exact bytes."""

import asyncio
import select
import socket
import struct
import time
from contextlib import asynccontextmanager, closing, nullcontext, suppress

import pytest

from delayq.pod.annotations import parse_settings
from delayq_sidecar.delivery.push.client import Client
from delayq_sidecar.delivery.push.connection import MAX_REPLY_BYTES, NoAnswerError
from delayq_sidecar.delivery.push.readiness import Readiness

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def request():
    return b"POST / HTTP/1.1\r\n\r\n"


def answering(answer, *, close):
    async def serve(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
            if not close:
                await reader.read()

    return serve


@asynccontextmanager
async def serving(serve):
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def exchange(answer, *, close, seconds=30):
    async with serving(answering(answer, close=close)) as url:
        with closing(Client(url)) as client:
            return await client.send(request, seconds)


@pytest.mark.parametrize(
    ("answer", "close", "status", "body"),
    [
        (b"HTTP/1.1 204 No Content\r\n\r\n", False, 204, b""),
        (b"HTTP/1.0 200 OK\r\n\r\nuntil the end", True, 200, b"until the end"),
        (OK + b"Transfer-Encoding: identity\r\n\r\nuntil the end", True, 200, b"until the end"),
        (CHUNKED + b"1\r\na\r\n2\r\n b\r\n0\r\n\r\n", False, 200, b"a b"),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n", False, 500, b""),
        (OK + b"Content-Length: 0\r\n\r\nHTTP/1.1 500 Twice\r\nContent-Length: 0\r\n\r\n", False, 200, b""),
    ],
)
async def test_replies(answer, close, status, body):
    reply = await exchange(answer, close=close)
    assert (reply.status, reply.body, reply.truncated) == (status, body, False)


@pytest.mark.parametrize("size", [MAX_REPLY_BYTES, MAX_REPLY_BYTES + 1, 20 * MAX_REPLY_BYTES])
async def test_a_long_body_is_read_to_its_end_and_only_its_start_is_kept(size):
    reply = await exchange(OK + b"Content-Length: %d\r\n\r\n" % size + b"x" * size, close=False)
    assert (reply.status, len(reply.body), reply.truncated) == (200, MAX_REPLY_BYTES, size > MAX_REPLY_BYTES)


@pytest.mark.parametrize("answer", [OK + b"Content-Length: 2\r\n\r\nab", CHUNKED + b"2\r\nab\r\n0\r\n\r\n"])
async def test_an_answer_that_is_cut_at_any_byte_is_no_answer(answer):
    for size in range(len(answer)):
        with pytest.raises(NoAnswerError) as caught:
            await exchange(answer[:size], close=True)
        assert caught.value.dropped


@pytest.mark.parametrize("head", [OK + b"\r\n", OK + b"Content-Length: 9999999\r\n\r\n"])
@pytest.mark.parametrize("size", [1, 3 * MAX_REPLY_BYTES])
async def test_a_body_must_end_in_time(head, size):
    with pytest.raises(NoAnswerError, match=r"HTTP 200, but .* did not finish in time"):
        await exchange(head + b"x" * size, close=False, seconds=0.5)


@pytest.mark.parametrize(("first", "second", "takes"), [(2, 60, 2.2), (2, 2.2, None), (600, 0.1, None)])
async def test_each_request_on_a_connection_has_its_own_deadline(first, second, takes):
    async def serve(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            for seconds in 0, takes:
                await reader.readuntil(b"\r\n\r\n")
                await (reader.read() if seconds is None else asyncio.sleep(seconds))
                writer.write(OK + b"Content-Length: 0\r\n\r\n")

    async with serving(serve) as url, asyncio.timeout(30):
        with closing(Client(url)) as client:
            await client.send(request, first)
            started = time.monotonic()
            with nullcontext() if takes else pytest.raises(NoAnswerError, match="did not answer in time"):
                await client.send(request, second)
            assert time.monotonic() - started >= (takes or second) - 0.01


async def test_a_reset_does_not_end_an_answer_that_has_no_length():
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(OK + b"\r\nstarted")
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.close()

    async with serving(serve) as url:
        with pytest.raises(NoAnswerError, match="cut off"):
            await Client(url).send(request, 30)


async def test_a_request_lost_on_a_reused_connection_is_sent_again_on_a_new_one():
    seen = []

    async def serve(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError):
            await reader.readuntil(b"\r\n\r\n")
            seen.append("answered")
            writer.write(OK + b"Content-Length: 0\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            seen.append("dropped")

    async with serving(serve) as url:
        with closing(Client(url)) as client:
            assert [(await client.send(request, 30)).status for _ in range(2)] == [200, 200]
    assert seen == ["answered", "dropped", "answered"]


async def test_a_ready_url_whose_answer_is_cut_off_is_not_ready():
    async with serving(answering(CHUNKED, close=True)) as url:
        config = parse_settings({"consume": "shop/jobs", "deliver-to": url, "ready-url": url}, prefix="--")
        ((name, delivery),) = config.deliveries.items()
        readiness = Readiness(name, delivery, Client(url))
        assert not await readiness.check()
        assert readiness.problem.startswith("ready-url: HTTP 200, but the answer was cut off")


@pytest.mark.parametrize(
    ("answer", "close", "cause"),
    [
        (b"", True, "without answering"),
        (b"HTTP/1.1 200", True, "mid-answer"),
        (b"+PONG\r\n", False, "not valid HTTP; check the URL's port"),
        pytest.param(OK + b"a: b\r\n" * MAX_REPLY_BYTES, False, "too long", id="endless headers"),
        pytest.param(CHUNKED + b"0\r\n" + b"a: b\r\n" * MAX_REPLY_BYTES, False, "too long", id="endless trailers"),
        (CHUNKED + b"1\r\na\r\nHTTP/1.1 500 Too late\r\n\r\n", False, "HTTP 200, but .* not valid HTTP"),
        (b"HTTP/1.1 429 Wait\r\nRetry-After: 1\r\nContent-Length: 9\r\n\r\ncut", True, "HTTP 429, but .* cut off"),
    ],
)
async def test_what_is_no_answer(answer, close, cause):
    with pytest.raises(NoAnswerError, match=cause):
        await exchange(answer, close=close)


@pytest.mark.parametrize("dies", [True, False], ids=["its listener closes a moment later", "it is only busy"])
async def test_an_answer_with_no_length_waits_to_see_whether_the_app_is_dying(dies):
    def serve(listener):
        with listener.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(OK + b"\r\nstarted")
        select.select([listener], [], [], 30)
        if dies:
            listener.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        work = client.send(request, 30), asyncio.to_thread(serve, listener)
        reply, _ = await asyncio.gather(*work, return_exceptions=True)
    assert isinstance(reply, NoAnswerError) if dies else reply.status == 200
