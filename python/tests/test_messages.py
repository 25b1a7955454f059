"""Tagged messages, frames, tensors and pickles."""

from __future__ import annotations

import asyncio
import pickle

import numpy as np
import pytest

import ferry
from support import MIB, Peers, echo, loopback, pattern


async def test_messages_of_every_size_come_back(link: str, peers: Peers) -> None:
    peer = await peers.connect(echo)
    for size in (0, 1, 8192, 8193, 65536, 65537, 9 * MIB):
        data = pattern(size, size)
        await peer.send(size, data)
        tag, received = await peer.recv()
        assert tag == size
        assert np.array_equal(np.frombuffer(received, np.uint8), data)
        assert not received.readonly


async def test_tags_patterns_and_channels() -> None:
    ours, theirs = await loopback()
    tags = ["name", 0x15, 2**64 - 1, ferry.Tag("name", channel="other"), np.int32(7)]
    for number, tag in enumerate(tags):
        await ours.send(tag, bytes([number]))
    elsewhere = await theirs.recv(ferry.Pattern(channel="other"))
    assert elsewhere == (ferry.Tag("name", "other"), b"\3")
    assert elsewhere.tag == "name"
    assert elsewhere.tag != ferry.Tag("name")
    assert await theirs.recv(ferry.Pattern(0x10, mask=~0xF % 2**64)) == (0x15, b"\1")
    assert await theirs.recv(7) == (7, b"\4")
    assert await theirs.recv() == ("name", b"\0")
    assert await theirs.recv() == (2**64 - 1, b"\2")


async def test_recv_into_fills_the_array(link: str, peers: Peers) -> None:
    peer = await peers.connect(echo)
    data, target = pattern(3 * MIB), np.zeros(4 * MIB, np.uint8)
    await peer.send(1, data)
    assert await peer.recv_into(1, target) == (1, data.size)
    assert np.array_equal(target[: data.size], data)
    await peer.send(1, b"too long")
    with pytest.raises(ferry.TruncatedError, match="8"):
        await peer.recv_into(1, bytearray(3))


async def test_a_probe_reserves_a_message_until_it_is_released() -> None:
    ours, theirs = await loopback()
    await ours.send(1, b"first")
    await ours.send(1, b"second")
    first = await theirs.probe()
    assert (first.tag, first.size) == (1, 5)
    second = await theirs.probe(1)
    first.release()
    target = bytearray(second.size)
    await second.recv_into(target)
    assert target == b"second"
    assert (await (await theirs.probe()).recv()).data == b"first"
    with pytest.raises(ferry.ClosedError, match="probe"):
        second.recv()


async def test_send_sync_waits_for_a_receive() -> None:
    ours, theirs = await loopback()
    sending = asyncio.create_task(ours.send_sync(1, b"x"))
    await ours.send(2, b"")
    await theirs.recv(2)
    assert not sending.done()
    await theirs.recv(1)
    await sending


async def echo_structures(peer: ferry.Endpoint) -> None:
    await peer.send_frames(1, await peer.recv_frames(1))
    await peer.send_pickled(2, await peer.recv_pickled(2))


async def test_frames_and_pickles(link: str, peers: Peers) -> None:
    peer = await peers.connect(echo_structures)
    frames = [b"head", b"", pattern(2 * MIB), np.arange(5.0)]
    await peer.send_frames(1, iter(frames))
    assert [bytes(each) for each in await peer.recv_frames(1)] == [bytes(each) for each in frames]
    columns = np.asfortranarray(np.arange(6000.0).reshape(2, 3000))
    await peer.send_pickled(2, {"array": columns, "text": "é", "many": list(np.ones((70_000, 1)))})
    value = await peer.recv_pickled(2)
    assert np.array_equal(value["array"], columns)
    assert value["array"].flags.writeable
    assert (value["text"], len(value["many"])) == ("é", 70_000)


class Explosive:
    def __reduce__(self) -> tuple[object, ...]:
        return (pytest.fail, ("it was unpickled",))


async def test_nothing_is_unpickled_unless_asked() -> None:
    ours, theirs = await loopback()
    await ours.send_pickled(1, Explosive())
    with pytest.raises(ferry.WrongTypeError):
        await theirs.recv(1)
    assert await theirs.recv_frames(1) == [pickle.dumps(Explosive(), protocol=5)]


async def test_unawaited_sends_are_bounded_and_arrive_in_order() -> None:
    ferry.configure(send_queue_length=64)
    ours, theirs = await loopback()
    sends = [ours.send(1, pattern(100_000, number)) for number in range(200)]
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    assert outcomes[:64] == [None] * 64
    assert isinstance(outcomes[-1], ferry.QueueFullError)
    await ours.writable()
    for number in range(outcomes.count(None)):
        assert (await theirs.recv()).data == pattern(100_000, number).data


async def flood(peer: ferry.Endpoint) -> None:
    stop = asyncio.create_task(peer.recv("stop"))
    while not stop.done():
        await peer.send(1, b"12345678")


async def test_a_task_that_never_has_to_wait_lets_others_run(peers: Peers) -> None:
    peer = await peers.connect(flood)

    async def drain() -> None:
        while True:
            await peer.recv(1)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(drain(), 0.1)
    await peer.send("stop", b"")
    async for _ in peer.messages():
        pass
