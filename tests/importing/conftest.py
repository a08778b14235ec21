import json
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from delayq.errors import DelayqError
from delayq_cli.commands.importing import import_


@dataclass
class Reading:
    messages: list[dict]
    said: str
    printed: bytes
    failed: bool


@pytest.fixture
def dry_run(tmp_path):
    def run(content, *options):
        path = tmp_path / "rows"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        result = CliRunner().invoke(import_, ["jobs", str(path), "--dry-run", "-o", "json", *options])
        if not isinstance(result.exception, DelayqError | SystemExit | None):
            raise result.exception
        messages = [json.loads(line) for line in result.stdout_bytes.splitlines()]
        return Reading(
            messages, result.stderr + str(result.exception or ""), result.stdout_bytes, result.exit_code != 0
        )

    return run


@pytest.fixture
def read(dry_run):
    """The messages of a file that must be accepted."""

    def run(content, *options):
        reading = dry_run(content, *options)
        assert not reading.failed, reading.said
        return reading.messages

    return run


@pytest.fixture
def refusal(dry_run):
    """What is said of a file that must be refused."""

    def run(content, *options):
        reading = dry_run(content, *options)
        assert reading.failed and not reading.messages, reading.messages
        return reading.said

    return run
