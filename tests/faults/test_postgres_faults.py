"""Postgres dies, goes silent, fails over, or is cut off."""

import signal
import threading
import time

import pytest

from tests.support.proxy import Proxy
from tests.support.topologies import execute, standby_of
from tests.support.traffic import Traffic, assert_delivered, wait_until_empty
from tests.support.waiting import throughout

pytestmark = pytest.mark.slow

# A claim whose reply is lost comes back when its lease ends.
SHORT_LEASE = {"visibilityTimeout": "3s"}


def healthy(*processes):
    return all(process.health.get("/healthz").status == 200 for process in processes)


def assert_refused_properly(traffic):
    assert traffic.statuses == {201, 503}
    refused = [answer.response for answer in traffic.answers if answer.response.status == 503]
    assert all(int(response.headers["Retry-After"]) > 0 and "Postgres" in response.text for response in refused)
    assert traffic.slowest < 5


def test_postgres_is_killed_under_load(start_postgres, make_queue, mode, processes, app):
    server = start_postgres()
    queue = make_queue(SHORT_LEASE, postgres=server)
    scheduler = processes.scheduler(queue)
    sidecar = processes.sidecar(queue, "--concurrency", "8", app=app)
    with Traffic(sidecar.api, interval=0.002) as traffic:
        for _ in range(2):
            traffic.wait_for(201, 200)
            server.kill()
            traffic.wait_for(503, 20)
            assert healthy(scheduler, sidecar)
            server.start()
        traffic.wait_for(201, 50)
    assert_refused_properly(traffic)
    assert_delivered(traffic.accepted, app)
    wait_until_empty(sidecar.api)


def test_postgres_goes_silent(postgres, make_queue, mode, processes, app):
    queue = make_queue(SHORT_LEASE)
    with Proxy(postgres.port) as proxy:
        url = proxy.reroute(postgres.url)
        scheduler, other_scheduler = (processes.scheduler(queue, postgres=url) for _ in range(2))
        sidecar, other_sidecar = (
            processes.sidecar(queue, "--concurrency", "4", app=app, postgres=url) for _ in range(2)
        )
        with Traffic(sidecar.api) as traffic:
            traffic.wait_for(201, 50)
            proxy.silence()
            for process in other_scheduler, other_sidecar:
                process.send(signal.SIGTERM)
            traffic.wait_for(503, 2)
            assert healthy(scheduler, sidecar)
            assert (other_scheduler.wait(10), other_sidecar.wait(10)) == (0, 0)

            proxy.abandon()  # The worse way to return: no old connection ever speaks or closes again.
            returned = time.monotonic()
            traffic.wait_for(201, 5)
            assert_delivered([sidecar.api.send(delay="200ms")], app)
            assert time.monotonic() - returned < 15
        assert_refused_properly(traffic)
        assert_delivered(traffic.accepted, app)
        wait_until_empty(sidecar.api)


def test_failover_leaves_the_old_address_read_only(start_postgres, make_queue, mode, processes, app):
    primary = start_postgres()
    queue = make_queue(SHORT_LEASE, postgres=primary)
    with standby_of(primary) as standby, Proxy(primary.port) as moving_name:
        # One sidecar lists both hosts. The other has one name that moves, as a Service or an RDS endpoint does.
        both = primary.url.replace(f":{primary.port}", f":{primary.port},127.0.0.1:{standby.port}")
        processes.scheduler(queue, postgres=both)
        sidecars = [
            processes.sidecar(queue, "--concurrency", "4", app=app, postgres=url)
            for url in (both, moving_name.reroute(primary.url))
        ]
        with Traffic(sidecars[0].api) as listing, Traffic(sidecars[1].api) as following:
            following.wait_for(201, 50)
            # Open connections stay open and turn read-only: nothing but the error tells a client to leave.
            execute(primary.url, "ALTER SYSTEM SET default_transaction_read_only = on")
            execute(primary.url, "SELECT pg_reload_conf()")
            following.wait_for(503, 3)
            standby.run("pg_ctl", "promote")
            moving_name.retarget(standby.port)
            for traffic in listing, following:
                traffic.wait_for(201, 30)
        for traffic in listing, following:
            assert traffic.statuses == {201, 503}
            assert_delivered(traffic.accepted, app)
        primary.kill()
        wait_until_empty(sidecars[1].api)


def test_an_ack_lands_after_a_cut_of_ten_seconds(postgres, make_queue, mode, processes, app):
    queue = make_queue()
    observer = processes.scheduler(queue).api
    with Proxy(postgres.port) as proxy:
        answered = threading.Event()

        def cut_and_succeed(_request):
            proxy.cut()
            answered.set()
            return 200

        app.handler = cut_and_succeed
        sidecar = processes.sidecar(queue, app=app, postgres=proxy.reroute(postgres.url))
        id = observer.send()["id"]
        assert answered.wait(30)
        throughout(lambda: healthy(sidecar) and observer.message(id)["state"] == "inFlight", 10, interval=0.5)
        proxy.restore()
        wait_until_empty(observer, timeout=15)
    assert len(app.requests) == 1
