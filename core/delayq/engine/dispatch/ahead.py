"""Wakes a consumer when a message that was promoted ahead of its time falls due.

Redis is there to choose one consumer of several, so each id goes to it at its due time. With a single consumer there is
nothing to choose, and that detour was a third of a message's CPU. It gets one alert for all of the rows instead. Until
the last of them is due it then claims from Postgres's index, which tells it when to wake, as in Postgres mode.
"""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter

from delayq.engine.state import QueueState
from delayq.model.message import Moved
from delayq.runtime.tasks import Alarm


class Ahead:
    def __init__(
        self, state: QueueState, announce: Callable[[Sequence[Moved]], None], alert: Callable[[int], None]
    ) -> None:
        self._clock = state.clock
        self._announce = announce
        self._alert = alert
        self._rows: list[Moved] = []  # the latest first. They are kept after an alert, in case a second consumer comes.
        self._alarm = Alarm(self._step)
        self._one_consumer = False

    def add(self, rows: Sequence[Moved]) -> None:
        self._rows += rows
        self._rows.sort(key=attrgetter("ready_at"), reverse=True)
        self._step()

    def follow(self, *, one_consumer: bool) -> None:
        if one_consumer != self._one_consumer:
            self._one_consumer = one_consumer
            self._step()

    def close(self) -> None:
        self._rows.clear()
        self._alarm.cancel()

    def _step(self) -> None:
        self._alarm.cancel()
        now, due = self._clock.now(), []
        while self._rows and self._rows[-1].ready_at <= now:
            due.append(self._rows.pop())
        if self._one_consumer and self._rows:
            self._alert(self._rows[0].ready_at)
            return
        self._announce(due)
        if self._rows:
            self._alarm.ring_within(math.ceil(self._rows[-1].ready_at - now) / 1000)
