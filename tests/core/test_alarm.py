"""An alarm rings once, at the earliest time that it was set for."""

import asyncio

import pytest

from delayq.runtime.tasks import Alarm, wait_for_event

HOUR = 3600


@pytest.mark.parametrize("times", [(0, HOUR), (HOUR, 0), (0.02, 0.01, 0)])
async def test_it_rings_once_at_the_earliest_time(times):
    rings = []
    alarm = Alarm(lambda: rings.append("ring"))
    for seconds in times:
        alarm.ring_within(seconds)
    await asyncio.sleep(0.05)
    assert rings == ["ring"]


async def test_it_can_be_set_again_while_it_rings():
    rings, done = [], asyncio.Event()

    def ring():
        rings.append("ring")
        if len(rings) < 3:
            alarm.ring_within(0.001)
        else:
            done.set()

    alarm = Alarm(ring)
    alarm.ring_within(0)
    assert await wait_for_event(done, 30)


async def test_a_cancelled_one_is_silent_and_takes_a_later_time():
    rung = asyncio.Event()
    alarm = Alarm(rung.set)
    alarm.ring_within(0)
    alarm.cancel()
    assert not await wait_for_event(rung, 0.02)
    alarm.ring_within(0.01)
    assert await wait_for_event(rung, 30)
