"""Says why a queue is, or is not, moving. Every place that shows a diagnosis shows this one.

A finding must not come and go from one second to the next. So a trouble counts only once it has lasted, and what is
true only at moments, such as being at a limit, is judged by when a process last saw it. What processes saw goes
with them, so the app is also judged by the retries that are stored.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from delayq.errors import UnavailableError, shown
from delayq.model.report import BEHIND_SECONDS, Facts, HeldGroup, HeldGroups, Report, Retries, Trouble
from delayq.model.times import MINUTE, SECOND, format_duration, format_instant
from delayq.model.topics import SubscriberFacts

Level = Literal["problem", "warning", "ok"]
Reason = Literal[
    "PostgresUnavailable",
    "Paused",
    "ClaimsFailing",
    "MaintenanceFailing",
    "NoConsumer",
    "NoSubscriber",
    "ConsumerRefused",
    "SubscriberFull",
    "SubscriberUnreachable",
    "CopiesHeld",
    "TopicSilent",
    "AppNotReady",
    "AppFailing",
    "AppThrottling",
    "Retrying",
    "HandlersSlow",
    "GroupsBlocked",
    "GroupsPaused",
    "GroupsAtLimit",
    "FollowUpsCircular",
    "FollowUpsBlocked",
    "QueueFull",
    "GroupsFull",
    "SchedulesLate",
    "AtLimit",
    "Behind",
    "Degraded",
    "NoScheduler",
    "Polling",
    "DeadLetters",
    "Delivering",
    "Idle",
]

LEVELS = ("problem", "warning", "ok")
OK_REASONS = ("Delivering", "Idle", "GroupsAtLimit")  # A resource's status has a finding's reason, but not its level.
_LASTING = 3 * SECOND
_FEWEST_FAILURES = 3
_JUST_NOW = 15 * SECOND
_LATELY = MINUTE
_UNPROVEN = 5 * MINUTE  # for which failures stay a problem after their retries were due, if nothing succeeds
_STUCK_SECONDS = 60
_HINDRANCES = {
    "unavailable": "its database is unavailable or busy",
    "unreachable": "it cannot be reached",
    "refused": "it does not accept this topic's copies",
}


class Finding(msgspec.Struct, frozen=True):
    level: Level
    reason: Reason
    summary: str  # It names the fix, holds none of an app's words, and stays the same for as long as the finding does.
    detail: str = ""  # ages and counts
    quote: str = ""  # An app's error may hold a secret, so this must not reach a log, or a caller that lacks `read`.

    @property
    def text(self) -> str:
        return " ".join(filter(None, (self.summary, self.detail, self.quote)))

    def without_quote(self) -> "Finding":
        return msgspec.structs.replace(self, quote="")


def diagnose(facts: Facts) -> list[Finding]:
    """Worst first, and never empty."""
    consumers = [report for report in facts.reports if report.state]
    if facts.counts.paused:
        causes = [_pause(facts)]
    elif facts.settings.topic:
        causes = [*_store(facts), *_topic(facts, consumers)]
    else:
        causes = [*_store(facts), *_consumers(facts, consumers), *_app(facts, consumers), *_groups(facts)]
        if not any(cause.level == "problem" or cause.reason == "HandlersSlow" for cause in causes):
            causes += _backlog(facts, consumers)
    findings = [
        *(causes or [_healthy(facts)]),
        *_tenants(facts),
        *_subscriptions(facts),
        *_follow_ups(facts),
        *_notes(facts),
    ]
    return sorted(findings, key=lambda finding: LEVELS.index(finding.level))


def diagnose_outage(error: UnavailableError) -> Finding:
    summary = "Postgres is unavailable, so nothing is accepted or delivered."
    return Finding("problem", "PostgresUnavailable", summary, f"{error}.")


def _pause(facts: Facts) -> Finding:
    settings, counts = facts.settings, facts.counts
    fixes = ["spec.paused is false"] * settings.paused + ["you run `delayq resume`"] * settings.paused_by_api
    summary = f"The queue is paused: nothing is delivered until {' and '.join(fixes)}."
    details = [f"It was paused by {counts.paused_by} at {counts.paused_at}."] if counts.paused_by else []
    if counts.pending:
        details.append(_oldest(facts, counts.pending, counts.oldest_wait_seconds))
    return Finding("problem", "Paused", summary, " ".join(details))


def _tenants(facts: Facts) -> Iterator[Finding]:
    settings = facts.settings
    overdue = 0 if facts.next_run is None else facts.now - facts.next_run
    if settings.full_of:
        limit = settings.max_messages if settings.full_of == "maxMessages" else settings.max_bytes
        summary = (
            "The queue is full: sends are refused and schedules wait. Let it drain, purge it, or raise "
            f"spec.limits.{settings.full_of}, which the chart's queueLimits may cap."
        )
        detail = f"The limit is {limit:,}."
        behind = sorted((each for each in facts.topics.subscribers if each.waiting), key=lambda each: -each.waiting)
        if behind and settings.full_of == "maxBytes":
            detail += f" Copies count until their subscriber takes them or leaves: {_lines(facts, behind)}"
        yield Finding("problem", "QueueFull", summary, detail)
    if full := facts.full_groups:
        summary = (
            "Some groups are full: their sends are refused and their schedules wait. Let them drain, purge them, or "
            "raise spec.limits.maxGroupMessages."
        )
        others = f" and {len(full) - 3:,}{' or' * (len(full) == 1000)} more" if len(full) > 3 else ""
        detail = (
            f"The limit of {settings.max_group_messages:,} is reached in {', '.join(map(shown, full[:3]))}{others}."
        )
        yield Finding("warning", "GroupsFull", summary, detail)
    if overdue >= _JUST_NOW:
        summary = (
            "Schedules are late. Each makes one message, for its latest tick, as soon as it can. See the scheduler."
        )
        yield Finding("warning", "SchedulesLate", summary, f"The earliest has waited {_age(overdue)}.")
    if facts.paused_groups:
        summary = "Paused groups have messages waiting. `delayq groups` lists and resumes them."
        yield Finding("warning", "GroupsPaused", summary, _held(facts, facts.paused_groups))
    if facts.limited_groups:
        summary = "Some groups are at their rate. To go faster, raise theirs or spec.limits.groupRate."
        yield Finding("ok", "GroupsAtLimit", summary, _held(facts, facts.limited_groups))


def _follow_ups(facts: Facts) -> Iterator[Finding]:
    if circle := facts.circle:
        summary = "Follow-ups wait for each other in a circle. Run or cancel one of them."
        detail = (
            f"Message {circle.id} waits for the tag {shown(circle.after)}, whose messages wait in turn for its own "
            f"tag, {shown(circle.tag)}."
        )
        yield Finding("warning", "FollowUpsCircular", summary, detail)
    if stuck := facts.stuck_follow_up:
        summary = "A follow-up cannot go yet. Deal with what it waits for, or let it go with `delayq run`."
        detail = f"Message {stuck.id} has waited {_age(facts.now - stuck.since)} for "
        member, quote = f"the tag {shown(stuck.after)}, whose message {stuck.member}", ""
        if stuck.member is None:
            detail += "the rest of its import. If that has stopped, run it again."
        elif stuck.paused_group is not None:
            detail += f"{member} is in the paused group {shown(stuck.paused_group)}."
        else:
            detail, quote = f"{detail}{member} is being retried.", f"Last error: {stuck.error}"
        yield Finding("warning", "FollowUpsBlocked", summary, detail, quote)


def _topic(facts: Facts, consumers: Sequence[Report]) -> Iterator[Finding]:
    counts, subscribers = facts.counts, facts.topics.subscribers
    waited = counts.deliverable and counts.lag_seconds >= BEHIND_SECONDS
    hindered = [each for each in subscribers if each.trouble_since and facts.now - each.trouble_since >= _LASTING]
    late = [each for each in subscribers if not each.trouble and _copies_wait(facts, each) >= BEHIND_SECONDS * SECOND]
    if not subscribers:
        summary = "The topic has no subscriber, so its messages wait. Name it in a queue's spec.subscribe."
        yield Finding("problem" if waited else "warning", "NoSubscriber", summary)
    elif waited or late:
        summary = "Copying is behind. Give the schedulers of the topic and of its subscribers more CPU."
        oldest = _lines(facts, late) if late else _oldest(facts, counts.deliverable, counts.lag_seconds)
        yield Finding("warning", "Behind", summary, oldest)
    if full := [each for each in hindered if each.trouble == "full"]:
        summary = "A subscriber or one of its groups is full, so copies wait here. Let it drain, or raise its limits."
        yield Finding("warning", "SubscriberFull", summary, _lines(facts, full))
    if away := [each for each in hindered if each.trouble != "full"]:
        summary = (
            "A subscriber takes no copies, so they wait here. See its conditions and its scheduler, and let this "
            "namespace reach its gateway."
        )
        level: Level = "problem" if any(_copies_wait(facts, each) >= _LATELY for each in away) else "warning"
        yield Finding(level, "SubscriberUnreachable", summary, _lines(facts, away))
    if consumers:
        summary = "A topic cannot be consumed. Have these pods consume a queue that subscribes to it."
        yield Finding("warning", "ConsumerRefused", summary, _pods(consumers))


def _copies_wait(facts: Facts, subscriber: SubscriberFacts) -> int:
    return facts.now - (subscriber.waiting_since or facts.now)


def _lines(facts: Facts, subscribers: Sequence[SubscriberFacts]) -> str:
    def story(each: SubscriberFacts) -> str:
        why = f" ({_HINDRANCES[each.trouble]})" if each.trouble in _HINDRANCES else ""
        return f"{each.name}{why} has {each.waiting:,} waiting, for up to {_age(_copies_wait(facts, each))}"

    more = len(subscribers) - 3
    return "; ".join([*map(story, subscribers[:3]), *[f"and {more} more"] * (more > 0)]) + "."


def _subscriptions(facts: Facts) -> Iterator[Finding]:
    """A topic is heard from several times a minute, unless this queue is too full to take its copies."""
    own = facts.topics.subscriptions
    silent = [each for each in own if facts.now - each.heard_at >= _LATELY]
    if own and (facts.settings.full_of or facts.full_groups):
        full = "this queue" if facts.settings.full_of else "a full group"
        summary = f"Copies for {full} wait in the topics until it has room. None is lost."
        yield Finding("warning", "CopiesHeld", summary, f"It subscribes to {', '.join(each.topic for each in own)}.")
    elif silent:
        summary = (
            "A topic does not reach this queue, so any copies wait there. See the condition Subscribed, the topic's "
            "diagnosis, and the schedulers of both."
        )
        ages = (f"{each.topic} for {_age(facts.now - each.heard_at)}" for each in silent)
        yield Finding("warning", "TopicSilent", summary, f"Nothing has come from {', '.join(ages)}.")


def _held(facts: Facts, groups: HeldGroups) -> str:
    def story(group: HeldGroup) -> str:
        by = f" by {group.paused_by}" if group.paused_by else ""
        paused = f", paused{by} at {format_instant(group.paused_ms)}," if group.paused_ms else ""
        return f"{shown(group.name)}{paused} has waited {_age(facts.now - group.since)}"

    more = groups.count - len(groups.first)
    return "; ".join([*map(story, groups.first), *[f"and at least {more:,} more"] * (more > 0)]) + "."


def _acked_at(facts: Facts) -> int:
    return max([facts.acked_at, *(each.acked_at for each in facts.reports)])


def _healthy(facts: Facts) -> Finding:
    counts = facts.counts
    acked_lately = any(facts.now - each.acked_at < _LATELY for each in facts.reports)
    if counts.pending or counts.in_flight or counts.lag_seconds or acked_lately:
        return Finding("ok", "Delivering", "Messages are being delivered.")
    if facts.failed or facts.put_off:
        return Finding("ok", "Idle", "Nothing is due yet, but a retry is to come.")
    return Finding("ok", "Idle", "Nothing is due yet." if counts.scheduled else "No message is waiting.")


def _store(facts: Facts) -> Iterator[Finding]:
    if failing := _lasting(facts, [(each, each.claims) for each in facts.reports], _LATELY):
        summary = "Postgres refuses consumers' claims or acks. They go on by themselves once its fault is fixed."
        yield Finding("problem", "ClaimsFailing", summary, *_story(facts, failing))
    if failing := _lasting(facts, [(each, each.chores) for each in facts.reports], _LATELY):
        summary = "The scheduler's work fails, so messages may be late. It goes on by itself once the fault is fixed."
        yield Finding("problem", "MaintenanceFailing", summary, *_story(facts, failing))


def _consumers(facts: Facts, consumers: Sequence[Report]) -> Iterator[Finding]:
    states = {consumer.state for consumer in consumers}
    working = bool(states & {"delivering", "pulling", "cannotClaim"})
    waited = facts.counts.deliverable and facts.counts.lag_seconds >= BEHIND_SECONDS
    level: Level = "problem" if waited and not working else "warning"
    if "waitingForApp" in states:
        summary = f"The app is not ready{' in some pods' * working}, so nothing is claimed for it. See its log."
        yield Finding(
            level, "AppNotReady", summary, _pods([each for each in consumers if each.state == "waitingForApp"])
        )
    elif working:
        return
    elif "notPulling" in states:
        summary = "No consumer is asking for messages. Call /receive, or set delayq.dev/deliver-to."
        yield Finding(level, "NoConsumer", summary, _pods([each for each in consumers if each.state == "notPulling"]))
    elif consumers:
        yield Finding(level, "NoConsumer", "Every consumer is shutting down. Start another.")
    else:
        summary = (
            "No consumer is running. Give a pod the annotation delayq.dev/consume, or scale its workload up. "
            "With `delayq dev`, give --deliver-to or call /receive."
        )
        yield Finding(level, "NoConsumer", summary)


def _app(facts: Facts, consumers: Sequence[Report]) -> Iterator[Finding]:
    """Failures are a problem while nothing succeeds. They are forgotten once no retry is left to show a recovery."""
    acked_at = _acked_at(facts)
    lately, silent = facts.now - _LATELY, facts.now - acked_at > _JUST_NOW
    reports = [each for each in facts.reports if each.state or _keeps_losing_leases(facts, each)]
    kinds: list[tuple[Reason, list[tuple[Report, Trouble | None]], Retries | None, str]] = [
        (
            "AppFailing",
            [(each, each.failing) for each in reports],
            facts.failed,
            "fails {} deliveries. Fix it: they are retried while attempts last",
        ),
        (
            "AppThrottling",
            [(each, each.throttled) for each in reports],
            facts.put_off,
            "puts off {} deliveries with Retry-After. See what it waits for, or set spec.limits.rate",
        ),
    ]
    unexplained = []
    for reason, troubles, stored, summary in kinds:
        unbroken = [(each, trouble) for each, trouble in troubles if trouble and trouble.last > acked_at]
        recent = [(each, trouble) for each, trouble in troubles if each.state and trouble and trouble.last > lately]
        retries = stored if stored and facts.now - stored.since >= _LASTING else None
        unrelieved = retries and silent and max(retries.newest, facts.failed_at) > acked_at
        if silent and (found := _lasting(facts, unbroken, _UNPROVEN)):
            yield Finding("problem", reason, f"The app {summary.format('all')}.", *_story(facts, found))
        elif retries and unrelieved and retries.failures >= _FEWEST_FAILURES:
            yield Finding("problem", reason, f"The app {summary.format('all')}.", *_stored_story(facts, retries))
        elif found := _lasting(facts, recent, _LATELY):
            yield Finding("warning", reason, f"The app {summary.format('many')}.", *_story(facts, found))
        elif retries and (unrelieved or acked_at < lately or retries.most_attempts >= _FEWEST_FAILURES):
            unexplained.append(retries)
    if unexplained:
        summary = "Messages wait for another attempt. Once the cause is fixed, `delayq run` tries one at once."
        yield Finding("warning", "Retrying", summary, *_stored_story(facts, unexplained[0]))
    if slow := sorted((each for each in consumers if each.slow_seconds), key=lambda each: -each.slow_seconds):
        stuck = facts.counts.lag_seconds > _STUCK_SECONDS and facts.now - acked_at > _STUCK_SECONDS * SECOND
        summary = "Handlers are slow or hang. See what the app waits for, or lower delayq.dev/timeout."
        detail = f"It has kept {slow[0].name} waiting for {_age(slow[0].slow_seconds * SECOND)}."
        yield Finding("problem" if stuck else "warning", "HandlersSlow", summary, detail)


def _keeps_losing_leases(facts: Facts, scheduler: Report) -> bool:
    """A scheduler's failures are leases that ran out. One crash loses many at once."""
    lost = scheduler.failing
    repeated = lost and lost.last - lost.since >= _LASTING
    return bool(repeated and facts.counts.in_flight)


