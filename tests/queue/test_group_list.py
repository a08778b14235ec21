"""The list of groups finds the largest tenant, reaches every one, and marks what it could not count."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually

PARK = """
INSERT INTO messages (due_at, scheduled_at, state, priority, group_name, content_type, body)
SELECT t, t, 'parked', 0, {group}, 'text/plain', '' FROM generate_series(1, {count}) n,
    LATERAL (SELECT date_trunc('milliseconds', now()) AS t) due
"""


def tenants(api, count):
    """Each has one message that holds its slot, and has waited longer than the next one's."""
    names = [f"t{n}" for n in range(count)]
    api.batch({"body": 1, "group": name, "at": f"{1990 + n}-01-01T00:00Z"} for n, name in enumerate(names))
    eventually(lambda: api.status()["heldBack"] == 0)
    return names


def pages(api, **query):
    found, cursor = [], {}
    for _ in range(10):
        page = api.get("/groups", **query, **cursor).expect(200)
        found.append([each["group"] for each in page["groups"]])
        if not page["next"]:
            return found
        cursor = {"cursor": page["next"]}
    pytest.fail("the pages never end")


def test_pages_by_wait_and_by_size(make_queue, processes):
    api = processes.sidecar(make_queue()).api
    names = tenants(api, 26)
    api.batch([{"body": 1, "group": "t25"}] * 90 + [{"body": 1, "group": "t20"}] * 5)
    assert pages(api, limit=13) == [names[:13], names[13:]]
    by_size = ["t25", "t20", *names[:20], *names[21:25]]
    assert pages(api, limit=20, sort="size") == [by_size[:20], by_size[20:]]
    for field in ("sort", "cursor"):
        assert api.get("/groups", **{field: "-1"}).expect(400)["field"] == field


@pytest.mark.slow
def test_large_backlogs_are_counted_and_only_those_past_the_budget_are_estimates(make_queue, processes):
    queue = make_queue()
    api = processes.sidecar(queue).api
    tenants(api, 26)
    queue.sql(PARK.format(group="CASE WHEN n <= 55240 THEN 't3' ELSE 't25' END", count=55_240 + 80_218))

    def largest():
        found = api.get("/groups", sort="size", limit=3).expect(200)["groups"]
        return [(each["group"], each["waiting"], each["estimated"]) for each in found]

    assert largest() == [("t25", 80_219, False), ("t3", 55_241, False), ("t0", 1, False)]

    queue.sql(PARK.format(group="'t3'", count=100_000))
    assert largest() == [("t3", pytest.approx(155_241, rel=0.1), True), ("t25", 80_219, False), ("t0", 1, False)]


def test_a_message_that_takes_or_loses_its_turn_meanwhile_is_counted_once(make_queue):
    queue, done = make_queue(), threading.Event()
    queue.sql(PARK.format(group="'g'", count=2))
    change_turn = """
        UPDATE messages SET state = CASE WHEN slot IS NULL THEN 'pending'::state ELSE 'parked' END,
            slot = CASE WHEN slot IS NULL THEN 1 END WHERE id = %s RETURNING id"""
    first = queue.sql("SELECT min(id) AS id FROM messages")[0]["id"]

    def change_turns():
        for _ in range(10_000):
            assert queue.sql(change_turn, [first])
            if done.is_set():
                return

    with ThreadPoolExecutor() as pool:
        changing = pool.submit(change_turns)
        try:
            seen = {queue.sql("SELECT waiting FROM list_groups('g', false, 0, 1)")[0]["waiting"] for _ in range(60)}
        finally:
            done.set()
        changing.result()
    assert seen == {2}


def test_a_name_that_no_message_has_is_told_apart(shared_sidecar):
    api = shared_sidecar.api
    api.send(group="acme", delay="1h")
    assert [api.get(path).expect(200)["hasMessages"] for path in ("/groups/acme", "/groups/acme%20")] == [True, False]
