import subprocess

from tests.support.processes import ROOT
from tests.support.programs import program


def test_the_workflows_pass_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yaml"))
    done = subprocess.run([program("actionlint"), *workflows], cwd=ROOT, capture_output=True, text=True)
    assert workflows and done.returncode == 0, done.stdout + done.stderr
