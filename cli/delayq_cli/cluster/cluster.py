"""The few calls that the CLI makes to Kubernetes. They use plain dicts: the typed API takes 2 s to import."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import urllib3
import yaml

from delayq.errors import DelayqError, InvalidError, shown
from delayq.pod.names import API_VERSION, SIDECAR_LABEL, scheduler_labels
from delayq_cli.cluster.pods import ServingPod, explain_missing_sidecars, missing_sidecars, serving_pods

_LOCAL_HINT = "For a local `delayq dev`, give --url http://127.0.0.1:7420"
_LIST_SECONDS = 10


class ClusterError(DelayqError):
    def __init__(self, detail: str, status: int = 0) -> None:
        super().__init__(detail)
        self.status = status


def load_cluster(context: str | None, namespace: str | None) -> "Cluster | None":
    """Return the cluster that kubectl would use, or None if it has none."""
    listed = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [path for path in map(os.path.expanduser, listed) if os.path.isfile(path)]
    documents = {path: document for path in paths if (document := _read(path))}
    context = context or next(filter(None, (each.get("current-context") for each in documents.values())), None)
    if not (documents and context):
        return None
    try:
        from kubernetes import client, config
    except ImportError:
        raise ClusterError(
            "this copy of delayq, like the image's, lacks the Python package kubernetes, and so cannot use a "
            "kubeconfig. Give --url, or install delayq with pip"
        ) from None

    configuration = client.Configuration()
    configuration.retries = 0
    files = os.pathsep.join(documents)
    try:
        # As in kubectl, the first file to define a name wins.
        known = {each["name"]: each for file in reversed(documents.values()) for each in file.get("contexts") or []}
        if context not in known:
            raise InvalidError("--context", f"{files} has no context {shown(context)}; it has {', '.join(known)}")
        namespace = namespace or known[context]["context"].get("namespace")
        if not isinstance(namespace, str | None):  # YAML reads `no` as false, and `0123` as 83.
            raise ClusterError(f"in {files}, the namespace of the context {context} must be a string; put it in quotes")
        config.load_kube_config(files, context, configuration, persist_config=False)
    except config.ConfigException as error:
        raise ClusterError(f"cannot use the context {context}: {error}") from None
    except (LookupError, TypeError, AttributeError, ValueError):
        raise ClusterError(f"{files} is not a valid kubeconfig; check it with `kubectl config view`") from None
    return Cluster(client.ApiClient(configuration), context, namespace or "default")


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            document = yaml.safe_load(file) or {}
    except OSError as error:
        raise ClusterError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError:  # Its text quotes the file, which holds secrets.
        document = None
    if not isinstance(document, dict):
        raise ClusterError(f"{path} is not a valid kubeconfig; check it with `kubectl config view`")
    return document


def _not_ready(resource: Any) -> dict[str, str] | None:
    conditions = resource.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == "Ready" and each["status"] != "True"), None)


class Cluster:
    def __init__(self, client: Any, context: str, namespace: str) -> None:
        self._client = client
        self.context = context
        self.namespace = namespace
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._queues = f"/apis/{API_VERSION}/namespaces/{namespace}/delayedqueues"
        self._last_list: tuple[float, Any] = (float("-inf"), [])

    def serving_pods(self, queue: str) -> Iterator[ServingPod]:
        """Yield the pods that serve the queue's API: schedulers, and then sidecars."""
        for labels in (scheduler_labels(queue), {SIDECAR_LABEL: "true"}):
            query = urlencode({"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())})
            yield from serving_pods(self.get(f"{self._pods}?{query}")["items"], queue)

    def missing_sidecars(self, queue: str) -> dict[str, str]:
        return missing_sidecars(self._pods_not_injected(), queue)

    def _pods_not_injected(self) -> Any:
        """No selector matches annotations, so this lists most of the namespace, and queues share a recent list."""
        listed_at, pods = self._last_list
        if time.monotonic() - listed_at > _LIST_SECONDS:
            unfinished = "status.phase!=Succeeded,status.phase!=Failed"
            query = urlencode({"labelSelector": f"!{SIDECAR_LABEL}", "fieldSelector": unfinished})
            pods = self.get(f"{self._pods}?{query}")["items"]
            self._last_list = time.monotonic(), pods
        return pods

    def queue_names(self) -> list[str]:
        return [queue["metadata"]["name"] for queue in self.get(self._queues)["items"]]

    def not_ready(self, queue: str) -> dict[str, str] | None:
        """Return the queue's Ready condition, unless that holds."""
        return _not_ready(self.get(f"{self._queues}/{queue}"))

    def explain_absence(self, queue: str) -> str:
        """Say why no pod serves the queue, as far as the user may read."""
        where = f"the namespace {self.namespace} of the context {self.context}"
        try:
            resource = self.get(f"{self._queues}/{queue}")
        except ClusterError as error:
            if error.status != 404:
                return f"no scheduler pod or sidecar of {queue} is running in {where}"
            others = ""
            with suppress(ClusterError):
                others = ", ".join(self.queue_names())
            return f"there is no DelayedQueue {queue} in {where}; it has {others or 'none'}. {_LOCAL_HINT}"
        if condition := _not_ready(resource):
            return f"{queue} in {where} is not Ready ({condition['reason']}): {condition['message']}"
        fix = "Start a pod that uses it, or set spec.scheduler.replicas to 1"
        if pods := self.missing_sidecars(queue):
            fix = explain_missing_sidecars(list(pods))
        return (
            f"no scheduler pod or sidecar of {queue} is running in {where}, so nothing is delivered and there is no "
            f"API to ask. {fix}"
        )

    def forward(self, pod: ServingPod) -> Any:
        """Open one connection to the pod's loopback port, as a `kubernetes.stream.ws_client.PortForward`."""
        from kubernetes.client import ApiException
        from kubernetes.stream.ws_client import portforward_call

        configuration = self._client.configuration
        url = f"{configuration.host}{self._pods}/{pod.name}/portforward?ports={pod.port}"
        try:
            return portforward_call(configuration, "GET", url, headers=self._headers())
        except ApiException as error:
            cause = str(error.reason).partition(" -+-+- ")[0]
            if "403" in cause:  # The handshake is a GET, and from Kubernetes 1.35 on it also counts as a create.
                cause = f"you need `get` and `create` on pods/portforward in the namespace {self.namespace}"
            raise ClusterError(f"cannot port-forward to the pod {pod.name}: {cause}") from None

    def _headers(self) -> dict[str, str]:
        settings = self._client.configuration.auth_settings()  # This renews a token that has run out.
        return {setting["key"]: setting["value"] for setting in settings.values()}

    def get(self, path: str) -> Any:
        return self._call("GET", path)

    def patch(self, path: str, change: object) -> Any:
        return self._call("PATCH", path, json.dumps(change))

    def _call(self, method: str, path: str, merge_patch: str | None = None) -> Any:
        headers = self._headers() | ({"Content-Type": "application/merge-patch+json"} if merge_patch else {})
        url = self._client.configuration.host + path
        try:
            response = self._client.rest_client.pool_manager.request(
                method, url, body=merge_patch, headers=headers, timeout=10
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            raise ClusterError(
                f"cannot reach the context {self.context}: {cause.__cause__ or cause}. {_LOCAL_HINT}"
            ) from None
        try:
            document = json.loads(response.data)
            if response.status == 200:
                return document
            cause = document["message"]
        except (ValueError, LookupError, TypeError):
            cause = f"HTTP {response.status}"
        raise ClusterError(f"the context {self.context} answered: {cause}", response.status)
