"""A queue goes to another database by one field, and no change of address leaves messages behind unannounced."""

import base64
import subprocess
from contextlib import contextmanager

import psycopg
import pytest

from delayq.stores.postgres.admin.ownership import closed_schema
from delayq_operator.controller.adoption import ADOPT
from delayq_operator.kube.pods import REFRESHED
from delayq_operator.resources.kinds import POD, QUEUE, SECRET, Kind
from tests.operator.install import make_database, sql
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.local_table]

ENQUEUE = "SELECT delayq.enqueue(%s, %s::text) FROM generate_series(1, %s::int)"


def enqueue(queue, url, count=1, body="1"):
    sql(url, ENQUEUE, [str(queue.name), body, count])


def count(queue, url):
    return sql(url, f"SELECT count(*) FROM {queue.name.schema}.messages")[0][0]


def schemas(queue, url):
    found = sql(url, "SELECT left(nspname, 2) FROM pg_namespace WHERE substr(nspname, 3) = %s", [queue.name.schema[2:]])
    return sorted(prefix for (prefix,) in found)


def event(queue, reason):
    return eventually(lambda: [each["message"] for each in queue.events() if each["reason"] == reason], 60)[0]


def is_closed(queue, url):
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="has moved to"):
        enqueue(queue, url)
    return True


@contextmanager
def open_transaction(queue, url):
    """It keeps the old copy from being closed, and commits one message at its end."""
    with psycopg.connect(url) as app:
        app.execute(ENQUEUE, [str(queue.name), "1", 1])
        yield


def clone(server, url):
    copy = make_database(server)
    dump = subprocess.check_output([server.bin_folder / "pg_dump", "-Fc", "--no-owner", "--no-acl", "-d", url])
    subprocess.run([server.bin_folder / "pg_restore", "--no-owner", "-d", copy], input=dump, check=True)
    return copy


def respelt(url):
    return url.replace("127.0.0.1", "localhost")


def own_queue(install, postgres, **spec):
    """A queue with one message in a database of its own, that database's URL, and its Secret."""
    url = make_database(postgres)
    store = install.secret(uri=url)
    queue = install.queue(postgres=store, **spec).ready()
    enqueue(queue, url)
    return queue, url, store


def chart_databases(postgres):
    old, new = make_database(postgres), make_database(postgres)
    sql(postgres.url, f"ALTER ROLE {psycopg.conninfo.conninfo_to_dict(new)['user']} SUPERUSER")  # They share roles.
    return old, new


def leave_bundled(install, url):
    """Restart the operator as an upgrade with `postgres.moveFromBundled` does."""
    install.process.kill()
    former = install.settings["postgres"]
    install.settings |= {"postgres": install.secret(namespace=install.home, uri=url), "moveFrom": former}
    install.start()


def test_a_queue_leaves_the_charts_database_and_comes_back(install, postgres):
    queue, url = install.queue().ready(), make_database(postgres)
    identity, old, store = queue.status["identity"], queue.credentials.postgres.url, install.secret(uri=url)
    enqueue(queue, old, 8, f'"{"x" * 1_000_000}"')  # More than a pass may read.
    account = {"metadata": {"name": "default", "namespace": install.namespace}}
    install.api.create(Kind("v1", "ServiceAccount", "serviceaccounts"), account)
    pod = {"metadata": {"name": "app", "namespace": install.namespace}}
    install.api.create(POD, pod | {"spec": {"containers": [{"name": "app", "image": "app"}]}})
    for id, name in enumerate(("gone", "../app", "app")):
        report = f'{{"name": "{name}"}}'
        sql(old, f"INSERT INTO {queue.name.schema}.processes VALUES (%s, now(), false, %s)", [id, report])

    with open_transaction(queue, old):
        queue.change(postgres=store, moveFrom={"chart": True})
        queue.wait("Moving", True, "Waiting")
        assert queue.ready().credentials.postgres.url == old
    assert "dropOld" in queue.wait("Moving", False, "Moved")
    assert queue.ready().credentials.postgres.url == url
    assert (queue.status["identity"], count(queue, url)) == (identity, 9)
    assert REFRESHED in install.api.get(POD, install.namespace, "app")["metadata"]["annotations"]
    assert is_closed(queue, old)

    queue.change(moveFrom={"dropOld": True})
    eventually(lambda: queue.status["move"]["stage"] == "Dropped", 60)
    assert schemas(queue, install.postgres_url) == []

    queue.change(postgres=None, moveFrom=store | {"chart": False, "dropOld": False})
    queue.wait("Moving", False, "Moved")
    assert count(queue, queue.ready().credentials.postgres.url) == 9
    queue.change(moveFrom=None)
    assert "move" not in queue.ready().status
    assert schemas(queue, url) == ["dc", "dq"]


