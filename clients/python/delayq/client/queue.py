"""One queue's calls. Each is written once, as a coroutine of `AsyncQueue`, which blocking.py also runs."""

import os
import random
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from datetime import datetime, timedelta
from functools import partial
from types import EllipsisType
from typing import Any, Literal, TypeVar, Unpack, cast
from urllib.parse import quote
from weakref import WeakSet

from delayq.client import transactions
from delayq.client.arguments import (
    BYTES,
    Text,
    attribute_texts,
    body_fields,
    content,
    duration,
    flag,
    instant,
    json_value,
    number,
    seconds,
    text,
    trace,
    unsendable,
)
from delayq.client.groups import Group, Rate, rate_document
from delayq.client.history import Ending, HistoryEntry, Outcome
from delayq.client.paths import group_path, message_path, schedule_path, tag_path
from delayq.client.schedules import Overlap, Schedule, ScheduleChanges, schedule_document
from delayq.client.topics import Subscribers
from delayq.client.transactions import Connection
from delayq.client.transport import (
    DEFAULT_URL,
    JSON_HEADERS,
    Answer,
    ApiError,
    Parts,
    StaleError,
    Transport,
    UnreachableError,
    segment,
    to_json,
    without_none,
)
from delayq.client.values import (
    Delivery,
    Errors,
    Finding,
    Message,
    NewMessage,
    OnConflict,
    Redriven,
    Sent,
    State,
    Status,
    Tag,
    options,
)
from delayq.errors import InvalidError

NO_SUCH_MESSAGE = "urn:delayq:problem:not-found"
_QUEUES = "/v1/queues"
_OVERLOADED = "urn:delayq:problem:overloaded"
_MOST_BATCH = 1000
_BACKOFF_SECONDS = (0.25, 0.5, 1, 2, 4, 8)  # Together they outlast the restart of a sidecar.

_D = TypeVar("_D", bound=Delivery)
_Ids = Iterable[str | int]
_WITHOUT_URL: "WeakSet[AsyncQueue]" = WeakSet()


