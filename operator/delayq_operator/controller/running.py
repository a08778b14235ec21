"""Runs kopf in the operator's event loop. The tests that comments name here are in tests/operator/test_watch.py."""

import asyncio
import itertools
import logging
from typing import Any, cast

import kopf
from kopf._cogs.structs.references import Insights

from delayq.errors import DelayqError
from delayq.runtime.signals import stop_on_signals
from delayq_operator import metrics
from delayq_operator.controller.context import Context
from delayq_operator.controller.deletion import FINALIZER
from delayq_operator.controller.handlers import handlers
from delayq_operator.kube.succession import wait_for_predecessors
from delayq_operator.resources.kinds import MANAGER

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


async def run_kopf(context: Context, stop: asyncio.Event) -> None:
    """Serve the queues until cancelled. An unavailable API server leaves us healthy: no restart would help."""
    await wait_for_predecessors(context.kube, context.settings.namespace, context.settings.pod)
    _filter_logs()
    namespaces = context.settings.watch_namespaces
    # kopf ends for good when its watch gets a 404, a 401 or an error event, and it looks for the CRD only once:
    # test_the_operator_outlasts_a_crd_that_is_not_served.
    while True:
        insights = Insights()
        try:
            tasks = await kopf.spawn_tasks(
                registry=handlers(context),
                settings=_settings(),
                insights=insights,
                standalone=True,
                identity=cast(Any, MANAGER),  # Otherwise kopf looks up a user name, which a pod's uid lacks.
                clusterwide=not namespaces,
                namespaces=namespaces,
            )
            stop_on_signals(stop)  # kopf has just taken them for itself.
            await kopf.run_tasks([*tasks, asyncio.create_task(_require_crd(insights))], ignored=cast(Any, _OurTasks()))
        except Exception as error:
            log.warning("DelayedQueues cannot be watched: %s", str(error) or repr(error))
        if insights.watched_resources:
            metrics.WATCH_RESTARTS.inc()
        await asyncio.sleep(_RETRY_SECONDS)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.persistence.finalizer = FINALIZER
    # A pass compares the resource with the stores and not with its last version, so kopf keeps no copy in it.
    settings.persistence.diffbase_storage = kopf.MultiDiffBaseStorage([])
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix="kopf.delayq.dev")
    settings.posting.enabled = False  # Events come from changes of the conditions.
    settings.scanning.disabled = True  # Scanning would need the right to list CRDs and namespaces.
    settings.process.ultimate_exiting_timeout = None  # kopf would kill the process ten minutes after a restart.
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 20
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)  # An outage may last any time.
    # The server ends each watch after 10 s, so a longer silence is a lost connection. The next watch misses nothing.
    settings.watching.server_timeout = 10
    settings.watching.inactivity_timeout = 20
    return settings


async def _require_crd(insights: Insights) -> None:
    """End this run of kopf if it has found nothing to watch."""
    await insights.ready_resources.wait()
    if not insights.watched_resources:
        raise DelayqError("the API server does not serve them; install the CRD")
    await asyncio.Event().wait()


class _OurTasks:
    """What kopf must leave alone when it ends. It would cancel each task that began after it, such as a migration."""

    def __contains__(self, task: asyncio.Task[Any]) -> bool:
        code = getattr(task.get_coro(), "cr_code", None)
        return code is None or not code.co_filename.startswith(kopf.__path__[0])


def _filter_logs() -> None:
    """Keep only kopf's errors, since it reports each event. A watch that it gives up shows only in its debug log."""

    def count_stalls(record: logging.LogRecord) -> bool:
        if "is inactive" in record.getMessage():
            log.warning("The watch has stalled; starting another")
            metrics.WATCH_RESTARTS.inc()
        return record.levelno >= logging.ERROR

    logging.getLogger("kopf").setLevel(logging.ERROR)
    watching = logging.getLogger("kopf._cogs.clients.watching")
    watching.setLevel(logging.DEBUG)
    watching.addFilter(count_stalls)
