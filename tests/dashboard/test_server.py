"""Who may talk to the dashboard's server, and what it lets them do."""

import aiohttp
import pytest

from delayq.errors import DelayqError
from delayq_cli.dashboard.server import serve_dashboard
from tests.dashboard.browser import start_dashboard
from tests.support.api import Http


@pytest.mark.slow
def test_other_origins_hosts_and_queues_are_refused(make_queue, processes):
    sidecar = processes.sidecar([make_queue(), make_queue(name="other")])
    sent = sidecar.api.send(delay="1h")
    dashboard = start_dashboard(processes, sidecar.url)
    http, path = Http(dashboard.port), f"/api/queues/jobs/messages/{sent['id']}"

    for headers in (
        {"Host": f"rebound.example:{dashboard.port}"},
        {"Origin": "https://shop.example"},
        {"Origin": sidecar.url},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        for method, target in (("GET", "/"), ("GET", path), ("DELETE", path), ("POST", f"{path}/run")):
            assert http.request(method, target, headers=headers).status == 403, (headers, method, target)
    for target in ("/api/queues/other", "/v1/queues/jobs", "/../server.py"):
        assert http.get(target).status == 404
    assert http.post("/api/queues/jobs/redrive", {"ids": []}).status == 400
    assert sidecar.api.message(sent["id"])["state"] == "scheduled"

    assert http.delete(path, headers={"Origin": dashboard.url.rstrip("/")}).status == 200
    assert sidecar.api.is_empty()


@pytest.mark.slow
async def test_with_no_queue_named_it_offers_all(make_queue, processes):
    sidecar = processes.sidecar([make_queue(), make_queue(name="other")])
    async with serve_dashboard(sidecar.url) as url, aiohttp.ClientSession(url, raise_for_status=True) as session:
        listed = await (await session.get("api/queues")).json()
        assert [queue["name"] for queue in listed["queues"]] == ["jobs", "other"]
        assert (await (await session.get("api/queues/other")).json())["queue"]["scheduled"] == 0


async def test_every_answer_carries_the_policy(app):
    async with serve_dashboard(app.url) as url, aiohttp.ClientSession(url) as session:
        for path, status in (("", 200), ("icon.svg", 200), ("missing", 404), ("api/queues", 502)):
            async with session.get(path) as response:
                policy = response.headers["Content-Security-Policy"]
                assert response.status == status
                assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


async def test_a_port_that_is_taken_is_named(app):
    with pytest.raises(DelayqError, match=f"cannot listen on port {app.port}: Address already in use"):
        async with serve_dashboard(app.url, port=app.port):
            pass
