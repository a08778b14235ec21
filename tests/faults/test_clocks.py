"""Only the database's clock decides."""

import time
from datetime import datetime

import pytest

from tests.support.programs import program
from tests.support.traffic import assert_delivered, wait_until_empty

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("offset", [-600, 600])
def test_a_delay_lasts_as_long_on_a_wrong_clock(offset, queue, processes, app):
    skewed = {"wrap": [program("faketime"), "-m", "-f", f"{offset:+}s"], "env": {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}}
    processes.scheduler(queue, **skewed)
    sidecar = processes.sidecar(queue, app=app, **skewed)
    its_time = datetime.strptime(sidecar.http.get("/v1/queues").headers["Date"] + " +0000", "%a, %d %b %Y %X GMT %z")
    assert its_time.timestamp() - time.time() == pytest.approx(offset, abs=30)

    before = time.time()
    sent = sidecar.api.send(delay="5s")
    assert before + 5 <= datetime.fromisoformat(sent["dueAt"]).timestamp() <= time.time() + 5.001
    assert_delivered([sent], app, once=True, within=1)
    wait_until_empty(sidecar.api)
