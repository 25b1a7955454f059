"""UCX-Py's API."""

from __future__ import annotations

import asyncio
import functools
import multiprocessing
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import ferry.ucp as ucp
from support import MIB, Peers, pattern


@pytest.fixture(autouse=True)
def _reset() -> Iterator[None]:
    yield
    ucp.reset()


async def pair() -> tuple[ucp.Endpoint, ucp.Endpoint]:
    accepted: asyncio.Queue[ucp.Endpoint] = asyncio.Queue()
    listener = ucp.create_listener(accepted.put_nowait)
    assert listener.ip == ucp.get_address() == "127.0.0.1"
    return await ucp.create_endpoint(ucp.get_address(), listener.port), await accepted.get()


async def run_client(port: int) -> None:
    peer = await ucp.create_endpoint("127.0.0.1", port)
    await peer.send(b"untagged")
    await peer.send(b"b", tag=("text", 2))
    await peer.send(b"a", tag="text")
    await peer.send(np.asfortranarray([[1, 2], [3, 4]]), tag=-5)
    await peer.send_obj(pattern(3 * MIB))
    await peer.am_send(pattern(MIB))
    await peer.am_send(b"")
    await peer.close()
    assert peer.closed()


async def test_every_kind_of_message_from_another_process(link: str, peers: Peers) -> None:
    accepted: asyncio.Queue[ucp.Endpoint] = asyncio.Queue()
    listener = ucp.create_listener(accepted.put)
    peers.start(run_client, listener.port)
    peer, ended = await accepted.get(), asyncio.Event()
    peer.set_close_callback(ended.set)

    for tag, expected in (("text", b"a"), (("text", 2), b"b"), (None, b"untagged")):
        await peer.recv(target := bytearray(len(expected)), tag=tag)
        assert target == expected
    await peer.recv(flat := np.empty(4, int), tag=-5)
    assert flat.tolist() == [1, 3, 2, 4]
    allocator = functools.partial(np.empty, dtype=np.uint8)
    assert np.array_equal(await peer.recv_obj(allocator=allocator), pattern(3 * MIB))
    await ended.wait()
    assert await peer.am_recv() == bytearray(pattern(MIB))
    ucp.register_am_allocator(allocator, "host")
    assert (await peer.am_recv()).shape == (0,)
    with pytest.raises(ucp.exceptions.UCXCanceled):
        await peer.am_recv()
    with pytest.raises(ucp.exceptions.UCXConnectionReset):
        await peer.send(b"")
    await peer.close()
    listener.close()


async def test_sizes_must_match() -> None:
    ours, theirs = await pair()
    for size in (2, 4):
        await ours.send(b"abc")
        with pytest.raises(ucp.exceptions.UCXMsgTruncated, match=r"length mismatch.*3"):
            await theirs.recv(bytearray(size))
    ours.abort(), theirs.abort()


async def test_cancels_and_failed_allocators_leave_objects_whole() -> None:
    ours, theirs = await pair()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ours.send_obj(bytes(100 * MIB)), 0.01)
    await ours.send_obj(b"whole", tag=("a", 1))
    await ours.send_obj(b"next")
    with pytest.raises(ZeroDivisionError):
        await theirs.recv_obj(("a", 1), allocator=lambda size: size / 0)
    assert await theirs.recv_obj((np.str_("a"), np.int64(1))) == b"whole"
    assert await theirs.recv_obj() == b"next"
    ours.abort(), theirs.abort()


async def test_unread_messages_go_with_their_endpoint() -> None:
    ucp.init({"worker_receive_budget": "1 MiB"})
    for _ in range(100):
        ours, theirs = await pair()
        for send in (ours.send, ours.am_send, functools.partial(ours.send, tag=1)):
            await send(bytes(30_000))
        await ours.close()
    assert theirs.closed()


