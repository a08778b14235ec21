"""What the operator does in Postgres and Redis for one queue. Errors say which Secret the address came from."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar

import asyncpg
from redis.asyncio import Redis
from redis.exceptions import RedisError, ResponseError

from delayq.errors import InvalidError, UnavailableError
from delayq.model.names import QueueName
from delayq.model.report import Facts
from delayq.model.spec import Mode, QueueSpec
from delayq.pod.credentials import Endpoint
from delayq.stores.postgres import address as postgres
from delayq.stores.postgres.admin import citus, logins, namespaces, provision, roles
from delayq.stores.postgres.admin.closing import Copy, State
from delayq.stores.postgres.admin.links import Choice, Linked, link
from delayq.stores.postgres.admin.migrate import Migration
from delayq.stores.postgres.admin.transactions import transaction
from delayq.stores.postgres.admin.usage import Usage, read_usage
from delayq.stores.postgres.failures import unavailable
from delayq.stores.redis import address as redis
from delayq.stores.redis import keys, users
from delayq.stores.urls import Host
from delayq_operator.allowed_hosts import ANY_HOST
from delayq_operator.resources.passwords import Passwords, Role
from delayq_operator.settings import QueueLimits
from delayq_operator.source import Source
from delayq_operator.stores.connections import Connections, OverdueError, discard
from delayq_operator.stores.guard import Guard
from delayq_operator.stores.guarded_postgres import open_postgres
from delayq_operator.stores.guarded_redis import ANSWER_SECONDS, open_redis
from delayq_operator.stores.usages import Usages

_QUICK_SECONDS = 3
_SLOW_SECONDS = 15
_INDEX_SECONDS = 6 * 3600
_SLOW_QUEUE_SECONDS = 120  # A queue whose work was slow uses the connections for slow queues for this long.
_MOST_PODS = 1000

_SUFFIX_START = re.compile(r"[.@|]")

_SESSIONS = "SELECT pg_catalog.count(*) FROM pg_catalog.pg_stat_activity WHERE usename = $1"

Result = TypeVar("Result")


class Stores:
    def __init__(self, limits: QueueLimits, *, bundled_postgres: bool) -> None:
        self.usages = Usages()
        self._limits = limits
        self._bundled_postgres = bundled_postgres
        self._migrations: dict[QueueName, asyncio.Task[None]] = {}
        self._postgres = Connections(open_postgres, close_postgres, postgres.explain)
        self._redis = Connections(open_redis, redis.close_client, redis.explain)
        self._slow_until: dict[QueueName, float] = {}
        self._user_suffixes: dict[Endpoint, str] = {}
        self._proven_redis_logins: dict[QueueName, Endpoint] = {}

    async def close(self) -> None:
        for migration in self._migrations.values():
            discard(migration)
        await self._postgres.close()
        await self._redis.close()

    async def postgres_login(self, source: Source, name: QueueName, role: Role) -> Endpoint:
        """Return the address and login that the queue's pods get for the chart's Postgres."""
        return postgres.with_login(source.endpoint, role.name + await self._user_suffix(source, name), role.password)

    async def _user_suffix(self, source: Source, name: QueueName) -> str:
        """Find the end of the URL's user that a pooler routes by and removes, as in Supabase's `postgres.project`.

        A role's own name may hold a dot too, so only the server can tell. It is asked once.
        """
        user = postgres.parse_address(source.endpoint).user or ""
        if _SUFFIX_START.search(user) and source.endpoint not in self._user_suffixes:
            role = await self._in_postgres(source, name, lambda connection: connection.fetchval("SELECT session_user"))
            routed = user.startswith(role) and _SUFFIX_START.match(user, len(role))
            self._user_suffixes[source.endpoint] = user.removeprefix(role) if routed else ""
        return self._user_suffixes.get(source.endpoint, "")

    async def provision(
        self, source: Source, name: QueueName, spec: QueueSpec, mode: Mode, identity: str | None, namespace_uid: str
    ) -> provision.Provisioned:
        async def work(connection: asyncpg.Connection) -> provision.Provisioned:
            if source.shared and self._bundled_postgres:
                await roles.forbid_temporary_tables(connection)
            provisioned = await provision.provision(
                connection, name, spec, mode, expect_identity=identity, long_steps=False, for_tenant=source.shared
            )
            await namespaces.remember(connection, name, namespace_uid)
            return provisioned

        return await self._in_postgres(source, name, work)

    def keep_migrating(self, source: Source, name: QueueName, *, distributed: bool) -> BaseException | None:
        """Run the queue's long steps in the background. Returns the failure of the last try, if any."""
        last = self._migrations.get(name)
        if last and not last.done():
            return None
        self._migrations[name] = asyncio.create_task(self._migrate(source, name, distributed=distributed))
        return last.exception() if last else None

    async def _migrate(self, source: Source, name: QueueName, *, distributed: bool) -> None:
        address = postgres.parse_address(source.endpoint, trusted=source.shared)
        server = (source.shared, address.hosts, "migrations")

        async def work(connection: asyncpg.Connection) -> bool:
            migration = Migration(connection, name)
            return await migration.advance() or (distributed and not await migration.distribute())

        while await self._postgres.run(server, address, source.allowed_hosts, work, _INDEX_SECONDS):
            pass
        del self._migrations[name]

    async def ensure_role(self, source: Source, name: QueueName, role: Role, *, try_login: bool) -> set[str]:
        """Create or fix the role, and admit it to the queue. Returns the roles whose place it takes.

        Only a trial login reveals a changed password, or a pg_hba.conf's refusal.
        """
        login = postgres.parse_address(await self.postgres_login(source, name, role))

        async def work(connection: asyncpg.Connection) -> set[str]:
            if limit := self._limits.connections:
                limit *= max(1, await logins.count_with_own_roles(connection, name, role.name))
            ensure = partial(roles.ensure_role, connection_limit=limit, verified_tls=login.sslmode == "verify-full")
            if await ensure(connection, name, role.name, role.password) or try_login:
                try:
                    await _try_login(connection, role.name, login, limit)
                except UnavailableError as error:
                    if error.reason != "PostgresLoginRefused":
                        raise
                    await ensure(connection, name, role.name, role.password, reset_password=True)
                    await _try_login(connection, role.name, login, limit)
            return await logins.superseded(connection, name, role.name)

        return await self._in_postgres(source, name, work)

    async def retire_roles(
        self, source: Source, name: QueueName, old: Collection[str], role: Role, in_use: Collection[QueueName]
    ) -> None:
        await self._in_postgres(
            source, name, lambda connection: logins.retire(connection, name, old, role.name, in_use)
        )

    async def usage(self, source: Source, name: QueueName, period: float) -> Usage:
        return await self.usages.current(source, lambda: self._in_postgres(source, name, read_usage), period)

    async def link(self, source: Source, name: QueueName, choose: Choice, topics: Sequence[QueueName]) -> Linked:
        return await self._in_postgres(source, name, partial(link, name=name, choose=choose, topics=topics))

    async def facts(self, source: Source, name: QueueName) -> Facts:
        return await self._in_postgres(source, name, lambda connection: provision.read_facts(connection, name))

    async def pods(self, source: Source, name: QueueName) -> list[str]:
        return await self._in_postgres(source, name, partial(provision.read_pods, name=name, limit=_MOST_PODS))

    async def is_distributed(self, source: Source, name: QueueName) -> bool:
        async def work(connection: asyncpg.Connection) -> str | None:
            return await transaction(connection, lambda: citus.node_of(connection, name))

        return await self._in_postgres(source, name, work) is not None

    async def inspect(self, source: Source, name: QueueName) -> State | None:
        """Say whether this database holds the queue, open or closed. It changes nothing."""
        return await self._in_postgres(
            source, name, lambda connection: Copy(connection, name, "", for_tenant=source.shared).inspect()
        )

    async def holds_anothers(self, source: Source, name: QueueName, namespace_uid: str) -> bool:
        async def work(connection: asyncpg.Connection) -> bool:
            return await namespaces.is_anothers(Copy(connection, name, "", for_tenant=source.shared), namespace_uid)

        return await self._in_postgres(source, name, work)

    async def drop_postgres(self, source: Source, name: QueueName, identity: str | None) -> None:
        if migration := self._migrations.pop(name, None):
            discard(migration)

        async def work(connection: asyncpg.Connection) -> None:
            # Another database may hold another cluster's queue of this name.
            await provision.take_on(connection, name, identity, for_tenant=source.shared)
            if source.shared:
                await logins.shut_out(connection, name)
            await provision.drop(connection, name)

        await self._in_postgres(source, name, work)

    def redis_login(self, source: Source, name: QueueName, passwords: Passwords) -> Endpoint:
        """Return the address and login that the queue's pods get."""
        if not source.shared:
            return source.endpoint
        if redis.parse_address(source.endpoint).topology != "single":
            raise users.unsupported("is a Cluster or has Sentinels, whose servers do not share users")
        try:
            return redis.with_login(source.endpoint, name.schema, passwords.current)
        except InvalidError as error:
            raise UnavailableError("InvalidSecret", f"{error} ({source.origin})") from None

    async def ensure_redis(self, source: Source, name: QueueName, passwords: Passwords) -> None:
        """Make the queue's user and keys. Hosted services answer ACL in ways of their own, so a trial login decides."""

        async def ensure_user(client: Redis) -> None:
            login, proven = self.redis_login(source, name, passwords), self._proven_redis_logins.pop(name, None)
            try:
                written = await users.ensure_user(client, name, passwords.valid)
            except ResponseError:
                await _try_redis_login(login)
                raise  # Pods keep a login that works, but the refusal is still reported.
            if written or login != proven:
                await _try_redis_login(login)
            self._proven_redis_logins[name] = login

        async def work(client: redis.Client) -> None:
            if source.shared and isinstance(client, Redis):
                await ensure_user(client)
            await keys.create_keys(client, name)

        await self._in_redis(source, name, work)

    async def drop_redis(self, source: Source, name: QueueName, identity: str | None) -> None:
        self._proven_redis_logins.pop(name, None)

        async def work(client: redis.Client) -> None:
            if source.shared and isinstance(client, Redis):  # The user goes first, so no pod can write a key.
                await users.drop_user(client, name)
            if identity:
                await keys.drop_keys(client, name, identity)

        await self._in_redis(source, name, work)

    async def _in_postgres(
        self, source: Source, name: QueueName, work: Callable[[asyncpg.Connection], Coroutine[Any, Any, Result]]
    ) -> Result:
        """Run `work`. A tenant can lock its own tables, so slow work starts again on connections for slow queues."""
        address = postgres.parse_address(source.endpoint, trusted=source.shared)
        server, now = (source.shared, address.hosts), time.monotonic()
        self._slow_until = {each: until for each, until in self._slow_until.items() if until > now}
        try:
            if name not in self._slow_until:
                try:
                    return await self._postgres.run(server, address, source.allowed_hosts, work, _QUICK_SECONDS)
                except OverdueError:
                    self._slow_until[name] = time.monotonic() + _SLOW_QUEUE_SECONDS
            try:
                return await self._postgres.run((server, "slow"), address, source.allowed_hosts, work, _SLOW_SECONDS)
            except OverdueError:
                raise unavailable("PostgresBusy", f"it ran for {_SLOW_SECONDS} s") from None
        except UnavailableError as error:
            if error.reason == "PostgresBusy":
                self._slow_until[name] = time.monotonic() + _SLOW_QUEUE_SECONDS
            raise _with_origin(error, source, address.hosts, name) from None

    async def _in_redis(
        self, source: Source, name: QueueName, work: Callable[[redis.Client], Coroutine[Any, Any, None]]
    ) -> None:
        address = redis.parse_address(source.endpoint, trusted=source.shared)
        server = (source.shared, address.hosts)
        try:
            await self._redis.run(server, address, source.allowed_hosts, work, 2 * ANSWER_SECONDS)
        except UnavailableError as error:
            raise _with_origin(error, source, address.hosts, name) from None