def test_a_refused_move_changes_nothing_and_is_easily_taken_back(install, postgres, make_queue):
    queue, url = install.queue().ready(), make_database(postgres)
    old = queue.credentials
    make_queue(name=str(queue.name), postgres=url)
    queue.change(postgres=install.secret(uri=url), moveFrom={"chart": True})
    queue.wait("Moving", False, "TargetNotEmpty")
    with Proxy(postgres.port) as proxy:
        proxy.cut()
        queue.change(postgres=install.secret(uri=proxy.reroute(url)))
        assert "spec.postgres" in queue.wait("Moving", False, "PostgresUnreachable")
        assert queue.ready().credentials == old
        queue.change(postgres=None, moveFrom=None)
        eventually(lambda: "move" not in queue.status, 60)
    assert (queue.ready().credentials, schemas(queue, url)) == (old, ["dq"])


def test_a_restart_forgets_no_move_whether_it_is_called_off_or_too_far_or_done(start_install, postgres):
    install = start_install(allowedHosts=["127.0.0.1"])
    old, new = make_database(postgres), make_database(postgres)
    with Proxy(postgres.port) as proxy:
        source, target = install.secret(uri=proxy.reroute(old)), install.secret(uri=new)
        called_off, finished = (install.queue(postgres=source).ready() for _ in range(2))
        finished.change(postgres=target, moveFrom=install.secret(uri=respelt(old)))
        finished.wait("Moving", False, "HostNotAllowed")

        with open_transaction(called_off, old):
            called_off.change(postgres=target, moveFrom=source)
            called_off.wait("Moving", True, "Waiting")
            finished.change(moveFrom=source)
            finished.wait("Moving", True, "Queued")
            install.process.kill()
        assert schemas(called_off, new) == ["dc", "dq"]
        called_off.change(postgres=source, moveFrom=None)
        install.start()
        assert "is removed" in event(called_off, "CalledOff")
        assert (schemas(called_off, old), schemas(called_off, new), count(called_off.ready(), old)) == (["dq"], [], 1)
        finished.wait("Moving", False, "Moved")

        install.process.kill()  # As if it had died just before it could record that.
        path = QUEUE.path(install.namespace, finished.name.name) + "/status"
        begun = {"status": {"move": {"stage": "Begun"}}}
        install.api.call("PATCH", path, begun, **{"Content-Type": "application/merge-patch+json"})
        finished.change(moveFrom=None)
        install.start()
        event(finished, "MoveTooFar")
        finished.change(moveFrom=source)
        finished.wait("Moving", False, "Moved")
        proxy.cut()
        finished.change(paused=True)
        finished.wait("Moving", False, "Moved")
        assert finished.ready().credentials.postgres.url == new


def test_the_chart_moves_its_queues_and_starts_new_ones_in_the_new_database(start_install, postgres):
    old, new = chart_databases(postgres)
    install = start_install(old)
    queue, own = install.queue().ready(), install.queue(postgres=install.secret(uri=make_database(postgres))).ready()
    enqueue(queue, old, 3)
    leave_bundled(install, new)
    queue.wait("Moving", False, "Moved")
    assert count(queue, queue.ready().credentials.postgres.url) == count(queue, new) == 3
    assert is_closed(queue, old)
    later = install.queue().ready()
    assert (schemas(later, old), schemas(later, new)) == ([], ["dq"])
    assert "move" not in own.status
    assert not [each for each in queue.events() if each["reason"].startswith("OldCopy")]

    for dropped in True, False:  # The closed copy is not a new resource's, whether or not it finds a queue.
        queue.delete()
        if dropped:  # Delete cannot drop the queue's role here, since both databases are on one server.
            sql(new, f"DROP SCHEMA {queue.name.schema} CASCADE")
        queue = install.queue(queue.name.name).ready()
        assert count(queue, new) == 0


