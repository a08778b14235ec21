"""What a Postgres URL means. The driver never sees the URL: it takes what it does not know for a server setting."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from delayq.errors import InvalidError
from delayq.pod.credentials import Endpoint, read_file
from delayq.stores import urls
from delayq.stores.urls import Host, Url

FIELD = "postgres URL"
EXAMPLE = "postgresql://user:password@host:5432/database"
DEFAULT_PORT = 5432
SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")

_LOGIN = frozenset({"user", "password", "sslcert", "sslkey"})
KNOWN = _LOGIN | {
    "host",
    "port",
    "dbname",
    "options",
    "ssl",
    "sslmode",
    "sslrootcert",
    "sslnegotiation",
    "channel_binding",
    "gssencmode",
    "target_session_attrs",
}
# Providers and other clients put these in the URLs that people copy. They tune what delayq decides for itself.
IGNORED = frozenset(
    {
        "application_name",
        "ApplicationName",
        "fallback_application_name",
        "client_encoding",
        "connect_timeout",
        "connection_limit",
        "keepalives",
        "keepalives_count",
        "keepalives_idle",
        "keepalives_interval",
        "load_balance_hosts",
        "pgbouncer",
        "pool_timeout",
        "schema",
        "sslsni",
        "supa",
        "tcp_user_timeout",
    }
)
_TLS = urls.TlsAdvice(
    tls="write sslmode=verify-full for TLS",
    checks="that checks the certificate and the host's name, where sslmode=require alone checks neither",
    ca="give the CA in caSecretRef, --postgres-ca or sslrootcert",
    client="a client certificate goes in sslcert, and its unencrypted key in sslkey",
)


@dataclass(frozen=True, slots=True)
class PostgresAddress:
    hosts: tuple[Host, ...]
    user: str | None  # None leaves it to PGUSER or the account's name.
    password: str | None = field(repr=False)  # None leaves it to PGPASSWORD or .pgpass.
    database: str | None
    sslmode: str = "prefer"
    ca: str | None = field(default=None, repr=False)  # None means the system's roots.
    client_certificate: str | None = None
    client_key: str | None = None
    direct_tls: bool = False
    options: str | None = None

    def __str__(self) -> str:
        return f"{','.join(map(str, self.hosts))}/{self.database or ''}"


def parse_address(endpoint: Endpoint, *, trusted: bool = True) -> PostgresAddress:
    """Check and read a URL. An untrusted one, such as a tenant's, may use no local file, socket or variable."""
    url = _split(endpoint)
    given = url.parameters
    hosts = _hosts(url)
    user = given.get("user") or url.user
    password = given.get("password", url.password)
    if not trusted:
        _refuse_local(url, hosts, endpoint)
        if user is None:
            raise InvalidError(FIELD, f"names no user; write it like {EXAMPLE}")
        password = password or ""
    _choice(url, "target_session_attrs", ("any", "read-write", "primary"))
    _choice(url, "gssencmode", ("disable", "prefer"))
    if "sslkey" in given and "sslcert" not in given:
        raise InvalidError(FIELD, "has sslkey without sslcert; give both")
    ca = _ca(url, endpoint)
    sslmode = _sslmode(url, has_ca=ca is not None)
    direct_tls = _choice(url, "sslnegotiation", ("postgres", "direct")) == "direct"
    if direct_tls and sslmode in ("disable", "allow", "prefer"):
        raise InvalidError(FIELD, "has sslnegotiation=direct, which needs sslmode=require or stricter")
    return PostgresAddress(
        hosts=hosts,
        user=user,
        password=password,
        database=_database(url),
        sslmode=sslmode,
        ca=ca,
        client_certificate=given.get("sslcert"),
        client_key=given.get("sslkey"),
        direct_tls=direct_tls,
        options=given.get("options"),
    )


def with_login(endpoint: Endpoint, user: str, password: str) -> Endpoint:
    """Return the same database for another role. Nothing of the old login is left, since a tenant gets the result."""
    url = _split(endpoint)
    kept = {name: value for name, value in url.parameters.items() if name not in _LOGIN and name != "dbname"}
    if kept.get("sslrootcert", "system") != "system":
        _refuse_local_ca(url, endpoint)
        del kept["sslrootcert"]
    changed = dataclasses.replace(url, user=user, password=password, path=_database(url) or "", parameters=kept)
    return Endpoint(changed.text(), endpoint.ca)


