"""What every long-running command shares."""

import subprocess
import sys

ABANDONS_FUTURES = """
import asyncio, socket
from delayq_cli.process import run

async def main(stop):
    for error in socket.gaierror("a late lookup"), KeyError("a fault"):
        asyncio.get_running_loop().create_future().set_exception(error)

run(main)
"""


def test_an_abandoned_name_lookup_is_not_logged_as_a_fault():
    log = subprocess.run([sys.executable, "-c", ABANDONS_FUTURES], capture_output=True, text=True, check=True).stderr
    assert "KeyError" in log and "gaierror" not in log