@pytest.mark.parametrize("move", ["arrived", "arriving", "leaving"])
def test_a_queues_own_move_does_not_strand_it_when_the_chart_leaves_the_bundled_server(start_install, postgres, move):
    bundled, new = chart_databases(postgres)
    install, own = start_install(bundled), make_database(postgres)
    store = install.secret(uri=own)
    if move == "leaving":
        queue, first, last = install.queue(), bundled, own
        change = {"postgres": store, "moveFrom": {"chart": True}}
    else:
        queue, first, last = install.queue(postgres=store), own, new
        change = {"postgres": None, "moveFrom": store | {"dropOld": True}}
    with open_transaction(queue.ready(), first):
        queue.change(**change)
        queue.wait("Moving", True, "Waiting")
        if move != "arrived":
            install.process.kill()
    if move == "arrived":
        eventually(lambda: queue.status["move"]["stage"] == "Dropped", 60)
    leave_bundled(install, new)
    eventually(lambda: queue.credentials.postgres.url.endswith(last.partition("@")[2]), 60)
    install.wait_for_passes()
    queue.wait("Moving", False, "Moved")
    assert (count(queue.ready(), last), schemas(queue, bundled)) == (1, ["dc", "dq"])
    assert is_closed(queue, bundled)
    if move == "arrived":  # After the second upgrade, its old `moveFrom` must not keep it from following a failover.
        install.process.kill()
        del install.settings["moveFrom"]
        install.api.delete(SECRET, install.namespace, store["secretRef"]["name"])
        install.start()
        install.wait_for_passes()
        install.secret(install.settings["postgres"]["secretRef"]["name"], namespace=install.home, uri=respelt(new))
        eventually(lambda: "localhost" in queue.credentials.postgres.url, 60)
        queue.wait("Moving", False, "Moved")


def test_pods_are_not_sent_to_a_backup_that_the_target_holds(install, postgres):
    queue, old, _ = own_queue(install, postgres)
    new = clone(postgres, old)
    missing = {"secretRef": {"name": queue.name.name}}
    queue.change(postgres=install.secret(uri=new), moveFrom=missing)
    queue.wait("Moving", False, "SecretMissing")
    assert queue.ready().credentials.postgres.url == old
    install.secret(queue.name.name, uri=make_database(postgres))
    queue.wait("Moving", False, "DatabaseChanged")
    assert queue.ready().credentials.postgres.url == old
    install.secret(queue.name.name, uri=respelt(old))
    queue.wait("Moving", False, "TargetNotEmpty")
    assert queue.ready().credentials.postgres.url == respelt(old)
    enqueue(queue, old)


def test_a_move_from_a_stale_copy_is_refused(install, postgres):
    queue, old, store = own_queue(install, postgres)
    new = make_database(postgres)
    queue.change(postgres=install.secret(uri=new), moveFrom=install.secret(uri=clone(postgres, old)))
    queue.wait("Moving", False, "SourceNotInUse")
    assert (queue.ready().credentials.postgres.url, schemas(queue, new)) == (old, [])
    queue.change(postgres=store, moveFrom=None)
    assert "Moving" not in [each["type"] for each in queue.ready().status["conditions"]]


def test_pods_follow_a_source_that_fails_over_during_the_move(install, postgres):
    queue, old, store = own_queue(install, postgres)
    new = make_database(postgres)
    with open_transaction(queue, old):
        queue.change(postgres=install.secret(uri=new), moveFrom=store)
        queue.wait("Moving", True, "Waiting")
        promoted = clone(postgres, old)
        install.secret(store["secretRef"]["name"], uri=promoted)
        eventually(lambda: queue.credentials.postgres.url == promoted, 60)
        install.wait_for_passes(5)
        enqueue(queue, promoted, 2, "2")  # The move waits until the former source is closed.
    assert "holds: 1." in event(queue, "MessagesLeftBehind")
    queue.wait("Moving", False, "Moved")
    assert (queue.ready().credentials.postgres.url, count(queue, new)) == (new, 3)
    assert is_closed(queue, old)


