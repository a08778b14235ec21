import pytest

from delayq_operator.webhook.workloads import workload_warnings
from tests.webhook.pods import DEFAULTS, PUSH, make_pod

ANNOTATED = make_pod()["metadata"]


@pytest.mark.parametrize(
    ("workload", "text"),
    [
        ({"spec": {"template": make_pod()}}, None),
        ({"metadata": ANNOTATED, "spec": {"template": make_pod()}}, None),
        ({"metadata": ANNOTATED}, "move delayq.dev/consume and 1 more to spec.template.metadata.annotations"),
        ({"metadata": ANNOTATED, "spec": {"template": make_pod({"consume": "jobs"})}}, "move delayq.dev/deliver-to to"),
        ({"spec": {"jobTemplate": {"metadata": ANNOTATED}}}, "to spec.jobTemplate.spec.template.metadata.annotations"),
        ({"spec": {"template": make_pod(PUSH | {"timeout": "31s"})}}, "terminationGracePeriodSeconds above 31"),
        ({"spec": {"template": make_pod(PUSH | {"timeout": "31"})}}, "its pods will be refused: delayq.dev/timeout"),
    ],
)
def test_warnings(workload, text):
    assert [text in warning for warning in workload_warnings(workload, "shop", DEFAULTS)] == [True] * bool(text)
