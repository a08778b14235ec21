"""What a `Handler` gives to the app's functions, and what those may return."""

from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta

from delayq.client.blocking import Queue
from delayq.client.queue import AsyncQueue
from delayq.client.transactions import Connection
from delayq.client.values import Delivery
from delayq.errors import InvalidError


@dataclass(frozen=True, kw_only=True)
class Job(Delivery):
    """A delivery to a plain function. `progress` is what an earlier attempt reported last."""

    queue: Queue = field(repr=False)

    def report(self, progress: object = ...) -> bool:
        """Store the progress, if any is given, and say whether the job has been cancelled.

        It raises `StaleError` once the attempt is over, as after an interruption. Let that end the function.
        """
        return self.queue.report(self, progress)

    def ack(self, connection: Connection, result: object = None) -> None:
        """Ack in the connection's transaction, so that its writes happen exactly once."""
        self.queue.ack(self, connection=_given(connection), result=result)


@dataclass(frozen=True, kw_only=True)
class AsyncJob(Delivery):
    """A delivery to an `async def` function, with the calls of `Job` as coroutines."""

    queue: AsyncQueue = field(repr=False)

    async def report(self, progress: object = ...) -> bool:
        return await self.queue.report(self, progress)

    async def ack(self, connection: Connection, result: object = None) -> None:
        await self.queue.ack(self, connection=_given(connection), result=result)


def _given(connection: Connection) -> Connection:
    if connection is None:  # The ack would go through the API, and outlive a rollback.
        raise InvalidError("connection", "must be the connection or session that holds your transaction, not None")
    return connection


@dataclass(frozen=True)
class RetryLater:
    """Deliver it again after this long, at most the queue's `maxBackoff`. No attempt is used."""

    delay: timedelta


@dataclass(frozen=True)
class Dead:
    """Make it a dead letter now, with this as its last error."""

    error: str


@dataclass(frozen=True)
class Continue:
    """Ack it, and send its next step in the same commit. What is left out stays as it is."""

    body: object = ...
    _: KW_ONLY
    delay: timedelta | None = None
    type: str | None = None
    content_type: str | None = None
