"""One pass over one queue: make the stores and the child objects match the resource, then report on it.

The order of the Secret and the database matters. A new queue's Secret is written first, because pods that wait for
it back off. From then on the status holds the data's identity, and an address reaches the Secret only after the
database there has shown that identity. During a move the pass serves the old database, until the new one is open.
"""

import time
from datetime import UTC, datetime

from msgspec.structs import replace

from delayq.errors import DelayqError, InvalidError, UnavailableError, shown
from delayq.model.diagnosis import Finding, diagnose
from delayq.model.names import QueueName
from delayq.model.report import Report
from delayq.model.schedule_warnings import schedule_warnings
from delayq.model.spec import Mode, QueueSpec, parse_spec, resolve_mode
from delayq.pod.credentials import Credentials, Endpoint
from delayq.runtime.build import RELEASE
from delayq.stores.postgres.address import parse_address
from delayq.stores.postgres.admin import logins
from delayq.stores.postgres.admin.provision import Provisioned
from delayq.stores.redis.users import USERS_UNSUPPORTED
from delayq_operator.allowed_hosts import HOST_NOT_ALLOWED
from delayq_operator.controller.access import has_gateway, resolve_access
from delayq_operator.controller.adoption import adopted_identity, namespace_uid, refuse_anothers
from delayq_operator.controller.context import Context, QueueCache
from delayq_operator.controller.deletion import set_finalizer
from delayq_operator.controller.logins import latest_login, logins_in_use
from delayq_operator.controller.moving import MoveStep
from delayq_operator.controller.switching import Switch, old_copies, recall_old_copies
from delayq_operator.controller.topics import judge_subscriptions, store_links, topic_grants, wake_others
from delayq_operator.kube.client import KubeError
from delayq_operator.kube.events import announce
from delayq_operator.resources import manifests, status
from delayq_operator.resources.headroom import connections_low
from delayq_operator.resources.kinds import BUDGET, DEPLOYMENT, QUEUE, SECRET, SERVICE, Object
from delayq_operator.resources.outdated import up_to_date
from delayq_operator.resources.passwords import (
    ROTATE,
    Passwords,
    Role,
    is_rotating,
    login_password,
    next_login,
    next_rotation,
    rotated_login,
)
from delayq_operator.resources.status import Login, Problem, Status
from delayq_operator.source import Source

_PASSES_PER_LOGIN = 10  # A login costs more than all the rest of a pass.
_RESYNCS_UNTIL_GONE = 3  # An outdated pod that has not reported for this long is taken to have gone.

_DATABASE_CHANGED = (
    "The database ({origin}) does not hold this queue's data, so pods keep their address; point it back, or restore "
    "the schema {schema} there. To bring the messages along, name their database in spec.moveFrom. To start empty, "
    "delete this resource and apply it again. To accept another queue of this name that is there, set the annotation "
    "delayq.dev/adopt to the result of SELECT identity FROM {schema}.meta"
)


async def reconcile(context: Context, cache: QueueCache, name: QueueName, resource: Object) -> Status:
    """Run one pass. A failure that a person can fix becomes a condition, and a KubeError is raised for a retry."""
    return await _Pass(context, cache, name, resource).run()


