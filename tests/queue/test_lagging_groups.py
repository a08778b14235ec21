"""A subscriber's full group holds up only its own copies. Despite that or a purge, copies come once and in order."""

import asyncio
import random
from contextlib import asynccontextmanager

import msgspec
import pytest

from delayq.engine.forwarder import Forwarder
from delayq.model.copies import Batch, Receipt, check_batch
from delayq.model.message import MAX_BATCH, MIB, NewMessage, Selection
from delayq.stores.postgres.topics import TopicStore
from tests.support.engine import opened
from tests.support.topics import subscribe


class Pair:
    """A topic and its subscriber. It is also the link between the two, and the test says which groups are full."""

    def __init__(self, topic, mail, source, target):
        self.topic, self.mail, self.source, self.target = topic, mail, source, target
        self.store = TopicStore(source._pool)
        self.sent = {}  # each group's numbers
        self.batches = []
        self.loses_receipt = lambda: False

    async def publish(self, groups):
        """One message for each letter. A dash stands for no group."""
        messages = []
        for letter in groups:
            group, number = None if letter == "-" else letter, sum(map(len, self.sent.values()))
            self.sent.setdefault(group, []).append(number)
            messages.append(NewMessage(b"%d" % number, "application/json", group=group, type=f"t{number}"))
        await self.source.enqueuer.enqueue(messages)
        while self.topic.sql("SELECT 1 FROM messages LIMIT 1"):
            await self.source.caught_up()
            await self.source.maintain()

    def fill(self, groups):
        self.mail.sql("DELETE FROM group_sizes")
        self.mail.sql("INSERT INTO group_sizes (group_name, size) SELECT unnest(%s::text[]), 9", [list(groups)])

    async def deliver(self, batch):
        batch = msgspec.json.decode(msgspec.json.encode(batch), type=Batch)
        check_batch(batch, str(self.topic.name))
        self.batches.append(batch)
        receipt = await self.target.topics.take(str(self.topic.name), batch)
        if self.loses_receipt():
            return Receipt(hindrance="unreachable")
        return msgspec.json.decode(msgspec.json.encode(receipt), type=Receipt)

    async def forward(self):
        """One run of a new forwarder, as after a poll."""
        (line,) = await self.store.lines()
        forwarder = Forwarder(self.source._state, self.store, line, self)
        forwarder._runs.poke = lambda: None
        forwarder.poll(line)
        await forwarder._forward()

    def arrived(self):
        found = {}
        for row in self.mail.sql("SELECT group_name, body, type FROM messages ORDER BY id"):
            assert row["type"] == f"t{int(row['body'])}"
            found.setdefault(row["group_name"], []).append(int(row["body"]))
        return found

    def assert_nothing_waits(self):
        assert self.topic.sql("SELECT position FROM copies") == self.mail.sql("SELECT * FROM lagging_groups") == []
        lines = self.topic.sql("SELECT waiting, waiting_bytes, aside_groups FROM subscribers")
        assert lines == [{"waiting": 0, "waiting_bytes": 0, "aside_groups": []}]


@asynccontextmanager
async def paired(make_queue, **limits):
    topic = make_queue({"topic": {}, "history": {}}, name="orders")
    mail = make_queue({"subscribe": [{"topic": "orders"}], "limits": {"maxGroupMessages": 9} | limits}, name="mail")
    subscribe(topic, mail)
    async with opened(topic, scheduler=True) as source, opened(mail) as target:
        yield Pair(topic, mail, source, target)


async def test_other_groups_pass_a_full_one_which_then_catches_up(make_queue):
    async with paired(make_queue) as pair:
        await pair.publish("a")
        await pair.forward()
        pair.fill("a")
        for groups in "ab-ab", "aa":
            await pair.publish(groups)
            await pair.forward()
        assert pair.arrived() == pair.sent | {"a": [0]}
        (line,) = (await pair.store.facts()).subscribers
        assert (line.waiting, line.forwarded, line.trouble, bool(line.waiting_since)) == (4, 4, "full", True)
        assert len(pair.topic.sql("SELECT * FROM export_copy_places(NULL)")) == 4

        pair.fill("")
        await pair.publish("ab")  # This copy of the group must not pass those that are aside.
        await pair.forward()
        assert pair.arrived() == pair.sent
        pair.assert_nothing_waits()
        named = pair.topic.sql("SELECT type, (copies ->> %s)::bigint AS id FROM history ORDER BY 1", [line.name])
        assert named == pair.mail.sql("SELECT type, id FROM messages ORDER BY 1")


