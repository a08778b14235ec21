"""Connecting to Postgres as people run it, and what is said when that cannot work."""

import time

import asyncpg
import pytest

from delayq.errors import UnavailableError
from delayq.pod.credentials import Endpoint
from delayq.stores.postgres.address import CONNECT_SECONDS, connect, explain, parse_address
from tests.support.certificates import Authority
from tests.support.children import free_port
from tests.support.proxy import Proxy
from tests.support.topologies import Owner, execute, pgbouncer, standby_of
from tests.support.url_strategies import as_logged
from tests.support.waiting import eventually

PASSWORD = "hunter@/?#%&=+ é"
ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


async def ask(url, query="SELECT current_user", ca=None, **options):
    connection = await connect(parse_address(Endpoint(url, ca), **options))
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def refusal(url, **options):
    with pytest.raises(UnavailableError) as caught:
        await ask(url, **options)
    assert "hunter" not in as_logged(caught.value)
    return caught.value


@pytest.fixture(scope="module")
def owner(postgres):
    return Owner(postgres, PASSWORD)


@pytest.fixture(scope="module")
def tls_owner(tls_postgres):
    return Owner(tls_postgres, PASSWORD)


@pytest.mark.parametrize(
    ("form", "needs_ca"),
    [
        pytest.param("postgresql://{login}@{host}/{name}\n", False, id="CloudNativePG"),
        pytest.param("jdbc:postgresql://{host}/{name}?password={password}&user={name}", False, id="CloudNativePG JDBC"),
        pytest.param("postgres://{login}@{host}/{name}?sslmode=verify-full&sslrootcert=bundle.pem", True, id="RDS"),
        pytest.param("postgresql://{login}@{host}/{name}?sslmode=require&channel_binding=require", True, id="Neon"),
        pytest.param("postgres://{login}@{host}/{name}?sslmode=require&supa=base-pooler.x", False, id="Supabase"),
        pytest.param("postgres://{login}@{host}/{name}?pgbouncer=true&connection_limit=1&schema=x", False, id="Prisma"),
        pytest.param("postgres://{login}@{host}/{name}?connect_timeout=10&keepalives=1", False, id="libpq"),
        pytest.param("postgres://{login}@{host}/{name}?sslmode=allow", False, id="allow"),
    ],
)
async def test_the_urls_that_providers_hand_out(form, needs_ca, tls_owner, authority):
    login, host = tls_owner.login, f"localhost:{tls_owner.server.port}"
    url = form.format(login=login, host=host, name=tls_owner.name, password=login.partition(":")[2])
    assert await ask(url, ENCRYPTED, authority.pem if needs_ca else None, trusted=False) is True


async def test_tls_is_preferred_but_not_needed(owner):
    assert await ask(owner.url, ENCRYPTED) is False
    error = await refusal(owner.url + "?sslmode=require")
    assert (error.reason, "does not offer TLS" in str(error)) == ("PostgresTlsFailed", True)


async def test_verification_checks_the_authority_and_the_name(tls_owner, authority):
    by_address, by_name = tls_owner.url, tls_owner.url.replace("127.0.0.1", "localhost")
    assert await ask(by_name + "?sslmode=verify-full", ca=authority.pem) == tls_owner.name
    assert await ask(by_address + "?sslmode=verify-ca", ca=authority.pem) == tls_owner.name
    for url, ca, cause in [
        (by_address + "?sslmode=verify-full", authority.pem, "mismatch"),
        (f"jdbc:{by_address}?ssl=true", authority.pem, "mismatch"),
        (by_name + "?sslmode=require", Authority("Another").pem, "certificate"),
        (by_name + "?sslmode=verify-full", None, "certificate"),
        (by_name + "?sslmode=require&channel_binding=require", None, "certificate"),
    ]:
        error = await refusal(url, ca=ca)
        assert error.reason == "PostgresTlsFailed"
        assert cause in str(error)
    assert "no encryption" in str(await refusal(by_name + "?sslmode=disable"))


async def test_options_reach_the_server(owner):
    assert await ask(owner.url + "?options=-c%20work_mem%3D7MB", "SHOW work_mem") == "7MB"