class _Pass:
    def __init__(self, context: Context, cache: QueueCache, name: QueueName, resource: Object) -> None:
        self.context = context
        self.kube, self.sources, self.stores = context.kube, context.sources, context.stores
        self.settings, self.password_key = context.settings, context.password_key
        self.cache, self.children = cache, cache.children
        self.name, self.resource = name, resource
        self.generation = resource["metadata"]["generation"]
        self.old = old = status.read_status(resource)
        # Counts that cannot be read are cleared, because old ones would mislead.
        image = self.settings.scheduler.image
        self.new = Status(self.generation, old.mode, name.schema, old.identity, old.node, image, rotation=old.rotation)
        self.new = replace(self.new, login=old.login, subscribers=old.subscribers)
        self.subscribed = old.verdict("Subscribed")
        self.spec: QueueSpec | None = None
        self.connections_low = old.verdict("ConnectionsLow")  # It stays too, since a full server cannot be asked.
        self.up_to_date = old.verdict("UpToDate") if old.image == image else None  # It stays while Postgres is down.
        self.failure: Problem | None = None
        self.degradations: list[Problem] = []
        self.findings: list[Finding] = []
        self.secret_written: Credentials | None = None
        self.move = MoveStep(context, cache, name, resource)
        recall_old_copies(context, cache, old.old_copies)

    async def run(self) -> Status:
        try:
            await self._apply()
        except KubeError:
            await self._write(replace(self.old, identity=self.new.identity))  # A new identity must not be lost.
            raise
        now = status.timestamp(datetime.now(UTC))
        problems = (self.failure, self.degradations, self.findings)
        verdicts = (self.move.condition, self.up_to_date, self.connections_low, self.subscribed)
        conditions = status.conditions(self.old, *problems, self.generation, now, *verdicts)
        left = old_copies(self.context, self.cache)
        new = replace(self.new, conditions=conditions, move=self.move.record, old_copies=left)
        await self._write(new)
        if self.spec:
            wake_others(self.context, self.cache, self.name, self.spec, self.old, new)
        if new.move != self.old.move:  # The next step of a move waits only for that to be stored.
            self.cache.wake.set()
        for event in status.events(self.old, new):
            await announce(self.kube, self.resource, event)
        return new

    async def _apply(self) -> None:
        try:
            self.spec = spec = parse_spec(self.resource.get("spec"))
        except InvalidError as error:
            self.move.pause(self._fail(error))
            return
        self.new = replace(self.new, warnings=tuple(schedule_warnings(spec.schedules)))
        try:
            await self._access(spec)
            self.subscribed, problems = await judge_subscriptions(self.context, self.name, spec)
            self.degradations += problems
        except DelayqError as error:
            self._fail(error)
        try:
            await set_finalizer(self.kube, self.resource, wanted=spec.deletion_policy == "Delete")
            await self._stores(spec)
        except UnavailableError as error:  # A move may be the way out of this, so it goes on.
            self._fail(error)
        except DelayqError as error:
            self.move.pause(self._fail(error))
        try:
            if self.cache.credentials:
                await self._secret(self.cache.credentials)
            if self.cache.credentials or self.new.identity:
                await self._scheduler(spec)
        except DelayqError as error:
            self._fail(error)

    async def _write(self, new: Status) -> None:
        if patch := status.status_patch(self.old, new):
            # With the uid, this cannot land on a resource that has replaced the one that was read.
            body = {"metadata": {"uid": self.cache.uid}, "status": patch}
            await self.kube.patch(QUEUE, self.name.namespace, self.name.name, body, status=True)

    def _fail(self, error: DelayqError) -> Problem:
        if isinstance(error, KubeError):
            if error.status not in (400, 403, 422) or "being terminated" in str(error):
                raise error
            problem = Problem("KubernetesRefused", f"{error}; fix the spec, the quota or the operator's RBAC")
        else:
            problem = Problem(error.reason if isinstance(error, UnavailableError) else "InvalidSpec", str(error))
        self.failure = self.failure or problem
        return problem

    async def _access(self, spec: QueueSpec) -> None:
        """Write the access list. It has a Secret of its own, so a right can be withdrawn whatever ails the stores.

        The Secret is emptied and never deleted, since running pods would keep what it held last.
        """
        if has_gateway(self.settings, spec) or await self.cache.access.exists(SECRET):
            access, problems = await resolve_access(self.context, self.cache, self.name, spec)
            self.degradations += problems
            access = replace(
                access, grants=(*access.grants, *topic_grants(self.context, self.name, self.resource, spec))
            )
            wanted = manifests.access_secret(self.name, self.cache.uid, access, self.settings.scheduler)
            await self.cache.access.ensure(SECRET, wanted)

    async def _stores(self, spec: QueueSpec) -> None:
        stores, name, cache = self.stores, self.name, self.cache
        if self.old.identity and not cache.in_use:
            cache.in_use = await self.sources.in_use(name)
        if spec.distributed is None:
            spec = replace(spec, distributed=spec.postgres is None and self.settings.distributed)
        if postgres := await self.move.advance(spec):
            spec = replace(spec, distributed=await stores.is_distributed(postgres, name))
        else:
            postgres = await self.sources.postgres(name.namespace, spec.postgres)
        switch = Switch(self.context, cache, name, self.resource, postgres)
        switch.spare()
        if postgres.shared:
            spec = replace(spec, limits=self.settings.queue_limits.cap(spec.limits))
        passwords, login = await self._logins(shared=postgres.shared)
        role = await self._role(login) if login else None
        redis, mode = await self._redis(spec, passwords)
        endpoint = await stores.postgres_login(postgres, name, role) if role else postgres.endpoint
        credentials = Credentials(endpoint, redis)
        if self.old.identity is None:
            await self._secret(credentials)
            self.new = replace(self.new, login=login)
        try:
            provisioned = await self._provision(postgres, spec, mode)
        except UnavailableError as error:
            if error.reason == "DatabaseChanged":
                await self._tell_pods_of_loss(credentials)
            elif error.reason == "TooManyConnections":
                stores.usages.keep(postgres, self.settings.resync_seconds)
            raise
        await self.move.give_up_calling_off()
        cache.postgres = postgres
        self.new = replace(self.new, identity=provisioned.identity, mode=mode, node=provisioned.node)
        self.degradations += [Problem("InvalidSchedule", text) for text in provisioned.schedule_problems]
        for taken in provisioned.schedules_taken_over:
            message = f"The resource's schedule {shown(taken)} has replaced the one that the API held under that name."
            await announce(self.kube, self.resource, status.Event("Warning", "ScheduleReplaced", message))
        if provisioned.shared_schema_problem:
            self.degradations.append(Problem(*provisioned.shared_schema_problem))
        if not provisioned.migrated:
            failure = stores.keep_migrating(postgres, name, distributed=bool(spec.distributed))
            detail = f"; it starts again after a failure: {failure}" if failure else ""
            work = "An upgrade, or the copy to a worker," if spec.distributed else "An upgrade"
            self.degradations.append(Problem("Migrating", f"{work} is working through the messages{detail}"))

        await self._judge_connections(postgres, role)
        if login and role:
            superseded = await self._admit(postgres, role)
            if not login.old_valid_until:
                await self._retire(postgres, role, superseded, passwords, upgrading=bool(provisioned.unfinished))
        switch.prepare()
        recorded = replace(self.old, old_copies=old_copies(self.context, cache))
        await self._write(recorded)
        self.old = recorded
        await self._secret(credentials)
        self.new = replace(self.new, rotation=passwords.rotation, login=login)
        await switch.follow(provisioned.identity)

        self.new = replace(self.new, subscribers=await store_links(self.context, cache, name, spec, postgres))
        facts = await stores.facts(postgres, name)
        counts, self.findings = facts.counts, diagnose(facts)
        self.new = status.with_counts(self.new, counts)
        self._judge_builds(facts.reports, provisioned.unfinished)
        if counts.degraded:
            message = f"A pod of the queue reports: {counts.degraded_reason}; `delayq status {name.name}` says which"
            self.degradations.append(Problem("PodsDegraded", message))

    async def _tell_pods_of_loss(self, credentials: Credentials) -> None:
        """Mark the Secret if its own database is the one that lacks the queue. Pods would see only a refused login."""
        issued = self.cache.credentials or await self.sources.issued(self.name)
        if issued and issued.postgres == credentials.postgres:
            self.cache.credentials = replace(credentials, lost=True)

    def _judge_builds(self, reports: list[Report], unfinished: str | None) -> None:
        image, patience = self.settings.scheduler.image, _RESYNCS_UNTIL_GONE * self.settings.resync_seconds
        outdated = self.cache.outdated.update(reports, RELEASE, image, time.monotonic(), patience)
        self.up_to_date = up_to_date(self.name.namespace, outdated, f"{image} (version {RELEASE})", unfinished)

    async def _provision(self, postgres: Source, spec: QueueSpec, mode: Mode) -> Provisioned:
        adopted, uid = adopted_identity(self.resource), await namespace_uid(self.context, self.cache, self.name)
        if self.old.identity is None:
            await refuse_anothers(self.context, self.cache, self.name, self.resource, postgres)
        for identity in (self.old.identity, adopted) if adopted else (self.old.identity,):
            try:
                return await self.stores.provision(postgres, self.name, spec, mode, identity, uid)
            except UnavailableError as error:
                if error.reason != "DatabaseChanged":
                    raise
        message = _DATABASE_CHANGED.format(origin=postgres.origin, schema=self.name.schema)
        raise UnavailableError("DatabaseChanged", message)

    async def _logins(self, *, shared: bool) -> tuple[Passwords, Login | None]:
        """Decide the queue's passwords and, in the chart's Postgres, its login. A rotation replaces the namespace's."""
        old, now, grace = self.old, datetime.now(UTC), self.settings.rotation_grace_seconds
        request, issued = self.resource["metadata"].get("annotations", {}).get(ROTATE, ""), old.identity is not None
        latest = await latest_login(self.context, self.cache, self.name, old.login, now) if shared else None
        # Queues that are given the same value share one rotation. Another value waits for its end.
        rotating = latest is not None and is_rotating(latest.login, now)
        waits = latest is not None and rotating and issued and request != latest.login.request
        rotation = next_rotation(old.rotation, "" if waits else request, now, grace, issued=issued)
        passwords = Passwords(self.password_key, self.cache.uid, rotation)
        if latest is None:
            return passwords, None
        if passwords.count > (old.rotation.count if old.rotation else 0) and not rotating:
            latest.login = rotated_login(latest.login, request, now, grace)
        return passwords, next_login(old.login, latest.login, now, grace, issued=issued)

    async def _role(self, login: Login) -> Role:
        uid = await namespace_uid(self.context, self.cache, self.name)
        name = logins.login_name(self.name.namespace, uid, login.serial)
        return Role(name, login_password(self.password_key, uid, login))

    async def _admit(self, postgres: Source, role: Role) -> set[str]:
        cache = self.cache
        passes, cache.passes_since_login = cache.passes_since_login, None
        try_login = passes is None or passes >= _PASSES_PER_LOGIN or postgres != cache.in_use
        superseded = await self.stores.ensure_role(postgres, self.name, role, try_login=try_login)
        cache.passes_since_login = 1 if try_login else (passes or 0) + 1
        return superseded

    async def _retire(
        self, postgres: Source, role: Role, old: set[str], passwords: Passwords, *, upgrading: bool
    ) -> None:
        """End the logins that `role` replaces. The queue's own outlast an upgrade, unless a rotation has just ended."""
        rotated = self.old.rotation and self.old.rotation.old_valid_until and not passwords.overlapping
        if upgrading and self.old.identity and not rotated:
            old = old.difference(logins.own_roles(self.name))
        if old:
            in_use = await logins_in_use(self.context, self.name.namespace)
            await self.stores.retire_roles(postgres, self.name, old, role, in_use)

    async def _judge_connections(self, postgres: Source, role: Role | None) -> None:
        try:
            usage = await self.stores.usage(postgres, self.name, self.settings.resync_seconds)
        except UnavailableError:  # The queue works without this, as where an administrator has closed the view.
            return
        user = role.name if role else parse_address(postgres.endpoint, trusted=False).user
        self.connections_low = connections_low(usage.held, usage.most, usage.holders, usage.limited.get(user or ""))

    async def _redis(self, spec: QueueSpec, passwords: Passwords) -> tuple[Endpoint | None, Mode]:
        """Provision Redis, and return the pods' login and the queue's mode. No failure of Redis stops a queue.

        Pods get a Redis login in Postgres mode too. A change to Hybrid then need not wait for the mounted Secret.
        """
        login = None
        try:
            if source := await self.sources.redis(self.name.namespace, spec.redis):
                login = self.stores.redis_login(source, self.name, passwords)
                self.cache.redis = source
                await self.stores.ensure_redis(source, self.name, passwords)
        except UnavailableError as error:
            if spec.mode != "Postgres":
                self.degradations.append(Problem(error.reason, str(error)))
            if login is None or error.reason in (USERS_UNSUPPORTED, HOST_NOT_ALLOWED):
                return None, "Postgres"
        return login, resolve_mode(spec, has_redis=login is not None)

    async def _secret(self, credentials: Credentials) -> None:
        if credentials != self.secret_written:
            wanted = manifests.secret(self.name, self.cache.uid, credentials, self.settings.scheduler)
            await self.children.ensure(SECRET, wanted)
            self.cache.credentials = self.secret_written = credentials

    async def _scheduler(self, spec: QueueSpec) -> None:
        children, name, uid, pods = self.children, self.name, self.cache.uid, self.settings.scheduler
        gateway = has_gateway(self.settings, spec)
        wanted = manifests.deployment(name, uid, spec.scheduler, pods, gateway=gateway)
        deployment = await children.ensure(DEPLOYMENT, wanted)
        await children.ensure(SERVICE, manifests.service(name, uid, pods, gateway=gateway))
        if spec.scheduler.replicas > 1:
            await children.ensure(BUDGET, manifests.budget(name, uid, pods))
        else:
            await children.remove(BUDGET)
        # Whoever waits for Ready expects the first pod. After that a queue works without one, only a little late.
        was_ready = self.old.holds("Ready")
        if problem := status.scheduler_problem(deployment, was_ready=was_ready):
            if was_ready:
                self.degradations.append(problem)
            else:
                self.failure = self.failure or problem
