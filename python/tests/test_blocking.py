"""The form without asyncio, and objects that pass between threads and event loops."""

from __future__ import annotations

import asyncio
import contextlib
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferry
from support import MIB, Peers, echo, loopback, output_of, pattern


def test_a_program_without_an_event_loop(link: str, peers: Peers) -> None:
    with peers.connect_blocking(echo) as peer:
        data = pattern(3 * MIB)
        peer.send(1, data).wait()
        assert peer.recv(1).wait().data == data.data
        with pytest.raises(ferry.TimedOutError, match="tag 2"):
            peer.recv(2).wait(0.01)
        peer.send(2, b"late").wait()
        assert next(peer.messages()) == (2, b"late")
    assert list(peer.messages()) == []


def test_threads_share_an_endpoint(peers: Peers) -> None:
    peer = peers.connect_blocking(echo)

    def exchange(tag: int) -> int:
        for number in range(200):
            peer.send(tag, b"%d" % number).wait()
            assert peer.recv(tag).wait().data == b"%d" % number
        return tag

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(exchange, range(4))) == [0, 1, 2, 3]


def test_an_endpoint_goes_from_one_event_loop_to_the_next(peers: Peers) -> None:
    async def exchange(peer: ferry.Endpoint) -> bytes:
        await peer.send(1, pattern(MIB))
        return bytes((await peer.recv()).data)

    for peer in (asyncio.run(peers.connect(echo)), peers.connect_blocking(echo)):
        for _ in range(2):
            assert asyncio.run(exchange(peer)) == pattern(MIB).tobytes()
            peer.send(2, b"blocking").wait()
            assert peer.recv().wait() == (2, b"blocking")


async def test_another_thread_uses_an_endpoint_of_a_running_loop(peers: Peers) -> None:
    peer = await peers.connect(echo)

    def exchange() -> ferry.Message:
        peer.send(1, b"from a thread").wait()
        return peer.recv().wait()

    assert await asyncio.to_thread(exchange) == (1, b"from a thread")


def test_a_timeout_holds_when_the_owning_loop_is_not_running() -> None:
    ours, _theirs = asyncio.run(loopback())
    with ThreadPoolExecutor(1) as pool, pytest.raises(ferry.TimedOutError, match="not running"):
        pool.submit(lambda: ours.recv().wait(0)).result()


def test_the_connections_of_a_thread_that_ends_are_closed() -> None:
    with ferry.listen("127.0.0.1:0") as listener, ThreadPoolExecutor(1) as pool:

        async def send() -> ferry.Endpoint:
            peer = await ferry.connect(listener.address)
            await peer.send(1, b"last")
            return peer

        theirs = pool.submit(asyncio.run, send()).result()
        ours = listener.accept().wait()
    assert list(ours.messages()) == [(1, b"last")]
    with pytest.raises(ferry.ClosedError):
        theirs.recv().wait()


@pytest.mark.parametrize("waiting", ["theirs.recv().wait()", "asyncio.run(theirs.recv())"])
def test_ctrl_c_interrupts_a_wait_and_loses_nothing(waiting: str) -> None:
    program = f"""
        import asyncio, os, signal, threading, ferry
        listener = ferry.listen("127.0.0.1:0").wait()
        ours, theirs = ferry.connect(listener.address).wait(), listener.accept().wait()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            {waiting}
        except KeyboardInterrupt:
            ours.send(1, b"afterwards").wait()
            print(bytes(theirs.recv().wait().data))
        """
    assert output_of(program) == "b'afterwards'\n"


async def test_an_idle_event_loop_is_hardly_woken(peers: Peers) -> None:
    peer = await peers.connect(echo)
    await peer.send(1, b"")
    await peer.recv(1)
    receiving = asyncio.create_task(peer.recv())
    wakes, spent = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw, time.process_time()
    await asyncio.wait([receiving], timeout=1)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - wakes < 20
    assert time.process_time() - spent < 0.1
    receiving.cancel()


async def test_a_shutdown_from_another_thread_leaves_the_event_loop_idle() -> None:
    ours, _theirs = await loopback()
    await asyncio.to_thread(ferry.shutdown)
    with pytest.raises(ConnectionError):
        await asyncio.to_thread(ours.recv().wait)
    spent = time.process_time()
    await asyncio.sleep(0.5)
    assert time.process_time() - spent < 0.1


def test_a_handler_of_a_closed_event_loop_does_not_disturb_the_next() -> None:
    async def leave_a_handler() -> tuple[
        ferry.Endpoint, ferry.Endpoint, ferry.Operation[memoryview]
    ]:
        ours, theirs = await loopback()
        started = asyncio.Event()
        ferry.serve("hang", lambda _: started.set() or asyncio.Future())
        calling = ours.call("hang")
        await started.wait()
        return ours, theirs, calling

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        ours, theirs, calling = loop.run_until_complete(leave_a_handler())
    calling.close()
    ours.send(1, b"next").wait()
    ours.flush().wait()
    assert theirs.recv().wait() == (1, b"next")
