"""Each rule of the audit can fail, and passes what the promises allow."""

import pytest

from tests.chaos.audit import CONCURRENCY, GROUP_CAP, RATE, audit
from tests.chaos.faults import DECK, plan
from tests.chaos.ledger import Delivery, Entry, Fault, Ledger


def came(at, attempt=1, *, id="1", succeeded=True, confirmed=False):
    return Delivery(id, "push-1", attempt, at, succeeded, at + 0.1, confirmed)


def sent(*deliveries, id="1", **details):
    return Entry(0, "jobs", "single", asked_at=0, due_at=10, id=id, deliveries=list(deliveries), **details)


def repeated(*faults, **first):
    return Ledger([sent(came(11, **first), came(20, 2))], list(faults))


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
    "a group at its cap": (Ledger(group_leases={"jobs": [(1, 1)] * GROUP_CAP}), None),
    "a group over its cap": (Ledger(group_leases={"jobs": [(1, 1)] * (GROUP_CAP + 1)}), "over a limit"),
    "missed tick": (Ledger(expected_ticks={("jobs", "s", 60)}), "wrong ticks"),
    "doubled tick": (Ledger(ticks={("jobs", "s", 60): {"1", "2"}}), "wrong ticks"),
    "paused": (Ledger([sent(came(11))], pauses=[("jobs", 9, 12)]), "during a pause"),
    "claimed before the pause": (Ledger([sent(came(11))], pauses=[("jobs", 10.5, 12)]), None),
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
