"""Whatever a server sends, the operator reads only so much of it, and goes only to the hosts that are allowed."""

import re
import socket

import pytest
import uvloop
from redis.crc import key_slot

from delayq.errors import UnavailableError
from delayq.model.names import QueueName
from delayq.model.spec import QueueSpec
from delayq.pod.credentials import Endpoint
from delayq.stores.postgres.address import explain, parse_address
from delayq_operator.allowed_hosts import ANY_HOST, AllowedHosts
from delayq_operator.resources.passwords import Passwords
from delayq_operator.settings import QueueLimits
from delayq_operator.source import Source
from delayq_operator.stores.connections import Connections
from delayq_operator.stores.guard import MAX_BYTES
from delayq_operator.stores.guarded_postgres import MAX_SCRAM_ITERATIONS, open_postgres
from delayq_operator.stores.provisioner import Stores, close_postgres
from tests.operator.scripted import postgres_message, resp, scripted, tls_context
from tests.support.certificates import Authority
from tests.support.children import free_port
from tests.support.servers import POSTGRES_SETTINGS
from tests.support.stores import PostgresServer
from tests.support.topologies import Cluster, Sentinels, redis_tls_settings, with_tls

OK = "ok"
NAME = QueueName("shop", "orders")
ONLY_THE_FIRST = AllowedHosts(["127.0.0.1"])


@pytest.fixture(autouse=True)
def generous_deadlines(monkeypatch):
    """On a busy machine, a deadline would end a flood before the limit on its size does."""
    monkeypatch.setattr("delayq.stores.postgres.address.CONNECT_SECONDS", 30)
    monkeypatch.setattr("delayq.stores.redis.address.CONNECT_SECONDS", 30)
    monkeypatch.setattr("delayq_operator.stores.guarded_redis.ANSWER_SECONDS", 30)


@pytest.fixture(scope="module")
def tls_postgres():
    with with_tls(PostgresServer(settings=POSTGRES_SETTINGS), Authority()) as server:
        yield server


def outcome(work):
    """OK, or the reason for the failure. It runs on the kind of event loop that the operator has."""
    try:
        uvloop.run(work)
    except UnavailableError as error:
        return error.reason
    return OK


async def in_postgres(url, *statements, hosts=ANY_HOST):
    connections, address = Connections(open_postgres, close_postgres, explain), parse_address(Endpoint(url))
    try:
        for statement in statements or ["SELECT 1"]:
            await connections.run("server", address, hosts, lambda each, text=statement: each.fetch(text), 30)
    finally:
        await connections.close()


async def in_redis(url, hosts=ANY_HOST):
    stores = Stores(QueueLimits(), bundled_postgres=False)
    try:
        await stores.ensure_redis(Source(Endpoint(url), False, "a test", hosts), NAME, Passwords(b"key", "uid", None))
    finally:
        await stores.close()


