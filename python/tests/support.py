"""Peers in processes of their own, and other things that the tests share."""

from __future__ import annotations

import asyncio
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import ferry

ROOT = Path(__file__).resolve().parents[2]
RELEASE_BUILD = ROOT / "build" / "release"
MIB = 1 << 20
DEADLINE = 30

Script = Callable[[ferry.Endpoint], Awaitable[object]]


def pattern(size: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, size, dtype=np.uint8)


async def echo(peer: ferry.Endpoint) -> None:
    async for message in peer.messages():
        await peer.send(message.tag, message.data)


async def idle(peer: ferry.Endpoint) -> None:
    await peer.wait_closed()


def _run(function: Callable[..., Any], *arguments: object) -> None:
    if inspect.iscoroutine(work := function(*arguments)):
        asyncio.run(work)


async def _connect_and_run(script: Script, address: str) -> None:
    async with ferry.connect(address) as peer:
        await script(peer)


class Process:
    """Runs a function of a test's module. It must succeed, unless the test kills it."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_run, args=(function, *arguments))
        self._process.start()
        self._was_killed = False

    def signal(self, number: int) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)
        if number == signal.SIGSTOP:
            os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOWAIT)

    def kill(self) -> None:
        self._was_killed = True
        self._process.kill()

    def join(self) -> None:
        self._process.join(DEADLINE)
        self._process.kill()
        assert self._was_killed or self._process.exitcode == 0


class Peers:
    """Starts processes, which the `peers` fixture checks after the test."""

    def __init__(self) -> None:
        self.processes: list[Process] = []

    @property
    def last(self) -> Process:
        return self.processes[-1]

    def start(self, function: Callable[..., Any], *arguments: object) -> Process:
        self.processes.append(Process(function, *arguments))
        return self.last

    async def connect(self, script: Script) -> ferry.Endpoint:
        """A connection to a new process, which runs `script` on its end."""
        async with ferry.listen("127.0.0.1:0") as listener, asyncio.timeout(DEADLINE):
            self.start(_connect_and_run, script, listener.address)
            return await listener.accept()

    def connect_blocking(self, script: Script) -> ferry.Endpoint:
        with ferry.listen("127.0.0.1:0") as listener:
            self.start(_connect_and_run, script, listener.address)
            return listener.accept().wait(DEADLINE)

    def start_ranks(self, function: Callable[[ferry.Group], Any], size: int) -> list[Connection]:
        """Starts the ranks from 1 on. `join_ranks` makes this process rank 0."""
        pipes = [multiprocessing.Pipe() for _ in range(size - 1)]
        for rank, (_, theirs) in enumerate(pipes, start=1):
            self.start(_run_rank, function, rank, theirs)
        return [ours for ours, _ in pipes]


async def _run_rank(function: Callable[[ferry.Group], Any], rank: int, pipe: Connection) -> None:
    pipe.send(await ferry.worker_address())
    async with ferry.Group.from_addresses(rank, pipe.recv()) as group:
        await function(group)


async def join_ranks(pipes: list[Connection]) -> ferry.Group:
    addresses = [await ferry.worker_address(), *(pipe.recv() for pipe in pipes)]
    for pipe in pipes:
        pipe.send(addresses)
    return await ferry.Group.from_addresses(0, addresses)


async def loopback() -> tuple[ferry.Endpoint, ferry.Endpoint]:
    """Both ends of a connection, for a test that must order their steps."""
    async with ferry.listen("127.0.0.1:0") as listener:
        return await ferry.connect(listener.address), await listener.accept()


def run_program(source: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Runs a program in a new interpreter, where it can import this module."""
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | variables,
        capture_output=True,
        text=True,
        timeout=DEADLINE,
        check=False,
    )


def output_of(source: str, **variables: str) -> str:
    """The program must succeed, and write nothing to standard error."""
    done = run_program(source, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
