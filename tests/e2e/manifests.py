"""The objects that tests apply. Annotations are given without their prefix."""

import secrets

PUSH = {"consume": "jobs", "deliver-to": "http://127.0.0.1:8080/hooks/{queue}"}
PULL = {"consume": "jobs"}
PRODUCE = {"produce": "jobs"}


def _object(api_version, kind, name, /, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def queue(name="jobs", **spec):
    return _object("delayq.dev/v1alpha1", "DelayedQueue", name, spec={"scheduler": {"replicas": 0}, **spec})


def secret(name, /, **data):
    return _object("v1", "Secret", name, stringData=data)


def template(image, annotations=PUSH, name="app", container=None, **spec):
    """A pod template that runs apps/recorder.py. `container` and `spec` replace fields of each."""
    app = {
        "name": "app",
        "image": image,
        "command": ["python", "/apps/recorder.py"],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 5},
        **(container or {}),
    }
    prefixed = {f"delayq.dev/{key}": value for key, value in annotations.items()}
    return {"metadata": {"labels": {"app": name}, "annotations": prefixed}, "spec": {"containers": [app], **spec}}


def pod(name, template):
    return {**template, "apiVersion": "v1", "kind": "Pod", "metadata": {**template["metadata"], "name": name}}


def workload(kind, name, template, **spec):
    if kind in ("Deployment", "StatefulSet"):
        selector = {"matchLabels": template["metadata"]["labels"]}
        return _object("apps/v1", kind, name, spec={"selector": selector, "template": template, **spec})
    job = {"backoffLimit": 0, "template": {**template, "spec": {**template["spec"], "restartPolicy": "Never"}}}
    if kind == "Job":
        return _object("batch/v1", kind, name, spec={**job, **spec})
    return _object("batch/v1", kind, name, spec={"jobTemplate": {"spec": job}, **spec})


_POSTGRES = """
for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done
echo "$PASSWORD" >/tmp/password
initdb --no-sync --no-locale -E UTF8 --pwfile /tmp/password --auth-local peer --auth-host scram-sha-256
echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
while true; do
  [ -e /tmp/down ] || postgres -h '*' -k /tmp -c fsync=off || true
  sleep 0.2
done
"""


def postgres(name, namespace, image):
    """A server that can be stopped and started inside its pod, with its Service and its Secret."""
    password = secrets.token_hex(12)
    container = {
        "name": "postgres",
        "image": image,
        "command": ["sh", "-ec", _POSTGRES],
        "env": [{"name": "PGDATA", "value": "/tmp/data"}, {"name": "PASSWORD", "value": password}],
        "startupProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 1, "failureThreshold": 120},
    }
    spec = {"containers": [container], "securityContext": {"runAsUser": 999}, "terminationGracePeriodSeconds": 1}
    return [
        secret(name, uri=f"postgresql://postgres:{password}@{name}.{namespace}.svc/postgres"),
        _object("v1", "Service", name, spec={"selector": {"app": name}, "ports": [{"port": 5432}]}),
        pod(name, {"metadata": {"labels": {"app": name}}, "spec": spec}),
    ]
