"""Opens a port, and on closing it gives the requests in hand a moment to end."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

from delayq.errors import InvalidError
from delayq_sidecar.http.connection import Connection, Handler

_LAST_REQUEST_SECONDS = 2


@contextlib.asynccontextmanager
async def listening(handler: Handler, host: str, port: int, flag: str) -> AsyncIterator[None]:
    connections: set[Connection] = set()
    try:
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(handler, connections), None if host == "*" else host, port, backlog=1024
        )
    except OSError as error:
        raise InvalidError(flag, f"cannot listen on port {port}: {error.strerror}; choose another") from None
    for listener in server.sockets:  # Connections inherit it, so those of a peer that vanished are closed in the end.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    try:
        yield
    finally:
        server.close()
        for connection in list(connections):
            connection.finish()
        if tasks := [connection.task for connection in connections]:
            for task in (await asyncio.wait(tasks, timeout=_LAST_REQUEST_SECONDS))[1]:
                task.cancel()
            await asyncio.wait(tasks)
