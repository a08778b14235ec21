"""The messages, and the handler that every Python client runs. driver.mjs has the same for Node."""

import asyncio
import time
from typing import Any

Message = dict[str, Any]
BODY_BYTES = 256


def now_ms() -> float:
    return time.time() * 1000


def message(number: int, due: int = 0) -> Message:
    """An object whose compact JSON is BODY_BYTES long. `due` is in epoch milliseconds, or 0 for now."""
    return {"i": number, "due": due, "pad": "x" * (BODY_BYTES - len(f'{{"i":{number},"due":{due},"pad":""}}'))}


class Tally:
    def __init__(self) -> None:
        self.finished = asyncio.Event()
        self.expect(0)

    def expect(self, count: int) -> None:
        self.finished.clear()
        self._seen = bytearray(count)
        self._handled = self._duplicates = 0
        self._late_ms: list[float] = []
        self._marks: list[float] = []  # When the first message came, and the last of each tenth.
        self._next_mark = 1

    def handle(self, body: Message) -> None:
        number = body["i"]
        if self._seen[number]:
            self._duplicates += 1
            return
        if body["due"]:
            self._late_ms.append(now_ms() - body["due"])
        self._seen[number] = 1
        self._handled += 1
        if self._handled >= self._next_mark:
            self._marks.append(time.monotonic())
            self._next_mark = len(self._seen) * len(self._marks) // 10
            if self._handled == len(self._seen):
                self.finished.set()

    def result(self) -> dict[str, Any]:
        lost = len(self._seen) - self._handled
        return {"lost": lost, "duplicates": self._duplicates, "late_ms": self._late_ms, "marks": self._marks}
