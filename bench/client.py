"""The harness's end of a client process."""

import json
import select
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from delayq.errors import DelayqError

FOLDER = Path(__file__).parent


class BenchError(DelayqError):
    """A measurement went wrong, so it has no figure."""


class Client:
    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=FOLDER.parent)
        self.pid = self._process.pid

    def tell(self, command: str, **arguments: object) -> None:
        print(json.dumps([command, arguments]), file=self._process.stdin, flush=True)

    def answer(self, patience: float = 120) -> dict[str, Any]:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], patience)[0]:
            raise BenchError(f"a client gave no answer in {patience:g} s")
        if not (line := self._process.stdout.readline()):
            raise BenchError("a client exited; its error is above")
        return dict(json.loads(line))

    def ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        self.tell(command, **arguments)
        return self.answer(120 + arguments.get("seconds", 0))

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