async def test_copies_that_are_aside_go_with_their_subscriber(make_queue):
    async with paired(make_queue) as pair:
        pair.fill("a")
        await pair.publish("aa")
        await pair.forward()
        assert subscribe(pair.topic).dropped == 2
        subscribe(pair.topic, pair.mail)
        pair.topic.sql("UPDATE subscribers SET has_dropped = false")  # The chore is slow to remove them.
        await pair.publish("a")
        await pair.forward()
        pair.topic.sql("UPDATE subscribers SET has_dropped = true")
        while await pair.store.drop_copies(100):
            pass
        pair.fill("")
        await pair.forward()
        assert pair.arrived() == {"a": [2]}
        pair.assert_nothing_waits()


@pytest.mark.parametrize("full_again", ["", "a"])
async def test_copies_that_are_aside_outlive_a_restore_of_the_subscriber(make_queue, full_again):
    async with paired(make_queue) as pair:
        pair.fill("a")
        await pair.publish("aa")
        await pair.forward()
        pair.mail.sql("DELETE FROM lagging_groups")
        pair.mail.sql("UPDATE subscriptions SET identity = NULL, position = 0, stamp = 0")
        pair.fill(full_again)
        await pair.publish(full_again + "b")
        await pair.forward()
        pair.fill("")
        await pair.forward()
        assert pair.arrived() == pair.sent
        pair.assert_nothing_waits()


async def test_no_copy_of_a_lagging_group_is_skipped_after_the_topic_has_lost_commits(make_queue):
    async with paired(make_queue) as pair:
        pair.fill("a")
        await pair.publish("bbba")
        await pair.forward()
        pair.topic.sql("DELETE FROM copies")
        pair.topic.sql("UPDATE subscribers SET position = 0, aside_groups = '{}', waiting = 0, waiting_bytes = 0")
        pair.topic.sql("UPDATE topic_counts SET last_position = 0")
        pair.sent["a"], pair.sent["lost"] = [], pair.sent["a"]
        await pair.publish("aa")  # These get positions before the one from which the group lags.
        await pair.forward()
        pair.fill("")
        await pair.forward()
        assert pair.arrived() == {"b": [0, 1, 2], "a": [4, 5]}
        pair.assert_nothing_waits()


async def test_past_the_limit_of_lagging_groups_a_full_one_holds_up_the_line(make_queue):
    async with paired(make_queue) as pair:
        groups = [f"g{n}" for n in range(MAX_BATCH + 1)]
        pair.fill(groups)
        await pair.publish([*groups[:-1], "-", groups[-1], "-"])
        await pair.forward()
        assert pair.arrived() == {None: [MAX_BATCH]}
        pair.fill(groups[1:])  # The first catches up, and so makes room for the last to lag.
        for _ in range(2):
            await pair.forward()
        assert pair.arrived() == {name: pair.sent[name] for name in (None, "g0")}


@pytest.mark.slow
async def test_rival_forwarders_lost_receipts_and_late_batches_change_nothing(make_queue):
    dice = random.Random(1)
    async with paired(make_queue) as pair:
        pair.loses_receipt = lambda: dice.random() < 0.2
        for _ in range(25):
            pair.fill(dice.sample("abc", dice.randrange(3)))
            await pair.publish(dice.choices("abc-", k=4))
            late = dice.choices(pair.batches, k=3) if pair.batches else []
            await asyncio.gather(pair.forward(), pair.forward(), *map(pair.deliver, late))
        pair.loses_receipt = lambda: False
        pair.fill("")
        for _ in range(2):
            await pair.forward()
        for batch in pair.batches[:]:
            await pair.deliver(batch)
        assert any(batch.group and batch.copies for batch in pair.batches)
        assert pair.arrived() == pair.sent
        pair.assert_nothing_waits()


