"""The load. Each method is one round of one kind of sender.

Most give an idempotency key, and send again until they are answered. For the others, a new try is a new message.
"""

import asyncio
import contextlib
import itertools
import math
import random
import time
from datetime import UTC, datetime
from functools import partial

import asyncpg

from delayq.model.message import MAX_BODY
from tests.chaos.fleet import LIMITED_TTL_SECONDS
from tests.chaos.ledger import Hold, timestamp

_DATABASE_AWAY = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)
_PAD = MAX_BODY - 100
MOST_RETRIES = 100
REPEAT_ONE_IN = 10  # sends that were answered
MAX_DELAY_SECONDS = 2
CROWD = [f"crowd-{number}" for number in range(10)]
PATIENCE_SECONDS = 5  # for a message to start, or to die


class Producers:
    def __init__(self, fleet, ledger, client, seed):
        self._fleet = fleet
        self._ledger = ledger
        self._client = client
        self._dice = random.Random(seed)
        self._endings = itertools.cycle((None, "cancelled", "replaced", "cancelled"))  # A short run has few turns.

    async def bulk(self, queue, count):
        delays = [self._dice.choice((0, self._dice.randrange(3000))) for _ in range(count)]
        entries = [self._ledger.open(queue, "batch", delay / 1000) for delay in delays]
        options = [{"delay": f"{delay}ms", "priority": self._dice.choice((0, 0, 0, -5, 5))} for delay in delays]
        await self._batch(entries, options, idempotent=self._dice.random() < 0.5)

    async def burst(self, queue):
        """Three batches of messages that are alike, and all due in one instant."""
        at, accepted = None, 0
        for _ in range(12):
            await self.probe(queue)  # This outlasts an outage, in which all the tries would fail at once.
            at = at or datetime.fromtimestamp(time.time() + 2, UTC).isoformat()
            entries = [self._ledger.open(queue, "burst", 0, due_at=timestamp(at)) for _ in range(1000)]
            await self._batch(entries, [{"at": at}] * 1000, idempotent=False)
            if (accepted := accepted + bool(entries[0].id)) == 3:
                return

    async def single(self, queue):
        delay = self._dice.randrange(2000)
        await self._send(self._ledger.open(queue, "single", delay / 1000), delay=f"{delay}ms")

    async def large(self, queue):
        """A body of nearly the greatest size, which does not compress."""
        entry = self._ledger.open(queue, "large", 0)
        await self._batch([entry], [{"body": {"n": entry.number, "pad": self._dice.randbytes(_PAD // 2).hex()}}])

    async def probe(self, queue):
        await self._send(entry := self._ledger.open(queue, "probe", 0))
        return entry

    async def ballast(self, queue, count, size):
        """Large messages that are not due within the run. The caller purges them."""
        entries = [self._ledger.open(queue, "ballast", 86400, withdrawn=("purged",)) for _ in range(count)]
        bodies = [{"body": {"n": entry.number, "pad": "x" * size}, "delay": "24h"} for entry in entries]
        await self._batch(entries, bodies)
        return entries

    async def limited(self, queue):
        """A third of them share a capped group. One more has outlived the queue's own ttl, and one is a newcomer."""
        entries = [self._ledger.open(queue, "limited", 0, group=group) for group in ["tenant"] * 20 + [None] * 40]
        entries.append(self._ledger.open(queue, "newcomer", 0, group=f"new-{entries[0].number}"))
        stale = self._ledger.open(queue, "ttl", -2 * LIMITED_TTL_SECONDS, ttl=LIMITED_TTL_SECONDS, forbidden="expired")
        past = datetime.fromtimestamp(stale.due_at, UTC).isoformat()
        await self._batch([*entries, stale], [*({"group": entry.group} for entry in entries), {"at": past}])

    async def managed(self, queue):
        """For the group that has settings of its own."""
        entries = [self._ledger.open(queue, "limited", 0, group="managed") for _ in range(15)]
        await self._batch(entries, [{"group": "managed"}] * 15)

    async def throttled(self, queue):
        """More than it takes to keep every slot busy. The app throttles them until the load ends."""
        await self._batch([self._ledger.open(queue, "throttle", 0) for _ in range(16)], [{}] * 16)

    async def harmful(self, queue):
        """One that hangs its handler, and one that crashes it."""
        await self._batch([self._ledger.open(queue, kind, 0) for kind in ("hang", "crash")], [{}] * 2)

    async def grouped(self, queue):
        entries = [self._ledger.open(queue, "group", 0, group=f"g{self._dice.randrange(30)}") for _ in range(10)]
        options = [{"group": entry.group, "priority": self._dice.randrange(-5, 6)} for entry in entries]
        await self._batch(entries, options)

    async def expiring(self, queue):
        """One that lives a moment, and one that has expired before it is sent."""
        brief, stale = self._ledger.open(queue, "ttl", 0.1, ttl=0.2), self._ledger.open(queue, "ttl", -60, ttl=1)
        stale.forbidden = "expired"
        past = datetime.fromtimestamp(stale.due_at, UTC).isoformat()
        await self._batch([brief, stale], [{"delay": "100ms", "ttl": "200ms"}, {"at": past, "ttl": "1s"}])

    async def keyed(self, queue):
        """Send with a key, then send again, replace or cancel. An answer that beats the due time is certain."""
        key = f"order/{len(self._ledger.entries)}"
        await self._send(first := self._ledger.open(queue, "key", 2), idempotent=False, delay="2s", key=key)
        if first.id is None:
            return
        action = self._dice.choice(("keep", "replace", "cancel"))
        first.withdrawn = {"keep": (), "replace": ("replaced",), "cancel": ("cancelled",)}[action]
        if action == "cancel":
            path = "/keys/" + key.replace("/", "%2F")
            outcome, _ = await self._client.call(self._producer(), queue, "DELETE", path, expect=(202, 204, 404))
        else:
            second = self._ledger.open(queue, "key", 1)
            outcome = await self._send(second, idempotent=False, delay="1s", key=key, onConflict=action)
        if outcome is None or self._ledger.may_be_due(first):
            return
        if outcome != {"keep": "duplicate", "replace": "replaced", "cancel": 204}[action]:
            self._ledger.doubts.append((first, f"{action} of its live key answered {outcome}"))
        elif action != "keep":
            first.forbidden = "cancelled or replaced"

    async def running(self, queue):
        """Send a key again while its handler runs, and once more, which is a duplicate if that message still waits."""
        first = self._ledger.open(queue, "running", 0)
        key, hold = f"busy-{first.number}", self._ledger.running.setdefault(first.number, Hold())
        await self._send(first, key=key, priority=10)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(hold.started.wait(), PATIENCE_SECONDS)
        started, second = hold.started.is_set(), self._ledger.open(queue, "running", 0.1)
        outcome = await self._send(second, idempotent=False, key=key, delay="100ms")
        self._ledger.sends_to_running_keys += bool(started and outcome and not hold.over)
        hold.answered.set()
        await self._send(self._ledger.open(queue, "running", 0), idempotent=False, key=key)

    async def redriven(self, queue):
        """Let a message with a key die. Cancel or replace that key, or leave it, and then redrive."""
        entry = self._ledger.open(queue, "dead letter", -2 * 86400, ttl=86400, forbidden="expired")
        key, past = f"dead-{entry.number}", datetime.fromtimestamp(entry.due_at, UTC).isoformat()
        if not await self._send(entry, key=key, at=past, ttl="24h") or not await self._dies(entry):
            return
        ending = next(self._endings)
        if ending and not await self._withdraw(entry, key, ending):
            return
        entry.forbidden, entry.answered_at = ending, math.inf
        selection = self._dice.choice(({"key": key}, {"ids": [entry.id]}))
        status, answer = await self._client.call(self._producer(), queue, "POST", "/redrive", selection)
        if status is None:
            return
        entry.answered_at, entry.redriven = time.time(), answer["redriven"] > 0
        self._ledger.redrives_after_cancels += ending == "cancelled"
        if answer["redriven"] != (ending is None):
            self._ledger.doubts.append((entry, f"was {ending or 'dead'}, and a redrive answered {answer}"))

    async def crowded(self, queue):
        """Fill the line with busy groups, and touch a key of another group until it has had its turn."""
        entries = [self._ledger.open(queue, "limited", 0, group=group) for group in CROWD * 7]
        await self._batch(entries, [{"group": entry.group} for entry in entries])
        await self.debounced(queue, seconds=0, sends=150, pause=0.02, group=f"doc-{entries[0].number}")

    async def debounced(self, queue, *, seconds=MAX_DELAY_SECONDS, sends=12, pause=0.25, group=None):
        """Touch a key for longer than its maxDelay. Until that has passed, each send replaces the one before."""
        run, options = [], {"delay": "1h", "maxDelay": f"{seconds}s", "onConflict": "replace"}
        options |= {"group": group} if group else {}
        while len(run) < sends and not (group and any(entry.deliveries for entry in run)):
            run.append(entry := self._ledger.open(queue, "debounced", seconds, group=group))
            first = run[0]
            if entry is not first:  # Its due time may be counted from the first's send.
                entry.asked_at, entry.due_at = first.asked_at, first.asked_at + seconds
                entry.replaces, run[-2].withdrawn = run[-2], ("replaced",)
            if not await self._send(entry, key=f"doc-{first.number}", **options):
                return
            entry.latest = entry.answered_at + seconds
            if entry is not first and not any(map(self._ledger.may_be_due, run)):
                entry.latest, run[-2].forbidden = first.named_at, "replaced"
                entry.counted_from = first.id
            await asyncio.sleep(pause)

    async def postponed(self, queue):
        """Send with a key, then reschedule and read by it. Only answers that beat the first due time are certain."""
        key = f"later-{len(self._ledger.entries)}"
        await self._send(entry := self._ledger.open(queue, "postponed", 1), delay="1s", key=key)
        if entry.id is None:
            return
        for method, document in ("PATCH", {"delay": "3s"}), ("GET", None):
            asked_at = time.time()
            if method == "PATCH":
                entry.answered_at = math.inf
            status, answer = await self._client.call(
                self._producer(), queue, method, f"/keys/{key}", document, expect=(200, 404, 409)
            )
            if status is None or self._ledger.may_be_due(entry):
                return
            if status != 200 or answer["id"] != entry.id:
                self._ledger.doubts.append((entry, f"{method} of its live key answered {status}: {answer}"))
            elif method == "PATCH":
                entry.due_at, entry.answered_at = asked_at + 3, time.time()

    async def from_sql(self, queue):
        """A few transactions of an app's own, which commit, roll back, or cancel what they sent."""
        enqueue = "SELECT delayq.enqueue($1, $2::jsonb, delay => interval '300 ms')"
        connection = None
        try:
            connection = await asyncpg.connect(self._fleet.postgres.url, timeout=10, ssl=False)
            for ending in self._dice.choices(("commit", "rolled back", "cancelled"), (3, 1, 1), k=10):
                entry = self._ledger.open(queue, "sql", 0.3, forbidden=None if ending == "commit" else ending)
                await connection.execute("BEGIN")
                id = await connection.fetchval(enqueue, f"chaos/{queue}", f'{{"n": {entry.number}}}')
                entry.drawn_id = str(id)
                if ending == "cancelled":
                    entry.withdrawn = ("cancelled",)
                    await connection.execute("SELECT delayq.cancel($1, id => $2)", f"chaos/{queue}", id)
                await asyncio.sleep(self._dice.uniform(0, 0.1))
                await connection.execute("ROLLBACK" if ending == "rolled back" else "COMMIT")
                if ending == "commit":
                    entry.id, entry.answered_at = str(id), time.time()
                    self._ledger.accepted += 1
        except _DATABASE_AWAY:
            pass
        finally:
            if connection:
                connection.terminate()

    def _producer(self):
        return self._dice.choice(self._fleet.named("producer"))

    async def _dies(self, entry):
        deadline, path = time.monotonic() + PATIENCE_SECONDS, f"/messages/{entry.id}"
        while time.monotonic() < deadline:
            status, answer = await self._client.call(self._producer(), entry.queue, "GET", path, expect=(200, 404))
            if status == 200 and answer["state"] == "dead":
                return True
            await asyncio.sleep(0.25)
        return False

    async def _withdraw(self, entry, key, ending):
        """Returns whether there was an answer."""
        entry.withdrawn = (ending,)
        if ending == "replaced":
            return await self._send(self._ledger.open(entry.queue, "key", 0), key=key, onConflict="replace")
        status, _ = await self._client.call(self._producer(), entry.queue, "DELETE", f"/keys/{key}", expect=(204, 404))
        if status == 404:
            self._ledger.doubts.append((entry, "was dead, and a cancel of its key did not find it"))
        return status

    async def _send(self, entry, *, idempotent=True, **options):
        """Returns the outcome, if there is one."""
        answer = await self._post([entry], "/messages", {"n": entry.number}, idempotent, options)
        if answer and answer["outcome"] == "duplicate" and not idempotent:
            entry.forbidden, entry.duplicate_of, entry.answered_at = "a duplicate", answer["id"], time.time()
        elif answer:
            entry.accept(answer)
            self._ledger.accepted += 1
        return answer and answer["outcome"]

    async def _batch(self, entries, options, *, idempotent=True):
        messages = [{"body": {"n": entry.number}, **more} for entry, more in zip(entries, options, strict=True)]
        if answer := await self._post(entries, "/batch", {"messages": messages}, idempotent, {}):
            for entry, result in zip(entries, answer["messages"], strict=True):
                entry.accept(result)
            self._ledger.accepted += len(entries)

    async def _post(self, entries, path, document, idempotent, query):
        """The answer to a send, or None if it was refused or its outcome is unknown."""
        key = f"send-{entries[0].number}" if idempotent else None
        request = partial(self._client.call, queue=entries[0].queue, method="POST", path=path, document=document)
        request = partial(request, idempotency_key=key, **query)
        asked_at = time.time()
        (status, answer), retries = await request(self._producer()), 0
        while status is None and idempotent and retries < MOST_RETRIES:
            await asyncio.sleep(0.2)
            (status, answer), retries = await request(self._producer()), retries + 1
        if status == 429 and not retries:
            for entry in entries:
                entry.forbidden, entry.answered_at = "refused", time.time()
        if status not in (200, 201):
            return None
        if retries:
            self._ledger.resent["had committed" if _results(answer) == _as_repeat(answer) else "had not"] += 1
        elif idempotent and self._dice.randrange(REPEAT_ONE_IN) == 0 and not self._ledger.failovers_since(asked_at):
            status, again = await request(self._producer())
            self._ledger.resent["on purpose"] += 1
            if status is not None and _results(again) != _as_repeat(answer):
                self._ledger.surprises.append(f"a repeat of {entries[0]} was answered {str(again)[:300]}")
        return answer


def _results(answer):
    return answer.get("messages", [answer])


def _as_repeat(answer):
    return [result | {"outcome": "duplicate"} for result in _results(answer)]