def test_a_move_that_is_done_hides_no_failover_and_forgets_no_former_source(start_install, postgres):
    install = start_install(resyncInterval="1s")  # A former source is tried at only 30 passes.
    old, new = make_database(postgres), make_database(postgres)
    with Proxy(postgres.port) as proxy:
        store = install.secret(uri=proxy.reroute(old))
        queue = install.queue(postgres=store).ready()
        promoted = clone(postgres, old)
        target = install.secret(uri=new + "_typo")
        queue.change(postgres=target, moveFrom=store)
        queue.wait("Moving", False, "DatabaseMissing")
        enqueue(queue, old)
        proxy.cut()
        install.secret(store["secretRef"]["name"], uri=promoted)
        event(queue, "OldCopyUnchecked")
        install.secret(target["secretRef"]["name"], uri=new)
        queue.wait("Moving", False, "Moved")
        queue.change(postgres=install.secret(uri=respelt(new)))
        eventually(lambda: queue.credentials.postgres.url == respelt(new), 60)
        queue.wait("Moving", False, "Moved")
        proxy.restore()
        assert "holds: 1." in event(queue, "MessagesLeftBehind")
    assert is_closed(queue, old)


def test_a_resource_that_is_deleted_during_a_move_drops_nothing_and_can_go_on(install, postgres):
    queue, old, store = own_queue(install, postgres, deletionPolicy="Delete")
    new = make_database(postgres)
    queue.change(postgres=install.secret(uri=new + "_typo"), moveFrom=store)
    queue.wait("Moving", False, "DatabaseMissing")
    queue.delete()
    assert schemas(queue, old) == ["dq"]
    assert queue.name.schema in event(queue, "DataNotDropped")
    queue = install.queue(queue.name.name, postgres=install.secret(uri=new), moveFrom=store)
    assert count(queue.ready(), new) == 1


@pytest.mark.parametrize("has_identity", [False, True])
def test_a_move_with_a_wrong_end_can_be_corrected(install, postgres, has_identity):
    queue, old, _ = own_queue(install, postgres)
    new = make_database(postgres)
    wrong = {"postgres": install.secret(uri=new), "moveFrom": install.secret(uri=make_database(postgres))}
    if has_identity:
        queue.change(**wrong)
    else:
        queue.delete()
        queue = install.queue(queue.name.name, **wrong)
    queue.wait("Moving", False, "DatabaseChanged")
    queue.change(postgres=install.secret(uri=new + "_typo"), moveFrom=install.secret(uri=respelt(old)))
    queue.wait("Moving", False, "DatabaseMissing")
    queue.change(postgres=install.secret(uri=new))
    queue.wait("Moving", False, "Moved")
    assert count(queue.ready(), new) == 1


def test_a_move_stops_while_pods_could_not_be_switched(start_install, api, postgres):
    new = make_database(postgres)

    @contextmanager
    def stops_the_move(reason=None):
        sessions = "SELECT 1 FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()"
        queue.wait("Moving", True, "Waiting")
        yield
        eventually(lambda: not sql(new, sessions))
        if reason:
            queue.wait("Moving", False, reason)

    with Proxy(api.port) as proxy:
        install = start_install(api_port=proxy.port)  # It has no Redis.
        queue, old, store = own_queue(install, postgres)
        target = install.secret("target", uri=new)
        with open_transaction(queue, old):
            queue.change(postgres=target, moveFrom=store)
            with stops_the_move("SecretMissing"):
                api.delete(SECRET, install.namespace, "target")
            install.secret("target", uri=new)
            with stops_the_move("InvalidSpec"):
                queue.change(mode="Hybrid")
            queue.change(mode=None)
            with stops_the_move():
                proxy.cut()
        enqueue(queue, old)
        proxy.restore()
        queue.wait("Moving", False, "Moved")
        assert count(queue.ready(), new) == 3


