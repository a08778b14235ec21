"""The rules that a ledger must keep. Each yields its breaches."""

import dataclasses
import itertools
import math
import statistics
from bisect import bisect_left
from collections import Counter, defaultdict

from tests.chaos.clock import STEP_SECONDS, earliest
from tests.chaos.history import wrong_history
from tests.chaos.limits import claims, over_a_limit
from tests.chaos.losses import BLAME_SECONDS, remembered, reused_ids
from tests.chaos.progress import WAIT_SECONDS, open_seconds, stalled, waits
from tests.chaos.schedules import sure_ticks, wrong_ticks
from tests.chaos.tenants import RIVALRIES, over_a_group_limit, turns_waited, unfair, wrong_quota

HANDLER_KINDS = ("throttle", "hang", "crash")
OF_FAILOVERS = ("sends lost in failovers", "acks lost in failovers")
OF_KEYS = ("sends to running keys", "redrives after cancels", "dead letters redriven", "duplicates of a key")
OF_LOAD = ("messages of bursts", "large messages", "purges of ballast", "refusals", "waits in the rarest rivalry")
RESENT = "resent messages that had not committed"


def lost(ledger):
    for entry in ledger.entries:
        state, reason, died_at = ledger.left.get(entry.number, (None, None, None))
        expired = reason == "expired" and entry.ttl is not None and _outlived_its_ttl(ledger, entry, died_at)
        if entry.redriven and not ledger.losses.touched(entry.queue, entry.id):
            expired = False
        excused = expired or entry.withdrawn or entry.forbidden or ledger.losses.erased(entry)
        if state and not expired:
            yield f"{entry} was left {state} ({reason})"
        elif entry.id and not (excused or _successes(entry)):
            yield f"{entry} is gone, but no consumer ever finished it"


def swallowed(ledger):
    """A duplicate's holder must start after the send, or it may have read the app's data too early for it."""
    duplicates = [entry for entry in ledger.entries if entry.duplicate_of]
    starts = {(entry.queue, entry.duplicate_of): -math.inf for entry in duplicates}
    for entry in ledger.entries:
        for delivery in _successes(entry):
            if (holder := (entry.queue, delivery.id)) in starts:
                starts[holder] = max(starts[holder], delivery.at)
    for entry in duplicates:
        holder = entry.queue, entry.duplicate_of
        lost_with_it = ledger.losses.touched(*holder) and any(
            failover.start < entry.answered_at for failover in ledger.failovers_since(entry.asked_at)
        )
        if starts[holder] < entry.asked_at and not lost_with_it:
            yield f"{entry} was a duplicate of {entry.duplicate_of}, which was not handled after it"


def early(ledger):
    for entry in ledger.entries:
        for delivery in entry.deliveries:
            due_at = earliest(_as_stored(ledger, entry, delivery), ledger.steps)
            if delivery.at < due_at:
                yield f"{entry} came {due_at - delivery.at:.4f} s early"


def repeated_with_no_fault(ledger):
    """Only a fault of Postgres, or of the very sidecar that held the lease, explains a repeat after a success.

    A step forward of the clock is one, since it ends every lease. A handler that misbehaves is none.
    """
    causes = [(fault.target, fault.start, fault.end) for fault in ledger.faults if fault.kind not in HANDLER_KINDS]
    causes += [("postgres", step.behind_until, step.end) for step in ledger.steps]
    causes += [("postgres", start, end) for start, end in ledger.standstills]
    for entry, first, second in repeats(ledger):
        if first.confirmed:
            yield f"{entry} came again after its ack was confirmed"
        elif not any(
            target in ("postgres", first.consumer)
            and start - BLAME_SECONDS <= first.answered_at
            and first.at <= end + BLAME_SECONDS
            for target, start, end in causes
        ):
            yield f"{entry} came again: {first}, then {second}"


def unwanted(ledger):
    for entry in ledger.entries:
        ids = {delivery.id for delivery in entry.deliveries}
        if ids and entry.forbidden and not (_revived(ledger, entry) or ledger.losses.withdrawal_lost(entry)):
            yield f"{entry} came though it was {entry.forbidden}"
        if sum((entry.queue, id) not in ledger.losses.sends for id in ids | {entry.id} - {None}) > 1:
            yield f"{entry} came with the ids {sorted(ids)}"


