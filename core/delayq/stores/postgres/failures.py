"""Turns whatever the driver, the network or TLS raised into a stable reason and a text that names the fix."""

import os
import re
import socket
import ssl

import asyncpg

from delayq.errors import ConflictError, DelayqError, FullError, MismatchError, TooLargeError, UnavailableError
from delayq.stores.urls import printable

_ADVICE = {
    "PostgresUnreachable": "Postgres cannot be reached ({}); check that it runs, and the URL's host and port",
    "PostgresLoginRefused": "Postgres refused the login ({}); check the URL's user, password and sslmode",
    "PostgresTlsFailed": "TLS to Postgres failed ({}); check the CA, the URL's host name and its sslmode",
    "PostgresReadOnly": "Postgres is read-only ({}); point the URL at the primary, or list every host in it",
    "PostgresFull": "Postgres is out of disk or memory ({}); give it more",
    "PostgresBusy": "Postgres gave up on a statement ({}); if this lasts, look for a long transaction or overload",
    "PostgresUnsupported": "This database cannot hold a queue ({}); use Postgres 15 or later, with UTF8 encoding",
    "DatabaseMissing": "The database does not exist ({}); create it, or correct its name in the URL",
    "PrivilegeMissing": "The Postgres role lacks a privilege ({}); grant it, or use the role that owns the database",
    "TooManyConnections": "Postgres has no free connection ({}); raise the server's or role's limit, or add PgBouncer",
    "NotProvisioned": (
        "The queue is not in this database, or not yet upgraded ({}); "
        "check that its DelayedQueue is applied and Ready, or run `delayq provision`"
    ),
    "PostgresError": "Postgres failed ({}); see the server's log",
}
_BY_SQLSTATE = {  # A whole code, or else its class.
    "08": "PostgresUnreachable",
    "25006": "PostgresReadOnly",
    "28": "PostgresLoginRefused",
    "3D000": "DatabaseMissing",
    "3F000": "NotProvisioned",
    "40": "PostgresBusy",
    "42501": "PrivilegeMissing",
    "42883": "NotProvisioned",
    "42P01": "NotProvisioned",
    "53": "PostgresFull",
    "53300": "TooManyConnections",
    "55P03": "PostgresBusy",
    "57": "PostgresUnreachable",
    "57014": "PostgresBusy",
}
_BY_POOLER_TEXT = {  # PgBouncer reports everything as a protocol violation.
    "authentication failed": "PostgresLoginRefused",
    "no such user": "PostgresLoginRefused",
    "ssl required": "PostgresTlsFailed",
    "no such database": "DatabaseMissing",
    "no more connections": "TooManyConnections",
    "query_wait_timeout": "TooManyConnections",
    "unsupported startup parameter": "PostgresError",
}


def unavailable(reason: str, cause: str) -> UnavailableError:
    return UnavailableError(reason, _ADVICE[reason].format(printable(cause)))


def blame_loss(error: UnavailableError) -> UnavailableError:
    """Explain a failure in a database that is known to have lost the queue, and with it any login that was issued."""
    if error.reason not in ("PostgresLoginRefused", "NotProvisioned", "PrivilegeMissing"):
        return error
    return UnavailableError(
        "DatabaseChanged",
        "The database no longer holds this queue's data, as after the loss of its volume (DatabaseChanged); restore a "
        "backup, or delete the DelayedQueue and apply it again to start empty",
    )


def declined_tls(error: BaseException) -> bool:
    return isinstance(error, ConnectionError) and "rejected SSL upgrade" in str(error)


def refusal(error: asyncpg.PostgresError) -> DelayqError | None:
    """What one of our functions raised on purpose, to turn a caller down."""
    fields = error.as_dict()
    if fields.get("sqlstate") == "23000" and (position := re.fullmatch(r"Message (\d+)\.", fields.get("detail", ""))):
        return MismatchError(int(position[1]) - 1)
    if fields.get("sqlstate") == "53400" and fields["message"].startswith("delayq: "):
        positions = frozenset(int(each) - 1 for each in re.findall(r"\d+", fields.get("detail", "")))
        return FullError(fields["message"].removeprefix("delayq: "), positions)
    if fields.get("sqlstate") == "54000" and fields["message"].startswith("delayq: "):
        return TooLargeError("key", fields["message"].removeprefix("delayq: "))
    if fields.get("sqlstate") == "0A000" and fields["message"].startswith("delayq: "):
        return ConflictError(fields["message"].removeprefix("delayq: "))
    return None


def explain(error: BaseException) -> UnavailableError:
    if isinstance(error, UnavailableError):
        return error
    if isinstance(error, DelayqError):
        return UnavailableError("InvalidConfiguration", str(error))
    if isinstance(error, asyncpg.PostgresError):
        return _from_server(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return unavailable("PostgresTlsFailed", error.verify_message)
    if isinstance(error, ssl.SSLError):
        return unavailable("PostgresTlsFailed", getattr(error, "reason", None) or "the handshake broke off")
    if declined_tls(error):
        return unavailable("PostgresTlsFailed", "the server does not offer TLS")
    if isinstance(error, TimeoutError):
        return unavailable("PostgresUnreachable", "no answer in time")
    if isinstance(error, socket.gaierror):
        return unavailable("PostgresUnreachable", "the host name does not resolve")
    if isinstance(error, OSError):
        return unavailable("PostgresUnreachable", os.strerror(error.errno) if error.errno else "the connection failed")
    if isinstance(error, asyncpg.InterfaceError) and "closed" in str(error):
        return unavailable("PostgresUnreachable", "the connection was lost")
    return unavailable("PostgresError", type(error).__name__)  # Its text may quote a statement's arguments.


def _from_server(error: asyncpg.PostgresError) -> UnavailableError:
    code = getattr(error, "sqlstate", None) or ""
    message = str(error.args[0]) if error.args else ""  # This leaves out DETAIL, which quotes rows.
    if code == "55000" and message.startswith("delayq: "):  # sql/notice.sql
        return UnavailableError("QueueClosed", printable(message.removeprefix("delayq: "), 500))
    if code == "08P01":
        for words, known in _BY_POOLER_TEXT.items():
            if words in message.lower():
                return unavailable(known, message)
    if reason := _BY_SQLSTATE.get(code) or _BY_SQLSTATE.get(code[:2]):
        return unavailable(reason, message)
    if code == "42601" or code.startswith("22"):  # These quote the statement or a value, which may be a password.
        message = type(error).__name__
    return unavailable("PostgresError", f"{code}: {message}")
