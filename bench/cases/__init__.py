"""The cases, in the order in which they run. The manual quotes the groups `comparison` and `sizing`."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.cases import comparison, consumers, extremes, fleet, jobs, real_work, tags, topics, types, unused
from bench.rig import Rig
from bench.subjects import MODES, NAMES, ON_POSTGRES, OURS
from bench.workloads import Measured

SUBJECTS = tuple(NAMES)
_WITH_RELEASE = tuple(subject for subject in MODES if subject != "first-release")
_PEERS = (*ON_POSTGRES, "bullmq")
_WITH_KEYS = tuple(peer for peer in _PEERS if peer != "pgmq")
_WITH_GROUPS = ("pgqueuer", "pgmq", "graphile-worker")


@dataclass(frozen=True)
class Case:
    group: str
    measure: Callable[[Rig, str, int], Measured]
    subjects: tuple[str, ...] = _WITH_RELEASE
    repeats: int = 3
    once: bool = False
    variants: tuple[str, ...] = ()  # Those that can be run without the others.


CASES = {
    "orders": Case("comparison", real_work.orders, (*_WITH_RELEASE, *_WITH_KEYS)),
    "webhooks": Case("comparison", real_work.webhooks, (*_WITH_RELEASE, *_WITH_GROUPS)),
    "reminders": Case("comparison", real_work.reminders, (*OURS, *ON_POSTGRES)),
    "drain": Case("comparison", comparison.drain, (*_WITH_RELEASE, *_PEERS), variants=("push", "pull", "single")),
    "enqueue-single": Case("comparison", comparison.enqueue_single, (*MODES, *_PEERS)),
    "enqueue-batch": Case("comparison", comparison.enqueue_batch, (*MODES, *_PEERS)),
    "lateness": Case("comparison", comparison.lateness, (*_WITH_RELEASE, *_PEERS, "bullmq-hz100")),
    "pods": Case("sizing", real_work.pods, OURS, once=True),
    "one-group": Case("sizing", extremes.one_group),
    "memory": Case("sizing", comparison.memory, (*_WITH_RELEASE, "pgqueuer", "bullmq")),
    "idle": Case("sizing", extremes.idle, once=True),
    "consumers": Case("sizing", consumers.shared, OURS, once=True, variants=consumers.VARIANTS),
    "fleet": Case("sizing", fleet.company, OURS, once=True),
    "instant": Case("unpublished", extremes.instant, (*_WITH_RELEASE, "pgqueuer")),
    "results": Case("unpublished", jobs.results, OURS, once=True),
    "waiters": Case("unpublished", jobs.waiters, OURS, repeats=2),
    "types-unused": Case("unpublished", unused.types, OURS, once=True),
    "types-drain": Case("unpublished", types.drain, OURS, once=True),
    "tags-unused": Case("unpublished", unused.tags, OURS, once=True),
    "tags-drain": Case("unpublished", tags.drain, OURS),
    "tags-held": Case("unpublished", tags.held, OURS, once=True),
    "tags-count": Case("unpublished", tags.counting, OURS, once=True),
    "topic-drain": Case("unpublished", topics.drain, (*OURS, "pgmq")),
    "topic-lateness": Case("unpublished", topics.lateness, OURS, once=True),
    "topic-cost": Case("unpublished", topics.cost, OURS, repeats=2),
}
