"""The Compose example on a Docker engine, by the commands of docs/testing.md."""

import os
import re
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.cluster import ROOT, wait
from tests.support.processes import environment

# Compose adds a network to the machine, and at every new address another test's Chromium would abort its requests.
pytestmark = [pytest.mark.kind, pytest.mark.disruptive]


def test_a_reminder_outlasts_its_containers_and_arrives():
    [block] = re.findall(r"```sh\ncd (examples/compose\n.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)
    folder, up, ask, export, run_now, logs, _dashboard = filter(None, block.splitlines())
    # A name of its own spares the volume of someone who has tried the example.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = environment({"COMPOSE_PROJECT_NAME": f"delayq-test-{secrets.token_hex(4)}", "PATH": path})

    def shell(*lines):
        command = ["sh", "-ec", "\n".join(lines)]
        done = subprocess.run(command, cwd=ROOT / folder, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask_for_reminder():
        return shell(ask, 'echo "$id"').strip()

    def wait_for_reminder(id):
        assert "Reminder" not in shell(logs)
        shell(f"id={id}", export, run_now)
        wait(lambda: "Reminder: 'water the plants'" in shell(logs))

    try:
        shell(up)
        first, second = ask_for_reminder(), ask_for_reminder()
        wait_for_reminder(first)
        shell("docker compose down", up)
        wait_for_reminder(second)
    finally:
        print(shell("docker compose logs --tail 30 || true", "docker compose down --volumes --rmi local"))
