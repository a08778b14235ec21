"""delayq as a subject: a provisioned queue, its scheduler and its sidecars."""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psycopg

from bench.client import BenchError, Client
from bench.meter import Meter
from bench.profiling import profiled
from bench.rig import Rig, wait_until
from bench.trials import Trial
from delayq.credentials import Credentials, Endpoint
from delayq.names import QueueName
from delayq.spec import parse_spec
from delayq_cli.servers import Child, free_port
from delayq_cli.wiring import provision_stores

MODES = {"delayq-postgres": "Postgres", "delayq-hybrid": "Hybrid"}
QUEUE = QueueName("bench", "jobs")


@dataclass(frozen=True)
class Consumer:
    """How the app takes messages. The defaults are the product's."""

    concurrency: int = 1
    batch: int = 1
    pull: bool = False
    hold: float = 0  # Seconds that the handler takes.
    sidecars: int = 1


def connect(url: str) -> psycopg.Connection[Any]:
    return psycopg.connect(url, autocommit=True, options=f"-c search_path={QUEUE.schema}")


def provision(spec: Mapping[str, object], postgres: str, redis: str | None = None) -> None:
    credentials = Credentials(Endpoint(postgres), Endpoint(redis) if redis else None)
    asyncio.run(provision_stores(QUEUE, parse_spec(dict(spec)), credentials))


class DelayqTrial(Trial):
    """With no `consumer`, the sidecar only sends. The queue is paused until `release`, to hold back the sidecar."""

    def __init__(
        self,
        rig: Rig,
        subject: str,
        consumer: Consumer | None = None,
        *,
        spec: Mapping[str, object] | None = None,
        database: str | None = None,
    ) -> None:
        super().__init__(rig, subject)
        self.hybrid = MODES[subject] == "Hybrid"
        self._consumer = consumer
        self._spec = {"mode": MODES[subject], "paused": consumer is not None, **(spec or {})}
        self._given_database = database
        self._app_port = free_port()

    def _open(self) -> None:
        self.database = self._given_database or self.stack.enter_context(self.rig.database())
        self._logs = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="delayq-bench-")))
        self._stores = {"DELAYQ_POSTGRES": self.database}
        self.roles |= {"store": [self.rig.postgres.child.pid], "sidecar": [], "scheduler": []}
        if self.hybrid:
            self._stores["DELAYQ_REDIS"] = self.rig.redis.url
            self.roles["store"].append(self.rig.redis.child.pid)
            self.rig.reset_redis()
        provision(self._spec, self.database, self._stores.get("DELAYQ_REDIS"))
        self._connection = self.stack.enter_context(connect(self.database))
        self.ignore_stored()

        flags, consumer = [f"--produce={QUEUE}"], self._consumer
        if consumer:
            flags = [f"--consume={QUEUE}"]
        if consumer and not consumer.pull:
            flags += [f"--deliver-to=http://127.0.0.1:{self._app_port}/", f"--concurrency={consumer.concurrency}"]
            flags += [f"--batch-size={consumer.batch}"]
        started = [self._start("scheduler", f"--queue={QUEUE}")]
        started += [self._start("sidecar", *flags) for _ in range(consumer.sidecars if consumer else 1)]
        self._producer = self._client()
        if consumer:
            self._worker = self._client()
        self._port = started[1][1]
        self.url = f"http://127.0.0.1:{self._port}/v1/queues/{QUEUE.name}"
        if consumer and not consumer.pull:
            self._prepare_worker(consumer)
        for child, port in started:
            child.wait_until(partial(_answers, port), timeout=180)
        if consumer and consumer.pull:
            self._prepare_worker(consumer)

    def _start(self, role: str, *flags: str) -> tuple[Child, int]:
        port = free_port()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DELAYQ_", "OTEL_"))}
        command = [sys.executable, "-m", "delayq_cli", role, *flags, f"--port={port}", f"--health-port={free_port()}"]
        # Pods always have a token, and each delivery carries it.
        environment = inherited | self._stores | {"DELAYQ_TOKEN": os.urandom(16).hex()}
        child = Child(command, self._logs / f"{role}-{port}.log", env=environment)
        self.stack.callback(_end, child, role)
        self.roles[role].append(child.pid)
        return child, port

    def _prepare_worker(self, consumer: Consumer) -> None:
        self._worker.ask("prepare", url=self.url, options=vars(consumer) | {"port": self._app_port})

    def _command(self) -> list[str]:
        return [sys.executable, "-m", "bench.clients.for_delayq"]

    def sql(self, statement: str, *parameters: object) -> list[Any]:
        """The first column of the rows. The queue's schema is on the search path."""
        cursor = self._connection.execute(statement, parameters or None)
        return [row[0] for row in cursor] if cursor.description else []

    def seconds_to_count(self) -> float:
        start = time.monotonic()
        if not _answers(self._port):
            raise BenchError("the sidecar gave no counts")
        return time.monotonic() - start

    def ignore_stored(self) -> None:
        """Leave the messages that are stored by now out of `stored` and `is_empty`."""
        self._floor = self.sql("SELECT coalesce(max(id), 0) FROM messages")[0]

    def stored(self) -> int:
        return int(self.sql("SELECT count(*) FROM messages WHERE id > %s", self._floor)[0])

    def is_empty(self) -> bool:
        return not self.sql("SELECT id FROM messages WHERE id > %s ORDER BY id DESC LIMIT 1", self._floor)

    def producer(self, connections: int = 1) -> Client:
        self._producer.ask("connect", url=self.url, connections=connections)
        return self._producer

    def worker(self) -> Client:
        if self._consumer and not self._consumer.pull:
            waiting = "SELECT 1 FROM processes WHERE report::text LIKE '%waitingForApp%'"
            wait_until(lambda: not self.sql(waiting), "the sidecar to find the app")
        return self._worker

    def set_paused(self, paused: bool) -> None:
        self.sql("SELECT configure(%s, '[]')", json.dumps({"paused": paused}))

    def release(self, worker: Client) -> None:
        self.set_paused(False)
        super().release(worker)

    def settle(self) -> None:
        self.sql("ANALYZE messages")
        super().settle()

    @contextmanager
    def measuring(self, label: str) -> Iterator[Meter]:
        with ExitStack() as stack:
            if folder := self.rig.options.profile:
                name = "-".join([self.rig.case, self.subject, *label.replace("/", " ").split()])
                pids = {role: self.roles[role][0] for role in ("sidecar", "scheduler")}
                stack.enter_context(profiled(folder / name, pids, self.rig.admin))
            yield Meter(self.roles)


def _answers(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", f"/v1/queues/{QUEUE.name}")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


def _end(child: Child, role: str) -> None:
    child.kill()
    for line in child.output().splitlines():
        if any(f'"{level}"' in line.lower() for level in ("warning", "error")):
            print(f"  {role}: {line[:400]}", file=sys.stderr)