def _groups(facts: Facts) -> Iterator[Finding]:
    if group := facts.blocked:
        summary = (
            "A group waits for the retry of its first message. Fix the cause, and then run or cancel that message."
        )
        retry = f"is tried again in {_age(group.retry_at - facts.now)}" if group.retry_at > facts.now else "is due"
        detail = (
            f"In {shown(group.name)}, message {group.id} has failed for {_age(facts.now - group.since)} and {retry}, "
            f"with {group.behind:,}{' or more' * (group.behind == 10_000)} behind it."
        )
        others = f" (At least {group.groups:,} groups wait so.)" if group.groups > 1 else ""
        yield Finding("warning", "GroupsBlocked", summary, detail + others, f"Last error: {(group.error or '')[:300]}")


def _backlog(facts: Facts, consumers: Sequence[Report]) -> Iterator[Finding]:
    """A queue that has been behind stays so until it has nearly caught up."""
    counts, settings = facts.counts, facts.settings
    was_behind = any(facts.now - each.late_at < _LATELY for each in consumers)
    if not consumers or not counts.deliverable or counts.lag_seconds < (1 if was_behind else BEHIND_SECONDS):
        return
    detail = _oldest(facts, counts.deliverable, counts.lag_seconds)
    if counts.limited or (settings.limited and any(facts.now - each.limited_at < _JUST_NOW for each in consumers)):
        limits = {"concurrency": settings.concurrency, "rate": settings.rate_count}
        fields = " or ".join(f"spec.limits.{name}" for name, value in limits.items() if value is not None)
        yield Finding("warning", "AtLimit", f"The queue is at its limit. To go faster, raise {fields}.", detail)
    else:
        yield Finding("warning", "Behind", "Consumers are behind. Add pods, or raise delayq.dev/concurrency.", detail)


