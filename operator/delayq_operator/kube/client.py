"""The few Kubernetes calls that the operator makes, on plain dicts."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

import aiohttp
import kopf

from delayq.errors import DelayqError
from delayq_operator.kube.login import login
from delayq_operator.resources.kinds import MANAGER, Kind, Object

_CONNECTIONS = 16
_DEADLINE = 15  # seconds, for one request
_LOGIN_SECONDS = 60  # Tokens expire, and the kubelet replaces a pod's at least two minutes before.


class KubeError(DelayqError):
    """A call failed. `status` is the HTTP status, or 0 when the API server did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    def __init__(self, session: aiohttp.ClientSession, account: kopf.ConnectionInfo) -> None:
        self._session = session
        self._account = account
        self._logged_in_at = time.monotonic()
        self._slots = asyncio.Semaphore(_CONNECTIONS)  # Waiting for a slot does not count against the deadline.

    @classmethod
    @asynccontextmanager
    async def connect(cls) -> AsyncIterator["Kube"]:
        """Connect with the pod's service account, or else kubectl's configuration."""
        try:
            account = await asyncio.to_thread(login)
            connector = aiohttp.TCPConnector(ssl=account.as_ssl_context(), limit=_CONNECTIONS)
        except (kopf.LoginError, OSError) as error:
            raise DelayqError(f"no Kubernetes cluster was found ({error}); run in a pod, or set KUBECONFIG") from None
        session = aiohttp.ClientSession(connector=connector, proxy=account.proxy_url, trust_env=account.trust_env)
        async with session:
            yield cls(session, account)

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Object | None:
        return await _unless_status(404, self._call("GET", kind.path(namespace, name)))

    async def read(self, path: str) -> Object:
        """Get a JSON document that is no resource."""
        return await self._call("GET", path, accept="*/*")

    async def list_objects(self, kind: Kind, namespace: str, labels: str = "") -> list[Object]:
        return list((await self._call("GET", f"{kind.path(namespace)}?labelSelector={labels}"))["items"] or ())

    async def list_metadata(self, kind: Kind, namespace: str | None) -> list[Object]:
        accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
        listing = await self._call("GET", kind.path(namespace), accept=accept)
        return [item["metadata"] for item in listing["items"] or ()]

    async def create(self, kind: Kind, body: Object) -> Object:
        return await self._call("POST", f"{kind.path(body['metadata'].get('namespace'))}?fieldManager={MANAGER}", body)

    async def create_if_absent(self, kind: Kind, body: Object) -> None:
        await _unless_status(409, self.create(kind, body))

    async def validate(self, kind: Kind, body: Object) -> None:
        """Raise unless the object could be created, were its name free. The API server tests the name last."""
        path = f"{kind.path(body['metadata'].get('namespace'))}?dryRun=All"
        await _unless_status(409, self._call("POST", path, body))

    async def apply(self, kind: Kind, body: Object) -> Object:
        """Write with server-side apply, taking back any of these fields that someone else has changed."""
        path = kind.path(body["metadata"].get("namespace"), body["metadata"]["name"])
        return await self._call(
            "PATCH", f"{path}?fieldManager={MANAGER}&force=true", body, "application/apply-patch+yaml"
        )

    async def patch(
        self, kind: Kind, namespace: str | None, name: str, patch: Object | list[Object], *, status: bool = False
    ) -> Object:
        """Send a dict as a merge patch, or a list as a JSON patch."""
        path = f"{kind.path(namespace, name)}{'/status' if status else ''}?fieldManager={MANAGER}"
        style = "json" if isinstance(patch, list) else "merge"
        return await self._call("PATCH", path, patch, f"application/{style}-patch+json")

    async def delete(self, kind: Kind, namespace: str | None, name: str) -> None:
        await _unless_status(404, self._call("DELETE", kind.path(namespace, name)))

    async def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Object:
        headers = {"Accept": accept, "Content-Type": content_type}
        try:
            async with self._slots, asyncio.timeout(_DEADLINE):
                headers |= await self._authorization()
                url, text = self._account.server.rstrip("/") + path, None if body is None else _encode(body)
                async with self._session.request(method, url, headers=headers, data=text) as response:
                    data = await response.read()
        except kopf.LoginError as error:
            raise KubeError(0, f"cannot log in to the Kubernetes API server: {error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise KubeError(0, f"the Kubernetes API server did not answer ({type(error).__name__})") from None
        try:
            document: Object = json.loads(data)
        except ValueError:
            raise KubeError(response.status, f"the Kubernetes API server answered {response.status}") from None
        if response.status >= 300:
            raise KubeError(response.status, document.get("message", f"HTTP {response.status}"))
        return document

    async def _authorization(self) -> dict[str, str]:
        if time.monotonic() - self._logged_in_at > _LOGIN_SECONDS:
            self._logged_in_at = time.monotonic()
            self._account = await asyncio.to_thread(login)
        return self._account.as_http_headers()


def _encode(body: object) -> str:
    """JSON that is also YAML, as an apply must be. YAML refuses the pair of escapes that JSON has for an emoji."""
    return re.sub("[\x7f-\uffff]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(body, ensure_ascii=False))


async def _unless_status(status: int, call: Awaitable[Object]) -> Object | None:
    """Await the call, and return None if it fails with this HTTP status."""
    try:
        return await call
    except KubeError as error:
        if error.status != status:
            raise
        return None
