"""Schedulers die, compete, or are not there at all."""

import random
import time

import psycopg
import pytest

from tests.support.traffic import arrivals, assert_delivered, wait_until_empty
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

# A row for each promotion that commits, and for whoever made it.
WATCH_PROMOTIONS = """
CREATE TABLE promotions (id bigint, backend integer DEFAULT pg_backend_pid());
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO promotions (id) VALUES (NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER watch AFTER UPDATE ON messages FOR EACH ROW WHEN (NEW.state = 'pending') EXECUTE FUNCTION watch();
"""


def test_schedulers_are_killed_twenty_times_and_then_none_runs(make_queue, mode, processes, app):
    queue = make_queue({"scheduler": {"batchSize": 20}})  # Many small steps, so that a kill lands among them.
    api = processes.sidecar(queue, "--batch-size", "200", "--concurrency", "2", app=app).api
    dice, accepted = random.Random(mode), []
    for _ in range(20):
        scheduler = processes.scheduler(queue)
        accepted += api.batch({"body": n, "delay": f"{dice.randrange(50, 200)}ms"} for n in range(1000))
        time.sleep(dice.uniform(0, 0.2))
        scheduler.kill()
    assert len(accepted) == 20_000
    assert_delivered(accepted, app, once=True)
    assert_delivered([api.send(delay="1s")], app, within=5)
    wait_until_empty(api)


def test_three_schedulers_promote_each_row_once_and_wait_for_nobody(start_postgres, make_queue, mode, processes, app):
    server = start_postgres({"log_lock_waits": "on", "deadlock_timeout": "1ms"})
    queue = make_queue({"scheduler": {"batchSize": 20}}, postgres=server)
    queue.sql(WATCH_PROMOTIONS)
    api, _, _ = (processes.scheduler(queue).api for _ in range(3))
    processes.sidecar(queue, "--batch-size", "200", app=app)
    first = api.send(delay="2s", priority=100)
    # This is what a scheduler that stalls in mid-step leaves behind: a lock on the row at the head.
    with psycopg.connect(server.url) as stalled:
        stalled.execute(f"SELECT FROM {queue.name.schema}.messages FOR UPDATE")
        others = [sent for _ in range(5) for sent in api.batch({"body": n, "delay": "2s"} for n in range(1000))]
        assert_delivered(others, app, once=True)
        assert first["id"] not in arrivals(app)
    assert_delivered([first], app, once=True)

    (counts,) = queue.sql("SELECT count(*) AS made, count(DISTINCT id) AS ids FROM promotions")
    assert counts == {"made": 5001, "ids": 5001}
    assert len(queue.sql("SELECT DISTINCT backend FROM promotions")) > 1
    waits = [line for line in server.log.read_text().splitlines() if "still waiting for" in line]
    assert not [line for line in waits if " on transaction " in line or " on tuple " in line]


def test_with_no_scheduler_sidecars_move_due_messages_and_expired_leases(queue, processes):
    sidecars = [processes.sidecar(queue) for _ in range(2)]
    for _ in range(2):  # By the second time, the one that stood in for the scheduler has been killed.
        api = sidecars[-1].api
        sent = api.send(delay="500ms")
        started = time.monotonic()
        (first,) = api.receive(wait="10s", visibilityTimeout="1s")
        (second,) = api.receive(wait="10s")
        assert [(each["id"], each["attempt"]) for each in (first, second)] == [(sent["id"], 1), (sent["id"], 2)]
        assert time.monotonic() - started < 10
        assert api.ack(second) == []
        (lowest,) = queue.sql("SELECT report ->> 'name' AS name FROM processes WHERE id >= 0 ORDER BY id LIMIT 1")
        for sidecar in [each for each in sidecars if each.name == lowest["name"]]:
            sidecar.kill()
            sidecars.remove(sidecar)


def test_a_frozen_scheduler_is_stood_in_for(queue, processes, app):
    scheduler = processes.scheduler(queue)
    api = processes.sidecar(queue, app=app).api
    eventually(lambda: len(api.get("/processes").json["processes"]) == 2)
    scheduler.freeze()
    assert_delivered([api.send(delay="500ms")], app, within=6)
