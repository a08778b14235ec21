"""Runs a command that lasts until it is stopped, with its logs, its event loop and its signals."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop

from delayq.pod.names import IMAGE_VARIABLE
from delayq.runtime.build import publish_build
from delayq.runtime.descriptors import raise_descriptor_limit
from delayq.runtime.logs import setup_logging
from delayq.runtime.signals import stop_on_signals


def run(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main` with an event that the first SIGTERM or SIGINT sets. A second one ends the process at once."""
    setup_logging()
    raise_descriptor_limit()
    publish_build(os.environ.get(IMAGE_VARIABLE, ""))

    async def supervised() -> None:
        asyncio.get_running_loop().set_exception_handler(_log_unless_lookup)
        stop = asyncio.Event()
        stop_on_signals(stop)
        await main(stop)

    uvloop.run(supervised())


def _log_unless_lookup(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop reports a name lookup that fails after its caller has given up. The caller has logged the outage."""
    if isinstance(context.get("future"), asyncio.Task) or not isinstance(context.get("exception"), socket.gaierror):
        loop.default_exception_handler(context)
