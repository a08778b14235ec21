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
def labels():
    render = [program("helm"), "template", "delayq", ROOT / "charts/delayq", "-s", "templates/operator.yaml"]
    return yaml.safe_load(subprocess.check_output(render))["spec"]["template"]["metadata"]["labels"]


@pytest.fixture
def install(start_install, postgres):
    stopped = start_install(postgres.url)
    stopped.process.kill()
    return stopped


@pytest.fixture
def add_pod(install, labels):
    """Pods that are made in the same second count as older in the order of their names."""
    account = {"metadata": {"name": "default", "namespace": install.home}}
    install.api.create(Kind("v1", "ServiceAccount", "serviceaccounts"), account)

    def add(name, owner, kind="ReplicaSet"):
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner}
        metadata = {"name": name, "namespace": install.home, "labels": labels, "ownerReferences": [reference]}
        spec = {"nodeName": "silent", "terminationGracePeriodSeconds": 600, "containers": [{"name": "c", "image": "i"}]}
        install.api.create(POD, {"metadata": metadata, "spec": spec})

    return add


def delete_pod(install, name, grace):
    install.api.call("DELETE", f"{POD.path(install.home, name)}?gracePeriodSeconds={grace}")


def end_pod(install, name, phase):
    install.api.patch(POD, install.home, name, {"status": {"phase": phase}}, "/status")


@pytest.mark.parametrize("how", ["removed", "exited", "on a lost node"])
def test_the_new_operator_is_healthy_and_idle_until_the_old_one_has_gone(install, add_pod, how):
    add_pod("a", "delayq-operator-111")
    add_pod("b", "delayq-operator-222")
    queue = install.queue()
    install.start(DELAYQ_POD="b")
    eventually(lambda: f"{WAITING}: a" in install.process.output())
    delete_pod(install, "a", 600)
    throughout(lambda: install.health.get("/healthz").status == 200 and "conditions" not in queue.status, 2.5)
    if how == "exited":
        end_pod(install, "a", "Succeeded")
    else:
        delete_pod(install, "a", 0 if how == "removed" else 1)
    queue.ready()
    assert (install.api.get(POD, install.home, "a") is None) == (how == "removed")


def test_it_waits_for_no_other_pod(install, add_pod):
    add_pod("a-evicted", "delayq-operator-111")
    end_pod(install, "a-evicted", "Failed")
    add_pod("b-other-install", "second-operator-111")
    add_pod("c-upgrade-check", "delayq-operator-check", "Job")
    add_pod("d", "delayq-operator-111")
    add_pod("e-newer", "delayq-operator-222")
    install.start(DELAYQ_POD="d")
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
