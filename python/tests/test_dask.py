"""Dask's `distributed` over `ferry://`. Nothing here imports the backend: its entry point does."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from distributed.comm import Comm, CommClosedError, connect, listen
from distributed.protocol import to_serialize

from support import DEADLINE, MIB, output_of, pattern

Results = tuple[pd.DataFrame, np.ndarray]


async def comm_pair() -> tuple[Comm, Comm]:
    accepted: asyncio.Queue[Comm] = asyncio.Queue()
    async with listen("ferry://127.0.0.1", accepted.put) as listener:
        return await connect(listener.contact_address), await accepted.get()


async def test_arrays_pass_through_a_comm_and_are_freed_apart(link: str) -> None:
    ours, theirs = await comm_pair()
    assert ours.extra_info == {"transport": link}
    assert ours.same_host
    arrays = [pattern(size, size) for size in (0, 100, 70 * MIB, *[70_000] * 600)]
    message = {"op": "data", "arrays": [to_serialize(each) for each in arrays]}
    written, read = await asyncio.gather(ours.write(message), theirs.read())
    assert written > sum(each.nbytes for each in arrays)
    for sent, received in zip(arrays, read["arrays"], strict=True):
        assert np.array_equal(sent, received)
        assert received.flags.writeable
    base = read["arrays"][-1]
    while isinstance(base, np.ndarray):
        base = base.base
    assert memoryview(base).nbytes == 70_000


async def test_a_comm_delivers_its_last_message_and_then_is_closed(link: str) -> None:
    for ending in ("close", "abort"):
        ours, theirs = await comm_pair()
        await ours.write("last")
        await ours.close() if ending == "close" else ours.abort()
        assert ours.closed()
        assert await theirs.read() == "last"
        for use in (theirs.read(), theirs.write(1), ours.read(), ours.write(1)):
            with pytest.raises(CommClosedError):
                await use
        assert theirs.closed()


async def test_the_unread_messages_of_aborted_comms_are_freed(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("FERRY_WORKER_RECEIVE_BUDGET", "1 MiB")
    aborted = []
    for _ in range(100):
        ours, theirs = await comm_pair()
        await ours.write(bytes(60_000))
        await ours.close()
        theirs.abort()
        aborted.append(theirs)
    assert all(each.closed() for each in aborted)


async def test_refusals_are_the_errors_that_dask_expects() -> None:
    async with listen("ferry://127.0.0.1", print) as listener:
        with pytest.raises(OSError, match="in use"):
            await listen(listener.contact_address, print)
        with pytest.raises(RuntimeError, match="FERRY_ENCRYPT"):
            await connect(listener.contact_address, require_encryption=True)
    with pytest.raises(OSError, match="Timed out"):
        await connect(listener.contact_address, timeout=0.1)


def die_once(part: Any, marker: Path, is_last: bool) -> Any:
    """Kills its worker, when the other parts are under way."""
    if is_last and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return part


def compute(client: Client, folder: Path | None) -> Results:
    numbers = np.arange(300_000)
    table = pd.DataFrame(
        {"key": numbers * 7919 % 1000, "value": numbers, "text": numbers.astype(str)}
    )
    frame = dd.from_pandas(table, npartitions=8).shuffle("key")
    grid = da.random.default_rng(1).random((2000, 2000), chunks=(250, 2000))
    transposed = grid.T.rechunk((250, 2000)) + grid
    if folder is not None:
        frame = frame.map_partitions(
            lambda part: die_once(part, folder / "frame", 999 in part["key"].to_numpy()),
            meta=table[:0],
        )
        transposed = transposed.map_blocks(
            lambda part, block_id: die_once(part, folder / "array", block_id[0] == 7),
            meta=grid._meta,
        )
    return client.compute(frame).result().sort_values("value"), client.compute(transposed).result()


def cluster_over(protocol: str) -> LocalCluster:
    return LocalCluster(
        protocol=protocol,
        n_workers=2,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def over_tcp() -> Results:
    with cluster_over("tcp://") as cluster, Client(cluster) as client:
        return compute(client, None)


def test_a_shuffle_and_a_transpose_equal_those_over_tcp(over_tcp: Results, tmp_path: Path) -> None:
    with cluster_over("ferry://") as cluster, Client(cluster) as client:
        before = set(client.nthreads())
        assert all(address.startswith("ferry://") for address in before)
        for folder in (None, tmp_path):
            frame, array = compute(client, folder)
            pd.testing.assert_frame_equal(frame, over_tcp[0])
            assert np.array_equal(array, over_tcp[1])
        assert sorted(each.name for each in tmp_path.iterdir()) == ["array", "frame"]
        assert set(client.nthreads()) != before


@pytest.fixture
def programs() -> Iterator[list[subprocess.Popen[bytes]]]:
    started: list[subprocess.Popen[bytes]] = []
    yield started
    for program in started:
        program.kill()
        program.wait()


def test_the_commands_of_dask(programs: list[subprocess.Popen[bytes]], tmp_path: Path) -> None:
    path = str(tmp_path / "scheduler.json")
    common = ["--protocol", "ferry", "--scheduler-file", path, "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    for command in (["scheduler", "--port", "0"], ["worker", "--no-nanny"]):
        programs.append(subprocess.Popen([sys.executable, "-m", "dask", *command, *common]))
    with Client(scheduler_file=path) as client:
        client.wait_for_workers(1, timeout=DEADLINE)
        assert client.scheduler.address.startswith("ferry://127.0.0.1:")
        assert client.submit(np.ones, MIB).result().sum() == MIB
        client.shutdown()
    assert [program.wait(DEADLINE) for program in programs] == [0, 0]


def test_a_cluster_that_is_left_open_ends_quietly() -> None:
    program = """
        from distributed import Client, LocalCluster
        cluster = LocalCluster(protocol="ferry://", n_workers=1, dashboard_address="127.0.0.1:0")
        client = Client(cluster)
        print(client.submit(abs, -3).result())
        """
    assert output_of(program) == "3\n"
