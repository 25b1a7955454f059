"""A cluster's members, names and topics."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator

import pytest

import ferry
from support import Peers


@pytest.fixture
async def directory() -> AsyncIterator[str]:
    async with ferry.host_directory("127.0.0.1:0") as listener:
        yield listener.address


async def run_store(directory: str, name: str) -> None:
    async def answer(request: ferry.Request) -> bytes:
        if request.data == b"fail":
            raise ValueError("asked to")
        if request.data.tobytes().isdigit():
            for number in range(int(request.data)):
                await topic.publish(b"%d" % number)
        return name.encode()

    async with ferry.Cluster.join(directory, name=name, labels={"role": "store"}) as cluster:
        topic = cluster.topic("numbers")
        await cluster.publish("store", answer)
        async for event in cluster.events():
            if event == ("left", ("test", {})):
                break


async def test_a_name_moves_to_a_new_member(directory: str, peers: Peers) -> None:
    async with ferry.Cluster.join(directory, name="test") as cluster:
        events, store = cluster.events(), cluster.follow("store")
        assert await events.next() == ("joined", cluster.member)
        with pytest.raises(ferry.NotFoundError):
            await cluster.lookup("store")

        first = peers.start(run_store, directory, "first")
        assert await store.request() == b"first"
        assert cluster.members() == [("first", {"role": "store"}), ("test", {})]
        with pytest.raises(ferry.HandlerError, match="asked to"):
            await store.request(b"fail")
        with pytest.raises(ferry.RefusedError):
            await cluster.publish("store", lambda _: None)
        found = await cluster.lookup("store")

        first.kill()
        assert [(await events.next()).kind for _ in range(2)] == ["joined", "lost"]
        with pytest.raises(ferry.PeerLostError):
            await found.request()
        peers.start(run_store, directory, "second")
        assert await store.request() == b"second"
    await asyncio.to_thread(peers.last.join)


async def test_topics_hold_or_drop(directory: str, peers: Peers) -> None:
    async with ferry.Cluster.join(directory, name="test") as cluster:
        topic = cluster.topic("numbers")
        dropping = await topic.subscribe(overflow="drop", max_events=10)
        async with topic.subscribe(max_events=4) as holding:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(holding.next(), 0.01)
            peers.start(run_store, directory, "store")
            publishing = cluster.follow("store").request(b"100")
            assert [await holding.next() for _ in range(100)] == [
                b"%d" % each for each in range(100)
            ]
            await publishing
        assert (dropping.dropped, dropping.interruptions) == (90, 0)
    assert len([event async for event in dropping]) == 10
    await asyncio.to_thread(peers.last.join)


async def test_a_member_shares_no_array_with_itself(directory: str) -> None:
    async with ferry.Cluster.join(directory) as cluster, cluster.topic("t").subscribe() as events:
        kept, data = [], bytearray(100_000)
        await cluster.publish("keep", lambda request: kept.append(request.data) or data)
        await cluster.topic("t").publish(data)
        kept.append(await cluster.follow("keep").request(data))
        data[0] = 1
        assert [each[0] for each in (*kept, await events.next())] == [0, 0, 0]
        await cluster.unpublish("keep")
        with pytest.raises(ferry.NotFoundError):
            await cluster.lookup("keep")


async def test_a_blocked_event_loop_does_not_cost_the_lease(directory: str) -> None:
    async with ferry.Cluster.join(directory, lease=1) as cluster:
        events = cluster.events()
        await events.next()
        time.sleep(2)  # noqa: ASYNC251
        with pytest.raises(ferry.TimedOutError):
            events.next().wait(0.1)