def out_of_order(ledger):
    """Each group has one sender, who waits for each answer. A message may start only once those before it are done.

    A group goes by due time, so one that is sent after the clock has stepped back may pass those that still wait.
    """
    groups = defaultdict(list)
    for entry in ledger.entries:
        if entry.group and entry.id and entry.kind not in ("limited", "debounced") and not ledger.losses.erased(entry):
            groups[entry.queue, entry.group].append(entry)
    for members in groups.values():
        done = [min((each.answered_at for each in _successes(entry)), default=math.inf) for entry in members]
        all_done = [-math.inf, *itertools.accumulate(done, max)]
        for place, after in enumerate(members):
            started = min((delivery.at for delivery in after.deliveries), default=math.inf)
            for ahead in range(bisect_left(all_done, started, 1) - 1, place):
                if started < done[ahead] and members[ahead].named_at <= after.named_at:
                    yield f"{after} started before {members[ahead]} was done"
                    break


def debounced_too_long(ledger):
    for entry in ledger.entries:
        began_anew = (entry.queue, entry.counted_from) in ledger.losses.sends
        if entry.named_at and entry.named_at > entry.latest and not began_anew:
            yield f"{entry} was due {entry.named_at - entry.latest:.3f} s later than its maxDelay allows"


def during_a_pause(ledger):
    pauses = defaultdict(list)
    for queue, start, end in sorted(ledger.pauses):
        pauses[queue].append((end, start))
    for entry in ledger.entries:
        spans = pauses[entry.queue]
        for delivery in entry.deliveries:
            place = bisect_left(spans, (delivery.at,))
            if place < len(spans) and spans[place][1] < min(delivery.at, earliest(entry, ledger.steps)):
                yield f"{entry} fell due and came within a pause"


def wrong_answers(ledger):
    yield from ledger.surprises
    for entry, doubt in ledger.doubts:
        if not ledger.losses.touched(entry.queue, entry.id):
            yield f"{entry}: {doubt}"


def never_happened(ledger):
    counts = rare_events(ledger)
    return [f"the run had no {name}" for name in ledger.required if not counts[name]]


RULES = (
    lost,
    reused_ids,
    swallowed,
    early,
    repeated_with_no_fault,
    unwanted,
    out_of_order,
    over_a_limit,
    over_a_group_limit,
    unfair,
    wrong_quota,
    stalled,
    debounced_too_long,
    wrong_ticks,
    wrong_history,
    during_a_pause,
    wrong_answers,
    never_happened,
)


def audit(ledger):
    return {rule.__name__.replace("_", " "): list(rule(ledger)) for rule in RULES}


def repeats(ledger):
    for entry in ledger.entries:
        if len(entry.deliveries) > 1:
            # By attempt, since a thawed sidecar may hand over its old claim after its successor has finished.
            deliveries = sorted(remembered(ledger, entry), key=lambda each: (each.attempt, each.at))
            for first, second in itertools.pairwise(deliveries):
                if first.succeeded:
                    yield entry, first, second


def rare_events(ledger):
    waited = turns_waited(ledger)
    counts = (
        sum(map(ledger.losses.erased, ledger.entries)),
        sum(outcome == "acked" for outcome in ledger.losses.endings.values()),
        ledger.sends_to_running_keys,
        ledger.redrives_after_cancels,
        sum(entry.redriven for entry in ledger.entries),
        sum(bool(entry.duplicate_of) for entry in ledger.entries),
        *(sum(bool(each.id) for each in ledger.entries if each.kind == kind) for kind in ("burst", "large")),
        ledger.purges,
        sum(entry.forbidden == "refused" for entry in ledger.entries),
        min(sum(len(turns) for (_, of), turns in waited.items() if of == rivalry) for rivalry in RIVALRIES),
        ledger.resent["had not"],
    )
    return dict(zip((*OF_FAILOVERS, *OF_KEYS, *OF_LOAD, RESENT), counts, strict=True))