async def test_close_after_n_recv() -> None:
    ours, theirs = await pair()
    theirs.close_after_n_recv(2)
    with pytest.raises(ucp.exceptions.UCXError, match="already"):
        theirs.close_after_n_recv(1)
    for _ in range(2):
        assert not theirs.closed()
        await ours.send(b"x")
        await theirs.recv(bytearray(1))
    assert theirs.closed()
    with pytest.raises(ucp.exceptions.UCXCloseError):
        await theirs.recv(bytearray(1))
    await ours.close()


async def answer_by_address(address: Any) -> None:
    peer = await ucp.create_endpoint_from_worker_address(address)
    await peer.send_obj(b"ignored")
    own = ucp.get_worker_address()
    await peer.send(np.array(own.length), tag=0, force_tag=True)
    await peer.send(own, tag=0, force_tag=True)
    await peer.recv(target := bytearray(5), tag=1, force_tag=True)
    assert target == b"hello"


async def test_worker_addresses_and_forced_tags(peers: Peers) -> None:
    peers.start(answer_by_address, pickle.loads(pickle.dumps(ucp.get_worker_address())))
    await ucp.recv(length := np.empty(1, int), tag=0)
    await ucp.recv(text := bytearray(length[0]), tag=0)
    address = ucp.get_ucx_address_from_buffer(text)
    peer = await ucp.create_endpoint_from_worker_address(address)
    await peer.send(b"hello", tag=1, force_tag=True)
    with pytest.raises(ucp.exceptions.UCXCanceled):
        await peer.recv(bytearray(1), tag=2, force_tag=True)
    await asyncio.to_thread(peers.last.join)
    with pytest.raises(ucp.exceptions.UCXUnreachable):
        await ucp.create_endpoint_from_worker_address(address)
    peer.abort()


def receive_after_blocking(pipe: Any) -> None:
    pipe.send(ucp.get_worker_address())
    pipe.recv()
    for expected in (b"1", b"2"):
        asyncio.run(ucp.recv(target := bytearray(1), tag=0))
        assert target == expected


async def test_an_endpoint_to_a_blocked_worker_is_usable_at_once(peers: Peers) -> None:
    ours, theirs = multiprocessing.Pipe()
    peers.start(receive_after_blocking, theirs)
    address = ours.recv()
    peer, aborted = [await ucp.create_endpoint_from_worker_address(address) for _ in range(2)]
    receiving = asyncio.create_task(aborted.am_recv())
    sends = asyncio.gather(*(peer.send(each, tag=0, force_tag=True) for each in (b"1", b"2")))
    await asyncio.sleep(0)
    aborted.abort()
    with pytest.raises(ucp.exceptions.UCXCanceled):
        await receiving
    ours.send("go on")
    await sends
    await peer.close()


async def test_reset_refuses_while_something_is_open() -> None:
    listener = ucp.create_listener(print)
    with pytest.raises(ucp.exceptions.UCXError, match="Listener"):
        ucp.reset()
    port = listener.port
    del listener
    ucp.reset()
    with pytest.raises(ucp.exceptions.UCXNotConnected):
        await ucp.create_endpoint("127.0.0.1", port)


def test_options(monkeypatch: pytest.MonkeyPatch) -> None:
    for bad in ({"TLS": "pigeon"}, {"TLS": "^sm,tcp,ib"}, {"SEG_SIZE": "big"}, {"bogus": 1}):
        with pytest.raises(ucp.exceptions.UCXConfigError, match=next(iter(bad))):
            ucp.init(bad)
    monkeypatch.setenv("UCX_TLS", " TCP, cuda_copy")
    ucp.init({"TLS": "sm", "receive_budget": "1M"}, env_takes_precedence=True, connect_timeout=2)
    assert "tcp" in ucp.get_active_transports()
    assert "posix" not in ucp.get_active_transports()
    assert ucp.get_config()["TLS"] == " TCP, cuda_copy"
    assert "1 MiB" in ucp.get_ucp_context_info()
    with pytest.raises(RuntimeError, match="reset"):
        ucp.init()