def flood(start, piece):
    """Eight times the limit, and then silence."""
    return lambda _request: [start, *[piece * (MAX_BYTES // len(piece))] * 8]


@pytest.mark.parametrize("server", ["postgres", "tls_postgres"])
@pytest.mark.parametrize(
    "statement",
    [
        "SELECT repeat('x', 8000000)",
        "SELECT FROM generate_series(1, 1000000)",
        "DO $$ BEGIN FOR i IN 1..8000 LOOP RAISE NOTICE '%', repeat('x', 1000); END LOOP; END $$",
        "DO $$ BEGIN RAISE '%', repeat('x', 8000000); END $$",
    ],
    ids=["one huge row", "many empty rows", "notices", "an error"],
)
def test_a_large_answer_from_postgres_is_cut_off(request, server, statement):
    assert outcome(in_postgres(request.getfixturevalue(server).url, statement)) == "AnswerTooLarge"


@pytest.mark.parametrize("server", ["postgres", "tls_postgres"])
def test_modest_answers_never_add_up_to_a_refusal(request, server):
    statements = [f"SELECT repeat('x', {MAX_BYTES // share})" for share in (5, 2, 5, 5, 2) * 3]
    assert outcome(in_postgres(request.getfixturevalue(server).url, *statements)) == OK


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "direct TLS"])
@pytest.mark.parametrize(
    "answer",
    [flood(b"R\x7f\xff\xff\xff", b"x"), flood(b"", postgres_message(b"S", b"name\0value\0"))],
    ids=["one huge message", "settings"],
)
def test_a_large_answer_to_a_postgres_login_is_cut_off(answer, tls, tmp_path):
    with scripted(answer, tls=tls_context(Authority(), tmp_path) if tls else None) as server:
        mode = "require&sslnegotiation=direct" if tls else "disable"
        assert outcome(in_postgres(f"postgresql://a:b@127.0.0.1:{server.port}?sslmode={mode}")) == "AnswerTooLarge"


@pytest.mark.parametrize(("iterations", "times"), [(MAX_SCRAM_ITERATIONS + 1, 1), (MAX_SCRAM_ITERATIONS // 10, 11)])
def test_a_login_cannot_keep_the_operator_hashing(iterations, times):
    def answer(request):
        if nonce := re.search(rb"n=a,r=(.+)", request):
            challenge = b"r=%sx,s=c2FsdA==,i=%d" % (nonce[1], iterations)
            return [postgres_message(b"R", (11).to_bytes(4) + challenge)] * times
        return [postgres_message(b"R", (10).to_bytes(4) + b"SCRAM-SHA-256\0\0")] if b"user\0" in request else []

    with scripted(answer) as server, pytest.raises(UnavailableError, match="lower scram_iterations"):
        uvloop.run(in_postgres(f"postgresql://a:b@127.0.0.1:{server.port}?sslmode=disable"))


def test_a_row_is_not_taken_for_a_login(postgres):
    assert outcome(in_postgres(postgres.url, "SELECT ',i=999999999'")) == OK


def test_postgres_is_not_contacted_on_a_refused_host():
    with scripted(lambda _: [], host="127.0.0.2") as server:
        url = f"postgresql://a:b@127.0.0.2:{server.port}"
        assert (outcome(in_postgres(url, hosts=ONLY_THE_FIRST)), server.callers) == ("HostNotAllowed", 0)


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "TLS"])
@pytest.mark.parametrize("topology", ["", "+sentinel", "+cluster"])
@pytest.mark.parametrize(
    "answer",
    [flood(b"$2000000000\r\n", b"x"), flood(b"*2000000000\r\n", resp("x" * 20))],
    ids=["one huge string", "many small ones"],
)
def test_a_large_answer_from_redis_is_cut_off(answer, topology, tls, tmp_path):
    with scripted(answer, tls=tls_context(Authority(), tmp_path) if tls else None) as server:
        url = f"redis{'s' * tls}{topology}://:secret@127.0.0.1:{server.port}/{'main' * (topology == '+sentinel')}"
        assert outcome(in_redis(url + "?ssl_cert_reqs=none" * tls)) == "AnswerTooLarge"


def sentinel_of(host, port):
    master = ["name", "main", "ip", host, "port", str(port), "flags", "master", "num-other-sentinels", "2"]
    return lambda _request: [resp([master])]


def cluster_node(slots, *, last_key=1, written=b":1\r\n"):
    """`slots` gives the slot map, and `written` is the answer to a write."""

    def answer(request):
        if b"SLOTS" in request:
            return [resp(slots())]
        if b"COMMAND" in request:
            return [resp([["zadd", -4, ["write"], 1, last_key, 1, [], [], [], []]])]
        return [written if b"ZADD" in request else b"+PONG\r\n"]

    return answer


@pytest.mark.parametrize("by", ["a Sentinel", "a slot map", "MOVED", "ASK"])
def test_a_host_that_a_server_names_is_guarded_too(by):
    with scripted(flood(b"$2000000000\r\n", b"x"), host="127.0.0.2") as other:
        redirection = f"-{by} {key_slot(NAME.redis_prefix.encode())} 127.0.0.2:{other.port}\r\n".encode()

        def both():  # The client follows ASK only to a node that it knows.
            return [[1, 16383, ["127.0.0.1", first.port]], [0, 0, ["127.0.0.2", other.port]]]

        answer = {
            "a Sentinel": sentinel_of("127.0.0.2", other.port),
            "a slot map": cluster_node(lambda: [[0, 16383, ["127.0.0.2", other.port]]]),
        }.get(by, cluster_node(both, written=redirection))
        with scripted(answer) as first:
            form = "redis+sentinel://127.0.0.1:{}/main" if by == "a Sentinel" else "redis+cluster://127.0.0.1:{}"
            url = form.format(first.port)
            assert (outcome(in_redis(url, ONLY_THE_FIRST)), other.callers) == ("HostNotAllowed", 0)
            assert outcome(in_redis(url, AllowedHosts(["127.0.0.0/8"]))) == "AnswerTooLarge"


@pytest.mark.parametrize(
    ("ranges", "replicas", "last_key", "expected"),
    [
        ([(0, 16383)], 2, 1, OK),
        ([(0, 1_000_000)], 0, 1, "AnswerTooLarge"),
        ([(0, 16383)] * 20, 0, 1, "AnswerTooLarge"),
        ([(0, 16383)], 2000, 1, "AnswerTooLarge"),
        ([(0, 16383)], 0, 1_000_000, "AnswerTooLarge"),
    ],
)
def test_a_cluster_cannot_describe_something_huge_in_a_few_bytes(ranges, replicas, last_key, expected):
    def slots():
        nodes = [["127.0.0.1", server.port], *([f"replica-{n}.invalid", 1] for n in range(replicas))]
        return [[*each, *nodes] for each in ranges]

    with scripted(cluster_node(slots, last_key=last_key)) as server:
        assert outcome(in_redis(f"redis+cluster://127.0.0.1:{server.port}", ONLY_THE_FIRST)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("topology", [Sentinels, Cluster])
def test_real_topologies_work_under_the_guard(start_redis, topology):
    assert outcome(in_redis(topology(start_redis).url, ONLY_THE_FIRST)) == OK


def test_a_real_redis_with_tls_works_under_the_guard(start_redis, tmp_path):
    port = free_port()
    start_redis(redis_tls_settings(Authority(), tmp_path, port), port=port, password="secret")
    assert outcome(in_redis(f"rediss://:secret@localhost:{port}?ssl_cert_reqs=none", AllowedHosts(["localhost"]))) == OK


@pytest.mark.parametrize(
    ("url", "hinted"),
    [
        ("postgresql://app:secret@db/app", True),
        ("postgresql://app:secret@first.shop.svc,db/app", True),
        ("postgresql://app:secret@db.shop.svc/app", False),
        ("redis://:secret@db", True),
        ("redis://secret", True),  # The host was forgotten.
        ("redis://db.shop.svc", False),
        ("redis://localhost", False),
    ],
)
def test_a_bare_service_name_that_does_not_resolve_is_told_its_full_name(monkeypatch, url, hinted):
    async def unresolved(*_arguments, **_options):
        raise socket.gaierror

    async def provision():
        stores = Stores(QueueLimits(), bundled_postgres=False)
        try:
            await stores.provision(
                Source(Endpoint(url), False, "a test", ANY_HOST), NAME, QueueSpec(), "Postgres", None, "uid"
            )
        finally:
            await stores.close()

    monkeypatch.setattr("delayq_operator.stores.provisioner.open_postgres", unresolved)
    monkeypatch.setattr("delayq_operator.stores.provisioner.open_redis", unresolved)
    with pytest.raises(UnavailableError) as raised:
        uvloop.run(in_redis(url) if url.startswith("redis") else provision())
    assert raised.value.reason.endswith("Unreachable")
    assert re.findall(r"write a Service as (\S+)", str(raised.value)) == (["NAME.shop.svc"] if hinted else [])
    assert "secret" not in str(raised.value)