class AsyncQueue:
    """A client of one queue for asyncio, which tasks and loops may share. A cancelled call closes its connection.

    `url` defaults to $DELAYQ_URL, and `token`, for a gateway, to $DELAYQ_GATEWAY_TOKEN. Calls in a transaction need
    the namespace, and ask the API for it once, unless `name` is `namespace/name`.
    """

    _may_await = True

    def __init__(
        self, name: str, url: str | None = None, *, timeout: timedelta = timedelta(seconds=30), token: str | None = None
    ) -> None:
        self.name = name
        given = text("url", url)
        if (printed := text("name", name)) is None:
            raise unsendable("name", "must be the name of a queue, not None")
        self._namespace, _, self._bare_name = printed.rpartition("/")
        self._prefix, self._timeout = f"/{segment(self._bare_name)}", seconds("timeout", timeout)
        self._api = Transport(given or os.environ.get("DELAYQ_URL") or DEFAULT_URL, _QUEUES, self._timeout, token)
        if not given:
            _WITHOUT_URL.add(self)

    async def _request(self, method: str, path: str = "", *, wait: float = 0, **parts: Unpack[Parts]) -> Answer:
        return await self._exchange(method, self._prefix + path, wait, parts)

    async def _exchange(self, method: str, path: str, wait: float, parts: Parts) -> Answer:
        return await self._api.request_async(method, path, wait=wait, **parts)

    def _stream(self, path: str, **parts: Unpack[Parts]) -> AsyncGenerator[bytes, None]:
        return self._api.stream_async(path, **parts)

    async def _sleep(self, seconds: float) -> None:
        import asyncio  # A blocking program need not load it.

        await asyncio.sleep(seconds)

    async def _sql(self, connection: Connection, function: str, *calls: Mapping[str, object]) -> list[str]:
        if not self._namespace:
            self._namespace = await self._find_namespace()
        named = [{"queue": f"{self._namespace}/{self._bare_name}", **arguments} for arguments in calls]
        return await transactions.call(connection, function, named, may_await=self._may_await)

    async def _find_namespace(self) -> str:
        fix = f'to use a transaction without the API, name the queue as "NAMESPACE/{self._bare_name}"'
        try:
            queues = (await self._exchange("GET", "", 0, {})).json()["queues"]
        except UnreachableError as error:
            raise UnreachableError(f"{error}; {fix}") from error
        for queue in queues:
            if queue["name"] == self._bare_name:
                return str(queue["namespace"])
        raise InvalidError("name", f"the API at {self._api.origin} has no such queue; {fix}")

    async def _enqueue(self, path: str, repeatable: bool, **parts: Unpack[Parts]) -> Answer:
        """Post a send. A `repeatable` one is posted again while nobody knows whether it was stored."""
        doubt: Exception | None = None
        for backoff in (0, *_BACKOFF_SECONDS) if repeatable else (0,):
            if doubt:
                await self._sleep(backoff * random.uniform(0.75, 1))
            try:
                return await self._request("POST", path, **parts)
            except UnreachableError as error:
                doubt = error
            except ApiError as error:
                if error.status >= 500:
                    doubt = error
                elif not (doubt and error.type == _OVERLOADED):  # That says nothing about the earlier try.
                    raise
        raise cast("Exception", doubt)

    async def _enqueue_in(self, connection: Connection, entries: list[dict[str, object]]) -> list[Sent]:
        calls = [{re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in each.items()} for each in entries]
        return [Sent(id, None, None) for id in await self._sql(connection, "enqueue", *calls)]

    async def send(
        self,
        body: object,
        *,
        delay: timedelta | None = None,
        at: datetime | None = None,
        priority: int | None = None,
        ttl: timedelta | None = None,
        key: Text | None = None,
        on_conflict: OnConflict | None = None,
        group: Text | None = None,
        attributes: Mapping[str, Text | None] | None = None,
        content_type: str | None = None,
        traceparent: str | None = None,
        max_delay: timedelta | None = None,
        idempotency_key: Text | None = None,
        type: str | None = None,
        tag: Text | None = None,
        after: Text | None = None,
        spread: timedelta | None = None,
        connection: Connection = None,
    ) -> Sent:
        """Enqueue one message; see `NewMessage`. Once this returns, Postgres has committed it.

        With an `idempotency_key`, and only then, a send whose outcome is unknown is retried. With the app's own
        `connection` or session, the send is a part of its transaction instead.
        """
        message = NewMessage(
            body,
            delay=delay,
            at=at,
            priority=priority,
            ttl=ttl,
            key=key,
            on_conflict=on_conflict,
            group=group,
            attributes=attributes,
            content_type=content_type,
            traceparent=traceparent,
            max_delay=max_delay,
            idempotency_key=idempotency_key,
            type=type,
            tag=tag,
            after=after,
            spread=spread,
        )
        if connection is not None:
            return (await self._enqueue_in(connection, [_entry(message)]))[0]
        data, content_type = content(body, content_type)
        headers = message_headers(content_type, attribute_texts(attributes), trace(traceparent))
        repeatable = idempotency_key is not None
        answer = await self._enqueue("/messages", repeatable, query=options(message), body=data, headers=headers)
        return Sent.from_json(answer.json())

    async def send_batch(
        self, messages: Iterable[NewMessage], *, idempotency_key: Text | None = None, connection: Connection = None
    ) -> list[Sent]:
        """Enqueue up to 1,000 messages, all or none. It is retried if it, or each message, has an `idempotency_key`.

        With a `connection` it is a part of that transaction instead.
        """
        if not hasattr(messages, "__iter__") and not hasattr(messages, "__getitem__"):
            raise unsendable("messages", f"must be a list of NewMessage, not {type(messages).__name__}")
        entries = [_batch_entry(index, message) for index, message in enumerate(messages)]
        if not entries:
            return []
        key = text("idempotency_key", idempotency_key)
        if connection is not None:
            if key is not None:
                raise InvalidError("idempotency_key", "cannot be given with a connection; give each message its own")
            if len(entries) > _MOST_BATCH:
                raise InvalidError("messages", f"must be at most {_MOST_BATCH:,}")
            return await self._enqueue_in(connection, entries)
        repeatable = key is not None or all("idempotencyKey" in entry for entry in entries)
        answer = await self._enqueue("/batch", repeatable, document={"messages": entries, "idempotencyKey": key})
        return [Sent.from_json(sent) for sent in answer.json()["messages"]]

    async def receive(
        self, max: int = 1, *, wait: timedelta = timedelta(seconds=20), visibility_timeout: timedelta | None = None
    ) -> list[Message]:
        """Claim up to `max` messages, waiting at most `wait` for the first."""
        document = {
            "max": number("max", max),
            "wait": duration("wait", wait),
            "visibilityTimeout": duration("visibility_timeout", visibility_timeout),
        }
        answer = await self._request("POST", "/receive", document=document, wait=abs(seconds("wait", wait)))
        return [Message.from_json(message) for message in answer.json()["messages"]]

    async def ack(self, *messages: _D, result: object = None, connection: Connection = None) -> list[_D]:
        """Delete received messages. Like `nack` and `extend`, it returns those whose lease was already lost.

        With a `connection` it is a part of that transaction, and a lost lease raises `StaleError`.
        """
        encoded = None if result is None else json_value("result", result)
        if connection is None:
            return await self._settle("/ack", messages, {"results": encoded and [result] * len(messages)})
        for receipt in _receipts(messages):
            await self._sql(connection, "ack", {"receipt": receipt, "result": encoded})
        return []

    async def continue_(
        self,
        message: Delivery,
        body: object = ...,
        *,
        delay: timedelta | None = None,
        at: datetime | None = None,
        type: str | None = None,
        content_type: str | None = None,
    ) -> bool:
        """Ack a received message, and send its next step in the same commit. Return False if its lease was lost."""
        step = {"delay": duration("delay", delay), "at": instant("at", at), "type": text("type", type)}
        kept = {} if body is ... else body_fields(body, content_type)
        return not await self._settle("/continue", (message,), {**step, **kept})

    async def report(self, message: Delivery, progress: object = ...) -> bool:
        """Store a running message's progress, if any is given, and say whether it has been cancelled.

        It raises `StaleError` once the attempt is over.
        """
        document: dict[str, object] = {"receipt": _receipts((message,))[0]}
        body = json_value("progress", document if progress is ... else document | {"progress": progress})
        try:
            return bool((await self._request("POST", "/progress", body=body, headers=JSON_HEADERS)).json()["cancelled"])
        except ApiError as error:
            if error.status == 409:
                raise StaleError(str(error), error.status, error.type) from None
            raise

    async def nack(
        self,
        *messages: Message,
        delay: timedelta | None = None,
        error: str | BaseException | None = None,
        dead: bool = False,
    ) -> list[Message]:
        """Fail the attempt of received messages, which are then retried unless they are `dead`."""
        said = str(error) if isinstance(error, BaseException) else text("error", error)
        said = said and said.encode(errors="replace").decode()  # A file's name in it must not fail the nack.
        fields = {"delay": duration("delay", delay), "error": said, "dead": flag("dead", dead)}
        return await self._settle("/nack", messages, fields)

    async def extend(self, *messages: Message, visibility_timeout: timedelta | None = None) -> list[Message]:
        """Renew the leases of received messages."""
        timeout = duration("visibility_timeout", visibility_timeout)
        return await self._settle("/extend", messages, {"visibilityTimeout": timeout})

    async def _settle(self, path: str, messages: tuple[_D, ...], fields: Mapping[str, object]) -> list[_D]:
        if not (receipts := _receipts(messages)):
            return []
        answer = await self._request("POST", path, document={"receipts": receipts, **fields})
        stale = set(answer.json()["stale"])
        return [message for message in messages if message.receipt in stale]

    async def get(self, id: str | int | None = None, *, key: Text | None = None) -> Message | None:
        """Return the message, or None when it is gone."""
        answer = await self._on_message("GET", message_path(id, key))
        return Message.from_json(answer.json()) if answer else None

    async def reschedule(
        self,
        id: str | int | None = None,
        *,
        key: Text | None = None,
        delay: timedelta | None = None,
        at: datetime | None = None,
        priority: int | None = None,
        if_state: State | None = None,
    ) -> Message | None:
        """Change and return the message, or None when it is gone. One in flight raises `ApiError` with status 409."""
        changes = {"delay": duration("delay", delay), "at": instant("at", at), "priority": number("priority", priority)}
        answer = await self._on_message("PATCH", message_path(id, key), if_state, changes)
        return Message.from_json(answer.json()) if answer else None

    async def run(
        self, id: str | int | None = None, *, key: Text | None = None, if_state: State | None = None
    ) -> Message | None:
        """Make a waiting message due now; a retry stays first in its group. Return it, or None when it is gone."""
        answer = await self._on_message("POST", message_path(id, key) + "/run", if_state)
        return Message.from_json(answer.json()) if answer else None

    async def cancel(
        self,
        id: str | int | None = None,
        *,
        key: Text | None = None,
        if_state: State | None = None,
        interrupt: bool = False,
        connection: Connection = None,
    ) -> Literal["cancelled", "inFlight", "gone"]:
        """Cancel the message. After `inFlight` its attempt is never retried, and finishes unless you `interrupt` it.

        With a `connection` it is a part of that transaction, and says `cancelled` for a running message too.
        """
        path = message_path(id, key)
        query = {"ifState": text("if_state", if_state), "interrupt": flag("interrupt", interrupt) or None}
        if connection is not None:
            if without_none(query):
                raise InvalidError("connection", "cannot be given with if_state or interrupt, which need the API")
            [found] = await self._sql(connection, "cancel", {"id": text("id", id), "key": text("key", key)})
            return "cancelled" if found == "true" else "gone"
        answer = await self._unless_gone("DELETE", path, query=query)
        if answer is None:
            return "gone"
        return "inFlight" if answer.status == 202 else "cancelled"

    async def outcome(self, id: str | int, *, wait: timedelta = timedelta(seconds=30)) -> Ending | None:
        """Wait for the message's end, in a queue that keeps history. Return None if no such message is known."""
        path, query = message_path(id, None) + "/outcome", {"wait": duration("wait", wait)}
        answer = await self._unless_gone("GET", path, query=query, wait=abs(seconds("wait", wait)))
        return Ending.from_json(answer.json()) if answer else None

    async def get_tag(self, tag: Text) -> Tag:
        """Count the messages that have this tag."""
        return Tag.from_json((await self._request("GET", tag_path(tag))).json())

    async def cancel_tag(self, tag: Text) -> int:
        """Cancel every message that has this tag, and return how many."""
        return int((await self._request("DELETE", tag_path(tag))).json()["cancelled"])

    async def _on_message(
        self, method: str, path: str, if_state: State | None = None, document: Mapping[str, object] | None = None
    ) -> Answer | None:
        return await self._unless_gone(method, path, query={"ifState": text("if_state", if_state)}, document=document)

    async def _unless_gone(self, method: str, path: str, *, wait: float = 0, **parts: Unpack[Parts]) -> Answer | None:
        try:
            return await self._request(method, path, wait=wait, **parts)
        except ApiError as error:
            if error.type != NO_SUCH_MESSAGE:  # A mistyped queue is a 404 too.
                raise
            return None

    async def messages(
        self,
        state: State | None = None,
        *,
        group: Text | None = None,
        pattern: str | None = None,
        type: str | None = None,
        tag: Text | None = None,
        key: Text | None = None,
    ) -> AsyncIterator[Message]:
        """Yield every message in this state, or with this group, tag or key, fetched a page at a time."""
        filters = {"state": state, "group": group, "pattern": pattern, "type": type, "tag": tag, "key": key}
        async for message in self._listing("/messages", "messages", **filters):
            yield Message.from_json(message)

    async def _listing(self, path: str, field: str, **filters: object) -> AsyncIterator[Any]:
        query = {name: text(name, value) for name, value in filters.items()}
        while True:
            page = (await self._request("GET", path, query=query)).json()
            for item in page[field]:
                yield item
            if not page.get("next"):
                return
            query["cursor"] = page["next"]

    async def export(self, *, state: State | None = None, group: Text | None = None) -> AsyncIterator[bytes]:
        """Yield the lines of one snapshot, each with its line end. Raise UnreachableError if it is cut short."""
        line = rest = b""
        query = {"state": text("state", state), "group": text("group", group)}
        async with aclosing(self._stream(f"{self._prefix}/export", query=query)) as pieces:
            async for piece in pieces:
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    yield line + b"\n"
        if not line.startswith(b'{"type":"end",'):
            raise UnreachableError(
                "the export was cut short, so it is incomplete; run it again. The server's log has the cause, "
                "such as a lost connection, or a reader that stalled"
            )

    async def redrive(
        self,
        *,
        ids: _Ids | None = None,
        group: Text | None = None,
        key: Text | None = None,
        schedule: Text | None = None,
        all: bool = False,
        pattern: str | None = None,
        type: str | None = None,
        tag: Text | None = None,
    ) -> Redriven:
        """Put dead messages back in the queue."""
        document = selection(ids, all, pattern, group=group, key=key, schedule=schedule, type=type, tag=tag)
        result = (await self._request("POST", "/redrive", document=document)).json()
        return Redriven(result["redriven"], [skipped["id"] for skipped in result["skipped"]])

    async def purge(
        self,
        state: State,
        *,
        ids: _Ids | None = None,
        group: Text | None = None,
        key: Text | None = None,
        schedule: Text | None = None,
        all: bool = False,
        pattern: str | None = None,
        type: str | None = None,
        tag: Text | None = None,
    ) -> int:
        """Delete messages in this state, and return how many."""
        chosen = selection(ids, all, pattern, group=group, key=key, schedule=schedule, type=type, tag=tag)
        document = {"state": text("state", state), **chosen}
        return int((await self._request("POST", "/purge", document=document)).json()["purged"])

    async def status(self) -> Status:
        return Status.from_json((await self._request("GET")).json())

    async def diagnosis(self) -> list[Finding]:
        """Say why the queue is, or is not, moving. The worst finding comes first."""
        return [Finding.from_json(each) for each in (await self._request("GET", "/diagnosis")).json()["findings"]]

    async def errors(self) -> Errors:
        """Count the dead messages by the kind of their last error, commonest first."""
        return Errors.from_json((await self._request("GET", "/errors")).json())

    async def subscribers(self) -> Subscribers:
        """Return a topic's subscribers, and the topics that this queue subscribes to."""
        return Subscribers.from_json((await self._request("GET", "/subscribers")).json())

    async def history(
        self,
        id: str | int | None = None,
        *,
        key: Text | None = None,
        group: Text | None = None,
        schedule: Text | None = None,
        outcome: Outcome | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        type: str | None = None,
        tag: Text | None = None,
    ) -> AsyncIterator[HistoryEntry]:
        """Yield what became of messages, newest first. With history off it raises `ApiError` with status 409."""
        span = {"since": instant("since", since), "until": instant("until", until)}
        filters = {"id": id, "key": key, "group": group, "schedule": schedule, "outcome": outcome}
        async for entry in self._listing("/history", "messages", type=type, tag=tag, **filters, **span):
            yield HistoryEntry.from_json(entry)

    async def replay(self, ids: _Ids, *, idempotency_key: Text | None = None, again: bool = False) -> list[Sent]:
        """Send finished messages as new ones, all or none. One that was replayed is a duplicate, unless `again`."""
        key = text("idempotency_key", idempotency_key)
        document = {"ids": _id_texts(ids), "idempotencyKey": key, "again": flag("again", again) or None}
        answer = await self._enqueue("/replay", idempotency_key is not None, document=document)
        return [Sent.from_json(sent) for sent in answer.json()["messages"]]

    async def erase_history(
        self,
        *,
        ids: _Ids | None = None,
        key: Text | None = None,
        group: Text | None = None,
        schedule: Text | None = None,
        type: str | None = None,
        tag: Text | None = None,
    ) -> int:
        """Erase entries of the history, and return how many. Messages in the queue stay."""
        document = {
            "ids": _id_texts(ids),
            "key": text("key", key),
            "group": text("group", group),
            "schedule": text("schedule", schedule),
            "type": text("type", type),
            "tag": text("tag", tag),
        }
        return int((await self._request("POST", "/history/purge", document=document)).json()["purged"])

    async def put_schedule(
        self,
        name: Text,
        body: object = ...,
        *,
        cron: str | None = None,
        time_zone: str | None = None,
        every: timedelta | None = None,
        start_at: datetime | None = None,
        end_at: datetime | None = None,
        jitter: timedelta | None = None,
        suspend: bool = False,
        overlap: Overlap | None = None,
        priority: int | None = None,
        ttl: timedelta | None = None,
        group: Text | None = None,
        attributes: Mapping[str, Text | None] | None = None,
        content_type: str | None = None,
        rrule: str | None = None,
        type: str | None = None,
        tag: Text | None = None,
        after: Text | None = None,
        max_delay: timedelta | None = None,
        spread: timedelta | None = None,
    ) -> Schedule:
        """Create a schedule, or replace all of it. The same call again changes nothing. The default body is {}."""
        document = schedule_document(
            {
                "body": {} if body is ... else body,
                "cron": cron,
                "rrule": rrule,
                "time_zone": time_zone,
                "every": every,
                "start_at": start_at,
                "end_at": end_at,
                "jitter": jitter,
                "suspend": suspend,
                "overlap": overlap,
                "priority": priority,
                "ttl": ttl,
                "group": group,
                "attributes": attributes,
                "content_type": content_type,
                "type": type,
                "tag": tag,
                "after": after,
                "max_delay": max_delay,
                "spread": spread,
            }
        )
        return Schedule.from_json((await self._request("PUT", schedule_path(name), document=document)).json())

    async def update_schedule(self, name: Text, **changes: Unpack[ScheduleChanges]) -> Schedule | None:
        """Change some of the fields of `put_schedule`; None clears one. Return None if there is no such schedule."""
        body = to_json(schedule_document(changes))
        answer = await self._unless_gone("PATCH", schedule_path(name), body=body, headers=JSON_HEADERS)
        return Schedule.from_json(answer.json()) if answer else None

    async def get_schedule(self, name: Text) -> Schedule | None:
        """Return the schedule, or None if there is none."""
        answer = await self._unless_gone("GET", schedule_path(name))
        return Schedule.from_json(answer.json()) if answer else None

    async def delete_schedule(self, name: Text) -> bool:
        """Delete the schedule and cancel its ticks that have not started. Return whether there was one."""
        return await self._unless_gone("DELETE", schedule_path(name)) is not None

    async def run_schedule(self, name: Text) -> Sent:
        """Make one message of the schedule now. The next tick stays."""
        return Sent.from_json((await self._request("POST", schedule_path(name) + "/run")).json())

    async def schedules(self, prefix: Text | None = None) -> AsyncIterator[Schedule]:
        """Yield the schedules by name, the resource's included."""
        async for schedule in self._listing("/schedules", "schedules", prefix=prefix):
            yield Schedule.from_json(schedule)

    async def groups(self, limit: int = 100, *, sort: Literal["wait", "size"] | None = None) -> list[Group]:
        """Return the first groups that have due messages or settings: by default, those that have waited longest."""
        query = {"limit": number("limit", limit), "sort": text("sort", sort)}
        answer = await self._request("GET", "/groups", query=query)
        return [Group.from_json(group) for group in answer.json()["groups"]]

    async def get_group(self, name: Text) -> Group:
        return Group.from_json((await self._request("GET", group_path(name))).json())

    async def set_group(
        self,
        name: Text,
        *,
        paused: bool | EllipsisType | None = ...,
        concurrency: int | EllipsisType | None = ...,
        rate: Rate | EllipsisType | None = ...,
    ) -> Group:
        """Change one group. What is left out stays, and None restores the queue's setting."""
        given: dict[str, Any] = {"paused": paused, "concurrency": concurrency, "rate": rate}
        readers: dict[str, Callable[[str, Any], object]] = {
            "paused": flag,
            "concurrency": number,
            "rate": rate_document,
        }
        changes = {field: readers[field](field, value) for field, value in given.items() if value is not ...}
        answer = await self._request("PATCH", group_path(name), body=to_json(changes), headers=JSON_HEADERS)
        return Group.from_json(answer.json())

    async def pause(self) -> None:
        """Stop all deliveries until `resume`. The resource is left alone."""
        await self._request("POST", "/pause")

    async def resume(self) -> bool:
        """End a `pause`. Return False if `spec.paused` still holds the queue."""
        return not (await self._request("POST", "/resume")).json()["paused"]