async def test_a_client_certificate_is_used_only_when_the_url_names_it(tls_postgres, authority, tmp_path, monkeypatch):
    execute(tls_postgres.url, "CREATE ROLE certified LOGIN")
    folder = tmp_path / ".postgresql"
    folder.mkdir()
    certificate, key = folder / "postgresql.crt", folder / "postgresql.key"
    for path, text in zip((certificate, key), authority.issue("certified"), strict=True):
        path.write_text(text)
    for name, value in {"HOME": tmp_path, "PGSSLCERT": certificate, "PGSSLKEY": key}.items():
        monkeypatch.setenv(name, str(value))
    url = f"postgres://certified@localhost:{tls_postgres.port}/postgres"
    assert await ask(f"{url}?sslcert={certificate}&sslkey={key}") == "certified"
    assert (await refusal(url, trusted=False)).reason == "PostgresLoginRefused"
    assert (await refusal(f"{url}?sslcert={folder}/missing")).reason == "PostgresTlsFailed"


@pytest.mark.parametrize("source", ["PGPASSWORD", "PGPASSFILE"])
async def test_a_tenant_does_not_get_the_operators_password(source, postgres, tmp_path, monkeypatch):
    (tmp_path / "pass").touch(mode=0o600)
    (tmp_path / "pass").write_text(f"*:*:*:*:{postgres.password}\n")
    monkeypatch.setenv(source, postgres.password if source == "PGPASSWORD" else str(tmp_path / "pass"))
    url = f"postgres://postgres@127.0.0.1:{postgres.port}"
    assert await ask(url) == "postgres"
    assert (await refusal(url, trusted=False)).reason == "PostgresLoginRefused"


async def test_each_failure_has_its_reason(postgres):
    owner = Owner(postgres, PASSWORD)
    assert (await refusal(owner.url.replace("hunter", "hunter2"))).reason == "PostgresLoginRefused"
    assert (await refusal(owner.url + "x")).reason == "DatabaseMissing"
    assert (await refusal(f"postgres://{owner.login}@127.0.0.1:{free_port()}/x")).reason == "PostgresUnreachable"
    for query, reason in [
        ("SELECT * FROM pg_authid", "PrivilegeMissing"),
        ("SELECT * FROM nowhere.messages", "NotProvisioned"),
        ("ALTER ROLE nobody PASSWORD 'x' 'hunter'", "PostgresError"),
        ("SELECT 'hunter'::int", "PostgresError"),
        ("SELECT pg_terminate_backend(pg_backend_pid())", "PostgresUnreachable"),
    ]:
        with pytest.raises(asyncpg.PostgresError) as caught:
            await ask(owner.url, query)
        assert explain(caught.value).reason == reason
        assert "hunter" not in str(explain(caught.value))
    execute(postgres.url, "ALTER ROLE {} SET default_transaction_read_only = on", owner.name)
    assert (await refusal(owner.url)).reason == "PostgresReadOnly"
    owner.limit_connections(0)
    assert (await refusal(owner.url)).reason == "TooManyConnections"


async def test_a_database_that_cannot_hold_every_key_is_refused(postgres):
    execute(postgres.url, "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    error = await refusal(postgres.url + "?dbname=latin")
    assert (error.reason, "LATIN1" in str(error)) == ("PostgresUnsupported", True)


async def test_pgbouncers_refusals_have_the_same_reasons(postgres):
    owner = Owner(postgres, "hunter")
    with pgbouncer(owner) as url:
        assert await ask(url) == owner.name
        assert (await refusal(url.replace("hunter", "hunter2"))).reason == "PostgresLoginRefused"
        assert (await refusal(url + "x")).reason == "DatabaseMissing"


@pytest.mark.slow
async def test_silence_is_given_up_on(owner):
    with Proxy(owner.server.port) as proxy:
        proxy.silence()
        started = time.monotonic()
        assert (await refusal(proxy.reroute(owner.url))).reason == "PostgresUnreachable"
        assert time.monotonic() - started < CONNECT_SECONDS + 1.5


@pytest.mark.slow
async def test_the_primary_is_found_behind_a_silent_host_a_dead_one_and_a_standby(start_postgres):
    primary = start_postgres()
    owner = Owner(primary, PASSWORD)

    def url(*ports):
        return f"postgres://{owner.login}@{','.join(f'127.0.0.1:{port}' for port in ports)}/{owner.name}"

    with standby_of(primary) as standby, Proxy(primary.port) as silent:
        silent.silence()
        everything = url(silent.port, free_port(), standby.port, primary.port)
        assert await ask(everything, "SELECT inet_server_port()") == primary.port
        assert (await refusal(url(free_port(), standby.port))).reason == "PostgresReadOnly"
        silent.restore()
        eventually(lambda: not owner.connections() and not silent.connections)  # The losers of the race are closed.
