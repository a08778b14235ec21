"""Injection through a real API server, for each kind of workload."""

from datetime import datetime

import pytest

from tests.e2e import manifests
from tests.e2e.cluster import wait
from tests.e2e.space import App

SEND = """
import json, os, sys, urllib.request
body = json.dumps({"from": sys.argv[1]}).encode()
urllib.request.urlopen(urllib.request.Request(os.environ["DELAYQ_URL"] + "/v1/queues/jobs/messages", body))
"""


def one_shot(cluster, name, command, annotations=manifests.PRODUCE, **spec):
    container = {"command": command, "readinessProbe": None}
    return manifests.template(cluster.apps_image, annotations, name, container, **spec)


def test_statefulsets_jobs_cronjobs_and_init_containers_can_send(cluster, space):
    space.queue()
    init = [{"name": "migrate", "image": cluster.apps_image, "command": ["python", "-c", SEND, "init"]}]
    job = one_shot(cluster, "job", ["python", "-c", SEND, "job"])
    cron = one_shot(cluster, "cron", ["python", "-c", SEND, "cron"])
    space.apply(
        manifests.workload("CronJob", "cron", cron, schedule="* * * * *"),
        manifests.workload("StatefulSet", "app", manifests.template(cluster.apps_image, initContainers=init)),
        manifests.workload("Job", "job", job),
    )
    app = App(space, *space.wait_pods("app=app"))
    wait(lambda: {delivery["body"]["from"] for delivery in app.deliveries()} == {"init", "job", "cron"}, timeout=180)
    wait(lambda: space.get("jobs", "job")["status"].get("succeeded"))
    wait(lambda: space.get("cronjobs", "cron")["status"].get("lastSuccessfulTime"))


def test_a_job_completes_within_10_seconds_of_its_end_even_with_postgres_down(cluster, space):
    database = space.postgres()
    space.queue(postgres=database.store, mode="Postgres")
    space.apply(manifests.workload("Job", "connected", manifests.template(cluster.apps_image, name="connected")))
    app = App(space, *space.wait_pods("app=connected"))
    app.send({})
    app.wait_for(1)
    database.stop()
    space.kubectl("exec", app.pod, "-c", "app", "--", "sh", "-c", "kill 1", check=False)
    space.apply(manifests.workload("Job", "never", one_shot(cluster, "never", ["true"], manifests.PUSH)))

    for name in ("connected", "never"):
        completed = wait(lambda name=name: space.get("jobs", name)["status"].get("completionTime"))
        [pod] = space.list("pods", f"app={name}")
        ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
        assert (datetime.fromisoformat(completed) - datetime.fromisoformat(ended)).total_seconds() <= 10


def test_it_works_under_restricted_pod_security_a_quota_any_uid_and_a_read_only_root(make_space):
    space = make_space({"pod-security.kubernetes.io/enforce": "restricted"})
    hard = {"requests.cpu": "1", "limits.cpu": "3", "requests.memory": "1Gi", "limits.memory": "1Gi"}
    space.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "all"}, "spec": {"hard": hard}})
    wait(lambda: space.get("resourcequotas", "all")["status"].get("used"))
    space.queue(scheduler={"replicas": 1})
    locked = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    resources = {"requests": {"cpu": "5m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}
    app = space.app(
        container={"securityContext": locked, "resources": resources},
        securityContext={"runAsNonRoot": True, "runAsUser": 1000680001, "seccompProfile": {"type": "RuntimeDefault"}},
    )
    sent = app.send({}, delay="1s")
    assert app.wait_for(1)[0]["id"] == sent["id"]

    def shell(container, script):
        return space.kubectl("exec", app.pod, "-c", container, "--", "sh", "-c", script).stdout.split()

    look = "id -u; ls /var/run/secrets/kubernetes.io/serviceaccount; ls /var/run/delayq/* || true"
    assert shell("delayq", look) == ["1000680001", "credentials.json"]
    assert shell("app", look) == ["1000680001", "ca.crt", "namespace", "token"]


def test_a_pod_with_no_name_gets_one_sidecar_and_its_own_output_is_left_alone(cluster, space):
    pod = manifests.pod(None, manifests.template(cluster.apps_image))
    pod["metadata"]["generateName"] = "app-"
    pod["spec"]["fromTheFuture"] = {"x": 1}
    status, first = space.dry_run(pod)
    assert status == 201, first
    assert [container["name"] for container in first["spec"]["initContainers"]] == ["delayq"]
    status, second = space.dry_run(first)
    assert (status, second["spec"]) == (201, first["spec"])


@pytest.mark.parametrize(
    ("annotations", "changes", "fix"),
    [
        ({}, {"container": {"ports": [{"containerPort": 7420}]}}, "set delayq.dev/port to a free port"),
        ({}, {"hostNetwork": True}, "spec.hostNetwork: would open"),
        ({"concurency": "2"}, {}, "did you mean delayq.dev/concurrency?"),
    ],
)
def test_a_refusal_names_the_fix(cluster, space, annotations, changes, fix):
    template = manifests.template(cluster.apps_image, manifests.PUSH | annotations, **changes)
    done = space.apply(manifests.pod("app", template), check=False)
    assert done.returncode != 0 and fix in done.stderr
    assert not space.list("pods")


def test_kubectl_apply_warns_of_misplaced_annotations_and_a_short_grace_period(cluster, space):
    plain, slow = (manifests.template(cluster.apps_image, each) for each in ({}, manifests.PUSH | {"timeout": "2m"}))
    misplaced = manifests.workload("Deployment", "misplaced", plain, replicas=0)
    misplaced["metadata"]["annotations"] = {"delayq.dev/consume": "jobs"}
    assert "Warning: move delayq.dev/consume to spec.template.metadata.annotations" in space.apply(misplaced).stderr
    cron = manifests.workload("CronJob", "slow", slow, schedule="@daily", suspend=True)
    assert "set terminationGracePeriodSeconds above 120" in space.apply(cron).stderr
    slow["spec"]["terminationGracePeriodSeconds"] = 130
    assert space.apply(manifests.workload("Deployment", "fine", slow, replicas=0)).stderr == ""