async def test_a_purge_takes_waiting_copies_by_each_filter(make_queue):
    async with paired(make_queue) as pair:
        labels = {"group": "ann", "key": "ann", "tag": "ann", "type": "ann", "attributes": '{"schedule": "ann"}'}
        messages = [NewMessage(b"ann", "text/ann", **{name: value}) for name, value in labels.items()]
        *_, named = await pair.source.enqueuer.enqueue([*messages, NewMessage(b"ann", "text/ann")])
        await pair.publish("b")
        purge = pair.source.messages.purge
        for other in Selection("scheduled"), Selection("dead"), Selection("pending", pattern="ann"):
            assert await purge(other) == 0
        assert await purge(Selection("pending"), dry_run=True) == 7
        filters = [{name: "ann"} for name in ("group", "key", "tag", "type", "schedule")] + [{"ids": [named.id]}]
        for each in filters:
            assert [await purge(Selection("pending", **each)) for _ in range(2)] == [1, 0], each
        assert str(pair.topic.sql("SELECT * FROM copies")).count("ann") == 1  # The group's name goes with the row.
        assert len(pair.topic.sql("SELECT * FROM export_copy_places(NULL)")) == 1
        await pair.forward()
        assert pair.arrived() == {"b": [0]}

        await pair.publish("b")
        assert await purge(Selection("pending")) == 1
        (line,) = (await pair.store.facts()).subscribers
        assert (line.waiting, line.forwarded, line.waiting_since) == (0, 1, None)
        await pair.forward()
        assert pair.arrived() == {"b": [0]}
        assert pair.mail.sql("SELECT received FROM subscriptions") == [{"received": 1}]
        pair.assert_nothing_waits()


@pytest.mark.parametrize("aside", [False, True])
@pytest.mark.parametrize("taken", [False, True])
async def test_a_purge_doubles_and_skips_no_other_copy(make_queue, aside, taken):
    async with paired(make_queue) as pair:
        await pair.publish("aaaa")
        if aside:
            pair.fill("a")
            await pair.forward()
            pair.fill("")
        if taken:  # The subscriber has them, and its receipt will name a purged one.
            pair.loses_receipt = lambda: bool(pair.batches[-1].copies)
            await pair.forward()
            pair.loses_receipt = lambda: False
        for kind in "t1", "t3":
            assert await pair.source.messages.purge(Selection("pending", type=kind)) == 1
        await pair.forward()
        await pair.publish("a")
        await pair.forward()
        assert pair.arrived() == {"a": [0, 1, 2, 3, 4] if taken else [0, 2, 4]}
        pair.assert_nothing_waits()
        named = "SELECT type, (copies ->> %s)::bigint AS id FROM history WHERE copies ->> %s IS NOT NULL ORDER BY 1"
        stored = pair.mail.sql("SELECT type, id FROM messages ORDER BY 1")
        assert pair.topic.sql(named, [str(pair.mail.name)] * 2) == stored


async def test_purged_copies_do_not_count_as_waiting(make_queue):
    async with paired(make_queue) as pair:
        await pair.publish("aa")
        pair.fill("a")
        await pair.forward()
        pair.topic.sql("UPDATE copies SET made_ms = CASE type WHEN 't0' THEN 1000 ELSE 2000 END")
        for purged, expected in ("none", (2, "full", 1000)), ("t0", (1, "full", 2000)), ("t1", (0, None, None)):
            await pair.source.messages.purge(Selection("pending", type=purged))
            (line,) = (await pair.store.facts()).subscribers
            assert (line.waiting, line.trouble, line.waiting_since) == expected


async def test_a_full_subscriber_takes_purged_copies_and_nothing_after_them(make_queue):
    async with paired(make_queue, maxMessages=1) as pair:
        await pair.publish("aab")
        assert await pair.source.messages.purge(Selection("pending", group="a")) == 2
        pair.mail.sql("UPDATE settings SET full_of = 'maxMessages'")
        await pair.forward()
        assert pair.topic.sql("SELECT group_name FROM copies") == [{"group_name": "b"}]
        assert pair.topic.sql("SELECT waiting, trouble FROM subscribers") == [{"waiting": 1, "trouble": "full"}]


@pytest.mark.slow
async def test_a_purge_of_copies_goes_on_past_a_steps_rows_and_bytes(make_queue):
    async with paired(make_queue) as pair:
        small, large = (NewMessage(body, "text/plain", tag="ann") for body in (b"1", b"1" * MIB))
        for messages in [[large] * 10] * 2 + [[small] * 1000] * 6:
            await pair.source.enqueuer.enqueue(messages)
        await pair.publish("b")
        purge = pair.source.messages.purge
        assert await purge(Selection("pending", ids=[])) == 0
        for dry_run in True, False:
            assert await purge(Selection("pending", tag="ann"), dry_run=dry_run) == 6020
        await pair.forward()
        assert pair.arrived() == {"b": [0]}
        pair.assert_nothing_waits()
