"""The operator goes on through faults between it and the API server."""

import pytest

from tests.support.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_a_change_is_acted_on_at_once_not_at_the_next_resync(start_install, postgres):
    install = start_install(postgres.url, resyncInterval="1h")
    queue = install.queue()
    queue.wait("Ready", True, timeout=20)
    queue.change(paused=True)
    queue.wait("Ready", True, timeout=8)  # The next list is 30 s after the first.


def test_a_stalled_watch_hides_no_resource_and_is_replaced(start_install, api, postgres):
    with Proxy(api.port) as proxy:
        install = start_install(postgres.url, api_port=proxy.port)
        install.queue().ready()
        eventually(lambda: ("watch", "delayedqueues", install.namespace) in api.audit())
        proxy.abandon()
        install.queue().wait("Ready", True, timeout=120)
        eventually(lambda: api.audit().count(("watch", "delayedqueues", install.namespace)) > 1, 120, interval=0.5)
        assert install.metric("delayq_operator_watch_restarts_total") == 1
        assert install.health.get("/healthz").status == 200
