from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from delayq_operator.webhook.certificate import Issued, issue, reason_to_renew, trust_bundle

HOST = f"{'w' * 51}.{'n' * 63}.svc"  # longer than a common name may be
NOW = datetime(2030, 1, 1, tzinfo=UTC)
OLD, NEW = issue(HOST, NOW - timedelta(days=250)), issue(HOST, NOW)


@pytest.mark.parametrize(
    ("issued", "reason"),
    [
        (NEW, None),
        (issue(HOST, NOW - timedelta(days=240)), None),
        (OLD, "its time is running out"),
        (Issued(b"", b"", b""), "there is none"),
        (replace(NEW, certificate=b"text"), "it is damaged"),
        (replace(NEW, key=b""), "it is damaged"),
        (replace(NEW, authority=OLD.authority), "it is damaged"),
        (replace(NEW, key=OLD.key), "its key is another's"),
        (issue("other.svc", NOW), "it is for another name"),
    ],
)
def test_when_to_renew(issued, reason):
    assert reason_to_renew(issued, HOST, NOW) == reason


def test_the_old_authority_is_trusted_for_a_day_after_a_renewal():
    both = trust_bundle(NEW.authority, OLD.authority, NOW)
    assert both == NEW.authority + OLD.authority
    assert trust_bundle(NEW.authority, both + both, NOW + timedelta(hours=23)) == both
    assert trust_bundle(NEW.authority, both, NOW + timedelta(hours=25)) == NEW.authority


def test_an_operator_that_still_sees_the_old_secret_keeps_the_new_authority():
    both = trust_bundle(NEW.authority, OLD.authority, NOW)
    assert trust_bundle(OLD.authority, both, NOW) == both


def test_a_damaged_bundle_is_replaced():
    assert trust_bundle(NEW.authority, b"text", NOW) == NEW.authority


def test_renewals_that_are_never_stored_neither_fill_the_bundle_nor_push_out_the_authority_in_use():
    bundle = OLD.authority
    for second in range(40):
        now = NOW + timedelta(seconds=second)
        bundle = trust_bundle(issue(HOST, now).authority, bundle, now)
    assert bundle.count(b"BEGIN") <= 17
    assert OLD.authority in bundle
