"""A cancelled task or a timeout cancels the operation, and loses no message."""

from __future__ import annotations

import asyncio
import random
import signal
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import ferry
from support import MIB, Peers, echo, loopback, pattern

Receive = Callable[[ferry.Endpoint], ferry.Operation[Any]]

RECEIVES: dict[str, Receive] = {
    "recv": lambda peer: peer.recv(1),
    "recv_into": lambda peer: peer.recv_into(1, bytearray(16)),
    "recv_into, too small": lambda peer: peer.recv_into(1, bytearray(1)),
    "recv_frames": lambda peer: peer.recv_frames(1),
    "probe": lambda peer: peer.probe(1),
}


@pytest.mark.parametrize("receive", RECEIVES.values(), ids=RECEIVES.keys())
@pytest.mark.parametrize("has_started", [False, True])
async def test_a_task_that_is_cancelled_after_its_message_came_gives_it_back(
    receive: Receive, has_started: bool
) -> None:
    ours, theirs = await loopback()
    task = asyncio.create_task(receive(theirs))
    if has_started:
        await asyncio.sleep(0)
    ours.send(1, b"first").wait()
    ours.send(1, b"second").wait()
    ours.flush().wait()  # The receive ends meanwhile, and its task cannot run.
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [(await theirs.recv()).data for _ in range(2)] == [b"first", b"second"]


async def test_the_array_of_a_cancelled_receive_can_be_reused() -> None:
    ours, theirs = await loopback()
    data, target = pattern(MIB), bytearray(MIB)
    task = asyncio.create_task(theirs.recv_into(1, target))
    await asyncio.sleep(0)
    ours.send(1, data).wait()
    ours.flush().wait()
    task.cancel()
    await asyncio.wait([task])
    target[:] = bytes(MIB)
    target.clear()
    assert (await theirs.recv()).data == data.data


async def test_a_timed_out_send_is_not_delivered(link: str, peers: Peers) -> None:
    peer = await peers.connect(echo)
    peers.last.signal(signal.SIGSTOP)
    data = bytearray(4 * MIB)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await peer.send(1, data)
    data.clear()
    peers.last.signal(signal.SIGCONT)
    await peer.send(1, b"instead")
    assert (await peer.recv()).data == b"instead"


async def test_cancelling_a_close_does_not_lose_what_was_sent() -> None:
    ours, theirs = await loopback()
    ours.send(1, pattern(4 * MIB))
    closing = asyncio.create_task(ours.close())
    closing.cancel()
    assert [len(message.data) async for message in theirs.messages()] == [4 * MIB]


async def test_a_cancelled_accept_loses_no_connection() -> None:
    async with ferry.listen("127.0.0.1:0") as listener:
        accepting = asyncio.create_task(listener.accept())
        await asyncio.sleep(0)
        ours = ferry.connect(listener.address).wait()
        ours.send(1, b"kept").wait()
        accepting.cancel()
        await asyncio.wait([accepting])
        assert (await (await listener.accept()).recv()).data == b"kept"


COUNT = 1500


async def send_numbered(peer: ferry.Endpoint) -> None:
    chance = random.Random(1)
    for number in range(COUNT):
        size = chance.choice([8, 8, 8, 20_000, 300_000, 2 * MIB])
        await peer.send(1, np.full(size // 8, number, np.int64))
        if chance.random() < 0.3:
            await asyncio.sleep(0.001)
    await peer.recv("done")


async def test_racing_timeouts_lose_and_reorder_nothing(link: str, peers: Peers) -> None:
    peer = await peers.connect(send_numbered)
    chance = random.Random(2)
    target = np.empty(2 * MIB // 8, np.int64)
    numbers, timeouts = [], 0
    while len(numbers) < COUNT:
        try:
            async with asyncio.timeout(chance.choice([0, 0, 1e-4, 1e-3])):
                if chance.random() < 0.5:
                    data = (await peer.recv(1)).data
                else:
                    data = target.data.cast("B")[: (await peer.recv_into(1, target)).size]
            assert data[:8] == data[-8:]
            numbers.append(struct.unpack_from("q", data)[0])
        except TimeoutError:
            timeouts += 1
            target[:] = -1
    await peer.send("done", b"")
    assert numbers == list(range(COUNT))
    assert timeouts > 0


async def test_an_operation_is_awaited_only_once() -> None:
    ours, _theirs = await loopback()
    sending = ours.send(1, b"")
    await sending
    with pytest.raises(RuntimeError, match="only once"):
        await sending
    with pytest.raises(RuntimeError, match="only once"):
        sending.wait()
