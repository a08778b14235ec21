"""The cases, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.cases import comparison, features, scaling
from bench.delayq_trial import MODES
from bench.rig import Rig
from bench.trials import PEERS

SUBJECTS = (*MODES, *PEERS)
_UNTUNED = tuple(subject for subject in SUBJECTS if subject != "bullmq-hz100")


@dataclass(frozen=True)
class Case:
    group: str
    measure: Callable[[Rig, str, int], comparison.Measured]
    subjects: tuple[str, ...] = tuple(MODES)
    repeats: int = 3
    once: bool = False
    side_by_side: bool = False


CASES = {
    "drain": Case("comparison", comparison.drain, _UNTUNED, repeats=7),
    "enqueue-single": Case("comparison", comparison.enqueue_single, _UNTUNED),
    "enqueue-batch": Case("comparison", comparison.enqueue_batch, _UNTUNED, repeats=9),
    "lateness": Case("comparison", comparison.lateness, SUBJECTS),
    "memory": Case("comparison", comparison.memory, (*MODES, "pgqueuer", "bullmq")),
    "future": Case("scaling", scaling.future),
    "burst": Case("scaling", scaling.burst, repeats=5),
    "snapshot": Case("scaling", scaling.snapshot),
    "idle": Case("scaling", scaling.idle, once=True),
    "limits": Case("features", features.limits),
    "groups": Case("features", features.groups, repeats=7),
    "unused": Case("features", features.unused),
    "steady": Case("steady", scaling.steady, once=True, side_by_side=True),
}
