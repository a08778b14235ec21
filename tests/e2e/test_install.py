"""The chart's life in a cluster: its test, outages, upgrades and an uninstall."""

from base64 import b64decode
from datetime import UTC, datetime

import pytest
from cryptography import x509

from tests.e2e import manifests
from tests.e2e.admission import admitting, is_injected
from tests.e2e.cluster import RELEASE, SYSTEM, wait

WEBHOOKS = "app.kubernetes.io/component=webhook"
OPERATOR = f"system:serviceaccount:{SYSTEM}:delayq-operator"


def operator_can(cluster, verb, resource, namespace):
    answer = cluster.kubectl("auth", "can-i", verb, resource, "-n", namespace, f"--as={OPERATOR}", check=False)
    return {"yes": True, "no": False}[answer.stdout.strip()]


def test_helm_test_passes_and_cleans_up(cluster, system):
    assert "Succeeded" in cluster.helm("test", RELEASE).stdout
    wait(lambda: not system.list("delayedqueues", "app.kubernetes.io/component=test"))


def test_the_operator_can_neither_list_secrets_nor_touch_pods(cluster):
    assert operator_can(cluster, "get", "secrets", "default")
    for verb, resource in (("list", "secrets"), ("watch", "secrets"), ("create", "pods"), ("patch", "pods")):
        assert not operator_can(cluster, verb, resource, SYSTEM)
    assert not operator_can(cluster, "list", "pods", "default")
    assert operator_can(cluster, "list", "pods", SYSTEM)  # to wait for the operator that it replaces
    assert not operator_can(cluster, "patch", "mutatingwebhookconfigurations/another", SYSTEM)


@pytest.mark.disruptive
def test_with_every_webhook_replica_down_only_annotated_pods_wait(cluster, space, system):
    space.queue()
    plain, annotated = (manifests.template(cluster.apps_image, each) for each in ({}, manifests.PUSH))
    try:
        system.kubectl("scale", "deployment/delayq-webhook", "--replicas=0")
        system.kubectl("delete", "pods", "-l", WEBHOOKS, "--now")
        wait(lambda: not system.list("pods", WEBHOOKS))  # A ReplicaSet that was not yet scaled has replaced them.
        assert space.dry_run(manifests.pod("plain", plain))[0] == 201
        del plain["metadata"]["annotations"]
        assert space.dry_run(manifests.pod("plain", plain))[0] == 201
        space.apply(manifests.workload("Deployment", "app", annotated))
        wait(lambda: any("pods.delayq.dev" in event.get("message", "") for event in space.list("events")))
        assert not space.list("pods")
    finally:
        system.kubectl("scale", "deployment/delayq-webhook", "--replicas=2")
    app = space.running("app")
    app.send({})
    app.wait_for(1)
    assert all(map(is_injected, space.list("pods")))
    system.wait_pods(WEBHOOKS, 2)


@pytest.mark.disruptive
def test_no_admission_fails_while_the_certificate_rotates_and_the_chart_is_upgraded(cluster, space, system, reinstall):
    def served():
        pages = (system.http(pod, "GET", "/metrics", port=7421)[1] for pod in system.wait_pods(WEBHOOKS, 2))
        lines = (line for page in pages for line in page.splitlines() if line.startswith("delayq_webhook_certificate"))
        return {datetime.fromtimestamp(float(line.split()[1]), UTC) for line in lines}

    def issued():
        secret = system.get("secrets", "delayq-webhook.tls")
        return secret and x509.load_pem_x509_certificate(b64decode(secret["data"]["tls.crt"])).not_valid_after_utc

    old = issued()
    with admitting(space) as (admitted, refusals):
        system.kubectl("delete", "secret", "delayq-webhook.tls")
        new = wait(issued)
        assert new != old
        wait(lambda: served() == {new})
        cluster.install("--set", "sidecar.resources.limits.memory=300Mi")
        count = len(admitted)
        wait(lambda: len(admitted) > max(count + 1, 20))
    assert refusals == []
    assert admitted[-1]["spec"]["initContainers"][0]["resources"]["limits"]["memory"] == "300Mi"
    assert issued() == new


@pytest.mark.disruptive
def test_messages_outlive_an_uninstall_and_the_deletion_of_their_resource(cluster, space, system, reinstall):
    space.queue()
    producer = space.app(manifests.PRODUCE, "producer")
    batch = {"messages": [{"body": {"n": n}, "delay": f"{n % 2 * 10}s"} for n in range(50)]}
    sent = [message["id"] for message in producer.call("POST", "/batch", batch)["messages"]]
    password = system.get("secrets", "delayq-postgres")["data"]

    cluster.helm("uninstall", RELEASE, "--wait")
    space.kubectl("delete", "dq/jobs")
    wait(lambda: not system.list("pods") and not space.get("secrets", "delayq-jobs"))
    wait(lambda: not system.get("secrets", "delayq-webhook.tls"))
    assert system.get("secrets", "delayq-postgres")["data"] == password

    cluster.install()
    space.queue()
    app = space.app()
    assert sorted(delivery["id"] for delivery in app.wait_for(50)) == sorted(sent)


@pytest.mark.disruptive
def test_named_namespaces_only_and_no_stores_of_the_charts(cluster, make_space, system, reinstall):
    watched, other = make_space(), make_space()
    database = watched.postgres()
    values = f"watchNamespaces={{{watched.name}}},postgres.bundled=false,redis.bundled=false"
    # The hook would refuse, since other tests have left queues on the bundled server.
    cluster.install("--set", values, "--no-hooks", watched=watched.name)
    other.apply(manifests.queue())
    assert watched.queue(postgres=database.store)["status"]["mode"] == "Postgres"
    app = watched.app()
    app.send({})
    app.wait_for(1)
    assert other.get("delayedqueues", "jobs")["status"] == {"observedGeneration": -1}
    assert not operator_can(cluster, "get", "secrets", other.name)
    assert "Succeeded" in cluster.helm("test", RELEASE).stdout

    # The namespace takes the operator's Role with it, and must not wait for ever on the finalizer.
    watched.queue(postgres=database.store, deletionPolicy="Delete")
    assert watched.get("delayedqueues", "jobs")["metadata"]["finalizers"]
    cluster.kubectl("delete", "namespace", watched.name, "--timeout=120s")