def test_a_second_writable_copy_is_closed_and_what_only_it_holds_is_reported(install, postgres):
    old = make_database(postgres)
    store = install.secret(uri=old)
    queue = install.queue(postgres=store).ready()
    enqueue(queue, old, 2)
    new = clone(postgres, old)
    enqueue(queue, old, 3)
    with Proxy(postgres.port) as proxy:
        install.secret(store["secretRef"]["name"], uri=proxy.reroute(old))  # This is the same database.
        eventually(lambda: queue.credentials.postgres.url == proxy.reroute(old), 60)
        install.wait_for_passes()
        enqueue(queue, old)
        proxy.cut()
        install.secret(store["secretRef"]["name"], uri=new)
        event(queue, "OldCopyUnchecked")
        assert queue.ready().credentials.postgres.url == new
        sql(old, f"ALTER TABLE {queue.name.schema}.messages RENAME body TO hidden")  # Counting fails at first.
        proxy.restore()
        event(queue, "OldCopyClosed")
        install.wait_for_passes(1)
        sql(old, f"ALTER TABLE {closed_schema(queue.name)}.messages RENAME hidden TO body")
        report = event(queue, "MessagesLeftBehind")
    ids = [str(id) for (id,) in sql(old, f"SELECT id FROM {closed_schema(queue.name)}.messages ORDER BY id")]
    assert "holds: 4." in report and closed_schema(queue.name) in report
    assert report.endswith(f"ids: {', '.join(ids[2:])}")
    assert is_closed(queue, old)


def test_only_the_identity_that_the_annotation_names_is_adopted(install, postgres, make_queue):
    queue, url = install.queue().ready(), make_database(postgres)
    old = queue.credentials.postgres.url
    make_queue(name=str(queue.name), postgres=url)
    ((identity,),) = sql(url, f"SELECT identity::text FROM {queue.name.schema}.meta")
    queue.annotate(ADOPT, "another")
    queue.change(postgres=install.secret(uri=url))
    assert ADOPT in queue.fails("DatabaseChanged")
    queue.annotate(ADOPT, identity)
    assert (queue.ready().status["identity"], queue.credentials.postgres.url) == (identity, url)
    enqueue(queue, old)  # That is another queue, so it is left open.


def test_drop_old_follows_a_copy_to_the_bundled_server_or_says_that_it_is_left(start_install, postgres):
    bundled, new = chart_databases(postgres)
    install = start_install(bundled)
    early, late = install.queue().ready(), install.queue().ready()
    store = install.secret(uri=make_database(postgres))
    for queue in early, late:
        queue.change(postgres=store, moveFrom={"chart": True})
        queue.wait("Moving", False, "Moved")
    leave_bundled(install, new)
    early.change(moveFrom={"dropOld": True})
    eventually(lambda: early.status["move"]["stage"] == "Dropped", 60)
    assert schemas(early, bundled) == []

    install.process.kill()
    del install.settings["moveFrom"]
    install.start()
    late.change(moveFrom={"dropOld": True})
    assert "not dropped" in late.wait("Moving", False, "OldCopyNotFound")
    assert (late.ready().status["move"]["stage"], schemas(late, bundled)) == ("Done", ["dc", "dq"])


@pytest.mark.parametrize("own", [False, True], ids=["the chart's", "its own"])
def test_a_restarted_operator_still_closes_the_copy_that_pods_have_left(start_install, start_postgres, own):
    server = start_postgres()
    old = make_database(server, "SUPERUSER")
    with Proxy(server.port) as proxy:
        install = start_install(None if own else proxy.reroute(old), resyncInterval="1s")
        queue = install.queue(**{"postgres": install.secret("postgres", uri=proxy.reroute(old))} if own else {}).ready()
        promoted = clone(server, old)
        sql(server.url, f"ALTER ROLE {psycopg.conninfo.conninfo_to_dict(promoted)['user']} SUPERUSER")
        enqueue(queue, old, 2)
        proxy.cut()
        install.secret("postgres", namespace=None if own else install.home, uri=promoted)
        event(queue, "OldCopyUnchecked")
        install.process.kill()
        (recorded,) = queue.status["oldCopies"]
        assert f":{proxy.port}/" in recorded["address"]
        password = psycopg.conninfo.conninfo_to_dict(old)["password"].encode()
        assert password not in str(queue.get()).encode() + base64.b64decode(recorded["sealed"])
        forged = [{"address": "a", "sealed": text} for text in ("", "é", recorded["sealed"][4:])]
        status = {"status": {"oldCopies": [*forged, recorded]}}
        install.api.patch(QUEUE, install.namespace, queue.name.name, status, "/status")

        proxy.restore()
        install.start()
        assert ": 2." in event(queue, "MessagesLeftBehind")
        eventually(lambda: "oldCopies" not in queue.status)
    assert is_closed(queue, old)
    enqueue(queue.ready(), promoted)
