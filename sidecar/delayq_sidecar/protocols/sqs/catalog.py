"""Finds what an SQS name stands for: one of this process's queues, the dead letters of some, or both."""

import re
from collections.abc import Mapping
from typing import Protocol

import msgspec
from msgspec.structs import replace

from delayq.engine.queue import Queue
from delayq.errors import UnavailableError, shown
from delayq.model.settings import Settings, SqsSettings
from delayq_sidecar.operations import Operations
from delayq_sidecar.protocols.sqs.content import fold
from delayq_sidecar.protocols.sqs.definitions import Definition, redrive_policy
from delayq_sidecar.protocols.sqs.errors import SqsError, missing

is_name = re.compile(r"(?=.{1,80}\Z)[A-Za-z0-9_-]+(\.fifo)?").fullmatch
_DEAD_LETTERS = re.compile(r"(?i)(.+)[-_]dlq(\.fifo)?")
_USUAL, _UNDEFINED = SqsSettings(), Definition()


class Keeper(Protocol):
    """Makes, changes and deletes queues. Only `delayq dev` has one: in a cluster, the resources decide."""

    definitions: dict[str, Definition]  # by the queues' own names

    async def create(self, definition: Definition) -> None: ...

    async def change(self, queue: str, definition: Definition) -> None: ...

    async def delete(self, queue: str) -> None: ...


class View(msgspec.Struct, gc=False):
    """A queue under the name that a caller used. With `dead`, it stands only for that queue's dead letters."""

    name: str
    operations: Operations
    settings: Settings
    definition: Definition
    dead: bool = False

    @property
    def queue(self) -> Queue:
        return self.operations.queue

    @property
    def identity(self) -> str:
        """Read anew each time, since the queue may be made again during a long poll."""
        return (self.queue.settings or self.settings).identity

    @property
    def sqs(self) -> SqsSettings:
        return self.settings.sqs or _USUAL

    @property
    def fifo(self) -> bool:
        return self.name.endswith(".fifo")

    @property
    def unlisted(self) -> bool:
        """Whether ListQueues spells the queue's name in another way."""
        return not self.dead and self.name != (self.sqs.name or self.queue.name.name)

    @property
    def dead_letter_name(self) -> str:
        return f"{self.name.removesuffix('.fifo')}-dlq{'.fifo' * self.fifo}"

    def message_id(self, own_id: int) -> str:
        """A UUID that no other queue gives out. Its last 15 hex digits are the message's own id."""
        return f"{self.identity[:19]}8{own_id >> 48:03x}-{own_id & 0xFFFF_FFFF_FFFF:012x}"


class Catalog:
    def __init__(self, queues: Mapping[str, Operations], keeper: Keeper | None) -> None:
        self.keeper = keeper
        self._queues = queues
        self._definitions = keeper.definitions if keeper else {}
        self._timeouts: dict[str, int] = {}  # see adopt_timeout

    def views(self) -> list[View]:
        self._require_names()
        return [view for name in self._queues if (view := self._view(name))]

    def at(self, url: str | None) -> View:
        if not url:
            raise missing("QueueUrl")
        name = url.rstrip("/").rpartition("/")[2]
        if view := self.find(name):
            return view
        raise SqsError("QueueDoesNotExist", f"The specified queue does not exist. {self.advice(name)}")

    def find(self, name: str) -> View | None:
        if view := self._real(name):
            return view
        self._require_names()
        if (match := _DEAD_LETTERS.fullmatch(name)) and (view := self._real(match[1] + (match[2] or ""))):
            return View(name, view.operations, view.settings, _UNDEFINED, dead=True)
        return None

    def sources(self, view: View) -> list[View]:
        """The queues whose dead letters this one shows."""
        found = {
            name: source
            for name, definition in self._definitions.items()
            if (policy := redrive_policy(definition.attributes.get("RedrivePolicy"))) and policy.target == view.name
            if (source := self._view(name))
        }
        if view.dead and (source := self._view(view.queue.name.name)):
            found[view.queue.name.name] = source
        return list(found.values())

    def is_target(self, view: View) -> bool:
        """Whether another queue's RedrivePolicy names it. In a pod, that queue may be another pod's."""
        return bool(_DEAD_LETTERS.fullmatch(view.name) or self.sources(view))

    def adopt_timeout(self, view: View, seconds: int) -> None:
        """Use this visibility timeout for the queue's unlisted names. Of several, the longest repeats nothing."""
        own = view.queue.name.name
        self._timeouts[own] = max(seconds, self._timeouts.get(own, 0))

    def advice(self, name: str) -> str:
        if self.keeper:
            return f"CreateQueue makes {shown(name)}."
        return (
            f"For {shown(name)}, apply a DelayedQueue named {shown(fold(name))}, or with that spec.sqs.name, in the "
            "pod's namespace, and list it in the pod's delayq.dev/consume or delayq.dev/produce."
        )

    def _require_names(self) -> None:
        """A queue's name in SQS is among its settings, so until those are read, no name is known to be free."""
        if any(each.queue.settings is None for each in self._queues.values()):
            raise UnavailableError("NotReady", "Postgres has not answered yet for every queue of this process")

    def _real(self, name: str) -> View | None:
        for own, operations in self._queues.items():
            if (settings := operations.queue.settings) and settings.sqs and settings.sqs.name == name:
                return self._view(own)
        view = self._view(fold(name), name) if is_name(name) else None
        if view is None or view.sqs.name:
            return None
        if view.unlisted and (seconds := self._timeouts.get(fold(name))) is not None:
            attributes = {"VisibilityTimeout": str(seconds)} | view.definition.attributes
            view.definition = replace(view.definition, attributes=attributes)
        return view

    def _view(self, own: str, name: str | None = None) -> View | None:
        if (operations := self._queues.get(own)) is None or (settings := operations.queue.settings) is None:
            return None
        name = name or (settings.sqs or _USUAL).name or own
        return View(name, operations, settings, self._definitions.get(own, _UNDEFINED))
