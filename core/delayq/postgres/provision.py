"""Makes a queue's schema match this release and the queue's spec. Safe to run from many processes at once."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import asyncpg
import msgspec

from delayq import cron
from delayq.errors import InvalidError, UnavailableError, shown
from delayq.message import Counts, check_body, check_content_type, utf8
from delayq.names import QueueName
from delayq.postgres import scripts
from delayq.postgres.browse import decode_counts
from delayq.postgres.scripts import for_queue
from delayq.settings import settings_of
from delayq.spec import Mode, QueueSpec, Schedule
from delayq.times import format_instant

T = TypeVar("T")

# While DDL waits for a lock, all traffic queues behind it. So it waits briefly, lets traffic through and tries again.
_LOCK_TIMEOUT = "500ms"
_PATIENCE_SECONDS = 60
_RACES = (
    asyncpg.LockNotAvailableError,
    asyncpg.DeadlockDetectedError,
    asyncpg.UniqueViolationError,
    asyncpg.DuplicateSchemaError,
    asyncpg.DuplicateFunctionError,
    asyncpg.InternalServerError,  # "tuple concurrently updated", from two GRANTs
)


@dataclass(frozen=True)
class Provisioned:
    identity: str
    changed: bool
    schedule_problems: list[str]


async def provision(
    connection: asyncpg.Connection,
    name: QueueName,
    spec: QueueSpec,
    mode: Mode,
    *,
    expect_identity: str | None = None,
    patience: float = _PATIENCE_SECONDS,
) -> Provisioned:
    """`patience` is for how many seconds a step that meets a lock is tried again."""
    meta = await _transaction(connection, lambda: _read_meta(connection, name), patience)
    if expect_identity is not None and (meta is None or meta["identity"] != expect_identity):
        raise UnavailableError(
            "DatabaseChanged",
            f"this database does not hold the messages of {name}: point the queue back at the database that does, "
            "or delete the queue and apply it again to start empty",
        )
    migrated = not _is_current(meta, scripts.VERSION) and await migrate(
        connection, name, scripts.migrations(), patience
    )
    await _transaction(connection, lambda: _install_public(connection), patience)

    now = await connection.fetchval(for_queue("SELECT @schema@.ms(@schema@.clock())", name))
    schedules, problems = _schedule_rows(spec.schedules, now)
    arguments = [msgspec.json.encode(document).decode() for document in (settings_of(spec, mode), schedules)]
    configure = for_queue("SELECT @schema@.configure($1, $2), identity::text FROM @schema@.meta", name)
    ((configured, identity),) = await _transaction(
        connection, lambda: connection.fetch(configure, *arguments), patience
    )
    return Provisioned(identity, migrated or configured, problems)


async def migrate(
    connection: asyncpg.Connection, name: QueueName, steps: Sequence[str], patience: float = _PATIENCE_SECONDS
) -> bool:
    """Apply the missing steps and this release's functions in one transaction. A newer schema is left alone."""

    async def upgrade() -> bool:
        if await _read_meta(connection, name) is None:
            await connection.execute(for_queue(scripts.script("meta"), name))
        meta = await _read_meta(connection, name, lock="FOR UPDATE")
        assert meta
        if _is_current(meta, len(steps)):
            return False
        for script in (*steps[meta["version"] :], scripts.functions()):
            await connection.execute(for_queue(f"{script}\n;SELECT", name))  # The driver fails on an empty script.
        await connection.execute(
            # A database may have taken EXECUTE away from PUBLIC by default. USAGE on the schema is the real gate.
            for_queue("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA @schema@ TO PUBLIC", name)
        )
        await connection.execute(
            for_queue("UPDATE @schema@.meta SET version = $1, functions = $2", name),
            len(steps),
            scripts.digest(scripts.functions()),
        )
        return True

    return await _transaction(connection, upgrade, patience)


def _is_current(meta: asyncpg.Record | None, version: int) -> bool:
    if meta is None:
        return False
    scripts.check_version(meta["oldest_client"], version)
    same = (meta["version"], meta["functions"]) == (version, scripts.digest(scripts.functions()))
    return same or bool(meta["version"] > version)


async def drop(connection: asyncpg.Connection, name: QueueName, *, patience: float = _PATIENCE_SECONDS) -> None:
    await _transaction(
        connection, lambda: connection.execute(for_queue("DROP SCHEMA IF EXISTS @schema@ CASCADE", name)), patience
    )


async def read_counts(connection: asyncpg.Connection, name: QueueName) -> Counts:
    return decode_counts(await connection.fetchval(for_queue("SELECT @schema@.counts()", name)))


async def _read_meta(connection: asyncpg.Connection, name: QueueName, lock: str = "") -> asyncpg.Record | None:
    if not await connection.fetchval("SELECT true FROM pg_catalog.pg_namespace WHERE nspname = $1", name.schema):
        return None
    return await connection.fetchrow(
        for_queue(f"SELECT identity::text, version, oldest_client, functions FROM @schema@.meta {lock}", name)
    )


async def _install_public(connection: asyncpg.Connection) -> None:
    """The schema `delayq` belongs to whichever role came first. Its comment says which release made it."""
    stamp = f"{scripts.VERSION:06} {scripts.digest(scripts.script('public'))}"
    found = await connection.fetchrow(
        "SELECT pg_has_role(nspowner, 'USAGE') AS ours, coalesce(obj_description(oid, 'pg_namespace'), '') AS stamp"
        " FROM pg_catalog.pg_namespace WHERE nspname = 'delayq'"
    )
    if found is None or (found["ours"] and found["stamp"] != stamp and found["stamp"][:6] <= stamp[:6]):
        await connection.execute(f"{scripts.script('public')}; COMMENT ON SCHEMA delayq IS '{stamp}'")


async def _transaction(connection: asyncpg.Connection, work: Callable[[], Awaitable[T]], patience: float) -> T:
    deadline = time.monotonic() + patience
    while True:
        try:
            async with connection.transaction(isolation="read_committed"):
                await connection.execute(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
                return await work()
        except _RACES:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(random.uniform(0.2, 1))


def _schedule_rows(schedules: Sequence[Schedule], now: int) -> tuple[list[dict[str, object]], list[str]]:
    """A schedule that cannot work is reported and left out, so that it stops nothing else."""
    rows, problems = [], []
    for schedule in schedules:
        try:
            row = _schedule_row(schedule, now)
        except InvalidError as error:
            problems.append(f"schedule {shown(schedule.name)}: {error}")
        else:
            rows += [] if schedule.suspend else [row]
    return rows, problems


def _schedule_row(schedule: Schedule, now: int) -> dict[str, object]:
    utf8("name", schedule.name)
    if isinstance(schedule.body, str):
        body = utf8("body", schedule.body)
    elif schedule.body is None and "json" not in schedule.content_type:
        body = b""
    else:
        body = msgspec.json.encode({} if schedule.body is None else schedule.body)
    return {
        "name": schedule.name,
        "cron": schedule.cron,
        "time_zone": schedule.time_zone,
        "priority": schedule.priority,
        "content_type": check_content_type("contentType", schedule.content_type),
        "body": "\\x" + check_body("body", body).hex(),
        "next_at": format_instant(cron.next_tick(schedule.cron, schedule.time_zone, now)),
    }
