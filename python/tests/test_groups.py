"""Groups and collectives. Every rank runs the same function, and checks its own results."""

from __future__ import annotations

import contextlib
import os
import signal
import socket

import numpy as np
import pytest

import ferry
from support import Peers, join_ranks

SIZE = 3


async def reduce_and_share(group: ferry.Group) -> None:
    rank = group.rank
    gradients = np.full((SIZE * 100, 1000), rank + 1, np.float32)
    assert await group.all_reduce(gradients) is gradients
    assert (gradients == 6).all()
    assert await group.all_reduce_value(rank + 1, "product") == 6
    assert await group.all_reduce_value(rank / 2, "MAX") == 1.0
    least = await group.reduce(1, np.array([rank + 5]), "min")
    assert rank != 1 or least[0] == 5
    part = await group.reduce_scatter(np.arange(2 * SIZE))
    assert np.asarray(part).tolist() == [6 * rank, 6 * rank + 3]

    assert await group.broadcast(0, b"root" if rank == 0 else bytearray(4)) == b"root"
    shaped = await group.broadcast(2, np.eye(2) if rank == 2 else None)
    assert np.array_equal(shaped, np.eye(2))
    assert np.asarray(await group.all_gather(np.array([rank]))).tolist() == [0, 1, 2]
    whole = await group.gather(1, bytes([rank]))
    assert bytes(whole) == b"\0\1\2" if rank == 1 else whole is None
    share = await group.scatter(0, np.arange(SIZE) * 10 if rank == 0 else None)
    assert np.asarray(share).tolist() == [10 * rank]

    parts = [bytes([rank]) * (other + 1) for other in range(SIZE)]
    received = await group.all_to_all(parts)
    assert [bytes(each) for each in received] == [
        bytes([each]) * (rank + 1) for each in range(SIZE)
    ]
    np.asarray(received[rank])[:] = 255
    assert parts[rank] == bytes([rank]) * (rank + 1)


async def talk_and_split(group: ferry.Group) -> None:
    following, preceding = (group.rank + 1) % SIZE, (group.rank - 1) % SIZE
    await group.send(following, "rank", bytes([group.rank]))
    await group.send_tensor(following, "eye", np.eye(group.rank + 1))
    assert (await group.recv(preceding, "rank")).data == bytes([preceding])
    assert (await group.recv_tensor(preceding, "eye")).shape == (preceding + 1,) * 2
    ferry.serve("rank", lambda _: bytes([group.rank]))
    await group.barrier()
    assert await (await group.endpoint(following)).call("rank") == bytes([following])

    with pytest.raises(ferry.InvalidArgumentError, match="rank"):
        await group.all_reduce(np.zeros(group.rank + 1))
    async with group.split(group.rank % 2) as half:
        assert await half.all_reduce_value(1) == half.size == 2 - group.rank % 2
    await group.barrier()


async def use_everything(group: ferry.Group) -> None:
    await reduce_and_share(group)
    await talk_and_split(group)


async def test_collectives_and_messages(link: str, peers: Peers) -> None:
    async with await join_ranks(peers.start_ranks(use_everything, SIZE)) as group:
        await use_everything(group)
    with pytest.raises(ferry.ClosedError, match="group"):
        group.barrier()


async def outlive_the_last_rank(group: ferry.Group) -> None:
    await group.send(SIZE - 1, "ready", b"")
    if group.rank == SIZE - 1:
        for rank in range(SIZE):
            await group.recv(rank, "ready")
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(ferry.Error, match="rank"):
        await group.all_reduce(np.ones(100_000))
    async with group.shrink() as survivors:
        assert await survivors.all_reduce_value(1) == SIZE - 1
        await survivors.barrier()
    with contextlib.suppress(ferry.PeerLostError):  # The last rank may not have confirmed all.
        await group.close()


async def test_the_survivors_of_a_killed_rank_go_on(peers: Peers) -> None:
    async with await join_ranks(peers.start_ranks(outlive_the_last_rank, SIZE)) as group:
        await outlive_the_last_rank(group)
    peers.last.kill()


def join_by_launcher(rank: int, port: int) -> None:
    os.environ.update(
        RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    with ferry.Group.join() as group:
        assert (group.rank, group.size) == (rank, 2)
        assert group.all_reduce(np.ones(3)).wait().tolist() == [2, 2, 2]
        group.barrier().wait()


def test_blocking_ranks_join_through_the_variables_of_a_launcher(peers: Peers) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for process in [peers.start(join_by_launcher, rank, port) for rank in range(2)]:
        process.join()