@contextmanager
def redirected(url: str) -> Iterator[None]:
    """Send the calls of every existing queue that was given no URL to this one, as the pytest fixtures need."""
    before = {queue: queue._api for queue in _WITHOUT_URL}
    for queue in before:
        queue._api = Transport(url, _QUEUES, queue._timeout, token="")
    try:
        yield
    finally:
        for queue, api in before.items():
            queue._api = api


def selection(ids: _Ids | None, all: bool, pattern: str | None, **labels: Text | None) -> dict[str, object]:
    """Choose messages for a redrive or a purge. A pattern narrows the ids or the label, or else the whole queue."""
    given = without_none({"ids": _id_texts(ids), **{name: text(name, value) for name, value in labels.items()}})
    everything = flag("all", all) or (pattern is not None and not given)
    return {
        **given,
        "all": everything or None,
        "pattern": text("pattern", pattern),
    }


def _receipts(messages: tuple[Delivery, ...]) -> list[str | None]:
    receipts = [getattr(message, "receipt", None) for message in messages]
    if None in receipts:
        problem = "must come from receive() or a push, which give each a receipt; pass a list of them as *messages"
        raise unsendable("messages", problem, AttributeError)
    return receipts


def _id_texts(ids: _Ids | None) -> object:
    lone = isinstance(ids, (str, *BYTES))  # The API refuses it, and "12" must not become the ids 1 and 2.
    return [text("ids", id) for id in ids] if isinstance(ids, Iterable) and not lone else text("ids", ids)


def message_headers(content_type: str, attributes: Mapping[str, str], traceparent: str | None) -> dict[str, str]:
    if not (content_type.isascii() and content_type.isprintable()):
        raise InvalidError("Content-Type", "must be printable ASCII")
    escape = partial(quote, safe="", errors="surrogatepass")  # What is not valid, the API refuses by name.
    headers = {f"Delayq-Attr-{escape(name)}": escape(value) for name, value in attributes.items()}
    return headers | {"Content-Type": content_type} | ({"traceparent": traceparent} if traceparent else {})


def _entry(message: NewMessage) -> dict[str, object]:
    entry = {
        **body_fields(message.body, message.content_type),
        "attributes": attribute_texts(message.attributes) or None,
        "traceparent": trace(message.traceparent),
    }
    return without_none(entry | options(message))


def _batch_entry(index: int, message: NewMessage) -> dict[str, object]:
    if not isinstance(message, NewMessage):
        raise unsendable(f"messages[{index}]", f"must be a NewMessage, not {type(message).__name__}", AttributeError)
    try:
        return _entry(message)
    except InvalidError as error:
        error.args = (f"messages[{index}].{error}",)
        raise
