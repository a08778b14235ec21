"""A queue that is dropped and made again has a new identity, and each message goes out under its own queue's."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor

from delayq.engine.queue import Queue
from delayq.model.message import NewMessage
from delayq.pod.annotations import parse_settings
from delayq_sidecar.delivery.push import memory
from delayq_sidecar.delivery.push.pusher import Pusher
from tests.sidecar.test_pace import running
from tests.sqs.clients import client
from tests.sqs.helpers import counts, receive_one
from tests.support.waiting import eventually, eventually_async


def renew_identity(queue):
    """What a process sees if its queue is dropped and made again between two of its statements."""
    identity = uuid.uuid4()
    queue.sql("UPDATE meta SET identity = %s", [identity])
    return str(identity)


async def test_nothing_is_claimed_under_the_identity_of_a_dropped_queue(queue):
    running = Queue(queue.name, lambda: queue.credentials)
    try:
        await running.refresh()
        queue.sql(f"DROP SCHEMA {queue.name.schema} CASCADE")
        queue.update({})
        await running.enqueuer.enqueue([NewMessage(b"", "text/plain")])
        assert await running.claimer.claim(1, thorough=True) == []
        await running.refresh()
        assert len(await running.claimer.claim(1, thorough=True)) == 1
    finally:
        await running.close()


def test_a_sidecar_follows_a_queue_that_is_dropped_and_made_again(queue, processes, app):
    api = processes.sidecar(queue, app=app).api
    api.send()
    eventually(api.is_empty)
    queue.sql(f"DROP SCHEMA {queue.name.schema} CASCADE")
    api.post("/messages").expect(503)
    queue.update({})
    eventually(lambda: api.post("/messages").status == 201)
    old, new = app.wait_for(2)
    assert int(old.id) < int(new.id) and old.headers["ce-source"] != new.headers["ce-source"]


async def test_a_claim_that_waited_while_the_queue_was_made_again_pushes_under_the_new_identity(
    queue, app, monkeypatch
):
    monkeypatch.setattr(memory, "_TURN_WAIT_SECONDS", 600)
    settings = {"consume": str(queue.name), "deliver-to": app.url, "concurrency": "2"}
    (delivery,) = parse_settings(settings, prefix="--").deliveries.values()
    shared = memory.PushMemory(1)
    shared.turns = asyncio.Semaphore(0)
    async with running(queue) as (engine, supervisor):
        pusher = Pusher(engine, delivery, None, None, shared, 100)
        pusher.start(supervisor)
        await eventually_async(lambda: asyncio.sleep(0, not pusher.idle))
        identity = renew_identity(queue)
        await engine.refresh()
        await engine.enqueuer.enqueue([NewMessage(b"", "text/plain")])
        shared.turns.release()
        requests = await asyncio.to_thread(app.wait_for, 1)
        await pusher.close()
    assert {request.headers["ce-source"] for request in requests} == {f"/delayq/{queue.name}/{identity}"}


def test_a_long_poll_that_outlasts_its_queue_gives_a_handle_of_the_new_one(queue, processes):
    sidecar = processes.sidecar(queue)
    sqs = client(sidecar.url)
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(receive_one, sqs, "jobs")
        eventually(lambda: "pulling" in sidecar.api.get("/processes").text)
        identity = renew_identity(queue)
        sidecar.api.send()
        message = poll.result()
    assert message["MessageId"][:18] == identity[:18]
    sqs.delete_message(QueueUrl="jobs", ReceiptHandle=message["ReceiptHandle"])
    assert counts(sqs, "jobs") == (0, 0, 0)
