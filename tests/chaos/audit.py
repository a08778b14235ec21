"""The rules that a ledger must keep. Each yields its breaches."""

import itertools
from collections import Counter, defaultdict

CONCURRENCY = 8
GROUP_CAP = 3  # In the limited queues. The others have strict order.
RATE = 40  # A second.
# How far from a fault a delivery may lie and still be blamed on it: an ack, or a claim's reply, is on its way so long.
BLAME_SECONDS = 2.0


def lost(ledger):
    for entry in ledger.entries:
        state, reason, died_at = ledger.left.get(entry.number, (None, None, None))
        expired = reason == "expired" and entry.ttl is not None and died_at >= entry.due_at + entry.ttl - 0.002
        if state and not expired:
            yield f"{_name(entry)} was left {state} ({reason})"
        elif entry.id and not (expired or entry.withdrawn or entry.forbidden or _successes(entry)):
            yield f"{_name(entry)} is gone, but no consumer ever finished it"


def early(ledger):
    for entry in ledger.entries:
        for delivery in entry.deliveries:
            if delivery.at < entry.due_at:
                yield f"{_name(entry)} came {entry.due_at - delivery.at:.4f} s early"


def repeated_with_no_fault(ledger):
    """Only a fault of Postgres, or of the very sidecar that held the lease, explains a repeat after a success."""
    for entry, first, second in repeats(ledger):
        if first.confirmed:
            yield f"{_name(entry)} came again after its ack was confirmed"
        elif not any(
            fault.target in ("postgres", first.consumer)
            and fault.start - BLAME_SECONDS <= first.answered_at
            and first.at <= fault.end + BLAME_SECONDS
            for fault in ledger.faults
        ):
            yield f"{_name(entry)} came again: {first}, then {second}"


def unwanted(ledger):
    for entry in ledger.entries:
        ids = {delivery.id for delivery in entry.deliveries}
        if ids and entry.forbidden:
            yield f"{_name(entry)} came though it was {entry.forbidden}"
        if len(ids | {entry.id} - {None}) > 1:
            yield f"{_name(entry)} came with the ids {sorted(ids)}"


def out_of_order(ledger):
    """Each group has one sender, who waits for each answer. A message may start only once the one before is done."""
    groups = defaultdict(list)
    for entry in ledger.entries:
        if entry.group and entry.id:
            groups[entry.queue, entry.group].append(entry)
    for members in groups.values():
        for before, after in itertools.pairwise(members):
            done = min((delivery.answered_at for delivery in _successes(before)), default=float("inf"))
            if any(delivery.at < done for delivery in after.deliveries):
                yield f"{_name(after)} started before {_name(before)} was done"


def over_a_limit(ledger):
    for queue, events in ledger.leases.items():
        concurrency, rate = peaks(events)
        if concurrency > CONCURRENCY:
            yield f"{queue} had {concurrency} leases at once"
        if rate > RATE:
            yield f"{queue} had {rate} claims within a second"
    for queue, events in ledger.group_leases.items():
        if (concurrency := peaks(events)[0]) > GROUP_CAP:
            yield f"the group in {queue} had {concurrency} leases at once"


def wrong_ticks(ledger):
    for tick in sorted(ledger.expected_ticks | set(ledger.ticks)):
        if (count := len(ledger.ticks.get(tick, ()))) != 1:
            yield f"the tick {tick} gave {count} messages"


def during_a_pause(ledger):
    for queue, start, end in ledger.pauses:
        for entry in ledger.entries:
            if entry.due_at > start and entry.queue == queue and any(each.at < end for each in entry.deliveries):
                yield f"{_name(entry)} fell due and came within a pause"


def wrong_answers(ledger):
    return ledger.surprises


RULES = (
    lost,
    early,
    repeated_with_no_fault,
    unwanted,
    out_of_order,
    over_a_limit,
    wrong_ticks,
    during_a_pause,
    wrong_answers,
)


def audit(ledger):
    return {rule.__name__.replace("_", " "): list(rule(ledger)) for rule in RULES}


def repeats(ledger):
    for entry in ledger.entries:
        if len(entry.deliveries) > 1:
            # By attempt, since a thawed sidecar may hand over its old claim after its successor has finished.
            for first, second in itertools.pairwise(sorted(entry.deliveries, key=lambda each: (each.attempt, each.at))):
                if first.succeeded:
                    yield entry, first, second


def peaks(events):
    """The most leases at once, and the most claims within a second."""
    claims = [at for at, change in events if change > 0]
    oldest = rate = 0
    for newest, at in enumerate(claims):
        while at - claims[oldest] >= 1:
            oldest += 1
        rate = max(rate, newest - oldest + 1)
    return max(itertools.accumulate(change for _, change in events), default=0), rate


def summary(ledger):
    """The run's counts, as lines."""
    accepted = [entry for entry in ledger.entries if entry.id]
    deliveries = [delivery for entry in ledger.entries for delivery in entry.deliveries]
    unknown = [entry for entry in ledger.entries if not entry.id and not entry.forbidden]
    lateness = sorted(
        entry.deliveries[0].at - max(entry.due_at, entry.asked_at) for entry in accepted if entry.deliveries
    )
    yield f"faults: {len(ledger.faults)} ({_tally(fault.kind for fault in ledger.faults)})"
    yield f"  of: {_tally(fault.target.partition('-')[0] for fault in ledger.faults)}"
    yield f"accepted: {len(accepted)} ({_tally(entry.kind for entry in accepted)})"
    yield f"  by queue: {_tally(entry.queue for entry in accepted)}"
    yield f"refused or unanswered: {len(unknown)}, of which {sum(bool(e.deliveries) for e in unknown)} had committed"
    yield f"deliveries: {len(deliveries)} ({_tally(delivery.consumer for delivery in deliveries)})"
    yield f"  failed on purpose: {sum(not delivery.succeeded for delivery in deliveries)}"
    yield f"  repeats after a success: {sum(1 for _ in repeats(ledger))}"
    yield f"expired: {len(ledger.left)}; ticks: {len(ledger.ticks)}; pauses: {len(ledger.pauses)}"
    for queue, events in ledger.leases.items():
        yield "{}: at most {} of {} leases, and {} of {} claims a second".format(
            queue, *itertools.chain(*zip(peaks(events), (CONCURRENCY, RATE), strict=True))
        )
    for queue, events in ledger.group_leases.items():
        yield f"{queue}: its capped group peaked at {peaks(events)[0]} of {GROUP_CAP} leases"
    if lateness:
        shares = {"least": 0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "most": 1}
        figures = (f"{name} {lateness[round(share * (len(lateness) - 1))]:.3f} s" for name, share in shares.items())
        yield f"lateness: {', '.join(figures)}"


def _successes(entry):
    return [delivery for delivery in entry.deliveries if delivery.succeeded]


def _name(entry):
    return f"message {entry.number} ({entry.queue}, {entry.kind}, id {entry.id})"


def _tally(names):
    return ", ".join(f"{name} {count}" for name, count in sorted(Counter(names).items()))
