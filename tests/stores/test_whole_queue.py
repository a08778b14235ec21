"""A queue does its whole job on each kind of server."""

import re
from types import SimpleNamespace

import pytest

from delayq.model.names import QueueName
from tests.support.children import free_port
from tests.support.processes import ROOT, run_delayq
from tests.support.programs import POSTGRES_VERSIONS
from tests.support.topologies import Cluster, Owner, Sentinels, command, execute, redis_tls_settings
from tests.support.traffic import Traffic, assert_delivered, assert_redis_is_used, wait_until_empty
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

RESOURCE = """
apiVersion: delayq.dev/v1alpha1
kind: DelayedQueue
metadata: {name: jobs, namespace: %s}
spec: {retry: {minBackoff: 10ms}}
"""


def exercise(api, app):
    """A delay, a key, a group and a retry."""
    app.script(500)
    sent = api.batch([{"body": 1}, {"body": 2, "delay": "300ms", "key": "k"}, {"body": 3, "group": "g"}])
    assert_delivered(sent, app)
    wait_until_empty(api)
    assert len(app.requests) == 4


@pytest.mark.parametrize("version", POSTGRES_VERSIONS)
def test_a_role_that_owns_one_database(version, start_postgres, make_queue, mode, processes, app):
    owner = Owner(start_postgres(version=version), "p@ss/word%")
    assert execute(owner.url, "SELECT current_setting('server_version_num')::int / 10000") == [(version,)]
    queue = make_queue({"retry": {"minBackoff": "10ms"}}, postgres=owner.url + "\n")
    processes.scheduler(queue)
    exercise(processes.sidecar(queue, app=app).api, app)


def test_a_role_that_may_create_nothing_is_told_so(postgres, tmp_path):
    (tmp_path / "queue.yaml").write_text(RESOURCE % "shop")
    url = Owner(postgres, "hunter").url + "?dbname=postgres"
    result = run_delayq("provision", "-f", tmp_path / "queue.yaml", "--postgres", url)
    assert result.returncode == 1
    assert "lacks a privilege (permission denied for database postgres)" in result.stderr
    assert "hunter" not in result.stdout + result.stderr


def test_tls_with_a_private_ca_and_an_acl_user(tls_postgres, authority, start_redis, processes, app, tmp_path):
    queue = SimpleNamespace(name=QueueName("shop", "jobs"))
    rules = documented_acl_rules().replace("shop/reminders", str(queue.name))
    port = free_port()
    settings = redis_tls_settings(authority, tmp_path, port) | {"port": free_port(), "user": f"app on >secret {rules}"}
    cache = start_redis(settings, port=settings["port"], password="admin")
    (tmp_path / "ca.crt").write_text(authority.pem)
    (tmp_path / "queue.yaml").write_text(RESOURCE % "shop")
    stores = [
        *("--postgres", Owner(tls_postgres).url.replace("127.0.0.1", "localhost") + "?sslmode=verify-full"),
        *("--postgres-ca", tmp_path / "ca.crt"),
        *("--redis", f"rediss://app:secret@localhost:{port}"),
        *("--redis-ca", tmp_path / "ca.crt"),
    ]
    provisioned = run_delayq("provision", "-f", tmp_path / "queue.yaml", *stores)
    assert provisioned.returncode == 0, provisioned.stderr
    processes.scheduler(queue, stores=stores)
    api = processes.sidecar(queue, app=app, stores=stores).api
    exercise(api, app)
    assert_redis_is_used(api, queue, cache)
    assert command(cache, "ACL", "LOG") == []


def documented_acl_rules():
    page = (ROOT / "docs/stores.md").read_text()
    return re.search(r"^ACL SETUSER \S+ on \S+ (.+)$", page, re.MULTILINE)[1]


def test_sentinels_fail_over(start_redis, make_queue, processes, app):
    sentinels = Sentinels(start_redis)
    queue = make_queue(redis=sentinels.url)
    processes.scheduler(queue)
    api = processes.sidecar(queue, "--concurrency", "4", app=app).api
    assert_redis_is_used(api, queue, sentinels.master)
    sentinels.wait_until_able_to_fail_over()
    with Traffic(api) as traffic:
        traffic.wait_for(201, 20)
        sentinels.master.kill()
        eventually(sentinels.have_failed_over, 90)
        traffic.wait_for(201, 20)
    assert traffic.refusals == set()
    assert_delivered(traffic.accepted, app, once=True, within=2)
    assert_redis_is_used(api, queue, sentinels.replica)


def test_a_cluster_moves_the_queues_slot(start_redis, make_queue, processes, app):
    cluster = Cluster(start_redis)
    queue = make_queue(redis=cluster.url)
    processes.scheduler(queue)
    api = processes.sidecar(queue, "--concurrency", "4", app=app).api
    old = cluster.owner_of(queue.name.redis_prefix)
    new = next(node for node in cluster.nodes if node is not old)
    assert_redis_is_used(api, queue, old)
    with Traffic(api) as traffic:
        traffic.wait_for(201, 20)
        cluster.move_slot(queue.name.redis_prefix, new)
        traffic.wait_for(201, 50)
    assert traffic.refusals == set()
    assert_delivered(traffic.accepted, app, once=True, within=2)
    assert_redis_is_used(api, queue, new)