def _notes(facts: Facts) -> Iterator[Finding]:
    counts = facts.counts
    if counts.degraded_reason:
        summary = "Redis is unavailable, so delivery goes on through Postgres, up to a few seconds late."
        yield Finding("warning", "Degraded", summary, f"{counts.degraded_reason.rstrip('.')}.")
    if not any(each.scheduler for each in facts.reports):
        summary = "No scheduler is running, so sidecars do its work, up to a few seconds late."
        yield Finding("warning", "NoScheduler", f"{summary} On Kubernetes, see its Deployment.")
    if polling := next(filter(None, (each.polling_reason for each in facts.reports)), None):
        yield Finding("warning", "Polling", f"Some messages are a little late: {polling}.")
    if counts.dead:
        summary = "There are dead letters, which can be listed, redriven or purged."
        yield Finding(
            "warning", "DeadLetters", summary, f"{'About ' * ('dead' in counts.estimated)}{counts.dead:,} in all."
        )


def _lasting(
    facts: Facts, troubles: Sequence[tuple[Report, Trouble | None]], memory: int
) -> list[tuple[Report, Trouble]]:
    """The troubles within memory, the latest first, if together they are more than a blip."""
    found = [(each, trouble) for each, trouble in troubles if trouble and facts.now - trouble.until < memory]
    enough = sum(trouble.count for _, trouble in found) >= _FEWEST_FAILURES
    lasted = any(facts.now - trouble.since >= _LASTING for _, trouble in found)
    return sorted(found, key=lambda pair: -pair[1].last) if enough and lasted else []


