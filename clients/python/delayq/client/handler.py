"""One object that takes pushes for any web framework: it checks the token, routes by type, and answers."""

import inspect
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import fields
from functools import cache, partial
from typing import Any, TypeVar

from delayq.client.arguments import text
from delayq.client.blocking import Queue
from delayq.client.deliveries import DeliveryError, Headers, TokenError, parse_batch, parse_delivery, trusted
from delayq.client.jobs import AsyncJob, Job
from delayq.client.queue import AsyncQueue
from delayq.client.replies import Reply, Verdict, batch_reply, failure, log, refusal, single_reply, verdict_of
from delayq.client.transport import StaleError
from delayq.client.values import Delivery
from delayq.errors import InvalidError

_Function = Callable[[Job], object] | Callable[[AsyncJob], Awaitable[object]]
_F = TypeVar("_F", bound=_Function)
_Event = MutableMapping[str, Any]
_Around = Callable[[], AbstractContextManager[object]]


class Handler:
    """Runs a function for each pushed message. It is an ASGI app, and has a view for Django.

    `token` defaults to $DELAYQ_TOKEN. `url` is for the jobs' own calls, and defaults to $DELAYQ_URL.
    """

    def __init__(self, *, token: str | None = None, url: str | None = None) -> None:
        self._token = token
        self._functions: dict[str | None, Callable[[Any], Any]] = {}
        self._queue = cache(partial(Queue, url=url))
        self._async_queue = cache(partial(AsyncQueue, url=url))

    def on(self, type: str) -> Callable[[_F], _F]:
        """Give this type to the decorated function. `"*"` stands for every other type, and for none."""
        if not isinstance(type, str):
            raise InvalidError("type", 'must be a string, as in @handler.on("report") or @handler.on("*")')

        def register(function: _F) -> _F:
            if self._functions.setdefault(text("type", type), function) is not function:
                raise InvalidError("type", f"{type!r} has a function already")
            return function

        return register

    def handle(self, headers: Headers, body: bytes) -> Reply:
        """Take a request from any framework that blocks."""
        return self._handle(headers, body, nullcontext)

    def _handle(self, headers: Headers, body: bytes, around: _Around) -> Reply:
        try:
            push = _Push(headers, body, self._token)
        except DeliveryError as error:
            return _refused(error)
        return push.reply([self._run(push.queue, delivery, around) for delivery in push.deliveries])

    async def handle_async(self, headers: Headers, body: bytes) -> Reply:
        """Take a request from any framework for asyncio. Plain functions run in a thread."""
        try:
            push = _Push(headers, body, self._token)
        except DeliveryError as error:
            return _refused(error)
        return push.reply([await self._run_async(push.queue, delivery) for delivery in push.deliveries])

    def _function(self, delivery: Delivery) -> Callable[[Any], Any] | None:
        return self._functions.get(delivery.type) or self._functions.get("*")

    def _run(self, queue: str, delivery: Delivery, around: _Around = nullcontext) -> Verdict:
        if (function := self._function(delivery)) is None:  # It is retried, since a newer pod may know the type.
            return failure(f"the app has no function for the type {delivery.type or '*'}")
        if _is_async(function):
            import asyncio  # A blocking program need not load it.

            return asyncio.run(self._run_async(queue, delivery))
        try:
            with around():
                return verdict_of(function(Job(queue=self._queue(queue), **_fields(delivery))))
        except Exception as error:
            return _failed(delivery, error)

    async def _run_async(self, queue: str, delivery: Delivery) -> Verdict:
        import asyncio

        function = self._function(delivery)
        if function is None or not _is_async(function):
            return await asyncio.to_thread(self._run, queue, delivery)
        try:
            return verdict_of(await function(AsyncJob(queue=self._async_queue(queue), **_fields(delivery))))
        except Exception as error:
            return _failed(delivery, error)

    async def __call__(
        self, scope: _Event, receive: Callable[[], Awaitable[_Event]], send: Callable[[_Event], Awaitable[None]]
    ) -> None:
        """Serve ASGI. When the sidecar closes the request, as an interruption does, the function is cancelled."""
        if scope["type"] != "http":
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            trusted(headers, self._token)  # A stranger's body is not worth reading.
        except TokenError as error:
            reply: Reply | None = _refused(error)
        else:
            reply = await self._until_closed(headers, receive)
        if reply:
            named = [(name.lower().encode(), value.encode()) for name, value in reply.headers.items()]
            await send({"type": "http.response.start", "status": reply.status, "headers": named})
            await send({"type": "http.response.body", "body": reply.body})

    async def _until_closed(self, headers: Headers, receive: Callable[[], Awaitable[_Event]]) -> Reply | None:
        import asyncio

        body = bytearray()
        while (event := await receive())["type"] == "http.request":
            body += event.get("body", b"")
            if not event.get("more_body"):
                break
        else:
            return None

        async def disconnection() -> None:
            if (await receive())["type"] != "http.disconnect":  # A middleware repeats the body, and so hides the end.
                await asyncio.Event().wait()

        work = asyncio.ensure_future(self.handle_async(headers, bytes(body)))
        closed = asyncio.ensure_future(disconnection())
        try:
            await asyncio.wait((work, closed), return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            closed.cancel()
            await asyncio.wait((work, closed))
        return None if work.cancelled() else work.result()

    def django_view(self) -> Callable[[Any], Any]:
        """Return a view that needs no CSRF token or login. Under ATOMIC_REQUESTS each job is one transaction."""
        from django.db import connections, transaction
        from django.http import HttpResponse

        atomic = [alias for alias in connections if connections.settings[alias]["ATOMIC_REQUESTS"]]

        def transactions() -> ExitStack:
            with ExitStack() as stack:
                for alias in atomic:
                    stack.enter_context(transaction.atomic(alias))
                return stack.pop_all()

        def view(request: Any) -> Any:
            body, status, headers = self._handle(request.headers, request.body, transactions)
            return HttpResponse(body, status=status, headers=headers)

        vars(view).update(csrf_exempt=True, login_required=False)
        for alias in atomic:  # The view answers a job's failure, so the request's own transaction would commit it.
            view = transaction.non_atomic_requests(alias)(view)
        return view


class _Push:
    """One request of the sidecar, with a single message or a batch."""

    def __init__(self, headers: Headers, body: bytes, token: str | None) -> None:
        named = trusted(headers, token)
        self._single = "ce-id" in named
        if self._single:
            self.deliveries = [parse_delivery(named, body, token=token)]
        else:
            self.deliveries = parse_batch(named, body, token=token)
        # The source has the full name, which saves an ack in a transaction from asking for it.
        self.queue = "/".join(named.get("ce-source", "").split("/")[2:4]) or named.get("delayq-queue", "")

    def reply(self, verdicts: list[Verdict]) -> Reply:
        if self._single:
            return single_reply(verdicts[0])
        return batch_reply({each.id: verdict for each, verdict in zip(self.deliveries, verdicts, strict=True)})


def _is_async(function: Callable[[Any], Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _fields(delivery: Delivery) -> dict[str, Any]:
    return {field.name: getattr(delivery, field.name) for field in fields(Delivery)}


def _refused(error: DeliveryError) -> Reply:
    return refusal(403 if isinstance(error, TokenError) else 400, error)


def _failed(delivery: Delivery, error: Exception) -> Verdict:
    if not isinstance(error, StaleError):  # An attempt that was ended from outside is no fault of the app.
        log.error("message %s failed on attempt %s", delivery.id, delivery.attempt, exc_info=error)
    return failure(f"{type(error).__name__}: {error}")
