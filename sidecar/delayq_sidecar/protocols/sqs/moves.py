"""Move tasks, which redrive the dead letters that a queue shows. They run in, and are known to, this process only."""

import asyncio
import uuid
from collections import defaultdict, deque

from delayq.errors import DelayqError, shown
from delayq.model.message import MAX_BATCH, Selection
from delayq_sidecar.protocols.sqs import shapes
from delayq_sidecar.protocols.sqs.batches import Answer
from delayq_sidecar.protocols.sqs.call import Call
from delayq_sidecar.protocols.sqs.catalog import View
from delayq_sidecar.protocols.sqs.errors import SqsError, in_range, invalid, missing

_MOST_KEPT = 10
_LONGEST_ARN = 256  # A task keeps the ARNs that it was given.


class _Task(shapes.Shape, kw_only=True):
    task_handle: str | None = None  # only while it runs
    status: str
    source_arn: str | None
    destination_arn: str | None = None
    max_number_of_messages_per_second: int | None = None
    approximate_number_of_messages_moved: int
    approximate_number_of_messages_to_move: int
    failure_reason: str | None = None
    started_timestamp: int


class Moves:
    def __init__(self) -> None:
        self._tasks: defaultdict[tuple[str, bool], deque[_Task]] = defaultdict(lambda: deque(maxlen=_MOST_KEPT))
        self._running: set[asyncio.Task[None]] = set()

    async def start(self, call: Call, request: shapes.StartMove) -> Answer:
        view, rate = _at(call, "SourceArn", request.source_arn), request.max_number_of_messages_per_second
        if not (sources := call.catalog.sources(view)):
            raise invalid(f"The source must be a dead-letter queue, such as {view.dead_letter_name}.")
        for each in sources:
            each.operations.pod.require(("admin",), "StartMessageMoveTask")
        if request.destination_arn:
            destination = _at(call, "DestinationArn", request.destination_arn)
            if destination.dead or [each.operations for each in sources] != [destination.operations]:
                raise SqsError(
                    "UnsupportedOperation", "A dead letter only goes back to its own queue; give no DestinationArn."
                )
        task = _Task(
            task_handle=str(uuid.uuid4()),
            status="RUNNING",
            source_arn=request.source_arn,
            destination_arn=request.destination_arn,
            max_number_of_messages_per_second=rate
            if rate is None
            else in_range("MaxNumberOfMessagesPerSecond", rate, 1, 500),
            approximate_number_of_messages_moved=0,
            approximate_number_of_messages_to_move=sum([(await each.queue.counts()).dead for each in sources]),
            started_timestamp=int(view.queue.now()),
        )
        tasks = self._of(view)
        if tasks and tasks[0].status in ("RUNNING", "CANCELLING"):
            raise invalid("A task is already running for this source. Wait for it, or cancel it.")
        tasks.appendleft(task)
        self._running.add(running := asyncio.create_task(_run(task, sources)))
        running.add_done_callback(self._running.discard)
        return {"TaskHandle": task.task_handle}

    async def cancel(self, _call: Call, request: shapes.CancelMove) -> Answer:
        if not request.task_handle:
            raise missing("TaskHandle")
        for task in (task for tasks in self._tasks.values() for task in tasks):
            if task.task_handle == request.task_handle:
                task.status, task.task_handle = "CANCELLING", None
                return {"ApproximateNumberOfMessagesMoved": task.approximate_number_of_messages_moved}
        raise SqsError("ResourceNotFoundException", "No task with this handle is running in this pod.")

    async def list(self, call: Call, request: shapes.ListMoves) -> Answer:
        most = 1 if request.max_results is None else in_range("MaxResults", request.max_results, 1, _MOST_KEPT)
        return {"Results": [*self._of(_at(call, "SourceArn", request.source_arn))][:most]}

    def _of(self, view: View) -> deque[_Task]:
        """Newest first."""
        return self._tasks[view.identity, view.dead]


def _at(call: Call, member: str, arn: str | None) -> View:
    if not arn:
        raise missing(member)
    if not arn.startswith("arn:") or len(arn) > _LONGEST_ARN:
        raise invalid(f"{member} must be a queue's ARN.")
    if view := call.catalog.find(arn.rpartition(":")[2]):
        return view
    raise SqsError("ResourceNotFoundException", f"No queue here has the ARN {shown(arn, 140)}.")


async def _run(task: _Task, sources: list[View]) -> None:
    rate = task.max_number_of_messages_per_second
    try:
        for queue in (source.queue for source in sources):
            async for ids in queue.reads.chunks(Selection("dead"), rate or MAX_BATCH):
                if rate and task.approximate_number_of_messages_moved:
                    await asyncio.sleep(1)
                if task.status == "CANCELLING":
                    break
                task.approximate_number_of_messages_moved += (await queue.messages.redrive_chunk(ids))[0]
        task.status = "CANCELLED" if task.status == "CANCELLING" else "COMPLETED"
    except DelayqError as error:
        task.status, task.failure_reason = "FAILED", str(error)
    task.task_handle = None
