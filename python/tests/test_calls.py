"""Calls, their streams, and handlers."""

from __future__ import annotations

import asyncio
import signal
import subprocess
from collections.abc import AsyncGenerator, Generator

import numpy as np
import pytest

import ferry
from support import MIB, RELEASE_BUILD, Peers, loopback, pattern


async def slow_echo(request: ferry.Request) -> bytes:
    await asyncio.sleep(0.001)
    return request.header + request.data


def fail(request: ferry.Request) -> str:
    match request.header:
        case b"ferry":
            raise ferry.NotFoundError("no such key")
        case b"lost":
            raise ferry.PeerLostError("the store is gone")
        case b"python":
            raise KeyError("missing \udc80")
    return "no bytes"


async def call_back(request: ferry.Request) -> memoryview:
    return await request.sender.call("inner", request.data)


async def hang(request: ferry.Request) -> None:
    try:
        await request.sender.send("started", b"")
        await asyncio.Future()
    finally:
        request.sender.send("ended", b"")


async def count(request: ferry.Request) -> AsyncGenerator[np.ndarray, None]:
    """It reuses one array for every item."""
    item = np.empty(int(request.data), np.uint8)
    try:
        for number in range(int(request.header)):
            item[:] = number % 256
            yield item
        if request.header == b"3":
            raise ValueError("three")
    finally:
        request.sender.send("ended", b"")


def letters(request: ferry.Request) -> Generator[bytes, None, None]:
    for letter in request.data:
        yield bytes([letter])


async def total(request: ferry.Request) -> bytes:
    return b"%d" % sum([sum(item[::1000]) async for item in request.items])


async def shout(request: ferry.Request) -> AsyncGenerator[bytes, None]:
    async for item in request.items:
        yield bytes(item).upper()


async def serve_all(peer: ferry.Endpoint) -> None:
    ferry.serve("echo", lambda request: request.data)
    for handler in (slow_echo, fail, call_back, hang, count, letters):
        ferry.serve(handler.__name__, handler)
    for handler in (total, shout):
        ferry.serve(handler.__name__, handler, streams_requests=True)
    await peer.send("ready", b"")
    await peer.wait_closed()


@pytest.fixture
async def server(link: str, peers: Peers) -> ferry.Endpoint:
    peer = await peers.connect(serve_all)
    await peer.recv("ready")
    return peer


async def test_calls_get_their_own_replies(server: ferry.Endpoint) -> None:
    assert await server.call("echo", pattern(5 * MIB)) == pattern(5 * MIB).data
    calls = (server.call("slow_echo", b"%d" % each, header=b"#") for each in range(3000))
    assert await asyncio.gather(*calls) == [b"#%d" % each for each in range(3000)]
    with ferry.serve("inner", lambda request: bytes(request.data) * 2):
        assert await server.call("call_back", b"ab") == b"abab"
    with pytest.raises(ferry.NotFoundError, match="inner"):
        await server.call("call_back")


async def test_a_failure_reaches_the_caller(server: ferry.Endpoint) -> None:
    with pytest.raises(ferry.NotFoundError, match="no such key"):
        await server.call("fail", header=b"ferry")
    with pytest.raises(ferry.RefusedError, match="the store is gone") as failure:
        await server.call("fail", header=b"lost")
    assert failure.value.cause is ferry.PeerLostError
    with pytest.raises(ferry.HandlerError, match=r"KeyError.*missing"):
        await server.call("fail", header=b"python")
    with pytest.raises(ferry.HandlerError, match="encode it"):
        await server.call("fail")
    with pytest.raises(ferry.NotFoundError):
        await server.call("absent")
    with pytest.raises(ferry.WrongTypeError):
        await server.call("letters", b"a")
    with pytest.raises(ferry.WrongTypeError):
        await server.call_stream("total").next()


async def test_giving_a_call_up_cancels_its_handler(server: ferry.Endpoint) -> None:
    calling = asyncio.create_task(server.call("hang"))
    await server.recv("started")
    calling.cancel()
    await server.recv("ended")
    with pytest.raises(ferry.TimedOutError):
        await server.call("hang", timeout=0.5)
    await server.recv("ended")


async def test_a_lost_caller_cancels_its_handler() -> None:
    ours, theirs = await loopback()
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def wait(_: ferry.Request) -> None:
        started.set()
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            cancelled.set()
            raise

    ferry.serve("wait", wait)
    calling = ours.call("wait")
    await started.wait()
    ours.abort()
    await cancelled.wait()
    with pytest.raises(ferry.ClosedError):
        await calling
    assert not theirs.is_open


async def test_a_stream_of_replies(server: ferry.Endpoint) -> None:
    for size, length in ((8, 2000), (8193, 200), (MIB, 20)):
        items = server.call_stream("count", b"%d" % size, header=b"%d" % length)
        ends = [(len(item), item[0], item[-1]) async for item in items]
        assert ends == [(size, each % 256, each % 256) for each in range(length)]
    assert [item async for item in server.call_stream("letters", b"ab")] == [b"a", b"b"]

    failing = server.call_stream("count", b"1", header=b"3")
    assert [(await failing.next())[0] for _ in range(3)] == [0, 1, 2]
    with pytest.raises(ferry.HandlerError, match="three"):
        await anext(failing)


