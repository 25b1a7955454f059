"""Remote memory."""

from __future__ import annotations

import numpy as np
import pytest

import ferry
from support import MIB, Peers, loopback, pattern

COUNTER = 2 * MIB


async def access(owner: ferry.Endpoint) -> None:
    remote = await owner.open_region((await owner.recv("key")).data)
    assert remote.size == COUNTER + 16
    assert await remote.get(0, 5) == b"hello"
    await remote.put(0, pattern(MIB), signal=COUNTER)
    await remote.get_into(0, target := np.empty(MIB, np.uint8))
    assert np.array_equal(target, pattern(MIB))

    word = COUNTER + 8
    assert await remote.atomic(word, "add", 10) == 0
    assert await remote.atomic(word, " ADD", -3) == 10
    assert await remote.compare_swap(word, 7, 99) == 7

    async with ferry.expose(pages := bytearray(b"aabb----")) as local:
        await remote.put_batch(local, [(0, MIB + 2, 2), (2, MIB, 2)])
        await remote.get_batch(local, [(4, MIB, 4)], signal=COUNTER)
    pages += b"!"
    assert pages == b"aabbbbaa!"

    await owner.recv("revoked")
    with pytest.raises(ferry.UnauthorizedError):
        await remote.get(0, 1)


@pytest.mark.parametrize("exposed", [False, True])
async def test_a_peer_reads_and_writes_a_region(link: str, exposed: bool, peers: Peers) -> None:
    peer = await peers.connect(access)
    size = COUNTER + 16
    async with (
        ferry.expose(np.zeros(size, np.uint8)) if exposed else ferry.allocate_region(size) as region
    ):
        memory = np.frombuffer(region.view(), np.uint8)
        region.view()[:5] = b"hello"
        await peer.send("key", await region.grant("rw"))
        assert await region.wait_until(COUNTER, 2) == 2
    await peer.send("revoked", b"")
    await peer.wait_closed()
    assert np.array_equal(memory[:MIB], pattern(MIB))
    assert memory[COUNTER + 8] == 99


async def test_keys_confine_and_can_be_revoked() -> None:
    ours, _theirs = await loopback()
    region = ferry.allocate_region(64)
    key = await region.grant("r", 8, 16)
    remote = await ours.open_region(key)
    with pytest.raises(ferry.UnauthorizedError):
        await remote.put(0, b"x")
    with pytest.raises(ValueError, match="16"):
        await remote.get(10, 10)
    with pytest.raises(ValueError, match="an offset"):
        remote.get(-1, 1)
    with pytest.raises(ValueError, match="r, w, rw"):
        region.grant("all")
    with pytest.raises(ferry.InvalidArgumentError):
        ours.open_region(key[:-1])
    await region.revoke(key)
    with pytest.raises(ferry.UnauthorizedError):
        await remote.get(0, 1)
    _view = region.view()
    region.revoke(await region.grant("w"))
    await ours.flush()
    await region.close()
    with pytest.raises(ferry.ClosedError):
        region.view()
