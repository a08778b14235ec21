"""An app that talks to a sidecar over HTTP. Like the peers' clients, it decodes every message and every answer."""

import asyncio
import sys
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, json

from bench.clients.driver import Handle, Senders, Work, main
from bench.clients.tally import Message
from bench.clients.wire import Connection, Endpoint

SLOW = -1  # The number of a message that takes a second to handle, and is not counted.


class _Delivered(Struct):
    body: Message
    receipt: str | None = None


class _Batch(Struct):
    messages: list[_Delivered]


_decode_batch = json.Decoder(_Batch).decode


async def producer(url: str, connections: int) -> Senders:
    idle = [await Connection.open(url) for _ in range(connections)]

    async def post(path: bytes, document: object) -> None:
        connection = idle.pop()
        json.decode(await connection.post(path, json.encode(document)))
        idle.append(connection)

    async def send_batch(bodies: list[Message], priority: int = 0, grouped: bool = False) -> None:
        entries: list[dict[str, Any]] = [{"body": body} for body in bodies]
        if bodies[0]["due"]:
            for entry, body in zip(entries, bodies, strict=True):
                entry.update(at=datetime.fromtimestamp(body["due"] / 1000, UTC), priority=priority)
                if grouped:
                    entry["group"] = f"customer-{body['i']}"
        await post(b"/batch", {"messages": entries})

    return lambda body: post(b"/messages", body), send_batch


async def worker(url: str, options: dict[str, Any], handle: Handle) -> Work:
    if options["pull"]:
        return await _puller(url, options["concurrency"], options["batch"], handle)
    hold: float = options["hold"]

    def receive_one(raw: bytes) -> float:
        body = json.decode(raw)
        if body["i"] == SLOW:
            return 1
        handle(body)
        return hold

    def receive_batch(raw: bytes) -> float:
        for delivered in _decode_batch(raw).messages:
            handle(delivered.body)
        return hold

    receive = receive_batch if options["batch"] > 1 else receive_one
    server = await asyncio.get_running_loop().create_server(
        lambda: Endpoint(receive), "127.0.0.1", options["port"], backlog=1024
    )
    return server.serve_forever


async def _puller(url: str, concurrency: int, batch: int, handle: Handle) -> Work:
    connections = [await Connection.open(url) for _ in range(concurrency)]
    request = json.encode({"max": batch, "wait": "5s"})

    async def loop(connection: Connection) -> None:
        while True:
            messages = _decode_batch(await connection.post(b"/receive", request)).messages
            for delivered in messages:
                handle(delivered.body)
            if messages:
                receipts = [delivered.receipt for delivered in messages]
                json.decode(await connection.post(b"/ack", json.encode({"receipts": receipts})))

    async def work() -> None:
        await asyncio.gather(*map(loop, connections))

    return work


if __name__ == "__main__":
    main(sys.modules[__name__])
