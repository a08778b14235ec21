"""Has the kubelet refresh pods' mounted Secrets now, and not at its next round, which can be 90 s away.

It does that whenever a pod's annotations change. They are written through `pods/status`, which cannot change a pod's
spec, and the pods' names come from the queue's heartbeats. So the operator need not list or patch tenants' pods.
"""

import asyncio
import logging
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from delayq_operator.kube.client import Kube, KubeError
from delayq_operator.resources.kinds import POD

log = logging.getLogger(__name__)

# It is not under delayq.dev/, where the webhook refuses what it does not know, as in a copy of a running pod.
REFRESHED = "operator.delayq.dev/refreshed"

_SECRET_SECONDS = 0.5  # The kubelet learns of the Secret through another watch, which must be the first to tell it.
_DEADLINE_SECONDS = 30
_POD_NAME = re.compile(r"[a-z0-9][-.a-z0-9]*")


async def refresh_secrets(kube: Kube, namespace: str, pods: Iterable[str]) -> None:
    """A failure is only logged, since the kubelet's own round makes up for it."""
    patch = {"metadata": {"annotations": {REFRESHED: datetime.now(UTC).isoformat()}}}
    await asyncio.sleep(_SECRET_SECONDS)
    deadline = asyncio.get_running_loop().time() + _DEADLINE_SECONDS
    for pod in filter(_POD_NAME.fullmatch, dict.fromkeys(pods)):
        try:
            await kube.patch(POD, namespace, pod, patch, status=True)
        except KubeError as error:
            if error.status != 404:
                log.warning("A pod will see its new Secret late: %s", error)
        if asyncio.get_running_loop().time() > deadline:
            return
