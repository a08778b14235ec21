"""Each rule of the audit can fail, and passes what the promises allow."""

import pytest

from tests.chaos.audit import OF_FAILOVERS, OF_KEYS, audit
from tests.chaos.clock import STEP_SECONDS, Step
from tests.chaos.faults import DECK, plan
from tests.chaos.ledger import Delivery, Entry, Fault, Ledger, Story
from tests.chaos.limits import GROUP_RATE, USUAL, Change, Limits, Own
from tests.chaos.losses import Failover, Row
from tests.chaos.progress import LEASE_SECONDS, WAIT_SECONDS
from tests.chaos.schedules import Edit
from tests.chaos.tenants import FEWEST_NEWCOMERS, MOST_TURNS, MOST_UNGROUPED, Fill

CONCURRENCY, RATE, GROUP_CAP = USUAL
LATE = 10 + WAIT_SECONDS + 1  # for a message that is due at 10
BACK = [Step(5, 5.1, 40, 40.1)]
LOWERED = {"jobs": [Change(1, 2, Limits(1, 2, 1))]}
RAISED = {"jobs": [Change(5, 6, Limits(100, 100, 100))]}
GROUP = "jobs", "g"
ACKED = 1, "push-1", "acked"
FILLED = {"jobs": [Fill(10, 11, 40, 41)]}
TICK = "jobs", "s", 60
LARGE = str(2**53 - 1)
WAITING, DONE, CANCELLED = Row(), Row("acked"), Row("cancelled")


def came(at, attempt=1, *, id="1", succeeded=True, confirmed=False, trouble=None):
    return Delivery(id, "push-1", attempt, at, succeeded, at + 0.1, confirmed, trouble)


def sent(*deliveries, id="1", kind="single", at=0, delay=10, behind=0, number=0, **details):
    times = {"asked_at": at, "answered_at": at + 0.1, "due_at": at + delay, "named_at": at + delay - behind}
    return Entry(number, "jobs", kind, id=id, deliveries=list(deliveries), **times | details)


def sent_behind(*deliveries, at=20, **details):
    return sent(*deliveries, at=at, behind=STEP_SECONDS, **details)


def beside_a_free_slot(*entries, free=range(100), **details):
    return Ledger(list(entries), free_slots={"jobs": {"push-1": set(free)}}, **details)


def late(*faults, **details):
    return beside_a_free_slot(sent(came(LATE)), faults=list(faults), **details)


def pushed(*entries, **details):
    return beside_a_free_slot(*entries, pushed=["jobs"], **details)


def behind_a_line(member, **details):
    """A message that is due at 10 comes at 34, after twenty that `member` makes from the times at which they come."""
    return pushed(sent(came(34)), *(member(at) for at in range(14, 34)), **details)


def throttled(*times):
    return sent(*(came(at, succeeded=at == times[-1]) for at in times))


def claimed(at, count, name="jobs"):
    return {name: [(at, 1)] * count}


def repeated(*faults, **first):
    return Ledger([sent(came(11, **first), came(20, 2))], list(faults))


def told(entry, *stories, **details):
    """Each story is an outcome, and then its attempts."""
    entry.stories = tuple(Story(outcome, tuple(attempts)) for outcome, *attempts in stories)
    return Ledger([entry], history_read=True, **details)


def told_of_a_tick(ids, outcomes, *, throttled=False):
    ticks, started = {TICK: ids} if ids else {}, {TICK} if ids and not throttled else set()
    return Ledger(ticks=ticks, started_ticks=started, recorded_ticks={TICK: outcomes}, history_read=True)


def edited(*times, everys=(4, None), **details):
    """A schedule that is written at 10, 30 and so on, and ticks at these times."""
    edits = [Edit(10 + 20 * place, 10.1 + 20 * place, every) for place, every in enumerate(everys)]
    return Ledger(edits={("jobs", "s"): edits}, ticks={("jobs", "s", at): {str(1000 + at)} for at in times}, **details)


