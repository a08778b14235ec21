"""`Queue`, which runs the coroutines of `AsyncQueue` over a transport that blocks.

They then never suspend, so they need no event loop.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import closing, suppress
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, cast

from delayq.client.queue import AsyncQueue
from delayq.client.transport import Answer, Parts

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _BlockingCalls(AsyncQueue):
    _may_await = False

    async def _exchange(self, method: str, path: str, wait: float, parts: Parts) -> Answer:
        return self._api.request(method, path, wait=wait, **parts)

    async def _stream(self, path: str, **parts: Unpack[Parts]) -> AsyncGenerator[bytes, None]:
        with closing(self._api.stream(path, **parts)) as pieces:
            for piece in pieces:
                yield piece

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def _result(call: Awaitable[_T]) -> _T:
    try:
        next(call.__await__())
    except StopIteration as end:
        return cast("_T", end.value)
    raise AssertionError("a call awaited something other than its request")


def _blocking(
    call: Callable[Concatenate[AsyncQueue, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["Queue", _P], _T]:
    @wraps(call, assigned=("__name__", "__doc__", "__annotations__"))
    def method(self: "Queue", /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        return _result(call(self._calls, *arguments, **keywords))

    method.__qualname__ = f"Queue.{call.__name__}"
    return method


def _blocking_iterator(
    call: Callable[Concatenate[AsyncQueue, _P], AsyncIterator[_T]],
) -> Callable[Concatenate["Queue", _P], Iterator[_T]]:
    @wraps(call, assigned=("__name__", "__doc__"))
    def method(self: "Queue", /, *arguments: _P.args, **keywords: _P.kwargs) -> Iterator[_T]:
        items = call(self._calls, *arguments, **keywords)
        with suppress(StopAsyncIteration):
            while True:
                yield _result(anext(items))

    method.__qualname__ = f"Queue.{call.__name__}"
    return method


class Queue:
    """A client of one queue, which threads may share. It takes the arguments of `AsyncQueue`."""

    def __init__(
        self, name: str, url: str | None = None, *, timeout: timedelta = timedelta(seconds=30), token: str | None = None
    ) -> None:
        self.name = name
        self._calls = _BlockingCalls(name, url, timeout=timeout, token=token)

    send = _blocking(AsyncQueue.send)
    send_batch = _blocking(AsyncQueue.send_batch)
    receive = _blocking(AsyncQueue.receive)
    ack = _blocking(AsyncQueue.ack)
    nack = _blocking(AsyncQueue.nack)
    continue_ = _blocking(AsyncQueue.continue_)
    report = _blocking(AsyncQueue.report)
    extend = _blocking(AsyncQueue.extend)
    get = _blocking(AsyncQueue.get)
    reschedule = _blocking(AsyncQueue.reschedule)
    run = _blocking(AsyncQueue.run)
    cancel = _blocking(AsyncQueue.cancel)
    outcome = _blocking(AsyncQueue.outcome)
    get_tag = _blocking(AsyncQueue.get_tag)
    cancel_tag = _blocking(AsyncQueue.cancel_tag)
    redrive = _blocking(AsyncQueue.redrive)
    purge = _blocking(AsyncQueue.purge)
    status = _blocking(AsyncQueue.status)
    diagnosis = _blocking(AsyncQueue.diagnosis)
    errors = _blocking(AsyncQueue.errors)
    subscribers = _blocking(AsyncQueue.subscribers)
    replay = _blocking(AsyncQueue.replay)
    erase_history = _blocking(AsyncQueue.erase_history)
    put_schedule = _blocking(AsyncQueue.put_schedule)
    update_schedule = _blocking(AsyncQueue.update_schedule)
    get_schedule = _blocking(AsyncQueue.get_schedule)
    delete_schedule = _blocking(AsyncQueue.delete_schedule)
    run_schedule = _blocking(AsyncQueue.run_schedule)
    groups = _blocking(AsyncQueue.groups)
    get_group = _blocking(AsyncQueue.get_group)
    set_group = _blocking(AsyncQueue.set_group)
    pause = _blocking(AsyncQueue.pause)
    resume = _blocking(AsyncQueue.resume)
    messages = _blocking_iterator(AsyncQueue.messages)
    export = _blocking_iterator(AsyncQueue.export)
    history = _blocking_iterator(AsyncQueue.history)
    schedules = _blocking_iterator(AsyncQueue.schedules)