def _story(facts: Facts, found: Sequence[tuple[Report, Trouble]]) -> tuple[str, str]:
    """Return a finding's detail and its quote."""
    age = _age(facts.now - min(trouble.since for _, trouble in found))
    report, latest = found[0]
    return (
        f"{sum(trouble.count for _, trouble in found):,} times in {age}, last in {report.name}.",
        f"Last error: {latest.error}",
    )


def _stored_story(facts: Facts, retries: Retries) -> tuple[str, str]:
    """Return a finding's detail and its quote."""
    age = _age(facts.now - retries.since)
    upcoming = f"in {_age(retries.next_at - facts.now)}" if retries.next_at > facts.now else "due"
    return (
        f"Messages to retry: at least {retries.messages:,}, failing for up to {age}. The next is {upcoming}.",
        f"Last error: {retries.error}",
    )


def _oldest(facts: Facts, count: int, seconds: float) -> str:
    about = "about " * ("pending" in facts.counts.estimated)
    return f"The oldest of {about}{count:,} due messages has waited {_age(seconds * SECOND)}."


def _pods(reports: Sequence[Report]) -> str:
    names = [f"{each.name} ({each.detail})" if each.detail else each.name for each in reports]
    return f"In {', '.join(names[:3])}{f' and {len(names) - 3} more' if len(names) > 3 else ''}."


def _age(milliseconds: float) -> str:
    return format_duration(max(0, round(milliseconds / SECOND)) * SECOND)
