import re
import shutil
import subprocess
import sys

import pytest

from tests.chaos.audit import OF_FAILOVERS, OF_KEYS, OF_LOAD
from tests.chaos.faults import DECK
from tests.support import citus
from tests.support.processes import ROOT, environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def chaos(*, messages, faults, seconds, env=None):
    options = [f"--messages={messages}", f"--faults={faults}", f"--seconds={seconds}", "--seed=1"]
    command = [sys.executable, "-m", "tests.chaos", *options]
    result = subprocess.run(command, cwd=ROOT, env=environment(env), capture_output=True, text=True)
    print(result.stdout, result.stderr)
    return result


def count(name, result):
    found = re.search(rf"\b{name}:? (\d+)", result.stdout)
    assert found, f"the run has no count of {name!r}"
    return int(found[1])


def test_every_kind_of_fault_breaks_no_promise():
    result = chaos(messages=10_000, faults=len(DECK), seconds=30)
    assert result.returncode == 0
    assert count("faults", result) >= len(DECK)
    assert count("accepted", result) >= 10_000
    used = (
        "key",
        "postponed",
        "group",
        "peaked at",
        "burst",
        "sql",
        "ttl",
        "limited",
        "expired",
        "ticks",
        "pauses",
        "push-single",
        "push-batch",
        "pull-1",
        "changes of limits",
        "changes of groups",
        "debounced",
        "newcomer",
        "on purpose",
        "had not",
        "turned away",
        "edits of schedules",
        "acked",
        "cancelled",
        "replaced",
        "purged",
        *(() if citus.installed() else ("step", *OF_FAILOVERS)),
        *OF_KEYS,
        *OF_LOAD,
    )
    assert [name for name in used if not count(name, result)] == []
    assert re.search(r"by trouble: crash \d+, hang \d+, throttle \d+", result.stdout)
    assert re.search(r"open for [1-9]", result.stdout)


def test_the_ledger_catches_a_build_that_acks_before_it_delivers(tmp_path):
    shutil.copytree(ROOT / "core/delayq", tmp_path / "delayq")
    claim = tmp_path / "delayq/stores/postgres/sql/exchange.sql"
    after_the_claim = "        IF s.o_rate_per IS NOT NULL THEN\n"
    assert claim.read_text().count(after_the_claim) == 1
    # A group whose holder vanished so would move only once a poll, and make the run slow.
    ack = "    DELETE FROM @schema@.messages m WHERE m.state = 'in_flight' AND m.lease = p_token AND m.slot IS NULL;\n"
    claim.write_text(claim.read_text().replace(after_the_claim, ack + after_the_claim))

    result = chaos(messages=1000, faults=0, seconds=2, env={"PYTHONPATH": str(tmp_path)})
    shutil.rmtree(re.search(r"logs are in (\S+),", result.stdout)[1])
    assert result.returncode == 1
    assert count("lost", result) > 0
    assert count("wrong history", result) > 0
    assert "is gone, but no consumer ever finished it" in result.stdout
