"""What the operator makes in Kubernetes, and how it keeps it."""

import pytest
from redis import Redis

from delayq_operator.resources.kinds import BUDGET, DEPLOYMENT, NAMESPACE, QUEUE, SECRET, SERVICE
from tests.operator.install import make_database, sql
from tests.support.servers import fresh_namespace
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def container(queue):
    return queue.child(DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]


def report_available(queue, count):
    """What the Deployment controller would write; there is none here."""
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), count)
    queue.edit_child(DEPLOYMENT, {"status": counts}, "/status")


def test_a_new_queue_gets_its_children_a_status_and_an_event(install):
    queue = install.queue().ready()
    uid = queue.get()["metadata"]["uid"]
    for kind in (SECRET, DEPLOYMENT, SERVICE):
        assert [owner["uid"] for owner in queue.child(kind)["metadata"]["ownerReferences"]] == [uid]
    assert queue.child(BUDGET) is None
    expected = {"mode": "Hybrid", "schema": queue.name.schema, "scheduled": 0, "pending": 0, "inFlight": 0, "dead": 0}
    assert expected.items() <= queue.status.items()
    assert eventually(queue.events)[0]["reason"] == "Provisioned"
    assert install.metric("delayq_operator_queue_ready", queue=str(queue.name)) == 1
    assert install.metric("delayq_operator_reconcile_duration_seconds_count") > 0
    queue.delete()
    eventually(lambda: str(queue.name) not in install.health.get("/metrics").text)


def test_ready_waits_for_the_first_scheduler_and_later_its_loss_only_degrades(install):
    queue = install.queue(scheduler={"replicas": 1})
    queue.wait("Ready", False, "SchedulerStarting")
    report_available(queue, 1)
    queue.ready()
    report_available(queue, 0)
    queue.fails("SchedulerUnavailable", "Degraded")
    queue.ready()


def test_a_budget_exists_only_above_one_replica_and_settings_restart_no_pod(install):
    queue = install.queue().ready()
    template = queue.child(DEPLOYMENT)["spec"]["template"]
    queue.change(scheduler={"replicas": 3, "batchSize": 10}, paused=True, mode="Postgres")
    assert eventually(lambda: queue.child(BUDGET))["spec"]["selector"] == queue.child(DEPLOYMENT)["spec"]["selector"]
    assert queue.child(DEPLOYMENT)["spec"]["replicas"] == 3
    assert queue.child(DEPLOYMENT)["spec"]["template"] == template
    queue.change(scheduler={"replicas": 1})
    eventually(lambda: queue.child(BUDGET) is None)


def test_edits_and_deletions_are_undone(install):
    queue = install.queue().ready()
    credentials, wanted = queue.credentials, container(queue)

    queue.edit_child(DEPLOYMENT, [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "x"}])
    queue.edit_child(SERVICE, {"spec": {"selector": {"app": "other"}}, "metadata": {"labels": None}})
    queue.edit_child(SECRET, {"stringData": {"credentials.json": "{}"}, "metadata": {"ownerReferences": None}})
    eventually(lambda: container(queue) == wanted and "app" not in queue.child(SERVICE)["spec"]["selector"])
    eventually(lambda: "ownerReferences" in queue.child(SECRET)["metadata"])
    assert queue.credentials == credentials

    for kind in (SECRET, DEPLOYMENT, SERVICE):
        queue.delete_child(kind)
    eventually(lambda: all(map(queue.child, (SECRET, DEPLOYMENT, SERVICE))))
    assert queue.credentials == credentials


def test_edits_that_apply_cannot_merge_are_undone_too(install):
    queue = install.queue().ready()
    data = queue.child(SECRET)["data"]
    queue.edit_child(SECRET, {"stringData": {"credentials.json": "{}"}, "immutable": True})
    queue.edit_child(SERVICE, [{"op": "replace", "path": "/spec/ports/0/port", "value": 80}])
    eventually(lambda: (queue.child(SECRET) or {}).get("data") == data)
    eventually(lambda: (service := queue.child(SERVICE)) and [p["port"] for p in service["spec"]["ports"]] == [7421])


def test_a_manifest_that_kubernetes_refuses_leaves_the_deployment_alone(install):
    queue = install.queue().ready()
    before = queue.child(DEPLOYMENT)
    queue.change(scheduler={"resources": {"requests": {"memory": "1Gi"}, "limits": {"memory": "1Mi"}}})
    assert "memory limit" in queue.fails("KubernetesRefused")
    assert queue.child(DEPLOYMENT) == before
    queue.change(scheduler={"resources": {"limits": None}})
    queue.ready()
    assert container(queue)["resources"] == {"requests": {"memory": "1Gi"}}


def test_at_rest_nothing_is_written_anywhere(start_install, start_postgres, start_redis):
    # Transaction ids are counted for a whole server, and autovacuum and other tests' heartbeats would take some.
    redis = start_redis()
    install = start_install(make_database(start_postgres({"autovacuum": "off"})), redis.url)
    spec = {"scheduler": {"replicas": 2, "resources": {"requests": {"cpu": "0.5"}}}, "deletionPolicy": "Delete"}
    queue = install.queue(**spec, schedules=[{"name": "yearly", "cron": "@yearly"}])
    eventually(lambda: queue.child(BUDGET))
    report_available(queue, 2)
    queue.ready()
    install.wait_for_passes()

    def writes():
        requests = [each for each in install.api.audit() if each[2] in (install.namespace, install.home)]
        with Redis.from_url(redis.url) as client:
            acl_writes = client.info("commandstats")["cmdstat_acl|setuser"]["calls"]
        # Whatever writes or locks a row takes a transaction id.
        next_transaction = sql(install.postgres_url, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
        return sum(verb not in ("get", "list", "watch") for verb, _, _ in requests), acl_writes, next_transaction

    before = writes()
    install.wait_for_passes()
    assert writes() == before


@pytest.mark.parametrize("kind", [SECRET, SERVICE], ids=lambda kind: kind.kind)
def test_an_object_of_someone_elses_is_never_taken_over(install, kind):
    name = fresh_namespace()
    content = {"stringData": {"uri": "theirs"}} if kind is SECRET else {"spec": {"ports": [{"port": 5432}]}}
    theirs = install.api.create(
        kind, {"metadata": {"name": f"delayq-{name}", "namespace": install.namespace}, **content}
    )
    queue = install.queue(name)
    assert f"{kind.kind} delayq-{name}" in queue.fails("NameTaken")
    assert queue.child(kind) == theirs
    queue.delete_child(kind)
    queue.ready()


def test_only_the_named_namespaces_are_read_and_secrets_are_never_listed(install):
    elsewhere = fresh_namespace()
    install.api.create(NAMESPACE, {"metadata": {"name": elsewhere}})
    install.api.create(QUEUE, {"metadata": {"name": "jobs", "namespace": elsewhere}})
    install.queue().ready()
    install.wait_for_passes()
    assert install.api.get(QUEUE, elsewhere, "jobs")["status"] == {"observedGeneration": -1}
    requests = install.api.audit()
    assert {resource for verb, resource, _ in requests if verb in ("list", "watch")} == {"delayedqueues", "pods"}
    assert ("list", "pods", install.home) in requests and ("list", "pods", install.namespace) not in requests
    assert not [request for request in requests if request[2] in (elsewhere, None)]
