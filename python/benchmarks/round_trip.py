"""An echo of 8 bytes between two processes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection

import zmq
import zmq.asyncio

import ferry
from processes import measure

PAYLOAD = b"12345678"


class Repetitions:
    """A loop that warms up for 0.2 s, and is then timed for a second."""

    mean = 0.0

    def __iter__(self) -> Iterator[int]:
        for length in (0.2, 1.0):
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < length:
                yield from range(100)
                count += 100
            self.mean = elapsed / count


async def ferry_server(client: Connection) -> None:
    ferry.serve("echo", lambda request: request.data)
    async with ferry.listen("127.0.0.1:0") as listener:
        client.send(listener.address)
        peer = await listener.accept()
        async for message in peer.messages():
            await peer.send(message.tag, message.data)


async def ferry_client(style: str, server: Connection) -> float:
    repetitions = Repetitions()
    async with ferry.connect(server.recv()) as peer:
        if style == "calls":
            for _ in repetitions:
                await peer.call("echo", PAYLOAD)
        else:
            for _ in repetitions:
                await peer.send(1, PAYLOAD)
                await peer.recv(1)
    return repetitions.mean


def blocking_client(server: Connection) -> float:
    repetitions = Repetitions()
    with ferry.connect(server.recv()) as peer:
        for _ in repetitions:
            peer.send(1, PAYLOAD).wait()
            peer.recv(1).wait()
    return repetitions.mean


async def zmq_server(client: Connection) -> None:
    with zmq.asyncio.Context() as context, context.socket(zmq.PAIR) as socket:
        client.send(socket.bind_to_random_port("tcp://127.0.0.1"))
        while message := await socket.recv():
            await socket.send(message)


async def zmq_client(server: Connection) -> float:
    repetitions = Repetitions()
    with zmq.asyncio.Context() as context, context.socket(zmq.PAIR) as socket:
        socket.connect(f"tcp://127.0.0.1:{server.recv()}")
        for _ in repetitions:
            await socket.send(PAYLOAD)
            await socket.recv()
        await socket.send(b"")
    return repetitions.mean


def with_ferry(style: str, link: str) -> float:
    client = blocking_client if style == "blocking" else partial(ferry_client, style)
    return measure(client, ferry_server, link)


def with_zmq() -> float:
    return measure(zmq_client, zmq_server)
