"""A typed client for the localhost API and the gateway. It imports only the standard library."""

from delayq.client.blocking import Queue
from delayq.client.deliveries import DeliveryError, TokenError, parse_batch, parse_delivery
from delayq.client.groups import Group, Rate
from delayq.client.handler import Handler
from delayq.client.history import Attempt, Ending, HistoryEntry
from delayq.client.jobs import AsyncJob, Continue, Dead, Job, RetryLater
from delayq.client.queue import AsyncQueue
from delayq.client.replies import Reply
from delayq.client.schedules import Schedule
from delayq.client.topics import Subscriber, Subscribers, Subscription
from delayq.client.transport import ApiError, IdempotencyMismatchError, QueueFullError, StaleError, UnreachableError
from delayq.client.values import Delivery, ErrorKind, Errors, Finding, Message, NewMessage, Redriven, Sent, Status, Tag

__all__ = [
    "ApiError",
    "AsyncJob",
    "AsyncQueue",
    "Attempt",
    "Continue",
    "Dead",
    "Delivery",
    "DeliveryError",
    "Ending",
    "ErrorKind",
    "Errors",
    "Finding",
    "Group",
    "Handler",
    "HistoryEntry",
    "IdempotencyMismatchError",
    "Job",
    "Message",
    "NewMessage",
    "Queue",
    "QueueFullError",
    "Rate",
    "Redriven",
    "Reply",
    "RetryLater",
    "Schedule",
    "Sent",
    "StaleError",
    "Status",
    "Subscriber",
    "Subscribers",
    "Subscription",
    "Tag",
    "TokenError",
    "UnreachableError",
    "parse_batch",
    "parse_delivery",
]