def _split(endpoint: Endpoint) -> Url:
    url = urls.split(FIELD, endpoint.url, f"{EXAMPLE}, with ?sslmode=verify-full for TLS")
    # JDBC and SQLAlchemy decorate the scheme, and an app's existing Secret should do as it is.
    if url.scheme.removeprefix("jdbc:").partition("+")[0] not in ("postgres", "postgresql"):
        raise InvalidError(FIELD, "must start with postgresql:// or postgres://")
    urls.check_parameters(FIELD, url, KNOWN, IGNORED, _TLS)
    if ":" in (url.user or "") and url.password is None and "password" not in url.parameters:
        # Most likely user:password was encoded as a whole. The server would quote it as the user's name.
        raise InvalidError(FIELD, "has %3A in its user and no password; encode the user and the password separately")
    return url


def _database(url: Url) -> str | None:
    return url.parameters.get("dbname") or url.path or url.parameters.get("user") or url.user


def _hosts(url: Url) -> tuple[Host, ...]:
    hosts = url.hosts
    if "host" in url.parameters:
        inherited = str(hosts[0].port or "") if len(hosts) == 1 else None
        hosts = tuple(urls.make_host(FIELD, name, inherited) for name in url.parameters["host"].split(","))
    if not 0 < len(hosts) <= urls.MAX_HOSTS:
        raise InvalidError(FIELD, f"must name from 1 to {urls.MAX_HOSTS} hosts; write it like {EXAMPLE}")
    if "port" in url.parameters:
        ports = url.parameters["port"].split(",")
        if len(ports) not in (1, len(hosts)):
            raise InvalidError(FIELD, "must give one port, or one for each host")
        hosts = tuple(urls.make_host(FIELD, host.name, ports[i % len(ports)]) for i, host in enumerate(hosts))
    return tuple(Host(host.name, host.port or DEFAULT_PORT) for host in hosts)


def _refuse_local(url: Url, hosts: tuple[Host, ...], endpoint: Endpoint) -> None:
    if any(host.is_socket for host in hosts):
        raise InvalidError(FIELD, "names a Unix socket, which pods cannot share; give a host name")
    if "sslcert" in url.parameters or "sslkey" in url.parameters:
        raise InvalidError(FIELD, "names a file in sslcert or sslkey, which pods cannot read; log in with a password")
    _refuse_local_ca(url, endpoint)


def _refuse_local_ca(url: Url, endpoint: Endpoint) -> None:
    if url.parameters.get("sslrootcert", "system") != "system" and endpoint.ca is None:
        raise InvalidError(FIELD, "names a file in sslrootcert, which pods cannot read; give the CA in caSecretRef")


def _ca(url: Url, endpoint: Endpoint) -> str | None:
    if endpoint.ca is not None:
        return urls.certificates("postgres CA", endpoint.ca)
    path = url.parameters.get("sslrootcert", "system")
    if path == "system":
        return None
    return urls.certificates("sslrootcert", read_file(Path(path)).decode(errors="replace"))


def _sslmode(url: Url, *, has_ca: bool) -> str:
    """Decide the TLS mode. Where the URL's parameters disagree, the strictest wins."""
    # Under ssl=true, libpq verifies nothing. JDBC verifies everything, unless sslmode says otherwise.
    on = "verify-full" if url.scheme.startswith("jdbc:") and "sslmode" not in url.parameters else "require"
    shorthand = {"true": on, "1": on, "false": "disable", "0": "disable"} | {m: m for m in SSL_MODES}
    modes = _choice(url, "sslmode", SSL_MODES), shorthand.get(_choice(url, "ssl", tuple(shorthand)) or "")
    mode = max(filter(None, modes), key=SSL_MODES.index, default="prefer")
    # asyncpg has no channel binding. A fully verified certificate shuts out the same man in the middle.
    binding = _choice(url, "channel_binding", ("disable", "prefer", "require")) == "require"
    verify = binding or url.parameters.get("sslrootcert") == "system"
    if mode == "disable":
        if has_ca or verify:
            raise InvalidError(FIELD, "turns TLS off, yet a CA or channel binding is asked for; remove one of them")
        return mode
    if verify or (has_ca and mode in ("allow", "prefer")):
        return "verify-full"
    if mode == "verify-ca" and not has_ca:
        raise InvalidError(FIELD, "has sslmode=verify-ca, but no CA is given; give one, or use sslmode=verify-full")
    return "verify-ca" if has_ca and mode == "require" else mode


def _choice(url: Url, name: str, choices: tuple[str, ...]) -> str | None:
    value = url.parameters.get(name)
    if value is not None and value.lower() not in choices:
        raise InvalidError(FIELD, f"{name} must be one of {', '.join(choices)}")
    return value and value.lower()
