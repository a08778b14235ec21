"""The webhook's process: admission on one port, health and metrics on another. It calls nothing, not even Kubernetes.

Everything runs on one event loop, and a review never waits.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from ssl import SSLContext

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from delayq.errors import DelayqError
from delayq_operator.webhook import metrics
from delayq_operator.webhook.review import Review, review_pod, review_workload
from delayq_operator.webhook.settings import SidecarSettings
from delayq_operator.webhook.tls import ServingCertificate

log = logging.getLogger(__name__)

_HOOKS = {"pods": review_pod, "workloads": review_workload}
_LARGEST_REVIEW = 7 * 2**20  # It holds the old and the new object, of up to 3 MiB each.


async def serve(
    defaults: SidecarSettings, certificates: Path, *, host: str, port: int, health_port: int, stop: asyncio.Event
) -> None:
    certificate = ServingCertificate(certificates)
    async with _listen(_admission(defaults), host, port, certificate.context), _listen(_health(), host, health_port):
        log.info("injecting sidecars", extra={"image": defaults.image, "port": port})
        while not stop.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)
            certificate.refresh()


def _admission(defaults: SidecarSettings) -> web.Application:
    async def answer(request: web.Request) -> web.Response:
        hook, body, outcome = request.match_info["hook"], await request.read(), "error"
        try:
            with metrics.REVIEW_DURATION.labels(hook).time():
                outcome, document = _HOOKS[hook](msgspec.json.decode(body, type=Review).request, defaults)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"this is not an AdmissionReview: {error}") from None
        finally:
            metrics.REVIEWS.labels(hook, outcome).inc()
        response = web.json_response(document)
        # The API server does not resend on a kept connection that closes under it, as one does when a replica stops.
        response.force_close()
        return response

    application = web.Application(client_max_size=_LARGEST_REVIEW)
    application.router.add_post(f"/{{hook:{'|'.join(_HOOKS)}}}", answer)
    return application


def _health() -> web.Application:
    async def healthz(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def publish(_request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.REGISTRY), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/healthz", healthz), web.get("/metrics", publish)])
    return application


@asynccontextmanager
async def _listen(
    application: web.Application, host: str, port: int, tls: SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, None if host == "*" else host, port, ssl_context=tls).start()
        except OSError as error:
            raise DelayqError(f"cannot listen on {host}:{port} ({error.strerror}); choose another port") from None
        yield
    finally:
        await runner.cleanup()
