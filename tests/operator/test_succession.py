"""In a rollout, the new operator leaves the queues to the old one until that has stopped."""

import subprocess

import pytest
import yaml

from delayq_operator.resources.kinds import POD, Kind
from tests.support.processes import ROOT
from tests.support.programs import program
from tests.support.waiting import eventually, throughout

pytestmark = pytest.mark.slow

WAITING = "Waiting for the older operator to stop"


@pytest.fixture(scope="module")
def template():
    render = [program("helm"), "template", "delayq", ROOT / "charts/delayq", "-s", "templates/operator.yaml"]
    return yaml.safe_load(subprocess.check_output(render))["spec"]["template"]


@pytest.fixture
def install(start_install, postgres):
    stopped = start_install(postgres.url)
    stopped.process.kill()
    return stopped


@pytest.fixture
def add_pod(install, template):
    account = {"metadata": {"name": "default", "namespace": install.home}}
    install.api.create(Kind("v1", "ServiceAccount", "serviceaccounts"), account)
    (container,) = ({"name": each["name"], "image": "i"} for each in template["spec"]["containers"])

    def add(name, owner, state=None, *, kind="ReplicaSet", phase="Running"):
        """With no `state`, the kubelet has not reported on it yet."""
        owners = [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner}]
        metadata = template["metadata"] | {"name": name, "namespace": install.home, "ownerReferences": owners}
        spec = {"nodeName": "silent", "terminationGracePeriodSeconds": 600, "containers": [container]}
        install.api.create(POD, {"metadata": metadata, "spec": spec})
        if state:
            report(install, name, {"phase": phase, "containerStatuses": [container | {"state": state}]})

    return add


def report(install, name, status):
    install.api.patch(POD, install.home, name, {"status": status}, "/status")


def running(hour):
    return {"running": {"startedAt": f"2020-01-01T{hour:02}:00:00Z"}}


def delete_pod(install, name, grace):
    install.api.call("DELETE", f"{POD.path(install.home, name)}?gracePeriodSeconds={grace}")


@pytest.mark.parametrize(
    ("how", "own", "phase"),
    [("removed", None, "Running"), ("exited", running(2), "Pending"), ("on a lost node", running(2), "Running")],
)
def test_the_new_operator_is_healthy_and_idle_until_the_old_one_has_gone(install, add_pod, how, own, phase):
    """A pod is Pending, though its operator runs, while another of its containers cannot start."""
    add_pod("new", "delayq-operator-222", own)
    add_pod("old", "delayq-operator-111", running(1), phase=phase)
    queue = install.queue()
    install.start(DELAYQ_POD="new")
    eventually(lambda: f"{WAITING}: old" in install.process.output())
    delete_pod(install, "old", 600)
    throughout(lambda: install.health.get("/healthz").status == 200 and "conditions" not in queue.status, 2.5)
    if how == "exited":
        report(install, "old", {"phase": "Succeeded"})
    else:
        delete_pod(install, "old", 0 if how == "removed" else 1)
    queue.ready()
    assert (install.api.get(POD, install.home, "old") is None) == (how == "removed")


def test_it_waits_for_no_other_pod(install, add_pod):
    add_pod("evicted", "delayq-operator-111", running(1), phase="Failed")
    add_pod("bad-image", "delayq-operator-222", {"waiting": {"reason": "ImagePullBackOff"}}, phase="Pending")
    add_pod("crashing", "delayq-operator-222", {"waiting": {"reason": "CrashLoopBackOff"}})
    add_pod("started-later", "delayq-operator-222", running(3))
    add_pod("other-install", "second-operator-111", running(1))
    add_pod("upgrade-check", "delayq-operator-check", running(1), kind="Job")
    add_pod("this", "delayq-operator-111", running(2))
    install.start(DELAYQ_POD="this")
    install.queue().ready()
    assert WAITING not in install.process.output()


def test_without_the_right_to_list_pods_it_says_so_and_works(install, api):
    roles = Kind("rbac.authorization.k8s.io/v1", "Role", "roles")
    (role,) = api.list(roles, install.home)
    rules = [rule for rule in role["rules"] if rule["resources"] != ["pods"]]
    api.patch(roles, install.home, role["metadata"]["name"], {"rules": rules})
    install.start()
    install.queue().ready()
    assert "cannot tell whether an older one still runs: pods is forbidden" in install.process.output()
