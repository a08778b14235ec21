"""Fills delayq's table by SQL, where the API would take too long."""

from concurrent.futures import ThreadPoolExecutor

from bench.clients.tally import BODY_BYTES, now_ms
from bench.delayq_trial import connect

_INSERT = """
    INSERT INTO {table} (due_at, scheduled_at, state, priority, group_name, content_type, body)
    SELECT due, due, %(state)s::state, 0, %(group)s, 'application/json',
        convert_to(head || repeat('x', %(bytes)s - 2 - octet_length(head)) || '"}}', 'UTF8')
    FROM generate_series(%(first)s::bigint, %(last)s) i,
        LATERAL (SELECT instant(%(due)s + i * %(step)s), '{{"i":' || coalesce(%(number)s, i) || ',"due":0,"pad":"')
            made (due, head)
"""


def insert(
    database: str,
    count: int,
    state: str,
    *,
    due_ms: int | None = None,
    step_ms: int = 0,
    group: str | None = None,
    number: int | None = None,
    table: str = "messages",
) -> None:
    """The bodies are numbered from 0, unless all are given one `number`."""
    values = {"state": state, "group": group, "bytes": BODY_BYTES, "number": number, "step": step_ms}
    values["due"] = due_ms or int(now_ms())

    def load(first: int, end: int) -> None:
        with connect(database) as connection:
            connection.execute(_INSERT.format(table=table), values | {"first": first, "last": end - 1})

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(load, (0, count // 2), (count // 2, count)))
