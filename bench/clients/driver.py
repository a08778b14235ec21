"""Runs an adapter: a JSON command on each line of stdin, and its answer on stdout. It ends with its stdin."""

import asyncio
import json
import os
import random
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from bench.clients.tally import Message, Tally, message, now_ms

Handle = Callable[[Message], None]
Work = Callable[[], Coroutine[Any, Any, None]]
Senders = tuple[Callable[[Message], Awaitable[object]], Callable[..., Awaitable[object]]]  # One message; a list.


class Driver:
    """The adapter has `install(url)`, `producer(url, connections)` and `worker(url, options, handle)`."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self._tally = Tally()

    async def install(self, url: str) -> None:
        await self._adapter.install(url)

    async def connect(self, url: str, connections: int) -> None:
        self._send, self._send_batch = await self._adapter.producer(url, connections)

    async def enqueue(self, count: int, seconds: float, batch: int, producers: int) -> dict[str, Any]:
        start, sent = time.monotonic(), 0

        async def produce() -> None:
            nonlocal sent
            while sent < count and time.monotonic() - start < seconds:
                first, sent = sent, min(sent + batch, count)
                if batch == 1:
                    await self._send(message(first))
                else:
                    await self._send_batch([message(number) for number in range(first, sent)])

        await asyncio.gather(*(produce() for _ in range(producers)))
        return {"sent": sent, "seconds": time.monotonic() - start}

    async def schedule(self, dues: list[int], first: int = 0, **options: object) -> None:
        bodies = [message(number, due) for number, due in enumerate(dues, first)]
        for start in range(0, len(bodies), 100):
            await self._send_batch(bodies[start : start + 100], **options)

    async def trickle(self, batches: int, batch: int, interval: float, longest_delay_ms: int) -> None:
        start = time.monotonic()
        for index in range(batches):
            await asyncio.sleep(start + index * interval - time.monotonic())
            await self.schedule(
                [int(now_ms()) + random.randrange(longest_delay_ms) for _ in range(batch)], index * batch
            )

    async def prepare(self, url: str, options: dict[str, Any]) -> None:
        self._work: Work = await self._adapter.worker(url, options, self._tally.handle)

    async def start(self) -> None:
        self._working = asyncio.create_task(self._work())
        self._working.add_done_callback(_exit_on_failure)

    async def expect(self, count: int) -> None:
        self._tally.expect(count)

    async def result(self, seconds: float) -> dict[str, Any]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tally.finished.wait(), seconds)
        return self._tally.result()


def _exit_on_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        traceback.print_exception(error)
        os._exit(1)


async def _serve(adapter: object) -> None:
    driver = Driver(adapter)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, arguments = json.loads(line)
        print(json.dumps(await getattr(driver, command)(**arguments) or {}), flush=True)


def main(adapter: object) -> None:
    uvloop.run(_serve(adapter))
