"""The servers, queues and processes of a run, and the ways to harm them."""

import asyncio
import random
import time
from collections import defaultdict
from contextlib import ExitStack, suppress

import psycopg

from delayq.errors import DelayqError
from delayq.model.names import QueueName
from tests.chaos import clock
from tests.chaos.limits import USUAL
from tests.chaos.progress import LEASE_SECONDS, RECOVERY_SECONDS
from tests.support import citus
from tests.support.children import free_port
from tests.support.processes import Processes
from tests.support.proxy import Proxy
from tests.support.servers import POSTGRES_SETTINGS, Queue
from tests.support.stores import RedisServer
from tests.support.topologies import command

LIMITED_TTL_SECONDS = 86400
SCHEDULES = [f"tick{number}" for number in range(5)]
MAIN = ("postgres", "hybrid")
LIMITED = ("postgres-limited", "hybrid-limited")
PUSHED = ("postgres-pushed", "hybrid-pushed")  # Only push-single consumes these, so that no other can hide a stall.
SLOTS = 4  # Of push-single, for each queue.

_COMMON = {
    "visibilityTimeout": f"{LEASE_SECONDS}s",
    "history": {"bodies": True},
    "retry": {"maxAttempts": 1000, "minBackoff": "50ms", "maxBackoff": "500ms"},
    "schedules": [{"name": name, "cron": "* * * * *", "body": {"schedule": name}} for name in SCHEDULES],
}
# The limits are about leases and claims, which only the database sees. A claim is stamped after it was allowed, and
# an end before it can be seen, so these stamps never show an overlap that was not there. A group's rate is
# judged a little before that stamp, but after `began`.
_WATCH_LEASES = (
    "CREATE TABLE lease_events (at timestamptz NOT NULL, change integer NOT NULL, group_name text, began timestamptz)",
    "ALTER TABLE lease_events REPLICA IDENTITY FULL",
    """
    CREATE FUNCTION watch_leases() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT SET citus.allow_nested_distributed_execution = on AS $$
    BEGIN
        IF OLD.lease IS NOT NULL THEN
            INSERT INTO lease_events VALUES (public.machine_time(), -1, OLD.group_name);
        END IF;
        IF NEW.lease IS NOT NULL THEN
            INSERT INTO lease_events VALUES (public.machine_time(), 1, NEW.group_name, statement_timestamp());
        END IF;
        RETURN NULL;
    END $$""",
    "CREATE TRIGGER changed AFTER UPDATE ON messages FOR EACH ROW WHEN (OLD.lease IS DISTINCT FROM NEW.lease)"
    " EXECUTE FUNCTION watch_leases()",
    "CREATE TRIGGER deleted AFTER DELETE ON messages FOR EACH ROW EXECUTE FUNCTION watch_leases()",
)
_TRIGGERS = {"citus.enable_unsafe_triggers": "on"}


async def _insist(call, *arguments):
    """Make a blocking call, and make it again for as long as Postgres is down."""
    async with asyncio.timeout(90):
        while True:
            try:
                return await asyncio.to_thread(call, *arguments)
            except (DelayqError, psycopg.OperationalError):
                await asyncio.sleep(0.5)


class Member:
    """A process that comes back on the same ports, and has its own way to each store."""

    def __init__(self, fleet, name, launch):
        self.name = name
        self.port = free_port()
        self.proxies = [fleet.stack.enter_context(Proxy(server.port)) for server in (fleet.postgres, fleet.redis)]
        self._launch = launch
        self._options = {
            "postgres": self.proxies[0].reroute(fleet.postgres.url),
            "redis": self.proxies[1].reroute(fleet.redis.url),
            "port": self.port,
            "health_port": free_port(),
            "env": {"DELAYQ_POD": name},
        }
        self.process = launch(**self._options, wait=False)

    def start(self):
        self.process = self._launch(**self._options)

    def kill(self):
        assert self.process.running, f"{self.name} exited by itself with {self.process.exit_code}"
        self.process.kill()

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()


