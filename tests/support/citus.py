"""A Citus cluster on loopback, from the installation that DELAYQ_CITUS names."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psycopg

from tests.support.stores import PostgresServer
from tests.support.waiting import eventually

VARIABLE = "DELAYQ_CITUS"
_SETTINGS = {
    "shared_preload_libraries": "citus",
    "citus.enable_statistics_collection": "off",
    "citus.local_hostname": "127.0.0.1",
    "citus.node_conninfo": "sslmode=disable",
    "wal_level": "logical",
    "max_worker_processes": 32,
    "max_logical_replication_workers": 8,
}


class OldShardsError(Exception):
    pass


def installed():
    """The folder of the `postgres` that has Citus, if the tests are to run on it."""
    return Path(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else None


class Node(PostgresServer):
    def __init__(self, settings=None, **options):
        super().__init__(settings=_SETTINGS | (settings or {}), **options)
        self.bin_folder = installed()

    def sql(self, statement, parameters=None):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []


class Worker(Node):
    """It trusts loopback, as workers trust their private network: the coordinator connects as whoever called it."""

    def _initialize(self):
        super()._initialize()
        (self.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 trust\n")


class Cluster(Node):
    """The coordinator, which starts and ends its workers with itself. Faults hit it alone."""

    def __init__(self, workers=3, settings=None, **options):
        super().__init__(settings, **options)
        self.workers = []
        self._first_workers = workers
        self._worker_settings = {name: value for name, value in (settings or {}).items() if "ssl" not in name}
        self._stack = ExitStack()

    def __enter__(self):
        try:
            with ThreadPoolExecutor() as threads:
                workers = [threads.submit(self._start_worker) for _ in range(self._first_workers)]
                self.start()
                self.sql("CREATE EXTENSION citus")
                self.sql("SELECT citus_set_coordinator_host('127.0.0.1', %s)", [self.port])
                self._admit(self)
                for worker in workers:
                    self._join(worker.result())
        except BaseException:
            self.close()
            raise
        return self

    def add_worker(self):
        return self._join(self._start_worker())

    def worker_of(self, queue):
        (port,) = self.sql(
            "SELECT DISTINCT nodeport FROM citus_shards WHERE table_name = %s::regclass",
            [f"{queue.name.schema}.messages"],
        )[0]
        return next(worker for worker in self.workers if worker.port == port)

    def move(self, queue):
        """Move the queue's schema to the next worker, while it is in use."""
        following = self.workers[self.workers.index(self.worker_of(queue)) - 1]
        self.drop_old_shards()
        self.sql("SELECT citus_schema_move(%s::regnamespace, '127.0.0.1', %s)", [queue.name.schema, following.port])

    def drop_old_shards(self):
        """Citus refuses to move a shard while its own daemon is in the middle of dropping what the last move left."""

        def none_left():
            self.sql("CALL citus_cleanup_orphaned_resources()")
            return not self.sql("SELECT record_id FROM pg_dist_cleanup")

        try:
            eventually(none_left)
        except AssertionError as error:
            raise OldShardsError("Citus still has the shards of the last move") from error

    def close(self):
        super().close()
        self._stack.close()

    def _start_worker(self):
        worker = self._stack.enter_context(Worker(self._worker_settings))
        worker.sql("CREATE EXTENSION citus")
        self._admit(worker)
        return worker

    def _admit(self, node):
        node.sql("INSERT INTO pg_dist_authinfo VALUES (0, 'postgres', %s)", [f"password={self.password}"])

    def _join(self, worker):
        self.sql("SELECT citus_add_node('127.0.0.1', %s)", [worker.port])
        self.workers.append(worker)
        return worker


def server(settings):
    """A cluster if the tests are to run on Citus, and otherwise a plain Postgres."""
    if not installed():
        return PostgresServer(settings=settings)
    return Cluster(settings=settings | {"citus.override_table_visibility": "off"})  # for the release's sidecars
