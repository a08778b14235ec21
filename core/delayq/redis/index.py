"""The two sorted sets. Every call has a deadline, and any failure is an UnavailableError."""

import asyncio
from collections.abc import Sequence
from hashlib import sha1
from pathlib import Path
from typing import Any

from redis.exceptions import NoScriptError

from delayq.names import QueueName
from delayq.redis.address import RedisAddress, close_client, explain, make_client
from delayq.redis.keys import keys_of

Entry = tuple[int, int]  # a score and an id

_CALL_SECONDS = 0.5
_FIRST_CALL_SECONDS = 2.5  # It may have to ask Sentinels or a Cluster, and shake hands.
_BLOCK_SECONDS = 2
_CHUNK = 1000


def _script(name: str) -> tuple[bytes, str]:
    source = (Path(__file__).parent / "lua" / f"{name}.lua").read_bytes()
    return source, sha1(source, usedforsecurity=False).hexdigest()


_OFFER = _script("offer")
_TAKE_DUE = _script("take_due")


def _pairs(entries: Sequence[Entry]) -> list[bytes]:
    """Ids are padded, since Redis orders equal scores by their members' bytes."""
    return b" ".join([b"%d %019d" % entry for entry in entries]).split()


class Index:
    def __init__(self, address: RedisAddress, name: QueueName, identity: str) -> None:
        self._client = make_client(address, socket_timeout=_BLOCK_SECONDS + _FIRST_CALL_SECONDS)
        self._keys = keys_of(name, identity)

    async def close(self) -> None:
        await close_client(self._client)

    async def probe(self) -> None:
        """A write, so that a Redis that is full or read-only does not pass."""
        await self._evaluate(_OFFER, self._keys, [0, 0, 1], _FIRST_CALL_SECONDS)

    async def offer(self, ready: Sequence[Entry], delayed: Sequence[Entry], gone: Sequence[int], *, wake: bool) -> None:
        for start in range(0, max(len(ready), len(delayed), len(gone)), _CHUNK):
            part = slice(start, start + _CHUNK)
            arguments = [len(ready[part]), len(delayed[part]), int(wake), *_pairs(ready[part]), *_pairs(delayed[part])]
            await self._evaluate(_OFFER, self._keys, arguments + [b"%019d" % gone_id for gone_id in gone[part]])

    async def take_due(self, now: int, count: int) -> tuple[list[int], int | None]:
        ids, following = await self._evaluate(_TAKE_DUE, [self._keys.delayed], [now, count])
        return list(map(int, ids)), None if following is None else int(float(following))

    async def pop(self, count: int) -> list[Entry]:
        popped = await self._command(_CALL_SECONDS, "ZPOPMIN", self._keys.ready, count)
        if popped and isinstance(popped[0], bytes):
            popped = zip(popped[::2], popped[1::2], strict=True)
        return [(int(float(score)), int(member)) for member, score in popped]

    async def wait_for_ready(self) -> Entry | None:
        """Block for a moment on `ready`, and pop one id."""
        popped = await self._block_on(self._keys.ready)
        return (int(popped[2]), int(popped[1])) if popped else None

    async def wait_for_wake(self) -> bool:
        return bool(await self._block_on(self._keys.wake))

    async def _block_on(self, key: str) -> Any:
        return await self._command(_BLOCK_SECONDS + 3 * _CALL_SECONDS, "BZPOPMIN", key, _BLOCK_SECONDS)

    async def _evaluate(
        self, script: tuple[bytes, str], keys: Sequence[str], arguments: list[Any], seconds: float = _CALL_SECONDS
    ) -> Any:
        source, digest = script
        try:
            return await self._command(seconds, "EVALSHA", digest, len(keys), *keys, *arguments)
        except NoScriptError:
            return await self._command(seconds, "EVAL", source, len(keys), *keys, *arguments)

    async def _command(self, seconds: float, *command: Any) -> Any:
        try:
            async with asyncio.timeout(seconds):
                return await self._client.execute_command(*command)
        except NoScriptError:
            raise
        except Exception as error:  # The Cluster client's errors share no base class with the others.
            raise explain(error) from None
