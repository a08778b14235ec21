"""Provisioners that race, a migration under load, and names that nearly collide."""

import shutil

import psycopg
import pytest

from tests.support.processes import DELAYQ, ROOT
from tests.support.servers import fresh_namespace
from tests.support.topologies import Owner, execute
from tests.support.traffic import Traffic, assert_delivered, wait_until_empty
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def provision(processes, namespace, name, postgres_url, redis_url=None, **options):
    file = processes.folder / f"{namespace}-{name}.yaml"
    if not file.exists():
        metadata = f"{{name: {name}, namespace: {namespace}}}"
        file.write_text(f"{{apiVersion: delayq.dev/v1alpha1, kind: DelayedQueue, metadata: {metadata}, spec: {{}}}}")
    stores = ["--postgres", postgres_url, *(["--redis", redis_url] if redis_url else [])]
    return processes.spawn(*DELAYQ, "provision", "-f", file, *stores, **options)


def test_ten_processes_provision_at_once(postgres, redis, mode, processes):
    owner = Owner(postgres)  # An empty database, so they also race for what all queues share.
    namespace, redis_url = fresh_namespace(), redis.url if mode == "Hybrid" else None
    with psycopg.connect(f"{postgres.url}?dbname={owner.name}") as gate:
        gate.execute("LOCK pg_namespace IN SHARE MODE")  # Holds each back until all have started.
        racers = [provision(processes, namespace, "ab"[n % 2], owner.url, redis_url) for n in range(10)]
        eventually(lambda: sum(owner.connections().values()) == 10, 60)
    assert [racer.wait() for racer in racers] == [0] * 10
    for name in "ab":
        assert execute(owner.url, f"SELECT delayq.enqueue('{namespace}/{name}', 'null') > 0") == [(True,)]


@pytest.mark.local_table
def test_a_migration_runs_under_load_beside_a_long_reader(queue, processes, app, tmp_path):
    # The next release: today's code with one more step, which needs the table's strongest lock.
    shutil.copytree(ROOT / "core/delayq", tmp_path / "delayq")
    steps = tmp_path / "delayq/stores/postgres/migrations"
    number = len(list(steps.glob("*.sql"))) + 1
    (steps / f"{number:03}_next.sql").write_text("ALTER TABLE @schema@.messages ADD COLUMN added text;\n")

    processes.scheduler(queue)
    sidecar = processes.sidecar(queue, "--concurrency", "4", app=app)
    table = f"{queue.name.schema}.messages"
    with Traffic(sidecar.api) as traffic:
        with psycopg.connect(queue.postgres_url) as reader:
            reader.execute(f"SELECT count(*) FROM {table}")
            stores = queue.postgres_url, queue.redis_url
            upgrade = provision(processes, queue.name.namespace, "jobs", *stores, env={"PYTHONPATH": str(tmp_path)})
            waiting = (
                "SELECT virtualtransaction AS try FROM pg_locks"
                " WHERE relation = %s::regclass AND mode = 'AccessExclusiveLock' AND NOT granted"
            )
            tries = set()
            eventually(lambda: tries.update(row["try"] for row in queue.sql(waiting, [table])) or len(tries) >= 3)
            assert upgrade.running
        assert upgrade.wait() == 0
        traffic.wait_for(201, 30)
    assert queue.sql("SELECT count(added) FROM messages") == [{"count": 0}]
    assert (traffic.statuses, traffic.slowest < 2) == ({201}, True)
    assert_delivered(traffic.accepted, app, once=True, within=2)
    wait_until_empty(sidecar.api)
    assert_delivered([processes.sidecar(queue, consume=False).api.send()], app)  # An old sidecar can also still start.


def test_names_that_nearly_collide_stay_apart(postgres, make_queue, mode, processes):
    url, long = Owner(postgres).url, "n" * 55
    names = ["a-b/c", "a/b-c", f"{long}/{long}1", f"{long}/{long}2"]
    queues = [make_queue(name=name, postgres=url) for name in names]
    sidecar = processes.sidecar(queues)
    for queue in queues:
        sidecar.api_for(queue).send(str(queue.name), key="same")
    for queue in queues:
        assert [each["body"] for each in sidecar.api_for(queue).receive(max=10, wait="10s")] == [str(queue.name)]
    assert len({queue.name.redis_prefix for queue in queues}) == len(queues)

    for name in "x.y", f"{long}12":
        refused = provision(processes, "a", name, url)
        assert refused.wait() == 1
        assert "is not a valid name" in refused.output()