class Fleet:
    def __init__(self, folder, app_port):
        self.stack = ExitStack()
        self._folder = folder
        self._app_port = app_port
        self.moves = 0  # of a queue to another worker of Citus
        self._updating = defaultdict(asyncio.Lock)

    def __enter__(self):
        with self.stack:
            self.postgres = self.stack.enter_context(citus.server(POSTGRES_SETTINGS | _TRIGGERS))
            self.redis = self.stack.enter_context(RedisServer())
            self._sql(clock.INSTALL_ON_CITUS if citus.installed() else clock.INSTALL)
            self.queues = {name: self._provision(name) for name in MAIN + LIMITED + PUSHED}
            last_minute = time.time() // 60 * 60
            for queue in self.queues.values():  # As if made a minute ago, so that even a short run has a tick.
                queue.sql("UPDATE schedules SET next_at = to_timestamp(%s)", [last_minute])
            self.members = {name: Member(self, name, launch) for name, launch in self._launchers().items()}
            for member in self.members.values():
                member.process.wait_ready()
            # If a new minute begins before a scheduler has got to work, its tick stands for the one before too.
            self.first_tick = (time.time() + RECOVERY_SECONDS) // 60 * 60
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_error):
        self.stack.close()

    def _provision(self, name):
        spec = _COMMON | {"mode": name.partition("-")[0].title(), "distributed": bool(citus.installed())}
        spec["scheduler"] = {"batchSize": 100}  # so that every outage ends in a burst
        if name in LIMITED:
            spec |= USUAL.spec()
            spec["ttl"] = f"{LIMITED_TTL_SECONDS}s"
        queue = Queue(QueueName("chaos", name), spec, self.postgres.url, self.redis.url)
        if name in LIMITED:
            for statement in _WATCH_LEASES:
                queue.sql(statement)
        return queue

    def _launchers(self):
        processes = Processes(self._folder)
        self.stack.callback(processes.close)

        def scheduler(queue):
            return lambda **options: processes.scheduler(self.queues[queue], **options)

        def sidecar(names, *flags, consume=True):
            queues = [self.queues[name] for name in names]
            return lambda **options: processes.sidecar(queues, *flags, consume=consume, **options)

        def pusher(name, names, *flags):
            return sidecar(names, "--deliver-to", f"http://127.0.0.1:{self._app_port}/{name}", *flags)

        # Only the main queues have schedulers, so the sidecars' safety net is under fire too.
        return {
            **{f"scheduler-{queue}-{number}": scheduler(queue) for queue in MAIN for number in (1, 2)},
            "producer-1": sidecar(self.queues, "--allow", "admin", consume=False),
            "producer-2": sidecar(self.queues, "--allow", "admin", consume=False),
            "push-single": pusher("push-single", self.queues, "--concurrency", SLOTS, "--timeout", "10s"),
            "push-batch": pusher("push-batch", MAIN + LIMITED, "--concurrency", "2", "--batch-size", "100"),
            "pull-1": sidecar(MAIN + LIMITED),
            "pull-2": sidecar(MAIN + LIMITED),
        }

    def _sql(self, statement, parameters=None):
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            connection.execute(statement, parameters)

    async def update(self, queue, changes):
        async with self._updating[queue]:  # Each update writes the whole spec.
            await _insist(self.queues[queue].update, changes)

    async def set_clock_behind(self, seconds):
        await _insist(self._sql, clock.SET_BEHIND, [seconds])

    def named(self, prefix):
        return [member for name, member in self.members.items() if name.startswith(prefix)]

    def harm(self, target, kind, seconds):
        """Blocks until the target is back."""
        if target in self.members:
            victim, proxies = self.members[target], self.members[target].proxies
        else:
            victim = getattr(self, target)
            proxies = [member.proxies[target == "redis"] for member in self.members.values()]
        if kind == "move":
            with suppress(psycopg.Error, citus.OldShardsError):  # Another fault may break it off, or outlast its wait.
                self.postgres.move(random.choice(list(self.queues.values())))
                self.moves += 1
            return
        if kind == "kill a worker":
            victim, kind = random.choice(self.postgres.workers), "kill"
        if kind == "flush":
            command(self.redis, "FLUSHALL")
            return
        begin, end = {
            "kill": ([victim.kill], [victim.start]),
            "freeze": ([victim.freeze], [victim.thaw]),
            "cut": ([proxy.cut for proxy in proxies], [proxy.restore for proxy in proxies]),
            "silence": ([proxy.silence for proxy in proxies], [proxy.restore for proxy in proxies]),
        }[kind]
        for step in begin:
            step()
        time.sleep(seconds)
        for step in end:
            step()
