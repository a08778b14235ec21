"""Provisioning, migrations and the commands that run without Kubernetes."""

import json

import asyncpg
import pytest
from kubernetes.client.models.v1_object_meta import V1ObjectMeta

from delayq.errors import InvalidError, UnavailableError
from delayq.model.spec import QueueSpec
from delayq.pod.credentials import SECRET_KEY, encode
from delayq.stores.postgres.admin.provision import drop, provision
from delayq_cli.queue_files import load_queues
from tests.support.processes import run_delayq
from tests.support.servers import fresh_namespace

RESOURCE = "apiVersion: delayq.dev/v1alpha1\nkind: DelayedQueue\nmetadata: {name: jobs, namespace: shop}\n"


@pytest.fixture
async def connection(postgres):
    opened = await asyncpg.connect(postgres.url)
    yield opened
    await opened.close()


def test_provisioning_again_writes_nothing(make_queue):
    queue = make_queue({"schedules": [{"name": "s", "cron": "@daily"}]})
    versions = "SELECT meta.xmin::text a, settings.xmin::text b, schedules.xmin::text c FROM meta, settings, schedules"
    before = queue.sql(versions)
    assert not queue.update({}).changed
    assert queue.sql(versions) == before


async def test_a_queue_never_moves_silently(make_queue, connection):
    queue = make_queue()
    identity = queue.update({}).identity
    await drop(connection, queue.name)
    with pytest.raises(UnavailableError, match="does not hold"):
        await provision(connection, queue.name, QueueSpec(), "Postgres", expect_identity=identity)
    assert await connection.fetchval("SELECT to_regnamespace($1)", queue.name.schema) is None
    assert queue.update({}).identity != identity


def test_a_schema_that_has_left_this_release_behind_is_refused(make_queue, processes):
    queue = make_queue()
    queue.sql("UPDATE meta SET version = version + 1, oldest_client = version + 1")
    with pytest.raises(UnavailableError, match="upgrade this process"):
        queue.update({})
    assert "upgrade this process" in processes.sidecar(queue).api.post("/messages").expect(503)["detail"]
    assert queue.sql("SELECT id FROM messages") == []


@pytest.mark.slow
def test_the_commands_run_a_queue_without_kubernetes(postgres, redis, processes, app, tmp_path):
    namespace = fresh_namespace()
    file = tmp_path / "queue.yaml"
    file.write_text(RESOURCE.replace("shop", namespace))
    stores = {"DELAYQ_POSTGRES": postgres.url, "DELAYQ_REDIS": redis.url}
    outputs = [run_delayq("provision", "-f", file, env=stores).stdout for _ in range(2)]
    assert [output.split(",")[0] for output in outputs] == [
        f"{namespace}/jobs {word}: mode Hybrid" for word in ("provisioned", "unchanged")
    ]
    processes.delayq("scheduler", "--queue", f"{namespace}/jobs", env=stores, queue="jobs").api.send(delay="10ms")
    processes.delayq("sidecar", "--consume", f"{namespace}/jobs", "--deliver-to", app.url, env=stores)
    assert app.wait_for(1)


def test_a_secret_of_a_later_format_is_refused_without_showing_it(make_queue, tmp_path):
    queue = make_queue()
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / SECRET_KEY).write_text(json.dumps(json.loads(encode(queue.credentials)) | {"version": 2}))
    result = run_delayq("sidecar", "--consume", queue.name, "--credentials", tmp_path)
    assert (result.returncode, "format version 1" in result.stderr, "postgresql" in result.stderr) == (1, True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_queue_file_may_be_saved_on_windows_and_hold_other_resources(tmp_path, encoding):
    text = f"kind: Deployment\n---\n{RESOURCE}spec:\n  ttl: 1h  # é\n---\n"
    (tmp_path / "q.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    ((name, spec),) = load_queues(tmp_path / "q.yaml")
    assert (str(name), spec.ttl) == ("shop/jobs", 3_600_000)


def test_a_queue_file_may_have_any_metadata_that_kubernetes_knows(tmp_path):
    fields = sorted(set(V1ObjectMeta.attribute_map.values()) - {"name", "namespace"})
    assert "resourceVersion" in fields
    (tmp_path / "q.yaml").write_text(RESOURCE.replace("}", "".join(f", {field}: null" for field in fields) + "}"))
    assert [str(name) for name, _ in load_queues(tmp_path / "q.yaml")] == ["shop/jobs"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no resource"),
        (RESOURCE + "spec:\n\tttl: 1h", "line 5 is not valid YAML"),
        (RESOURCE + "spec: {ttl: 1h, ttl: 2h}", "ttl is given twice"),
        (RESOURCE + "spec: {ttl: 30}", "spec.ttl: .*no unit"),
        (RESOURCE + "ttl: 1h", "settings go under spec"),
        (RESOURCE.replace("v1alpha1", "v1"), "apiVersion"),
        (RESOURCE.replace("jobs", "x.y"), "not a valid name"),
        *((RESOURCE.replace("shop", name), "namespace: .*put it in quotes") for name in ("no", "0123", "44465e55")),
        (RESOURCE.replace("jobs", "123"), "metadata.name: .*put it in quotes"),
        (RESOURCE.replace("name: jobs, ", ""), "metadata.name: is required"),
        (RESOURCE.replace("namespace", "namepace"), "metadata.namepace: .*spelling"),
        (RESOURCE.replace("}", ", spec: {ttl: 1h}}"), "metadata.spec: .*indentation"),
        (RESOURCE.replace("}", ", labels: {app: x, spec: {ttl: 1h}}}"), "metadata.labels: .*indentation"),
        (RESOURCE.replace("}", ", annotations: [x]}"), "metadata.annotations: must map"),
        (f"{RESOURCE}---\n{RESOURCE}", "twice"),
    ],
)
def test_a_bad_queue_file_is_explained(tmp_path, text, cause):
    (tmp_path / "q.yaml").write_text(text)
    with pytest.raises(InvalidError, match=cause):
        load_queues(tmp_path / "q.yaml")
