"""Finding a queue. The port-forward itself is tested in tests/e2e/test_cli.py."""

import json
import os
import sys

import pytest

from delayq.errors import DelayqError
from delayq_cli.cluster import target as target_module
from delayq_cli.cluster.cluster import ClusterError, load_cluster
from delayq_cli.cluster.pods import ServingPod, serving_pods
from delayq_cli.cluster.target import Target
from tests.operator.scripted import scripted
from tests.support.children import free_port
from tests.support.processes import run_delayq


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)


def failure(target):
    with pytest.raises(DelayqError) as caught, target.connect():
        pass
    return str(caught.value)


def kubeconfig(path, contexts, current=None, server=None):
    document = {
        "clusters": [{"name": path.name, "cluster": {"server": server or f"https://127.0.0.1:{free_port()}"}}],
        "users": [{"name": path.name, "user": {"token": "hunter2"}}],
        "contexts": [
            {"name": name, "context": {"cluster": path.name, "user": path.name, **fields}}
            for name, fields in contexts.items()
        ],
    }
    path.write_text(json.dumps(document | ({"current-context": current} if current else {})))
    return str(path)


def test_with_no_cluster_and_no_url_it_tries_the_local_dev(shared_sidecar, monkeypatch):
    monkeypatch.setattr(target_module, "DEFAULT_URL", shared_sidecar.url)
    with Target("jobs").connect() as queue:
        assert queue.api.request("GET").json()["mode"] == "Postgres"
    monkeypatch.setattr(target_module, "DEFAULT_URL", f"http://127.0.0.1:{free_port()}")
    assert "Start `delayq dev`" in failure(Target("jobs"))
    assert "no kubeconfig" in failure(Target("jobs", context="prod"))


def test_a_wrong_name_or_namespace_lists_what_is_served(shared_sidecar):
    assert failure(Target("job", url=shared_sidecar.url)).endswith("/jobs")
    assert "has no queue prod/jobs" in failure(Target("jobs", "prod", url=shared_sidecar.url))


def test_a_url_that_is_not_the_apis(shared_sidecar, app):
    assert "delayq API" in failure(Target("jobs", url=app.url))
    assert "health port" in failure(Target("jobs", url=f"http://127.0.0.1:{shared_sidecar.health_port}"))
    for url in ("localhost:7420", "http://127.0.0.1:x", "http://me:hunter2@127.0.0.1", shared_sidecar.url + "/v1"):
        message = failure(Target("jobs", url=url))
        assert "like http://127.0.0.1:7420" in message
        assert "hunter2" not in message


def test_kubeconfig_files_merge_as_they_do_for_kubectl(tmp_path, monkeypatch):
    first = kubeconfig(tmp_path / "first", {"a": {"namespace": "shop"}}, current="a")
    second = kubeconfig(tmp_path / "second", {"a": {"namespace": "other"}, "b": {}}, current="b")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(tmp_path / "missing"), first, os.devnull, second]))

    def chosen(context=None, namespace=None):
        cluster = load_cluster(context, namespace)
        return cluster.context, cluster.namespace

    assert chosen() == ("a", "shop")
    assert chosen("b") == ("b", "default")
    assert chosen("b", "mine") == ("b", "mine")
    assert "has no context 'c'" in failure(Target("jobs", context="c"))


def test_a_context_may_be_chosen_when_none_is_current(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "config", {"a": {}}))
    assert load_cluster(None, None) is None
    assert load_cluster("a", None).context == "a"


def test_the_images_command_says_that_it_cannot_use_a_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "config", {"prod": {}}, current="prod"))
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    assert "Give --url, or install delayq with pip" in failure(Target("jobs"))


def test_a_cluster_that_is_away_is_not_swapped_for_the_local_dev(tmp_path, monkeypatch, shared_sidecar):
    monkeypatch.setattr(target_module, "DEFAULT_URL", shared_sidecar.url)
    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "config", {"prod": {}}, current="prod"))
    message = failure(Target("jobs"))
    assert "cannot reach the context prod" in message
    assert "refused" in message
    assert "--url" in message


