"""An all-reduce of 64 MiB of PyTorch's float32 between two ranks, which block on it."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import ferry
from processes import measure

REPETITIONS = 20


def time_sums(all_reduce: Callable[[Any], object]) -> float:
    import torch

    torch.set_num_threads(1)
    tensor = torch.ones(16 << 20)
    for repetitions in (3, REPETITIONS):
        start = time.perf_counter()
        for _ in range(repetitions):
            all_reduce(tensor)
        elapsed = time.perf_counter() - start
    assert bool((tensor == 2 ** (3 + REPETITIONS)).all())
    return elapsed / REPETITIONS


def ferry_rank(rank: int, other: Connection) -> float:
    own = ferry.worker_address().wait()
    other.send(own)
    addresses = [other.recv()]
    addresses.insert(rank, own)
    with ferry.Group.from_addresses(rank, addresses) as group:
        return time_sums(lambda tensor: group.all_reduce(tensor).wait())


def gloo_rank(rank: int, folder: str, _: Connection) -> float:
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    try:
        return time_sums(dist.all_reduce)
    finally:
        dist.destroy_process_group()


def with_ferry(link: str) -> float:
    return measure(partial(ferry_rank, 0), partial(ferry_rank, 1), link)


def with_gloo() -> float:
    with tempfile.TemporaryDirectory() as folder:
        return measure(partial(gloo_rank, 0, folder), partial(gloo_rank, 1, folder))