def schedulers_down(*numbers):
    return [Fault(f"scheduler-jobs-{number}", "kill", 15, 17) for number in numbers]


def group_claimed(*times, own=None, took=0.001, **details):
    """With `own`, the group was given these settings between 1 and 2."""
    changes = {GROUP: [Change(1, 2, own)] if own else []}
    return Ledger(group_claims={GROUP: [(at - took, at) for at in times]}, group_changes=changes, **details)


def group_held(count, own):
    return Ledger(group_leases=claimed(20, count, GROUP), group_changes={GROUP: [Change(1, 2, own)]})


def newcomers_behind(*turns, rival="tenant"):
    busy = [sent(came(11 + turn), kind="limited", group=rival) for turn in range(max(turns))]
    return Ledger(busy + [sent(came(10.5 + turn), kind="newcomer", group=f"new-{n}") for n, turn in enumerate(turns)])


def replacement(at, *earlier_deliveries, **details):
    """One that comes just after its send, and replaces a message that was due at 10."""
    first = sent(*earlier_deliveries, kind="debounced", withdrawn=("replaced",), **details)
    return sent(came(at), kind="debounced", replaces=first, answered_at=at - 0.1, **details)


def debounced_behind(turns):
    busy = [sent(came(11 + turn), kind="limited", group="crowd-0") for turn in range(turns)]
    return Ledger(busy + [replacement(10.5 + turns, group=f"doc-{n}") for n in range(FEWEST_NEWCOMERS)])


def refused(at, **details):
    return Ledger([sent(id=None, at=at, forbidden="refused")], fills=FILLED, **details)


def let_in(at, **details):
    return Ledger([sent(came(90), at=at)], fills=FILLED, **details)


def failed_over(ledger, primary, standby=None, *, id="1"):
    """Between 10 and 13, with these rows for one message. The standby lacks it unless it has a row."""
    ledger.failovers.append(failover := Failover(10, 12, 13, 14))
    ledger.faults.append(Fault("postgres", "failover", 10, 13))
    ledger.losses.add(failover, {("jobs", id): primary}, {("jobs", id): standby} if standby else {})
    return ledger


def only(*deliveries, **details):
    return Ledger([sent(*deliveries, **details)])


def two_with_one_id(*deliveries, **details):
    return Ledger([sent(came(11)), sent(*deliveries, number=1, **details)])


def duplicate(*deliveries, at=11):
    """A send that is answered with the message that has these deliveries."""
    return Ledger([sent(*deliveries), sent(id=None, number=1, at=at, forbidden="a duplicate", duplicate_of="1")])


def acked_again(*later):
    return only(came(11, confirmed=True), *later)


def doubted():
    return Ledger([entry := sent(came(11))], doubts=[(entry, "a redrive took it")])


def left_dead(**details):
    return Ledger([sent(ttl=1, **details)], left={0: ("dead", "expired", 11)})


def required(ledger, names):
    ledger.required = names
    return ledger


