"""Many queues share a few connections, and none is kept."""

import asyncio

import pytest

from delayq.credentials import Endpoint
from delayq.errors import UnavailableError
from delayq.postgres.address import connect, explain, parse_address
from delayq_operator.connections import PER_SERVER, Connections
from tests.operator.install import sql
from tests.support.proxy import Proxy
from tests.support.servers import fresh_namespace
from tests.support.waiting import eventually_async


def pool(application="delayq", deadline=30):
    async def close(connection):
        connection.terminate()

    return Connections(lambda address: connect(address, application=application), close, explain, deadline)


async def test_a_burst_shares_a_few_connections_which_then_close(postgres):
    application, address = fresh_namespace(), parse_address(Endpoint(postgres.url))
    connections = pool(application)
    work = (connections.run("server", address, lambda c: c.fetchval("SELECT pg_backend_pid()")) for _ in range(200))
    assert len(set(await asyncio.gather(*work))) <= PER_SERVER

    async def none_left():
        return not sql(postgres.url, "SELECT 1 FROM pg_stat_activity WHERE application_name = %s", [application])

    await eventually_async(none_left)


async def test_a_connection_that_goes_silent_is_given_up_and_replaced(postgres):
    with Proxy(postgres.port) as proxy:
        connections, address = pool(deadline=1), parse_address(Endpoint(proxy.reroute(postgres.url)))

        async def work(connection):
            proxy.abandon()
            await connection.fetchval("SELECT 1")

        with pytest.raises(UnavailableError, match="no answer in time"):
            await connections.run("server", address, work)
        assert await connections.run("server", address, lambda connection: connection.fetchval("SELECT 1")) == 1
        await connections.close()
