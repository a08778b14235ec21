"""A consumer that finds nothing sets an alarm for the next due time."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from delayq.model.message import Aftermath
from tests.support.engine import opened


async def test_an_alarm_that_rings_before_its_time_is_set_again(make_queue, monkeypatch):
    """The loop's timers count whole milliseconds, so one can ring while the loop's clock is still short of it."""
    async with opened(make_queue({"mode": "Postgres"})) as engine:
        claimer, loop, alarms = engine.claimer, asyncio.get_running_loop(), []
        call_later = loop.call_later

        async def nothing_for_an_hour_more(*_arguments, **_options):
            return [], Aftermath(next_due=int(time.time() * 1000) + 3_600_000 * (len(alarms) + 1))

        def noting(seconds, callback, *arguments, **options):
            handle = call_later(seconds, callback, *arguments, **options)
            if seconds > 3000:
                alarms.append((handle, callback))
            return handle

        monkeypatch.setattr(claimer._dispatch, "claim", nothing_for_an_hour_more)
        monkeypatch.setattr(loop, "call_later", noting)
        for count in (1, 2):
            assert await claimer.claim(1) == []
            assert len(alarms) == count
            handle, ring = alarms[-1]
            handle.cancel()
            ring()
            assert await claimer.wait(30)


@pytest.mark.parametrize(("found", "seconds"), [(0, 0.001), (1, 0.001), (2, 0.002), (4, 0.006), (500, 0.01)])
async def test_after_a_claim_of_several_the_next_waits_for_more_but_only_10_ms(make_queue, monkeypatch, found, seconds):
    async with opened(make_queue({"mode": "Postgres"})) as engine:
        claimer, alarms = engine.claimer, []
        monkeypatch.setattr(claimer, "_alarm", SimpleNamespace(ring_within=alarms.append))
        claimer._work.clear()
        claimer._plan_next(Aftermath(next_due=int(claimer._state.clock.now()) - 5), found=found)
        assert alarms == [seconds]
