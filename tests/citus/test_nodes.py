"""Nodes come, go and fail under load."""

import time
from contextlib import ExitStack

import pytest

from tests.citus.load import SPEC, Load
from tests.queue.test_diagnosis import found
from tests.support.citus import Cluster
from tests.support.servers import POSTGRES_SETTINGS
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def cluster(logs):
    with Cluster(2, POSTGRES_SETTINGS) as started:
        logs += [started.log, *(worker.log for worker in started.workers)]
        yield started


def test_queues_move_as_workers_come_and_go(cluster, make_queue, mode, processes):
    queues = [make_queue(SPEC | {"distributed": True}, name=f"q{n}", postgres=cluster) for n in range(3)]
    with ExitStack() as stack:
        loads = [stack.enter_context(Load(queue, processes)) for queue in queues]
        started = time.monotonic()
        cluster.add_worker()
        cluster.sql("SELECT rebalance_table_shards(rebalance_strategy => 'by_shard_count', threshold => 0)")
        assert {cluster.worker_of(queue) for queue in queues} == set(cluster.workers)
        for _ in cluster.workers:  # Once round, so also to a worker that joined earlier.
            before = cluster.worker_of(queues[0])
            cluster.move(queues[0])
            assert cluster.worker_of(queues[0]) is not before
            loads[0].flows()
        drained = cluster.worker_of(queues[1])
        cluster.drop_old_shards()
        cluster.sql("SELECT citus_drain_node('127.0.0.1', %s)", [drained.port])
        cluster.sql("SELECT citus_remove_node('127.0.0.1', %s)", [drained.port])
        drained.stop()
        pauses = [load.flows().longest_pause(started) for load in loads]
        print(f"The longest pause was {max(pauses):.2f} s")
        assert max(pauses) < 3
    assert queues[1].update({}).node == f"127.0.0.1:{cluster.worker_of(queues[1]).port}"


def test_a_worker_with_a_stricter_isolation_is_refused(cluster, make_queue, processes):
    queue = make_queue({"distributed": True}, postgres=cluster)
    sidecar = processes.sidecar(queue)
    worker = cluster.worker_of(queue)
    worker.sql("ALTER SYSTEM SET default_transaction_isolation = 'repeatable read'")
    worker.sql("SELECT pg_reload_conf()")
    eventually(lambda: "default_transaction_isolation" in sidecar.output())
    assert sidecar.metric("delayq_postgres_up") == 0


def test_a_worker_and_then_the_coordinator_are_killed(cluster, make_queue, mode, processes):
    hit, spared = (make_queue(SPEC | {"distributed": True}, name=name, postgres=cluster) for name in ("hit", "spared"))
    worker = cluster.worker_of(hit)
    assert cluster.worker_of(spared) is not worker
    with Load(hit, processes) as load, Load(spared, processes) as other:
        worker.kill()
        eventually(lambda: f"127.0.0.1:{worker.port}" in found(load.api, "PostgresUnavailable")["text"])
        other.flows()
        assert not spared.update({}).changed
        worker.start()
        load.flows()
        cluster.kill()
        eventually(lambda: load.api.get().status == 503)
        cluster.start()
        load.flows()
        other.flows()
