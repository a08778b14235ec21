"""More falls due at once than a batch holds."""

from redis import Redis

from delayq.queue import Queue
from tests.support.traffic import assert_delivered
from tests.support.waiting import eventually

# Higher priorities have later times, so that a cursor left in one priority lies past all of the next.
DUE_ROWS = """
INSERT INTO messages (due_at, scheduled_at, state, priority, content_type, body)
SELECT at, at, 'scheduled', priority, 'text/plain', ''
FROM unnest(%s::int[]) priority, generate_series(1, %s), LATERAL (SELECT clock() - span(1000 - priority)) due (at)
"""
NO_POLLS = {"scheduler": {"batchSize": 10, "databasePollInterval": "1m", "redisPollInterval": "1m"}}


async def test_each_batch_takes_the_highest_priorities_and_none_is_left_for_a_poll(make_queue, mode):
    stored = make_queue(NO_POLLS)
    stored.sql(DUE_ROWS, [[-100, 0, 100], 25])
    queue = Queue(stored.name, lambda: stored.credentials, scheduler=True)
    try:
        await queue.session.refresh()
        for _ in range(12):
            await queue.scheduler.step(queue.session.settings)
            states = [row["state"] for row in stored.sql("SELECT state FROM messages ORDER BY priority DESC, id")]
            assert states == sorted(states)  # pending, then scheduled
        assert states == ["pending"] * 75
    finally:
        await queue.close()


def test_a_crowd_reaches_a_waiting_consumer_without_any_poll(make_queue, mode, processes, app):
    queue = make_queue(NO_POLLS)
    processes.scheduler(queue)
    sidecar = processes.sidecar(queue, "--concurrency", "4", app=app)
    assert_delivered(sidecar.api.batch([{"body": 1, "delay": "300ms"}] * 95), app, once=True, within=20)
    if mode == "Hybrid":
        with Redis.from_url(queue.redis_url) as client:
            eventually(lambda: not client.keys(f"{queue.name.redis_prefix}*delayed"))
