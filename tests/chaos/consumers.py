"""The app: it takes pushes, pulls, fails now and then on purpose, and writes down all that it sees."""

import asyncio
import time

import msgspec
from aiohttp import web

from tests.chaos.fleet import LIMITED
from tests.chaos.ledger import Delivery, timestamp

FAIL_ONE_IN = 50
LIMITED_WORK_SECONDS = 0.05  # Long enough to reach the concurrency limit, short enough to reach the rate limit.


class Consumers:
    def __init__(self, ledger, client):
        self._ledger = ledger
        self._client = client

    async def handle_push(self, request):
        consumer, headers = request.match_info["consumer"], request.headers
        try:
            body = msgspec.json.decode(await request.read())
        except ConnectionError:
            return web.Response(status=400)  # The sidecar was killed in mid-request.
        queue = headers["Delayq-Queue"].rpartition("/")[2]
        if consumer == "push-batch":
            failed, _ = await self._work(consumer, queue, body["messages"])
            return web.json_response({"retry": [message["id"] for message in failed]})
        attempt = int(headers["Delayq-Attempt"])
        message = {"id": headers["ce-id"], "attempt": attempt, "dueAt": headers["Delayq-Due-At"], "body": body}
        failed, _ = await self._work(consumer, queue, [message])
        return web.Response(status=500 if failed else 200)

    async def pull(self, member, queue):
        while True:
            status, answer = await self._client.call(member, queue, "POST", "/receive", {"max": 100, "wait": "2s"})
            if status is None:
                await asyncio.sleep(0.2)
                continue
            failed, done = await self._work(member.name, queue, answer["messages"])
            if done:
                receipts = [message["receipt"] for message, _ in done]
                status, answer = await self._client.call(member, queue, "POST", "/ack", {"receipts": receipts})
                for message, delivery in done:
                    delivery.confirmed = status == 200 and message["receipt"] not in answer["stale"]
            if failed:
                receipts = [message["receipt"] for message in failed]
                await self._client.call(member, queue, "POST", "/nack", {"receipts": receipts})
            await asyncio.sleep(0.05)  # Or the pullers would leave nothing for the others.

    async def _work(self, consumer, queue, messages):
        """The messages that failed, and those that succeeded with their records."""
        now, failed, done, records = time.time(), [], [], []
        for message in messages:
            body = message["body"]
            record = Delivery(message["id"], consumer, message["attempt"], now, succeeded=True)
            if "schedule" in body:
                self._ledger.ticks[queue, body["schedule"], timestamp(message["dueAt"])].add(message["id"])
                if now < timestamp(message["dueAt"]):
                    self._ledger.surprises.append(f"a tick came early: {message}")
            else:
                record.succeeded = body["n"] % FAIL_ONE_IN != 0 or record.attempt > 1
                self._ledger.entries[body["n"]].deliveries.append(record)
            records.append(record)
            if record.succeeded:
                done.append((message, record))
            else:
                failed.append(message)
        if queue in LIMITED and messages:
            await asyncio.sleep(LIMITED_WORK_SECONDS)
        answered_at = time.time()
        for record in records:
            record.answered_at = answered_at
        return failed, done