def summary(ledger):
    """The run's counts, as lines."""
    accepted = [entry for entry in ledger.entries if entry.id]
    deliveries = [delivery for entry in ledger.entries for delivery in entry.deliveries]
    unknown = [entry for entry in ledger.entries if not entry.id and not entry.forbidden]
    lateness = sorted(
        first.at - max(earliest(_as_stored(ledger, entry, first), ledger.steps), entry.asked_at)
        for entry in accepted
        for first in entry.deliveries[:1]
    )
    yield f"faults: {len(ledger.faults)} ({_tally(fault.kind for fault in ledger.faults)})"
    yield f"  of: {_tally(fault.target.partition('-')[0] for fault in ledger.faults)}"
    yield f"  and the run itself stood still for {sum(end - start for start, end in ledger.standstills):.0f} s"
    yield f"accepted: {len(accepted)} ({_tally(entry.kind for entry in accepted)})"
    yield f"  by queue: {_tally(entry.queue for entry in accepted)}"
    yield f"refused or unanswered: {len(unknown)}, of which {sum(bool(e.deliveries) for e in unknown)} had committed"
    yield from (f"{name}: {count}" for name, count in rare_events(ledger).items())
    yield f"messages that failovers set back in any way: {len(ledger.losses.changes)}"
    yield f"sent again with an idempotency key: {_tally(ledger.resent.elements())}"
    refused = sum(entry.forbidden == "refused" for entry in ledger.entries)
    yield f"quotas filled: {sum(map(len, ledger.fills.values()))}; turned away: {refused}"
    yield f"history: {_tally(story.outcome or 'open' for entry in ledger.entries for story in entry.stories)}"
    yield f"deliveries: {len(deliveries)} ({_tally(delivery.consumer for delivery in deliveries)})"
    yield f"  failed on purpose: {sum(not delivery.succeeded for delivery in deliveries)}"
    yield f"  by trouble: {_tally(delivery.trouble for delivery in deliveries if delivery.trouble)}"
    yield f"  repeats after a success: {sum(1 for _ in repeats(ledger))}"
    yield f"expired: {len(ledger.left)}; ticks: {len(ledger.ticks)}; pauses: {len(ledger.pauses)}"
    yield f"  ticks that were only throttled: {len(ledger.ticks.keys() - ledger.started_ticks)}"
    yield f"edits of schedules: {sum(map(len, ledger.edits.values()))}; sure to run: {len({*sure_ticks(ledger)})} ticks"
    yield f"changes of limits: {sum(map(len, ledger.changes.values()))}"
    yield f"changes of groups: {sum(map(len, ledger.group_changes.values()))}"
    for queue, events in ledger.leases.items():
        yield "{}: at most {} leases, and {} claims a second".format(queue, *_peaks(events))
    for names, events in ledger.group_leases.items():
        yield "{}: the group {} peaked at {} leases, and {} claims a second".format(*names, *_peaks(events))
    for (queue, rivalry), turns in turns_waited(ledger).items():
        yield f"{queue}: {rivalry} waited for a median of {statistics.median(turns)} turns"
    longest = {}
    for entry, since, seconds in waits(ledger):
        if seconds >= longest.get(entry.queue, [0])[0]:
            longest[entry.queue] = seconds, f"{entry.kind} {entry.id}, from {since:.1f}"
    for queue, (seconds, which) in sorted(longest.items()):
        counted = len(open_seconds(ledger, queue))
        yield f"{queue}: open for {counted} s, and the longest wait was {seconds} of {WAIT_SECONDS} s ({which})"
    if lateness:
        shares = {"least": 0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "most": 1}
        figures = (f"{name} {lateness[round(share * (len(lateness) - 1))]:.3f} s" for name, share in shares.items())
        yield f"lateness: {', '.join(figures)}"


def _successes(entry):
    return [delivery for delivery in entry.deliveries if delivery.succeeded]


def _as_stored(ledger, entry, delivery):
    """The entry with the due time that was first asked for, if this is a lost copy or its reschedule was lost."""
    copy = delivery.id != entry.id or entry.kind == "postponed"
    if copy and entry.own_due_at is not None and ledger.losses.touched(entry.queue, delivery.id):
        return dataclasses.replace(entry, due_at=entry.own_due_at)
    return entry


def _outlived_its_ttl(ledger, entry, died_at):
    behind = STEP_SECONDS if any(step.may_have_stamped(entry) for step in ledger.steps) else 0
    return died_at >= entry.due_at - behind + entry.ttl - 0.002


def _revived(ledger, entry):
    """Whether a step of the clock may have undone an expiry that no sweep had noticed."""
    return entry.forbidden == "expired" and any(
        step.moved_between(entry.asked_at, entry.deliveries[0].at) for step in ledger.steps
    )


def _peaks(events):
    """The most leases at once, and the most claims within a second."""
    return [max((claim[column] for claim in claims(events)), default=0) for column in (1, 2)]


def _tally(names):
    return ", ".join(f"{name} {count}" for name, count in sorted(Counter(names).items()))
