import subprocess
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayq.errors import InvalidError
from delayq.pod.credentials import Endpoint
from delayq.stores.postgres.address import parse_address, with_login
from delayq.stores.postgres.url import KNOWN
from delayq.stores.urls import Host
from tests.support.certificates import Authority
from tests.support.url_strategies import SECRET, as_logged, garbled, hosts, raw_passwords, texts

CA = Authority().pem


def parse(url, ca=None, **options):
    return parse_address(Endpoint(url, ca), **options)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres://u:p@db/app\n", ("db:5432/app", "u", "p")),
        ("postgresql://u:p%40%2F%25+@db:6432/my%20app", ("db:6432/my app", "u", "p@/%+")),
        ("postgresql://u:p@ss#1@db/app", ("db:5432/app", "u", "p@ss#1")),
        ("postgresql://u:p@a,b:5433,[::1]:5434/app", ("a:5432,b:5433,[::1]:5434/app", "u", "p")),
        ("postgresql:///app?host=a,b&port=1,2&user=u&password=p", ("a:1,b:2/app", "u", "p")),
        ("postgresql://u:p@db", ("db:5432/u", "u", "p")),
        ("jdbc:postgresql://db-rw.shop:5432/app?password=p&user=u", ("db-rw.shop:5432/app", "u", "p")),
        ("jdbc:postgresql://db/app?user=u&password=p&ApplicationName=shop", ("db:5432/app", "u", "p")),
        ("postgresql+psycopg://u:p@db/app", ("db:5432/app", "u", "p")),
        ("postgresql:///app?host=/run/postgresql", ("%2Frun%2Fpostgresql:5432/app", None, None)),
    ],
)
def test_reads_the_usual_spellings(url, expected):
    address = parse(url)
    assert (str(address), address.user, address.password) == expected


@pytest.mark.parametrize(
    ("query", "ca", "mode"),
    [
        ("", None, "prefer"),
        ("", CA, "verify-full"),
        ("ssl=true", None, "require"),
        ("ssl=true&sslmode=prefer", None, "require"),
        ("ssl=true&sslmode=verify-full", None, "verify-full"),
        ("ssl=false", None, "disable"),
        ("sslmode=require", CA, "verify-ca"),
        ("sslmode=verify-full", None, "verify-full"),
        ("sslrootcert=system", None, "verify-full"),
        ("sslmode=require&channel_binding=require", None, "verify-full"),
        ("sslmode=verify-full&sslrootcert=global-bundle.pem", CA, "verify-full"),
    ],
    ids=lambda value: "ca" if value == CA else None,
)
def test_tls_is_as_strict_as_anything_asks(query, ca, mode):
    assert parse(f"postgres://u:p@db/app?{query}", ca, trusted=False).sslmode == mode


@pytest.mark.parametrize(
    ("query", "ca", "mode"),
    [
        ("", None, "prefer"),
        ("ssl=true", None, "verify-full"),
        ("ssl=1", None, "verify-full"),
        ("ssl=TRUE", CA, "verify-full"),
        ("ssl=true&sslmode=require", None, "require"),
        ("ssl=false", None, "disable"),
    ],
    ids=lambda value: "ca" if value == CA else None,
)
def test_a_jdbc_url_is_checked_as_strictly_as_jdbc_checks_it(query, ca, mode):
    given = Endpoint(f"jdbc:postgresql://db/app?user=u&password=p&{query}".rstrip("&"), ca)
    assert parse_address(given).sslmode == mode
    assert parse_address(with_login(given, "tenant", "other")).sslmode == mode


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "is not a URL"),
        ("host=db user=u password=p", "is not a URL"),
        ("mysql://u:p@db/app", "must start with postgresql://"),
        ("postgres://u:p@/app", "must name from 1"),
        ("postgres://u:p@db:0/app", "port"),
        ("postgres://u:p@db:65536/app", "port"),
        ("postgres://u:p@::1/app", "brackets"),
        ("postgres://u:p@a..b/app", "neither a DNS name"),
        ("postgres://u:123/4@db/app", "percent-encode"),
        ("postgres://u:50%@db/app", "percent-encode"),
        ("postgres://u:p@db/app\npostgres://other", "line break"),
        ("postgres://db/app&password=p", "inside another part"),
        ("postgres://u%3Ap@db/app", "separately"),
        ("postgres://u:p@db/app?sslmod=require", "unknown parameter sslmod;"),
        ("postgres://u:p@db/app?passfile=x", "unknown parameter passfile;"),
        ("postgres://u:p@db/app?sslmode=yes", "sslmode must be one of"),
        ("postgres://u:p@db/app?sslmode=require&sslmode=disable", "twice"),
        ("postgres://u:p@db/app?sslmode=verify-ca", "no CA"),
        ("postgres://u:p@db/app?sslmode=disable&channel_binding=require", "turns TLS off"),
        ("postgres://u:p@db/app?sslnegotiation=direct", "needs sslmode=require"),
        ("postgres://u:p@db/app?target_session_attrs=standby", "read-write"),
        ("postgres://u:p@a,b,c/app?port=1,2", "one for each host"),
    ],
)
def test_refuses_with_the_cause(url, cause):
    with pytest.raises(InvalidError, match=cause):
        parse(url)


