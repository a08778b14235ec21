"""Typed calls of the SQL functions that change something. The guarantees are stated beside the SQL, in sql/.

`patience` is how many milliseconds a call waits for a locked row before it raises ContendedError.
"""

from collections.abc import Sequence
from itertools import cycle, starmap
from typing import Any, NamedTuple

import asyncpg
import msgspec
from msgspec.structs import asdict

from delayq.model.groups import GroupChange, QueuePause
from delayq.model.message import (
    MIB,
    Accepted,
    Aftermath,
    Change,
    Claim,
    Claimed,
    DeadLetter,
    Lease,
    Moved,
    NewMessage,
    Position,
    Settlement,
    Step,
    Stored,
    Target,
)
from delayq.stores.postgres.pool import Pool
from delayq.stores.postgres.rows import columns, read_rows, shortened
from delayq.stores.postgres.upgrade import admit_types

CLAIM_BYTES = 4 * MIB
_STEP_SECONDS = 10.0
_NO_CLAIM = Claim(0, 0, None, "", None, None, None)
_decode_aftermath = msgspec.json.Decoder(Aftermath).decode


class Cancelled(msgspec.Struct):
    id: int
    key: str | None
    running: bool
    state: str


class Swept(Moved):
    key: str | None
    leased_by: str | None
    cause: str | None  # what ran out: lease or ttl. The notice of a death has none.
    type: str | None


class Promoted(NamedTuple):
    rows: list[Moved]
    next_due: int | None
    now: int


class Released(NamedTuple):
    rows: list[Moved]  # that got a slot
    more: bool
    room_at: int | None  # when a group's rate next makes room
    held_until: int | None  # how long a group may wait for that
    last_mark: int | None


def split_target(target: Target) -> dict[str, Any]:
    return {"id": target, "key": None} if isinstance(target, int) else {"id": None, "key": target}


def _moved(rows: list[asyncpg.Record]) -> list[Moved]:
    return list(starmap(Moved, rows))


class _Leases:
    """The leases of some settlements, in the order of their ids, as `settle` takes them."""

    def __init__(self, settlements: Sequence[Settlement]) -> None:
        self._settlements = settlements
        given = [lease for each in settlements for lease in each.leases]
        self._order = sorted(range(len(given)), key=[lease[0] for lease in given].__getitem__)
        self._leases = [given[n] for n in self._order]

    def arguments(self) -> dict[str, Any]:
        return {
            "id": [lease[0] for lease in self._leases] or None,
            "lease": shortened([lease[1] for lease in self._leases]),
            "receive": shortened([lease[2] if len(lease) == 3 else None for lease in self._leases]),
            "late": self.spread([each.late for each in self._settlements]),
        }

    def results(self) -> dict[str, Any]:
        given = {lease: result for each in self._settlements if each.results for lease, result in each.results.items()}
        if not given:
            return {}
        bodies, types = zip(*[given.get(lease[:2], (None, None)) for lease in self._leases], strict=True)
        return {"result_body": bodies, "result_type": types}

    def spread(self, values: list[Any]) -> Sequence[Any] | None:
        """Turn a value for each settlement into one for each lease, or one for all."""
        if len(short := shortened(values) or ()) < 2:
            return short or None
        spread = [value for each, value in zip(self._settlements, values, strict=True) for _ in each.leases]
        return [spread[n] for n in self._order]

    def read(self, document: str) -> Aftermath:
        """Its positions are then those of the leases as they were given."""
        aftermath = _decode_aftermath(document)
        aftermath.stale, aftermath.busy = (
            [self._order[n - 1] + 1 for n in some or ()] for some in (aftermath.stale, aftermath.busy)
        )
        return aftermath


