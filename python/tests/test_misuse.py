"""No call from Python aborts the process, whatever its arguments and the state of its object."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import inspect
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import ferry
from support import Peers, loopback


class Treacherous:
    """An argument whose conversion closes every object."""

    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects

    def _close_all(self) -> None:
        for each in self._objects:
            with contextlib.suppress(Exception):
                each.release() if isinstance(each, ferry.Probe) else each.close()

    def __index__(self) -> int:
        self._close_all()
        return 0

    def __dlpack__(self, **_: object) -> Any:
        self._close_all()
        return np.zeros(2).__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


async def one_of_each() -> list[Any]:
    ours, theirs = await loopback()
    ferry.serve("x", lambda request: request.data)
    await ours.send(1, b"probed")
    await ours.send_tensor(2, np.eye(2))
    region = ferry.allocate_region(64)
    directory = await ferry.host_directory("127.0.0.1:0")
    cluster = await ferry.Cluster.join(directory.address)
    return [
        *(ours, theirs, await theirs.probe(1), await theirs.recv_tensor(2), ours.recv(3)),
        *(ours.call_stream("x"), ours.open_call("x"), await ferry.listen("127.0.0.1:0")),
        *(region, await ours.open_region(await region.grant("rw"))),
        await ferry.Group.from_addresses(0, [await ferry.worker_address()]),
        *(cluster, cluster.follow("x"), cluster.topic("x"), await cluster.topic("x").subscribe()),
        directory,
    ]


def methods_of(target: object) -> Iterator[Any]:
    for name in dir(target):
        if not name.startswith("_") and name not in ("join", "serve_forever", "wait"):
            yield lambda *arguments, name=name: getattr(target, name)(*arguments)


async def call_at_random(seed: int) -> None:
    chance = random.Random(seed)
    objects = await one_of_each()
    values = [
        0,
        0,
        0,
        1,
        8,
        -1,
        2**31,
        2**63,
        2**64,
        0.5,
        float("nan"),
        None,
        "",
        "x",
        "x",
        "\udc80",
    ]
    values += ["rw", "sum", "add", b"", b"x" * 24, bytearray(8), np.zeros(9000), np.zeros((0, 2))]
    values += [np.array([None]), [], [b"a"], [(0, 0, 8)], [(2**63, 1, 2**63)], print]
    values += [each for each in objects if not isinstance(each, ferry.Items)]  # Those would block.
    if seed % 3 == 0:
        values.append(Treacherous(objects[:-1]))
    methods = [method for each in objects[:-1] for method in methods_of(each)]
    methods += [ferry.Tag, ferry.Pattern, ferry.expose, ferry.allocate_region, ferry.recv_any]
    for step in range(4000):
        if step == 3500:
            ferry.shutdown()
        with contextlib.suppress(Exception):
            outcome = chance.choice(methods)(*chance.choices(values, k=chance.randrange(4)))
            if isinstance(outcome, ferry.Operation) and chance.random() < 0.7:
                task = asyncio.ensure_future(outcome)
                await asyncio.sleep(0)
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)


def call_with_many_seeds() -> None:
    for seed in range(12):
        ferry.configure(log_level="off", close_timeout="200 ms")
        asyncio.run(call_at_random(seed))
        ferry.shutdown()


def test_random_calls_raise_at_worst(peers: Peers) -> None:
    peers.start(call_with_many_seeds).join()


@pytest.mark.filterwarnings("ignore:nanobind")
def test_objects_that_were_never_made_raise() -> None:
    for kind in (ferry.Tensor, ferry.Tag, ferry.Pattern):
        blank = kind.__new__(kind)
        for use in (memoryview, copy.copy, np.from_dlpack, ferry.recv_any, ferry.Tag):
            with pytest.raises((TypeError, BufferError, AttributeError, RuntimeError)):
                use(blank)


async def test_bad_arguments_name_their_cause() -> None:
    ours, _theirs = await loopback()
    cases = [
        (lambda: ours.send(-1, b""), "tag.* must be from 0"),
        (lambda: ours.send(1.5, b""), "tag.* not float"),
        (lambda: ours.send(None, b""), "tag.* not NoneType"),
        (lambda: ours.send(1, None), "NoneType lacks"),
        (lambda: ours.send(1, np.array([None])), "Python objects"),
        (lambda: ours.send_frames(1, ["text"]), "encode it"),
        (lambda: ours.send_tensor(1, None), "NoneType"),
        (lambda: ours.send_tensor(1, np.zeros(2, ">f8")), "format >d"),
        (lambda: ours.recv_tensor(1, "tpu"), "tpu"),
        (lambda: ours.call(1), "name must be a str"),
        (lambda: ours.call("x", header="text"), "header"),
        (lambda: ours.call("x", header=bytes(5000)), "4096"),
        (lambda: ours.call("x", timeout="1 s"), "timeout"),
        (lambda: ours.recv().wait(-1), "timeout"),
        (lambda: ferry.connect(("127.0.0.1", 1)), "address must be a str"),
        (lambda: ferry.connect("no port"), "no port"),
        (lambda: ferry.listen("0.0.0.0:0"), "secret"),
        (lambda: ferry.listen("127.0.0.1:0", 5), "callable"),
        (lambda: ferry.allocate_region(-1), "size"),
    ]
    for case, cause in cases:
        with pytest.raises((TypeError, ValueError, ferry.Error), match=cause):
            await case()


def test_everything_public_has_a_docstring() -> None:
    for name in set(ferry.__all__) - {"Data"}:
        public = getattr(ferry, name)
        assert public.__doc__, name
        for member_name, member in vars(public).items():
            if not member_name.startswith("_") and inspect.isfunction(member):
                assert inspect.getdoc(getattr(public, member_name)), f"{name}.{member_name}"