@pytest.mark.parametrize("ca", ["", "ca.crt", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"])
def test_refuses_a_ca_that_is_no_certificate(ca):
    with pytest.raises(InvalidError, match="not a PEM certificate"):
        parse("postgres://u:p@db/app", ca)


def test_reads_a_ca_bundle_with_comments_from_a_file(tmp_path):
    (tmp_path / "ca").write_text(f"# Főtanúsítvány\n{CA}")
    assert parse(f"postgres://u:p@db/app?sslrootcert={tmp_path}/ca").ca == CA.strip()


@pytest.mark.parametrize("local", ["host={}", "sslrootcert={}/ca", "sslcert={}/ca", "sslcert={0}/ca&sslkey={0}/ca"])
def test_a_tenant_cannot_name_a_file_or_socket(local, tmp_path):
    (tmp_path / "ca").write_text(CA)
    url = "postgres://u:p@db/app?" + local.format(tmp_path)
    parse(url)
    with pytest.raises(InvalidError, match="pods cannot"):
        parse(url, trusted=False)


@given(user=texts, password=texts, database=texts, servers=st.lists(hosts, min_size=1, max_size=4))
def test_encoded_parts_come_back_unchanged(user, password, database, servers):
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    address = parse(f"postgres://{login}@{','.join(map(str, servers))}/{quote(database, safe='')}")
    assert (address.user, address.password, address.database) == (user, password, database)
    assert address.hosts == tuple(servers)


@given(user=texts, password=texts)
def test_with_login_keeps_the_place_and_nothing_of_the_old_login(user, password):
    old = f"postgres://a,b:1?user=admin&password={SECRET}&sslcert={SECRET}&sslmode=verify-ca&sslrootcert={SECRET}"
    new = with_login(Endpoint(old, CA), user, password)
    address = parse_address(new, trusted=False)
    assert (address.user, address.password, address.database) == (user, password, "admin")
    assert (address.hosts, address.sslmode) == ((Host("a", 5432), Host("b", 1)), "verify-ca")
    assert SECRET not in new.url or SECRET in user + password


@given(
    password=raw_passwords,
    form=st.sampled_from(
        [
            "postgres://u:{}@db/app",
            "postgres://u:1{}@db",
            "postgres://db/app?password={}",
            "postgres://db/app&password={}",
            "jdbc:postgresql://db/app;user=u;Password={}",
            "postgres://db/app?user=u;password={}",
            "postgres://db/app?sslrootcert=ca.crt?password={}",
            "u:{}@db",
            "password={}",
        ]
    ),
)
def test_no_piece_of_a_password_is_ever_shown(password, form):
    try:
        address = parse(form.format(password))
        shown = f"{address} {address!r}"
    except InvalidError as error:
        shown = as_logged(error)
    assert SECRET not in shown


@given(garbled(*(f"{name}=" for name in sorted(KNOWN)), "u:p@db/app?"))
def test_any_text_is_refused_or_safe_for_the_operator(text):
    try:
        address = parse("postgres://" + text, trusted=False)
    except InvalidError:
        return
    assert address.user and address.database and address.password is not None
    assert address.hosts and not any(host.is_socket for host in address.hosts)
    assert address.client_certificate is address.client_key is address.ca is None


def test_checking_urls_does_not_load_the_redis_client():
    code = "import sys, delayq.stores.postgres.address, delayq.stores.redis.url; print('redis' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