CASES = {
    "delivered": (Ledger([sent(came(10))]), None),
    "never delivered": (Ledger([sent()]), "lost"),
    "only failed": (Ledger([sent(came(11, succeeded=False))]), "lost"),
    "never accepted": (Ledger([sent(id=None)]), None),
    "stuck": (Ledger([sent(came(11))], left={0: ("in_flight", None, None)}), "lost"),
    "expired": (Ledger([sent(ttl=1)], left={0: ("dead", "expired", 11)}), None),
    "expired too soon": (Ledger([sent(ttl=1)], left={0: ("dead", "expired", 10.5)}), "lost"),
    "early": (Ledger([sent(came(9.999))]), "early"),
    "retried": (repeated(succeeded=False), None),
    "repeated": (repeated(), "repeated with no fault"),
    "its sidecar died": (repeated(Fault("push-1", "kill", 11, 12)), None),
    "its sidecar died later": (repeated(Fault("push-1", "kill", 15, 16)), "repeated with no fault"),
    "another sidecar died": (repeated(Fault("push-2", "kill", 11, 12)), "repeated with no fault"),
    "Redis died": (repeated(Fault("redis", "kill", 11, 12)), "repeated with no fault"),
    "acked for sure": (repeated(Fault("postgres", "kill", 11, 12), confirmed=True), "repeated with no fault"),
    "rolled back": (Ledger([sent(came(11), id=None, forbidden="rolled back")]), "unwanted"),
    "stored twice": (Ledger([sent(came(11, id="2"))]), "unwanted"),
    "in order": (Ledger([sent(came(11), group="g"), sent(came(11.2), group="g")]), None),
    "overlapping": (Ledger([sent(came(11), group="g"), sent(came(11.05), group="g")]), "out of order"),
    "at the limit": (Ledger(leases={"jobs": [(1, 1)] * CONCURRENCY}), None),
    "too many leases": (Ledger(leases={"jobs": [(1, 1)] * (CONCURRENCY + 1)}), "over a limit"),
    "too many claims": (Ledger(leases={"jobs": [(1, 1), (1, -1)] * RATE + [(1.99, 1)]}), "over a limit"),
    "a group at its cap": (Ledger(group_leases=claimed(1, GROUP_CAP, GROUP)), None),
    "a group over its cap": (Ledger(group_leases=claimed(1, GROUP_CAP + 1, GROUP)), "over a group limit"),
    "missed tick": (Ledger(expected_ticks={("jobs", "s", 60)}), "wrong ticks"),
    "doubled tick": (Ledger(ticks={("jobs", "s", 60): {"1", "2"}}), "wrong ticks"),
    "paused": (Ledger([sent(came(11))], pauses=[("jobs", 9, 12)]), "during a pause"),
    "claimed before the pause": (Ledger([sent(came(11))], pauses=[("jobs", 10.5, 12)]), None),
    "its handler hung": (repeated(Fault("push-1", "hang", 11, 12)), "repeated with no fault"),
    "the run stood still": (Ledger([sent(came(11), came(20, 2))], standstills=[(11, 15)]), None),
    # Progress
    "just in time": (beside_a_free_slot(sent(came(LATE - 1))), None),
    "late": (late(), "stalled"),
    "late with no free slot": (late(free=range(15)), None),
    "late while Postgres was down": (late(Fault("postgres", "kill", 12, 13)), None),
    "late while Redis was down": (late(Fault("redis", "kill", 12, 13)), "stalled"),
    "late while a scheduler was down": (late(Fault("scheduler-1", "kill", 12, 13)), "stalled"),
    "late while its consumer hung": (late(Fault("push-1", "hang", 12, 13)), None),
    "late while another consumer hung": (late(Fault("push-2", "hang", 12, 13)), "stalled"),
    "late while the run stood still": (late(standstills=[(12, 13)]), None),
    "late for a pause": (late(possible_pauses=[("jobs", 12, 13)]), None),
    "late at the limit": (late(leases={"jobs": [(12, 1)] * CONCURRENCY + [(13, -1)]}), None),
    "late at the rate": (late(leases={"jobs": [(12, 1), (12, -1)] * RATE}), None),
    "late below the limits": (late(leases={"jobs": [(12, 1), (13, -1)]}), "stalled"),
    "late at a limit that was raised": (
        late(leases={"jobs": [(12, 1)] * CONCURRENCY + [(13, -1)]}, changes=RAISED),
        "stalled",
    ),
    "late for a lost lease": (beside_a_free_slot(sent(came(LATE, 2))), None),
    "late behind one that is throttled": (pushed(throttled(*range(10, 30)), sent(came(30))), "stalled"),
    "late in a line that moves": (pushed(*(sent(came(at)) for at in range(10, 40))), None),
    "late behind later ones": (
        pushed(sent(came(30)), *(sent(came(at), at=at, delay=0) for at in range(11, 30))),
        "stalled",
    ),
    "late behind retries": (behind_a_line(lambda at: throttled(12, at)), "stalled"),
    "late behind retries that a failover undid": (
        behind_a_line(lambda at: throttled(12, at), failovers=[Failover(11, 13, 13.5, 14)]),
        None,
    ),
    "late behind retries from before a failover": (
        behind_a_line(lambda at: throttled(12, at), failovers=[Failover(12.5, 13, 13.5, 14)]),
        "stalled",
    ),
    "late behind ones that were sent while the clock was behind": (
        behind_a_line(lambda at: sent_behind(came(at), at=12, delay=0), steps=[Step(11, 11.1, 13, 13.1)]),
        None,
    ),
    "throttled again and again": (beside_a_free_slot(throttled(*range(10, 60))), None),
    "throttled and then forgotten": (beside_a_free_slot(throttled(10, LATE + LEASE_SECONDS + 1)), "stalled"),
    "behind its group": (beside_a_free_slot(*(sent(came(at), group="g") for at in (15, 25, 35))), None),
    "a stranded group": (beside_a_free_slot(*(sent(came(at), group="g") for at in (15, 35))), "stalled"),
    # Changes of limits
    "a limit just lowered": (Ledger(leases=claimed(3, 2), group_leases=claimed(3, 2, GROUP), changes=LOWERED), None),
    "over a lowered limit": (Ledger(leases=claimed(20, 2), changes=LOWERED), "over a limit"),
    "over a lowered cap": (Ledger(group_leases=claimed(20, 2, GROUP), changes=LOWERED), "over a group limit"),
    "within a raised limit": (Ledger(leases=claimed(5.5, 100), changes=RAISED), None),
    "before a limit was raised": (Ledger(leases=claimed(4, 100), changes=RAISED), "over a limit"),
    # History
    "recorded": (told(sent(came(11)), ("acked", ACKED)), None),
    "not recorded": (told(sent(came(11))), "wrong history"),
    "still open": (told(sent(came(11)), (None, (1, "push-1", "lost"))), "wrong history"),
    "a repeat was stored": (told(sent(came(11)), ("acked", ACKED), ("acked", ACKED)), "wrong history"),
    "an unknown send with no entry": (told(sent(id=None)), None),
    "an unknown send that came with no entry": (told(sent(came(11), id=None)), "wrong history"),
    "a rollback with an entry": (
        told(sent(id=None, forbidden="rolled back", withdrawn=("cancelled",)), ("cancelled",)),
        "wrong history",
    ),
    "dead with no entry": (told(sent(ttl=1), left={0: ("dead", "expired", 11)}), None),
    "dead and finished": (
        told(sent(came(10), ttl=1), ("acked", ACKED), left={0: ("dead", "expired", 11)}),
        "wrong history",
    ),
    "cancelled as asked": (told(sent(withdrawn=("cancelled",)), ("cancelled",)), None),
    "purged unasked": (told(sent(withdrawn=("cancelled",)), ("purged",)), "wrong history"),
    "acked twice": (told(sent(came(11)), ("acked", ACKED, ACKED)), "wrong history"),
    "acked by another pod": (told(sent(came(11)), ("acked", (1, "push-2", "acked"))), "wrong history"),
    "a failure recorded as the ack": (
        told(sent(came(11, succeeded=False), came(12, 2)), ("acked", (2, "push-1", "lost"), ACKED)),
        "wrong history",
    ),
    "a failure recorded": (
        told(sent(came(11, succeeded=False), came(12, 2)), ("acked", (1, "push-1", "failed"), (2, "push-1", "acked"))),
        None,
    ),
    "a failure left out": (
        told(sent(came(11, succeeded=False), came(12, 2)), ("acked", (2, "push-1", "acked"))),
        "wrong history",
    ),
    "a deferral left out": (told(throttled(11, 12), ("acked", ACKED)), "wrong history"),
    "deferrals past the latest 100": (
        told(throttled(*range(11, 200)), ("acked", *[(1, "push-1", "deferred")] * 99, ACKED)),
        None,
    ),
    "sent again on a new connection": (
        told(sent(came(11, succeeded=False, trouble="crash"), came(11.1)), ("acked", ACKED)),
        None,
    ),
    "a crash left out": (
        told(sent(came(11, succeeded=False, trouble="crash"), came(12, 2)), ("acked", (2, "push-1", "acked"))),
        "wrong history",
    ),
    "a tick recorded": (told_of_a_tick({"1"}, {"1": "acked"}), None),
    "a tick not recorded": (told_of_a_tick({"1"}, {}), "wrong history"),
    "a throttled tick cancelled": (told_of_a_tick({"1"}, {"1": "cancelled"}, throttled=True), None),
    "a throttled tick acked": (told_of_a_tick({"1"}, {"1": "acked"}, throttled=True), "wrong history"),
    "a started tick cancelled": (told_of_a_tick({"1"}, {"1": "cancelled"}), "wrong history"),
    "a tick acked that never came": (told_of_a_tick(set(), {"1": "acked"}), "wrong history"),
    "a tick doubled and cancelled": (told_of_a_tick({"1"}, {"1": "acked", "2": "cancelled"}), "wrong ticks"),
    # Debounce
    "within its maxDelay": (Ledger([sent(came(11), latest=10)]), None),
    "past its maxDelay": (Ledger([sent(came(11), latest=9.99)]), "debounced too long"),
    # Schedules of the API
    "every tick": (edited(12, 16, 20, 24, 28), None),
    "the last tick met an edit": (edited(12, 16, 20, 24), None),
    "a tick is missing": (edited(12, 20, 24), "wrong ticks"),
    "missing while Postgres was down": (edited(12, 20, 24, faults=[Fault("postgres", "kill", 15, 17)]), None),
    "missing with no scheduler": (edited(12, 20, 24, faults=schedulers_down(1, 2)), None),
    "missing with one scheduler": (edited(12, 20, 24, faults=schedulers_down(1)), "wrong ticks"),
    "a tick before it was made": (edited(8, 12, 16, 20, 24), "wrong ticks"),
    "a tick after it was deleted": (edited(12, 16, 20, 24, 32), "wrong ticks"),
    "a tick off its pace": (edited(12, 16, 18, 20, 24), "wrong ticks"),
    "a new pace": (edited(12, 16, 20, 24, 36, 42, everys=(4, 6, None)), None),
    "the old pace goes on": (edited(12, 16, 20, 24, 32, 36, 42, everys=(4, 6, None)), "wrong ticks"),
    "resumed": (edited(12, 16, 20, 24, 52, everys=(4, None, 4)), None),
    "a suspension made up for": (edited(12, 16, 20, 24, 48, 52, everys=(4, None, 4)), "wrong ticks"),
    "a tick of a clock that is behind": (edited(12 - STEP_SECONDS, everys=[4], steps=BACK), None),
    # Tenants
    "a group at its rate": (group_claimed(*[5] * GROUP_RATE, *[6.01] * GROUP_RATE), None),
    "a group over its rate": (group_claimed(*[5] * GROUP_RATE, 5.99), "over a group limit"),
    "a claim that was stamped late": (group_claimed(*[5] * GROUP_RATE, 5.99, took=0.1), None),
    "a group's new window after a step": (group_claimed(*[40.5] * 2 * GROUP_RATE, steps=BACK), None),
    "over its own rate": (group_claimed(2.1, 2.2, own=Own(rate=1)), "over a group limit"),
    "within its own rate": (group_claimed(*[5] * 2 * GROUP_RATE, own=Own(rate=2 * GROUP_RATE)), None),
    "a group being paused": (group_claimed(1.5, own=Own(paused=True)), None),
    "a paused group": (group_claimed(2.1, own=Own(paused=True)), "over a group limit"),
    "over its own cap": (group_held(2, Own(concurrency=1)), "over a group limit"),
    "within its own cap": (group_held(2 * GROUP_CAP, Own(concurrency=2 * GROUP_CAP)), None),
    "late for its group's pause": (
        beside_a_free_slot(sent(came(30), group="g"), group_pauses={GROUP: [(9, 29)]}),
        None,
    ),
    "late after its group's pause": (
        beside_a_free_slot(sent(came(30), group="g"), group_pauses={GROUP: [(9, 12)]}),
        "stalled",
    ),
    "fair turns": (newcomers_behind(20, *[MOST_TURNS] * FEWEST_NEWCOMERS), None),
    "unfair turns": (newcomers_behind(0, *[MOST_TURNS + 1] * FEWEST_NEWCOMERS), "unfair"),
    "turns of those with no group": (newcomers_behind(*[MOST_UNGROUPED] * FEWEST_NEWCOMERS, rival=None), None),
    "behind all with no group": (newcomers_behind(*[MOST_UNGROUPED + 1] * FEWEST_NEWCOMERS, rival=None), "unfair"),
    "a debounced key that keeps its turn": (debounced_behind(MOST_TURNS), None),
    "a debounced key that loses it": (debounced_behind(MOST_TURNS + 1), "unfair"),
    "a debounced key that waits on": (beside_a_free_slot(replacement(LATE)), "stalled"),
    "a debounced key that came before": (beside_a_free_slot(replacement(LATE, came(11))), None),
    "refused while full": (refused(20), None),
    "refused just after": (refused(45), None),
    "refused before it filled": (refused(5), "wrong quota"),
    "refused long after": (refused(55), "wrong quota"),
    "refused after an outage": (refused(55, faults=[Fault("postgres", "kill", 42, 50)]), None),
    "refused and delivered": (Ledger([sent(came(31), id=None, at=20, forbidden="refused")], fills=FILLED), "unwanted"),
    "let in as it filled": (let_in(15), None),
    "let in while full": (let_in(30), "wrong quota"),
    "let in once emptied": (let_in(40.5), None),
    # Ids
    "large and sparse ids": (Ledger([sent(came(11)), sent(came(11, id=LARGE), id=LARGE, number=1)]), None),
    "an id too large for JavaScript": (only(came(11, id=str(2**53)), id=str(2**53)), "reused ids"),
    "an id used twice": (two_with_one_id(came(20)), "reused ids"),
    "a lost message's id used again": (failed_over(two_with_one_id(came(20)), DONE), "reused ids"),
    "used again by an unanswered send": (two_with_one_id(came(20), id=None), "reused ids"),
    "used again by a rollback": (two_with_one_id(id=None, drawn_id="1"), "reused ids"),
    "used again by a tick": (Ledger([sent(came(11))], ticks={TICK: {"1"}}), "reused ids"),
    "used again by another queue": (Ledger([sent(came(11))], ticks={("other", "s", 60): {"1"}}), None),
    # Failovers
    "its send was lost": (failed_over(told(sent()), WAITING), None),
    "another's send was lost": (failed_over(only(), WAITING, id="2"), "lost"),
    "the standby had it": (failed_over(only(), WAITING, WAITING), "lost"),
    "the standby had it unclaimed": (failed_over(only(), Row(None, 1, True), WAITING), "lost"),
    "its ack was lost": (failed_over(acked_again(came(20)), DONE, WAITING), None),
    "the standby had its ack": (failed_over(acked_again(came(20, 2)), DONE, DONE), "repeated with no fault"),
    "one lost ack and two repeats": (
        failed_over(acked_again(came(20), came(30, 2)), DONE, WAITING),
        "repeated with no fault",
    ),
    "its ack was lost and then it was": (failed_over(told(sent(came(11))), DONE, WAITING), "wrong history"),
    "a lost copy, and the send again": (failed_over(only(came(11), came(20, id="2"), id="2"), DONE), None),
    "a kept copy, and the send again": (
        failed_over(only(came(11), came(20, id="2"), id="2"), DONE, DONE),
        "unwanted",
    ),
    "a lost copy was due sooner": (
        failed_over(only(came(11), came(24, id="2"), id="2", delay=24, own_due_at=10), DONE),
        None,
    ),
    "a lost copy came early": (failed_over(only(came(9), own_due_at=10), DONE), "early"),
    "its reschedule was lost": (
        failed_over(only(came(20), kind="postponed", delay=30, own_due_at=10), Row(details=(30,)), WAITING),
        None,
    ),
    "its reschedule was kept": (
        failed_over(only(came(20), kind="postponed", delay=30, own_due_at=10), WAITING, WAITING),
        "early",
    ),
    "its cancel was lost": (failed_over(only(came(20), forbidden="cancelled"), CANCELLED, WAITING), None),
    "its cancel came later": (
        failed_over(only(came(20), forbidden="cancelled"), Row(details=(1,)), WAITING),
        "unwanted",
    ),
    "its attempt was lost": (
        failed_over(told(sent(came(11, succeeded=False), came(20)), ("acked", ACKED)), Row(None, 1), WAITING),
        None,
    ),
    "an attempt that the standby had is left out": (
        failed_over(
            told(sent(came(10, succeeded=False), came(11, 2), came(20, 2)), ("acked", (2, "push-1", "acked"))),
            DONE,
            Row(None, 1),
        ),
        "wrong history",
    ),
    "a frozen sidecar hands over a lost claim": (
        failed_over(
            Ledger([sent(came(16, confirmed=True), came(16.5), came(17, 2))], [Fault("push-1", "freeze", 11, 16)]),
            Row(None, 1, True),
            WAITING,
        ),
        None,
    ),
    "behind a lost one in its group": (
        failed_over(Ledger([sent(group="g"), sent(came(20, id="2"), id="2", group="g")]), WAITING),
        None,
    ),
    "the first of a debounce was lost": (
        failed_over(only(came(11), latest=9, counted_from="2"), WAITING, id="2"),
        None,
    ),
    "an odd answer": (doubted(), "wrong answers"),
    "an odd answer about a lost message": (failed_over(doubted(), DONE), None),
    "a lost tick ran again": (failed_over(told_of_a_tick({"1", "2"}, {"2": "acked"}), DONE), None),
    "a lost tick ran twice more": (failed_over(Ledger(ticks={TICK: {"1", "2", "3"}}), DONE), "wrong ticks"),
    "a lost tick never ran again": (
        failed_over(Ledger(ticks={TICK: {"1"}}, expected_ticks={TICK}), DONE),
        "wrong ticks",
    ),
    "a tick's ack was lost before a delete": (
        failed_over(told_of_a_tick({"1"}, {"1": "cancelled"}), DONE, WAITING),
        None,
    ),
    "a failover that lost a send": (required(failed_over(only(), WAITING), OF_FAILOVERS[:1]), None),
    "a failover that lost no send": (
        required(failed_over(only(came(11)), DONE, WAITING), OF_FAILOVERS),
        "never happened",
    ),
    "a failover that lost no ack": (required(failed_over(only(), WAITING), OF_FAILOVERS), "never happened"),
    # Keys
    "a duplicate of a waiting message": (duplicate(came(12)), None),
    "a duplicate of a running message": (duplicate(came(10.95)), "swallowed"),
    "a duplicate of a retry": (duplicate(came(10, succeeded=False), came(12, 2)), None),
    "a duplicate of a lost message": (failed_over(duplicate(), WAITING), None),
    "a duplicate after the failover": (failed_over(duplicate(came(19.95), at=20), DONE, WAITING), "swallowed"),
    "redriven after a cancel": (only(came(11), forbidden="cancelled", withdrawn=("cancelled",)), "unwanted"),
    "redriven and still dead": (left_dead(redriven=True), "lost"),
    "its redrive was lost": (failed_over(left_dead(redriven=True), DONE, WAITING), None),
    "two events of keys": (Ledger(required=OF_KEYS[:2], sends_to_running_keys=1, redrives_after_cancels=1), None),
    "no send to a running key": (Ledger(required=OF_KEYS[:2], redrives_after_cancels=1), "never happened"),
    "no redrive after a cancel": (Ledger(required=OF_KEYS[:2], sends_to_running_keys=1), "never happened"),
    "a dead letter redriven": (required(only(came(11), redriven=True), ("dead letters redriven",)), None),
    "no dead letter redriven": (required(only(came(11)), ("dead letters redriven",)), "never happened"),
    "a duplicate of a key": (required(duplicate(came(12)), ("duplicates of a key",)), None),
    "no duplicate of a key": (required(only(came(11)), ("duplicates of a key",)), "never happened"),
    # A step of the clock
    "due by our clock alone": (Ledger([sent(came(11))], steps=BACK), "early"),
    "due before the step": (Ledger([sent(came(11), delay=4)], steps=BACK), None),
    "due when the clock returns": (beside_a_free_slot(sent(came(40)), steps=BACK), None),
    "late after the clock returns": (beside_a_free_slot(sent(came(60)), steps=BACK), "stalled"),
    "early while it is behind": (Ledger([sent_behind(came(29))], steps=BACK), "early"),
    "late while it is behind": (beside_a_free_slot(sent_behind(came(39), delay=0), steps=BACK), "stalled"),
    "brought forward by its return": (Ledger([sent_behind(came(40), at=35)], steps=BACK), None),
    "early after its return": (Ledger([sent(came(50), at=41)], steps=BACK), "early"),
    "expired while it is behind": (
        Ledger([sent_behind(ttl=1)], left={0: ("dead", "expired", 31 - STEP_SECONDS)}, steps=BACK),
        None,
    ),
    "no longer expired": (Ledger([sent(came(6), at=4, delay=-60, forbidden="expired")], steps=BACK), None),
    "expired before and after": (Ledger([sent(came(4), at=3, delay=-60, forbidden="expired")], steps=BACK), "unwanted"),
    "its lease ended by the return": (Ledger([sent_behind(came(39.9), came(41, 2))], steps=BACK), None),
    "repeated while it is behind": (Ledger([sent_behind(came(30), came(35, 2))], steps=BACK), "repeated with no fault"),
    "passed by an earlier due time": (
        Ledger([sent(came(41), group="g"), sent_behind(came(30), group="g")], steps=BACK),
        None,
    ),
    "out of order across a step": (
        Ledger(
            [sent(came(60), group="g"), sent_behind(came(30), group="g"), sent(came(55), at=41, group="g")], steps=BACK
        ),
        "out of order",
    ),
    "a new window after a step": (Ledger(leases={"jobs": [(40.5, 1), (40.5, -1)] * 2 * RATE}, steps=BACK), None),
    "over the rate while it is behind": (
        Ledger(leases={"jobs": [(20, 1), (20, -1)] * 2 * RATE}, steps=BACK),
        "over a limit",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_audit(case):
    ledger, broken = CASES[case]
    assert [rule for rule, found in audit(ledger).items() if found] == ([broken] if broken else [])


def test_a_seed_repeats_its_faults_and_deals_every_kind():
    members = ["producer-1", "scheduler-1", "push-1", "pull-1"]
    planned = plan(7, len(DECK), 30, members)
    assert planned == plan(7, len(DECK), 30, members) != plan(8, len(DECK), 30, members)
    assert {(fault.target.removesuffix("-1"), fault.kind) for fault in planned} == set(DECK)
