"""Calls a sidecar that may be dead, frozen or cut off."""

import aiohttp
import msgspec


class Client:
    def __init__(self, session, ledger):
        self._session = session
        self._ledger = ledger

    async def call(self, member, queue, method, path, document=None, *, expect=(200, 201), **query):
        """The status and the document. The status is None when there is no telling whether the request took effect."""
        url = f"http://127.0.0.1:{member.port}/v1/queues/{queue}{path}"
        body = None if document is None else msgspec.json.encode(document)
        headers = {"Content-Type": "application/json"}
        try:
            async with self._session.request(method, url, data=body, params=query, headers=headers) as response:
                status, text = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return None, None
        if status in expect:
            return status, msgspec.json.decode(text) if text else None
        if status not in (429, 503):
            self._ledger.surprises.append(f"{member.name}: {method} {queue}{path} answered {status}: {text[:300]!r}")
        return None, None
