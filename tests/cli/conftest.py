import json
import os

import pytest
from click.testing import CliRunner

from delayq_cli.main import main


class Cli:
    """Runs commands in this process, against a real sidecar."""

    def __init__(self, sidecar):
        self.sidecar = sidecar

    def __call__(self, command, *arguments, exits=0, input=None):
        line = [command, "jobs", "--url", self.sidecar.url, *arguments]
        result = CliRunner(env={"KUBECONFIG": os.devnull}).invoke(main, line, input=input, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout)


@pytest.fixture
def api(shared_sidecar):
    return shared_sidecar.api


@pytest.fixture
def cli(shared_sidecar):
    return Cli(shared_sidecar)
