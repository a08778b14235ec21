"""Turns whatever the Redis client raised into a stable reason and a text that names the fix.

The client's own texts are searched but never repeated: they quote connection settings and a command's arguments.
"""

from redis import exceptions
from redis.asyncio.sentinel import MasterNotFoundError

from delayq.errors import DelayqError, UnavailableError

_LOGIN = (  # Not "authentication" alone: the texts also hold the names of hosts and namespaces.
    "authenticationerror",
    "authentication required",
    "invalid username-password",
    "invalid password",
    "without any password",
    "wrongpass",
)
_RULES: tuple[tuple[tuple[str, ...], str, str], ...] = (  # Words in the error or its causes; the first match wins.
    (
        ("mismatch, certificate is not valid for",),
        "RedisTlsFailed",
        "Redis's certificate does not name the host; it must name the URL's hosts, and any address that Sentinel or "
        "Cluster announces",
    ),
    (
        ("certificate verify failed", "[ssl"),
        "RedisTlsFailed",
        "TLS to Redis failed; check the CA, that the certificate has not expired, and that the port speaks TLS",
    ),
    (_LOGIN, "RedisLoginRefused", "Redis refused the login; check the URL's user and password"),
    (
        ("run the 'cluster|slots' command",),  # A server checks the ACL first, whether it is a Cluster or not.
        "RedisPrivilegeMissing",
        "The Redis user may not run CLUSTER SLOTS; give it a Cluster's ACL rules in docs/stores.md, or start the URL "
        "with redis:// if this is no Cluster",
    ),
    (
        ("nopermissionerror", "no permissions", "acl failure"),
        "RedisPrivilegeMissing",
        "The Redis user may not run a command or touch a key; give it the ACL rules in docs/stores.md",
    ),
    (
        ("outofmemoryerror", "maxmemory"),
        "RedisFull",
        "Redis is out of memory; raise maxmemory, or let it evict keys",
    ),
    (
        ("readonlyerror", "read only replica", "now a slave"),
        "RedisReadOnly",
        "Redis is a read-only replica; point the URL at the master, or use redis+sentinel://",
    ),
    (
        ("max number of clients", "maxconnectionserror"),
        "RedisTooManyConnections",
        "Redis has no free connection; raise maxclients",
    ),
    (
        ("cluster mode is not enabled", "cluster support disabled"),
        "RedisWrongTopology",
        "This Redis is not a Cluster; start the URL with redis://",
    ),
    (
        ("movederror", "not allowed in cluster mode"),
        "RedisWrongTopology",
        "This Redis is a Cluster; start the URL with redis+cluster://",
    ),
    (
        ("db index is out of range",),
        "RedisDatabaseMissing",
        "Redis has no database of that number; correct the URL's path",
    ),
    (("misconf",), "RedisFull", "Redis refuses writes because it cannot save; free its disk, or turn saving off"),
)
_UNREACHABLE = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
)


def explain(error: BaseException) -> UnavailableError:
    if isinstance(error, UnavailableError):
        return error
    if isinstance(error, DelayqError):
        return UnavailableError("InvalidConfiguration", str(error))
    evidence = _evidence(error)
    if isinstance(error, MasterNotFoundError) and any(words in evidence for words in _LOGIN):
        return UnavailableError(
            "RedisLoginRefused", "The Sentinels refused the login; check the URL's sentinel_password"
        )
    for signs, reason, advice in _RULES:
        if any(words in evidence for words in signs):
            return UnavailableError(reason, advice)
    if isinstance(error, MasterNotFoundError):
        advice = "No Sentinel knows a live master of that name; check the URL's hosts and the name in its path"
        return UnavailableError("RedisUnreachable", advice)
    if isinstance(error, _UNREACHABLE):
        what = "does not answer in time" if "timeouterror" in evidence else "cannot be reached"
        advice = f"Redis {what}; check that it runs, the URL's host and port, and whether it uses TLS (rediss://)"
        return UnavailableError("RedisUnreachable", advice)
    return UnavailableError("RedisError", f"Redis failed ({type(error).__name__}); see the server's log")


def _evidence(error: BaseException) -> str:
    """Join the texts of the error and its causes, since the Cluster client wraps the real one."""
    parts: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(parts) < 5:
        parts.append(f"{type(cause).__name__} {cause}")
        # The Cluster client reports any refusal of CLUSTER SLOTS as "not a Cluster", and names no cause.
        implied = cause.__context__ if isinstance(cause, exceptions.RedisClusterException) else None
        cause = cause.__cause__ or implied
    return " ".join(parts).lower()