async def test_leaving_a_stream_ends_its_generator(server: ferry.Endpoint) -> None:
    async with server.call_stream("count", b"100000", header=b"1000000000") as items:
        await items.next()
    await server.recv("ended")
    with pytest.raises(ferry.ClosedError):
        items.next()
    async for _ in server.call_stream("count", b"8", header=b"1000000000"):
        break
    await server.recv("ended")


async def test_streams_of_requests(server: ferry.Endpoint) -> None:
    async with server.open_call("total") as call:
        item = np.empty(200_000, np.uint8)
        for number in range(30):
            item[:] = number
            await call.write(item)
        call.finish()
        assert await call.reply() == b"%d" % (200 * sum(range(30)))

    async with server.open_call("shout", streams_replies=True) as call:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call.replies().next(), 0.01)
        for word in (b"one", b"two"):
            await call.write(word)
            assert await call.replies().next() == word.upper()
        call.finish()
        assert [item async for item in call.replies()] == []


async def test_a_write_succeeds_only_when_its_array_is_free(link: str, peers: Peers) -> None:
    server = await peers.connect(serve_all)
    await server.recv("ready")
    async with server.open_call("shout", streams_replies=True) as call:
        await call.write(b"started")
        await call.replies().next()
        peers.last.signal(signal.SIGSTOP)
        try:
            with pytest.raises(ferry.TimedOutError, match="still being read"):
                call.write(np.zeros(MIB, np.uint8)).wait(0.05)
        finally:
            peers.last.signal(signal.SIGCONT)
        assert len(await call.replies().next()) == MIB


async def test_confirmed_one_way_messages_are_handled_in_order_after_a_close() -> None:
    ours, _theirs = await loopback()
    handled: asyncio.Queue[bytes] = asyncio.Queue()

    async def note(request: ferry.Request) -> None:
        await asyncio.sleep(0)
        handled.put_nowait(bytes(request.data))

    ferry.serve("note", note)
    for number in range(3000):
        await ours.am_send("note", b"%d" % number)
    await ours.close()
    assert [await handled.get() for _ in range(3000)] == [b"%d" % each for each in range(3000)]


async def test_a_later_handler_replaces_an_earlier_one() -> None:
    async with ferry.listen("127.0.0.1:0") as listener:
        serving = asyncio.create_task(listener.serve_forever())
        peer = await ferry.connect(listener.address)
        earlier = ferry.serve("which", lambda _: b"earlier")
        ferry.serve("which", lambda _: b"later")
        await earlier.close()
        assert await peer.call("which") == b"later"
    await serving


class UnprintableError(Exception):
    def __str__(self) -> str:
        raise RuntimeError


@pytest.mark.parametrize("kind", [asyncio.CancelledError, GeneratorExit, UnprintableError])
async def test_any_exception_fails_only_its_own_call(kind: type[BaseException]) -> None:
    def plain(request: ferry.Request) -> bytes:
        if request.data:
            raise kind
        return b"fine"

    async def awaiting(request: ferry.Request) -> bytes:
        return plain(request)

    ours, _theirs = await loopback()
    for handler in (plain, awaiting):
        ferry.serve("odd", handler)
        with pytest.raises((ferry.HandlerError, ferry.RefusedError)):
            await ours.call("odd", b"raise")
        assert await ours.call("odd") == b"fine"


def test_a_handler_needs_an_event_loop() -> None:
    with pytest.raises(RuntimeError, match="event loop"):
        ferry.serve("echo", lambda request: request.data)


CPP_PEER = RELEASE_BUILD / "bin" / "python_peer"


@pytest.mark.skipif(not CPP_PEER.exists(), reason="the peer in C++ is not built")
async def test_a_peer_in_cpp() -> None:
    ferry.serve("shout", shout, streams_requests=True)
    ferry.serve("slow_echo", slow_echo)
    async with (
        ferry.host_directory("127.0.0.1:0") as directory,
        ferry.Cluster.join(directory.address) as cluster,
        ferry.listen("127.0.0.1:0") as listener,
    ):
        await cluster.publish("python", lambda request: b"hello, " + request.data)
        arguments = (CPP_PEER, listener.address, directory.address)
        program = await asyncio.create_subprocess_exec(*arguments, stdout=subprocess.PIPE)
        async with await listener.accept() as peer:
            assert np.asarray(await peer.recv_tensor("matrix")).tolist() == [[1, 2], [3, 4]]
            assert [item async for item in peer.call_stream("twice", b"x")] == [b"x", b"x"]
            assert await cluster.follow("cpp").request(b"abc") == b"3"
        output, _ = await program.communicate()
    assert (program.returncode, output) == (0, b"#plain\nITEM\nhello, C++\n")
