"""When a claim leaves the head of the pending index out."""

from types import SimpleNamespace

import psycopg
import pytest

from delayq.engine import cursor as cursor_module
from delayq.engine.cursor import Cursor
from delayq.model.message import NewMessage
from tests.support.engine import opened


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(cursor_module, "time", clock)
    return clock


def claim(cursor, seconds, count=1):
    cursor.note(cursor.position(), [SimpleNamespace(priority=5, place=7, id=9)] * count, seconds)
    return cursor.position()


def test_it_is_used_after_three_slow_reads_in_a_row(clock):
    cursor = Cursor()
    assert [claim(cursor, seconds) for seconds in (0.01, 0.01, 0, 0.01, 0.01, 0.01)] == [None] * 5 + [(5, 7, 9)]


def test_a_large_claim_is_not_slow_for_its_size(clock):
    cursor = Cursor()
    assert [claim(cursor, 0.004, count=1000) for _ in range(5)] == [None] * 5


@pytest.mark.parametrize(("slow", "used_for"), [(0.01, 0.1), (5, 1)])
def test_the_head_is_read_again_after_ten_times_its_cost_and_within_a_second(clock, slow, used_for):
    cursor = Cursor()
    for _ in range(3):
        claim(cursor, slow)
    clock.now += 0.9 * used_for
    assert claim(cursor, 0)
    clock.now += 0.2 * used_for
    assert cursor.position() is None


async def test_under_an_old_snapshot_claims_skip_the_dead_head_and_lose_nothing_behind_it(make_queue, clock):
    stored = make_queue()
    rows = "INSERT INTO messages (due_at, scheduled_at, state, priority, content_type, body)"
    stored.sql(f"{rows} SELECT t, t, 'pending', 0, 'a/b', '' FROM clock() t, generate_series(1, 60006)")
    with psycopg.connect(stored.postgres_url) as snapshot:
        # On Citus, only a read of one of the queue's tables takes the snapshot on its worker.
        snapshot.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM {stored.name.schema}.meta")
        stored.sql("DELETE FROM messages WHERE id <= 60000")
        async with opened(stored) as queue:

            async def claimed():
                return [message.id for message in await queue.claimer.claim(1)]

            assert [await claimed() for _ in range(3)] == [[60001], [60002], [60003]]
            (backdated,) = await queue.enqueuer.enqueue([NewMessage(b"", "a/b", at=0)])
            assert await claimed() == [60004]
            (urgent,) = await queue.enqueuer.enqueue([NewMessage(b"", "a/b", priority=1)])
            assert [await claimed() for _ in range(5)] == [[urgent.id], [backdated.id], [60005], [60006], []]
