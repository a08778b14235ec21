"""What processes use: CPU and memory."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """From the clock that clock_getcpuclockid(3) names. The 10 ms ticks in /proc are too coarse for an idle process."""
    return time.clock_gettime(~pid << 3 | 2)


def _family_cpu_seconds(pid: int) -> float:
    head = psutil.Process(pid)
    total = head.cpu_times().children_user + head.cpu_times().children_system
    for process in (head, *head.children(recursive=True)):
        with suppress(OSError):  # It has just ended.
            total += cpu_seconds(process.pid)
    return total


class Meter:
    """CPU that is used from now on, by each role's processes and by the rest of the machine."""

    def __init__(self, roles: Mapping[str, Sequence[int]]) -> None:
        self._roles = roles
        self._start = self._sample()

    def _sample(self) -> dict[str, float]:
        used = {role: sum(map(_family_cpu_seconds, pids)) for role, pids in self._roles.items()}
        machine = psutil.cpu_times()
        busy = machine.user + machine.nice + machine.system + machine.irq + machine.softirq
        return used | {"rest": busy - sum(used.values()), "stolen": machine.steal, "wall": time.monotonic()}

    def read(self, messages: int) -> dict[str, float]:
        used = {name: value - self._start[name] for name, value in self._sample().items()}
        return {f"{role}_cpu_ms_per_1k": used[role] * 1e6 / messages for role in self._roles} | {
            "other_cores": max(0, used["rest"]) / used["wall"],
            "stolen_cores": used["stolen"] / used["wall"],
        }
