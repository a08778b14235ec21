"""Connecting to Redis as people run it, and what is said when that cannot work."""

import asyncio
from contextlib import suppress

import pytest

from delayq.pod.credentials import Endpoint
from delayq.stores.redis.address import close_client, explain, make_client, parse_address
from tests.support.certificates import Authority
from tests.support.children import free_port
from tests.support.proxy import Proxy
from tests.support.topologies import Cluster, Sentinels, command, redis_tls_settings
from tests.support.waiting import eventually, eventually_async

OK = "ok"


async def failure(url, ca=None, *, key="k", timeout=5):
    """The explained error of a write, or None if it works."""
    client = make_client(parse_address(Endpoint(url, ca)), socket_timeout=timeout)
    try:
        await client.zadd(key, {"member": 1})
    except Exception as error:
        explained = explain(error)
        assert "secret" not in str(explained)
        return explained
    finally:
        await close_client(client)
    return None


async def outcome(*args, **options):
    """OK if a write works, else the reason."""
    error = await failure(*args, **options)
    return error.reason if error else OK


async def test_each_failure_has_its_reason(start_redis):
    server = start_redis({"user": "app on >app@secret ~mine:* +zadd"}, password="a-secret")
    host = f"127.0.0.1:{server.port}"
    assert await outcome(server.url + "/3\n") == OK
    assert "db3:keys=1" in command(server, "INFO", "keyspace")
    assert await outcome(f"redis://app:app%40secret@{host}", key="mine:k") == OK
    assert await outcome(f"redis://app:app%40secret@{host}") == "RedisPrivilegeMissing"
    assert await outcome(f"redis://:wrong-secret@{host}") == "RedisLoginRefused"
    assert await outcome(f"redis://{host}") == "RedisLoginRefused"
    assert await outcome(server.url + "/99") == "RedisDatabaseMissing"
    assert await outcome(f"redis+cluster://:a-secret@{host}") == "RedisWrongTopology"
    assert "with redis:// if this is no Cluster" in str(await failure(f"redis+cluster://app:app%40secret@{host}"))
    assert await outcome(f"redis://:a-secret@127.0.0.1:{free_port()}") == "RedisUnreachable"
    command(server, "CONFIG", "SET", "maxmemory", 1)
    assert await outcome(server.url) == "RedisFull"
    command(server, "CONFIG", "SET", "maxmemory", 0)
    command(server, "REPLICAOF", "127.0.0.1", free_port())
    assert await outcome(server.url) == "RedisReadOnly"
    server.freeze()
    assert await outcome(server.url, timeout=0.2) == "RedisUnreachable"


async def test_tls_checks_the_authority_and_the_name(start_redis, authority, tmp_path):
    port = free_port()
    start_redis(redis_tls_settings(authority, tmp_path, port), port=port, password="a-secret")
    by_name, by_address = (f"rediss://:a-secret@{host}:{port}" for host in ("localhost", "127.0.0.1"))
    assert await outcome(by_name, authority.pem) == OK
    assert await outcome(by_address + "?ssl_check_hostname=false", authority.pem) == OK
    assert await outcome(by_name + "?ssl_cert_reqs=none") == OK
    assert await outcome(by_address, authority.pem) == "RedisTlsFailed"
    assert await outcome(by_name, Authority("Another").pem) == "RedisTlsFailed"
    assert await outcome(by_name) == "RedisTlsFailed"
    assert "does not name the host" in str(await failure(by_address, authority.pem))
    assert "check the CA" in str(await failure(by_name, Authority("Another").pem))
    assert await outcome(by_name.replace("rediss", "redis")) == "RedisUnreachable"


async def test_a_command_whose_reply_is_late_is_not_sent_again(start_redis):
    server = start_redis()
    with Proxy(server.port) as proxy:
        client = make_client(parse_address(Endpoint(proxy.reroute(server.url))), socket_timeout=0.5)
        await client.ping()
        proxy.silence()
        with pytest.raises(Exception, match="Timeout"):
            await client.incr("count")
        proxy.restore()
        await close_client(client)
        eventually(lambda: not proxy.connections)
    assert command(server, "GET", "count") == "1"


async def assert_gets_past_a_silent_first_host(url):
    """The caller's deadline is shorter than the socket's timeout, so it is the caller that gives up."""
    client = make_client(parse_address(Endpoint(url)), socket_timeout=5)

    async def answers():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                return await client.zcard("absent") == 0

    await eventually_async(answers, 15)
    await close_client(client)


@pytest.mark.slow
async def test_sentinels(start_redis):
    sentinels = Sentinels(start_redis)
    assert await outcome(sentinels.url) == OK
    assert await outcome(sentinels.url.replace("watch-secret", "wrong-secret")) == "RedisLoginRefused"
    assert await outcome(sentinels.url.replace("/main", "/other")) == "RedisUnreachable"
    sentinels.watchers[0].freeze()
    await assert_gets_past_a_silent_first_host(sentinels.url)


@pytest.mark.slow
async def test_a_cluster(start_redis):
    cluster = Cluster(start_redis)
    assert await outcome(cluster.url) == OK
    assert await outcome(cluster.url.replace("cluster-secret", "wrong-secret")) == "RedisLoginRefused"
    for node in cluster.nodes:
        command(node, "ACL", "SETUSER", "app", "on", ">app-secret", "~*", "+zadd")
    assert await outcome(cluster.url.replace(":cluster-secret", "app:app-secret")) == "RedisPrivilegeMissing"
    bystander = next(node for node in cluster.nodes if node is not cluster.owner_of("k"))
    assert await outcome(bystander.url) == "RedisWrongTopology"
    with Proxy(bystander.port) as silent:
        silent.silence()
        await assert_gets_past_a_silent_first_host(cluster.url.replace("@", f"@127.0.0.1:{silent.port},"))
