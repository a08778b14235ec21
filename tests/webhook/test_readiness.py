import pytest

from tests.webhook.pods import PUSH, flags_of, make_pod, warnings_of


def probed(name="app", declares=8080, **probe):
    return {"name": name, "ports": [{"name": "web", "containerPort": declares}], "readinessProbe": {"httpGet": probe}}


@pytest.mark.parametrize(
    ("probe", "url"),
    [
        ({"port": 8080}, "http://127.0.0.1:8080/"),
        ({"port": "web", "path": "ready?deep=1"}, "http://127.0.0.1:8080/ready?deep=1"),
        ({"port": 9443, "scheme": "HTTPS", "path": "/a b/{é}"}, "https://127.0.0.1:9443/a%20b/%7B%C3%A9%7D"),
        ({"port": 8080, "host": "::1"}, "http://[::1]:8080/"),
    ],
)
def test_the_probe_becomes_the_ready_url(probe, url):
    assert flags_of(make_pod(app=probed(**probe)))["ready-url.jobs"] == url


def test_each_queue_waits_for_the_container_that_receives_it():
    annotations = PUSH | {"consume": "jobs,pdf", "deliver-to.pdf": "http://127.0.0.1:9000/"}
    containers = [probed("proxy", 80, port=80), probed("pdf", 9000, port="web"), probed("app", 1, port=8080)]
    flags = flags_of(make_pod(annotations, containers=containers))
    assert (flags["ready-url.jobs"], flags["ready-url.pdf"]) == ("http://127.0.0.1:8080/", "http://127.0.0.1:9000/")


def test_the_probes_headers_win_over_the_delivery_headers():
    app = probed(port=8080, httpHeaders=[{"name": "host", "value": "probe"}])
    flags = flags_of(make_pod(PUSH | {"deliver-headers": "Host: shop\nA: b"}, app))
    assert flags["ready-headers.jobs"] == "host: probe\nA: b"


@pytest.mark.parametrize(
    ("annotations", "app", "warned"),
    [
        ({"ready-url": "http://127.0.0.1:1/"}, probed(port=8080), 0),
        ({}, {"readinessProbe": {"tcpSocket": {"port": 8080}}}, 0),
        ({}, probed(port=8080, host="example.com"), 1),
        ({}, probed(port="undeclared"), 1),
    ],
)
def test_when_there_is_no_default(annotations, app, warned):
    pod = make_pod(PUSH | annotations, app)
    assert "ready-url.jobs" not in flags_of(pod)
    assert ["set delayq.dev/ready-url" in warning for warning in warnings_of(pod)] == [True] * warned