@pytest.mark.parametrize("namespace", ["no", "0", "0123", "2024-01-01"])
def test_a_contexts_namespace_that_is_not_text_is_never_taken_for_another(tmp_path, monkeypatch, namespace):
    path = tmp_path / "config"
    monkeypatch.setenv("KUBECONFIG", kubeconfig(path, {"a": {"namespace": namespace}}, current="a"))
    assert load_cluster(None, None).namespace == namespace
    path.write_text(path.read_text().replace(f'"{namespace}"', namespace))
    assert "namespace of the context a must be a string" in failure(Target("jobs"))


@pytest.mark.parametrize("text", ["token: hunter2: x", "- hunter2", "current-context: a\ncontexts: [hunter2]"])
def test_a_broken_kubeconfig_is_named_but_not_quoted(tmp_path, monkeypatch, text):
    (tmp_path / "config").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    message = failure(Target("jobs"))
    assert "is not a valid kubeconfig" in message
    assert "hunter2" not in message


def test_only_running_pods_that_serve_the_queue_are_tried():
    def pod(name, annotations, started=True, **metadata):
        annotations = {f"delayq.dev/{key}": value for key, value in annotations.items()}
        state = {"running": {}} if started else {"terminated": {}}
        return {
            "metadata": {"name": name, "annotations": annotations, **metadata},
            "status": {"initContainerStatuses": [{"name": "delayq", "started": started, "state": state}]},
        }

    pods = [
        pod("leaving", {"consume": "jobs"}, deletionTimestamp="2030-01-01T00:00:00Z"),
        pod("finished", {"consume": "jobs"}, started=False),
        pod("other", {"consume": "jobs-2,mail"}),
        pod("producer", {"consume": "mail", "produce": "pdf, jobs", "port": "9000"}),
        {"metadata": {"name": "unscheduled", "annotations": {"delayq.dev/consume": "jobs"}}, "status": {}},
    ]
    assert serving_pods(pods, "jobs") == [ServingPod("producer", 9000), ServingPod("leaving", 7420)]

    senders = [pod(home, {"produce": "shop/jobs"}, namespace=home) for home in ("billing", "shop")]
    assert serving_pods(senders, "jobs") == [ServingPod("shop", 7420)]

    sidecar = {"name": "delayq", "env": [{"name": "DELAYQ_URL", "value": "http://127.0.0.1:7420/secret"}]}
    guarded = pod("guarded", {"consume": "jobs"}) | {"spec": {"initContainers": [sidecar]}}
    assert serving_pods([guarded], "jobs") == [ServingPod("guarded", 7420, "/secret")]

    made = {"old": "2030-01-01T00:00:00Z", "upgraded": "2030-02-01T00:00:00Z"}
    [producer] = [each for each in pods if each["metadata"]["name"] == "producer"]
    pods = [producer | {"metadata": producer["metadata"] | {"name": n, "creationTimestamp": made[n]}} for n in made]
    assert [each.name for each in serving_pods(pods, "jobs")] == ["upgraded", "old"]


def test_the_real_command_takes_its_url_from_the_environment_and_completes_names(shared_sidecar):
    env = {"DELAYQ_URL": shared_sidecar.url}
    assert json.loads(run_delayq("status", "jobs", "-o", "json", env=env).stdout)["pending"] == 0
    assert run_delayq("status", "jobs", "-n", "", env=env).returncode == 2
    env |= {"_DELAYQ_COMPLETE": "bash_complete", "COMP_WORDS": "delayq status j", "COMP_CWORD": "2"}
    assert run_delayq(env=env).stdout == "plain,jobs\n"


def test_a_refused_port_forward_names_both_verbs(tmp_path, monkeypatch):
    """The stand-in answers as Kubernetes 1.35 does to a user who may only `get`."""
    status = b'{"message": "pods \\"p\\" is forbidden: cannot create resource \\"pods/portforward\\""}'
    refusal = b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n%b" % (len(status), status)
    with scripted(lambda _: [refusal]) as server:
        monkeypatch.setenv(
            "KUBECONFIG", kubeconfig(tmp_path / "config", {"a": {}}, "a", f"http://127.0.0.1:{server.port}")
        )
        with pytest.raises(ClusterError, match="you need `get` and `create` on pods/portforward"):
            load_cluster(None, None).forward(ServingPod("p", 7420, ""))
