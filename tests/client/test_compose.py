"""The Compose example. Its commands run outside containers, with loopback in place of its hosts."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.api import Http
from tests.support.children import free_port
from tests.support.processes import ROOT, environment, run_delayq
from tests.support.programs import program
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

FOLDER = ROOT / "examples/compose"


def test_the_compose_file_delivers_a_reminder(processes, postgres):
    command = [program("docker-compose"), "--file", FOLDER / "compose.yaml", "config", "--format", "json"]
    checked = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment())
    assert (checked.returncode, checked.stderr) == (0, "")
    services = json.loads(checked.stdout)["services"]
    for name, port in (("app", 8080), ("delayq", 7422)):
        assert [(each["host_ip"], each["target"]) for each in services[name]["ports"]] == [("127.0.0.1", port)]
        assert [(each["source"], each["target"]) for each in services[name]["volumes"]] == [(str(FOLDER), "/example")]
        assert services[name]["build"]["context"] == str(ROOT)

    app_port, gateway_port = free_port(), free_port()
    password = services["postgres"]["environment"]["POSTGRES_PASSWORD"]
    here = {
        f"postgresql://postgres:{password}@postgres:5432/postgres": postgres.url,
        "//app:8080": f"//127.0.0.1:{app_port}",
        "//delayq:7422": f"//127.0.0.1:{gateway_port}",
        "0.0.0.0": "127.0.0.1",
        "8080": app_port,
        "7422": gateway_port,
        "5432": postgres.port,
        "/example": FOLDER,
        "python": sys.executable,
        "pg_isready": postgres.bin_folder / "pg_isready",
    }

    def local(text):
        text = re.sub("|".join(map(re.escape, here)), lambda found: str(here[found[0]]), text)
        assert not re.search(r"://(?!([^/]*@)?127\.0\.0\.1:)", text), "it names a host that is no service's"
        return text

    def variables(name):
        return {key: local(value) for key, value in services[name]["environment"].items()}

    def healthy(name):
        check = map(local, services[name]["healthcheck"]["test"][1:])
        return subprocess.run([*check], capture_output=True, timeout=30).returncode == 0

    assert healthy("postgres") and not healthy("delayq")
    dev = processes.delayq(*map(local, services["delayq"]["command"]), env=variables("delayq"), queue="reminders")
    assert healthy("delayq") and not healthy("app")
    app = processes.spawn(*map(local, services["app"]["entrypoint"]), env=variables("app"))
    app.wait_until(lambda: healthy("app"))
    reminder = Http(app_port).request("POST", "/reminders", data=b"water the plants").expect(201)
    exported = re.search(r"^export (.*)", (ROOT / "docs/testing.md").read_text(), re.MULTILINE)[1]
    env = dict(local(pair).split("=") for pair in exported.split())
    assert "is due now" in run_delayq("run", "reminders", str(reminder), env=env).stdout
    eventually(lambda: "Reminder: 'water the plants'" in app.output())
    eventually(dev.api.is_empty)
    assert Http(app_port).post("/hooks/reminders", {}).status == 403
