"""Which fault strikes whom, and when. The seed decides it all beforehand."""

import asyncio
import itertools
import random
import time
from collections import defaultdict
from dataclasses import dataclass

from tests.chaos.fleet import LEASE_SECONDS
from tests.chaos.ledger import Fault

KINDS = ("kill", "freeze", "cut", "silence")
# Dealt like cards, so that any run of this many faults has each of them.
DECK = [*itertools.product(("producer", "scheduler", "push", "pull", "postgres", "redis"), KINDS), ("redis", "flush")]


@dataclass(frozen=True)
class Planned:
    after: float
    target: str
    kind: str
    seconds: float


def plan(seed, count, seconds, members):
    dice = random.Random(seed)
    cards = itertools.chain.from_iterable(dice.sample(DECK, len(DECK)) for _ in itertools.count())
    planned = []
    for after in sorted(dice.uniform(0.05, 0.9) * seconds for _ in range(count)):
        role, kind = next(cards)
        target = dice.choice([name for name in members if name.startswith(role)] or [role])
        longest = 2 if role == "postgres" else LEASE_SECONDS * 1.5  # Some outlast a lease.
        planned.append(Planned(after, target, kind, dice.uniform(0.2, longest)))
    return planned


async def strike(planned, fleet, ledger):
    """Faults overlap, but those of one target take turns."""
    turns = defaultdict(asyncio.Lock)

    async def one(fault):
        await asyncio.sleep(fault.after)
        async with turns[fault.target]:
            start = time.time()
            await asyncio.to_thread(fleet.harm, fault.target, fault.kind, fault.seconds)
            ledger.faults.append(Fault(fault.target, fault.kind, start, time.time()))

    await asyncio.gather(*map(one, planned))
