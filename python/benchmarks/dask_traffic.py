"""Dask's traffic, over the protocol that is named.

Dask is imported in the measuring processes only, so that those of other cases stay small.
"""

from __future__ import annotations

import asyncio
import logging
import time
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from processes import measure

ARRAY_BYTES = 64 << 20
ARRAY_REPETITIONS = 20


async def array_receiver(protocol: str, sender: Connection) -> None:
    from distributed.comm import listen

    done = asyncio.Event()

    async def take_arrays(comm: Any) -> None:
        while message := await comm.read():
            last = message["array"][-1]
            del message
            await comm.write(float(last))
        await comm.close()
        done.set()

    async with listen(f"{protocol}://127.0.0.1:0", take_arrays) as listener:
        sender.send(listener.contact_address)
        await done.wait()


async def array_sender(receiver: Connection) -> float:
    import numpy as np
    from distributed.comm import connect
    from distributed.protocol import to_serialize

    array = np.random.default_rng(1).random(ARRAY_BYTES // 8)
    comm = await connect(receiver.recv())
    for repetitions in (3, ARRAY_REPETITIONS):
        start = time.perf_counter()
        for _ in range(repetitions):
            await comm.write({"array": to_serialize(array)})
            assert await comm.read() == array[-1]
        elapsed = time.perf_counter() - start
    await comm.write(None)
    await comm.close()
    return elapsed / ARRAY_REPETITIONS


def shuffle_in_cluster(protocol: str, _: Connection) -> float:
    """Turns 16 blocks of rows into 16 of columns, and computes almost nothing."""
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    cluster = LocalCluster(
        protocol=protocol,
        n_workers=2,
        threads_per_worker=1,
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster):
        rows = da.random.default_rng(1).random((8192, 16384), chunks=(512, -1)).persist()
        wait(rows)
        times = []
        for _repetition in range(3):
            start = time.perf_counter()
            rows.rechunk((-1, 1024), method="tasks", threshold=16)[::512, ::512].sum().compute()
            times.append(time.perf_counter() - start)
    return sum(times[1:]) / 2


def send_array(protocol: str, link: str) -> float:
    return measure(array_sender, partial(array_receiver, protocol), link)


def shuffle(protocol: str, link: str) -> float:
    return measure(partial(shuffle_in_cluster, protocol), None, link)