def _with_origin(error: UnavailableError, source: Source, hosts: Sequence[Host], name: QueueName) -> UnavailableError:
    """Say where the URL came from. A bare Service name gets a hint, as it resolves for the pods and so looks right.

    The hint quotes no host, since in a mistyped URL that may be the password.
    """
    message = f"{error} ({source.origin})"
    bare = any(host.name != "localhost" and re.fullmatch("[a-z0-9-]+", host.name) for host in hosts)
    if bare and not source.shared and error.reason in ("PostgresUnreachable", "RedisUnreachable"):
        message += f". The operator connects from its own namespace, so write a Service as NAME.{name.namespace}.svc"
    return UnavailableError(error.reason, message)


async def close_postgres(connection: asyncpg.Connection) -> None:
    """Cancel the statement and close, within 1 s. A backend that waits for a lock would not notice a bare close."""
    closing = asyncio.create_task(connection.close())
    try:
        await asyncio.wait([closing], timeout=1)
    finally:
        connection.terminate()
        discard(closing)


async def _try_login(
    admin: asyncpg.Connection, role: str, address: postgres.PostgresAddress, limit: int | None
) -> None:
    """Log in as the namespace's role. It is no failure if its pods hold all of the role's connections."""
    try:
        with Guard(ANY_HOST) as guard:
            (await open_postgres(address, guard)).terminate()
    except UnavailableError as error:
        # Postgres checks the password before the limit, and says which failed. A pooler may only keep us waiting.
        if limit and error.reason == "TooManyConnections":
            return
        if limit and error.reason == "PostgresUnreachable" and await admin.fetchval(_SESSIONS, role) >= limit:
            return
        fix = "pg_hba.conf and any pooler must admit roles named dq_…, which RDS Proxy cannot"
        raise UnavailableError(error.reason, f"The namespace's role cannot log in, and {fix}: {error}") from None


async def _try_redis_login(login: Endpoint) -> None:
    try:
        with Guard(ANY_HOST) as guard:
            await redis.close_client(await open_redis(redis.parse_address(login), guard))
    except RedisError as error:
        if redis.explain(error).reason not in ("RedisLoginRefused", "RedisPrivilegeMissing"):
            raise
        cause = "makes no user with ACL SETUSER (that needs +acl, which many hosted services refuse)"
        raise users.unsupported(cause) from None
