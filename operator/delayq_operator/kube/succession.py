"""Keeps two operators from working at once. Each would undo what the other writes, such as a moved queue's Secret.

A rollout starts the new pod before it stops the old one, so a new image that fails leaves the old operator at work. The
new pod is therefore healthy while it waits here. It goes by the pods, since a lease would not hold back an operator
that takes none.
"""

import asyncio
import logging
from datetime import UTC, datetime

from delayq_operator.kube.client import Kube, KubeError
from delayq_operator.resources.kinds import POD, Object

log = logging.getLogger(__name__)

_OPERATORS = "app.kubernetes.io/name=delayq,app.kubernetes.io/component=operator"
_POLL_SECONDS = 1
_NOT_YET_REPORTED = "9999"  # later than any start


async def wait_for_predecessors(kube: Kube, namespace: str, pod: str) -> None:
    """Return once no operator of this pod's Deployment that started earlier still runs."""
    said: list[str] = []
    while True:
        try:
            older = _predecessors(await kube.list_objects(POD, namespace, _OPERATORS), pod)
        except KubeError as error:
            log.warning("The operator cannot tell whether an older one still runs: %s", error)
            if error.status == 403:
                return
        else:
            if not older:
                return
            if older != said:
                log.info("Waiting for the older operator to stop: %s", ", ".join(said := older))
        await asyncio.sleep(_POLL_SECONDS)


def _predecessors(pods: list[Object], name: str) -> list[str]:
    """Operators are ordered by their start. One that cannot start, as with a wrong image, holds up nobody."""
    own = next((pod for pod in pods if pod["metadata"]["name"] == name), None)
    if own is None or not _deployment(own):
        return []
    place = (_running_since(own) or _NOT_YET_REPORTED, name)
    siblings = {pod["metadata"]["name"]: _running_since(pod) for pod in pods if _deployment(pod) == _deployment(own)}
    return [other for other, since in siblings.items() if since and (since, other) < place]


def _deployment(pod: Object) -> str | None:
    """The chart's upgrade check has the operator's labels too, but belongs to a Job."""
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner["name"].rpartition("-")[0] for owner in owners if owner["kind"] == "ReplicaSet"), None)


def _running_since(pod: Object) -> str | None:
    """A pod on a lost node is listed as running until the node is back, so it counts only within its grace period."""
    deadline = pod["metadata"].get("deletionTimestamp")
    overdue = deadline and datetime.fromisoformat(deadline) < datetime.now(UTC)
    if overdue or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return None
    states = (each["state"] for each in pod["status"].get("containerStatuses", ()) if each["name"] == "operator")
    return next((state["running"]["startedAt"] for state in states if "running" in state), None)