class Writes:
    def __init__(self, pool: Pool) -> None:
        self._call = pool.call

    async def admit_types(self, messages: Sequence[NewMessage]) -> None:
        await admit_types(self._call, messages)

    async def require_finished(self, what: str) -> None:
        await self._call("require_finished", what=what)

    async def enqueue(self, messages: Sequence[NewMessage], patience: int, *, distributed: bool) -> list[Accepted]:
        new_ids = (await self._call("new_ids", count=len(messages)))[0][0] if distributed else None
        given = columns(messages, whole=("body", "key", "idempotency_key"))
        ((ids, dues, now, replaced, *duplicates),) = await self._call(
            "enqueue", ids=new_ids, patience_ms=patience, **given
        )
        accepted = [
            Accepted(message_id, "scheduled", message.priority, due, due)
            if due > now
            else Accepted(message_id, "parked" if message.group else "pending", message.priority, due, now)
            for message, message_id, due in zip(messages, ids, cycle(dues))
        ]
        if given["after"]:
            for each, message in zip(accepted, messages, strict=True):
                each.state = "held" if message.after else each.state
        for position in replaced or ():
            accepted[position - 1].outcome = "replaced"
        for position, holder, due in zip(*(column or () for column in duplicates), strict=True):
            accepted[position - 1] = Accepted(holder, "unchanged", 0, due, due, "duplicate")
        return accepted

    async def exchange(self, settlements: Sequence[Settlement], claim: Claim | None) -> tuple[list[Claimed], Aftermath]:
        """Settle leases, and then claim. The messages come in claim order."""
        leases = _Leases(settlements)
        most, token, visibility, holder, identity, among, after = claim or _NO_CLAIM
        priority, due_at, last_id = after or (None, None, None)
        rows = await self._call(
            "exchange",
            urgent=bool(settlements),
            **leases.arguments(),
            **leases.results(),
            verdict=leases.spread([each.ending.verdict for each in settlements]),
            delay=leases.spread([each.ending.delay for each in settlements]),
            error=leases.spread([each.ending.error for each in settlements]),
            max=most,
            max_bytes=CLAIM_BYTES,
            token=token,
            visibility_ms=visibility,
            holder=holder,
            identity=identity,
            among=among,
            after_priority=priority,
            after_ms=due_at,
            after_id=last_id,
        )
        aftermath = leases.read(rows.pop()["aftermath"])
        claimed = read_rows(Claimed, rows, identity)  # A claim under another identity finds nothing.
        return sorted(claimed, key=lambda each: (-each.priority, each.place, each.id)), aftermath

    async def take_steps(self, settlements: Sequence[Settlement]) -> tuple[list[Claimed], Aftermath]:
        """Ack leases, and send their next steps. It answers as an `exchange` that claims nothing."""
        leases = _Leases(settlements)
        steps: dict[str, Any] = {
            field: leases.spread([getattr(each.ending.step, field) for each in settlements])
            for field in Step.__struct_fields__
        }
        ((document, types),) = await self._call("take_steps", urgent=True, **leases.arguments(), **steps)
        aftermath = leases.read(document)
        aftermath.step_types = tuple(types or ())
        return [], aftermath

    async def take_sql_acks(self, leases: Sequence[Lease]) -> list[int]:
        ids, tokens = zip(*leases, strict=True)
        return [row[0] for row in (await self._call("take_sql_acks", ids=ids, leases=tokens))[0][0] or ()]

    async def receive_dead(self, count: int, visibility: int) -> list[DeadLetter]:
        rows = await self._call("receive_dead", max=count, max_bytes=CLAIM_BYTES, visibility_ms=visibility)
        return sorted(read_rows(DeadLetter, rows), key=lambda letter: (letter.died_at, letter.id))

    async def forget_sqs_sends(self, until: int, count: int) -> int:
        return int((await self._call("forget_sqs_sends", until_ms=until, max=count))[0][0])

    async def cancel(
        self, targets: Sequence[Target], states: Sequence[str] | None, patience: int, *, interrupt: bool = False
    ) -> list[Cancelled]:
        ids = [target for target in targets if isinstance(target, int)]
        keys = [target for target in targets if isinstance(target, str)]
        rows = await self._call(
            "interrupt" if interrupt else "cancel",
            ids=ids or None,
            keys=keys or None,
            states=states,
            patience_ms=patience,
        )
        return read_rows(Cancelled, rows)

    async def reschedule(
        self, target: Target, change: Change, states: Sequence[str], patience: int
    ) -> tuple[str, Stored] | None:
        """The state that the message was in, and the message as it now is."""
        arguments = split_target(target) | asdict(change)
        rows = await self._call("reschedule", **arguments, states=states, patience_ms=patience)
        return (rows[0]["was"], read_rows(Stored, rows)[0]) if rows else None

    async def purge(self, ids: list[int], states: Sequence[str], patience: int) -> tuple[int, list[int]]:
        """How many it has removed, and those that are left for another step."""
        ((count, rest),) = await self._call("purge", ids=ids, states=states, patience_ms=patience)
        return count, rest or []

    async def redrive(self, ids: list[int], patience: int, *, named: bool) -> list[tuple[Moved, str]]:
        """Each row with its key, which is only given for those that stay dead."""
        rows = await self._call("redrive", ids=ids, named=named, patience_ms=patience)
        return [(Moved(*row[:5]), row["key"]) for row in rows]

    async def promote(self, count: int, ahead: int, after: Position, *, notify: bool) -> Promoted:
        """Promote what is due within `ahead`, leaving out lower priorities and earlier times than `after`."""
        least, since, last_id = after
        ((rows, next_due, now),) = await self._call(
            "promote",
            max=count,
            ahead_ms=ahead,
            least=least,
            since_ms=since,
            id=last_id,
            notify=notify,
            seconds=_STEP_SECONDS,
        )
        return Promoted(_moved(rows), next_due, now)

    async def sweep(self, count: int) -> list[Swept]:
        return read_rows(Swept, await self._call("sweep", max=count, seconds=_STEP_SECONDS))

    async def drop_old(self, count: int) -> tuple[list[int], bool]:
        """The dead messages that it dropped, and whether there may be more to remove."""
        ((dead, more),) = await self._call("drop_old", max=count, seconds=_STEP_SECONDS)
        return dead, more

    async def release_groups(self, count: int, after: int, since: int, *, notify: bool) -> Released:
        ((rows, *rest),) = await self._call(
            "release_groups", max=count, notify=notify, after=after, since_ms=since, seconds=_STEP_SECONDS
        )
        return Released(_moved(rows), *rest)

    async def mark_stranded_groups(self, after: str, count: int) -> str:
        return str((await self._call("mark_stranded_groups", after=after, max=count))[0][0])

    async def set_group(self, group: str, change: GroupChange) -> None:
        await self._call("set_group", group=group, changes=msgspec.json.encode(change).decode(), urgent=True)

    async def set_paused(self, paused: bool, by: str) -> QueuePause:
        return read_rows(QueuePause, await self._call("set_paused", paused=paused, by=by, urgent=True))[0]

    async def measure(self, after: int, count: int, size: int) -> tuple[int | None, int, int]:
        """Takes and returns the last id so far, which is None at the end, and the totals."""
        (row,) = await self._call("measure", after=after, count=count, bytes=size, seconds=_STEP_SECONDS)
        return row[0], row[1], row[2]

    async def measure_groups(self, until: int | None) -> int | None:
        rest: int | None = (await self._call("measure_groups", until=until, seconds=_STEP_SECONDS))[0][0]
        return rest

    async def notify(self, payload: str) -> None:
        await self._call("notify", payload=payload)
