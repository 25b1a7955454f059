"""Listening, connecting, options, and how connections end."""

from __future__ import annotations

import asyncio
import datetime
import errno
import pickle
import signal
from pathlib import Path

import pytest

import ferry
from support import MIB, Peers, echo, idle, loopback


async def test_a_listener_runs_its_handler_for_each_connection(link: str) -> None:
    async def ask(address: str, number: int) -> bytes:
        async with ferry.connect(address) as peer:
            assert peer.transport == link
            await peer.send(number, b"%d" % number)
            return bytes((await peer.recv(number)).data)

    async with ferry.listen("127.0.0.1:0", echo) as listener:
        answers = await asyncio.gather(*(ask(listener.address, each) for each in range(20)))
    assert answers == [b"%d" % each for each in range(20)]
    assert not listener.is_open
    with pytest.raises(ferry.RefusedError):
        await ferry.connect(listener.address)


async def test_a_loop_over_a_listener_ends_when_it_is_closed(tmp_path: Path) -> None:
    listener = await ferry.listen(f"unix:{tmp_path}/socket")
    async with ferry.connect(listener.address):
        accepted = []
        async for peer in listener:
            accepted.append(peer)
            await listener.close()
    assert len(accepted) == 1


async def test_a_failed_handler_is_logged_and_its_connection_closed(
    caplog: pytest.LogCaptureFixture,
) -> None:
    async def fail(_: ferry.Endpoint) -> None:
        raise KeyError("oops")

    async with ferry.listen("127.0.0.1:0", fail) as listener:
        peer = await ferry.connect(listener.address)
        with pytest.raises(ferry.PeerClosedError):
            await peer.recv()
    assert "KeyError: 'oops'" in caplog.text


async def test_a_worker_address_reaches_recv_any() -> None:
    async with ferry.connect(f" {await ferry.worker_address()}\r\n") as peer:
        await peer.send(3, b"question")
        sender, message = await ferry.recv_any()
        assert message == (3, b"question")
        await sender.send(4, b"answer")
        assert await peer.recv() == (4, b"answer")


async def test_a_killed_peer_is_lost(link: str, peers: Peers) -> None:
    peer = await peers.connect(idle)
    receiving = asyncio.create_task(peer.recv())
    peers.last.kill()
    with pytest.raises(ferry.PeerLostError, match=peer.peer_address):
        await receiving
    with pytest.raises(ConnectionError):
        await peer.wait_closed()
    with pytest.raises(ferry.PeerLostError):
        await anext(peer.messages())
    assert not peer.is_open


async def test_a_frozen_peer_is_lost_and_close_reports_it(peers: Peers) -> None:
    ferry.configure(heartbeat_timeout=datetime.timedelta(seconds=1))
    peer = await peers.connect(echo)
    await peer.send(1, b"")
    await peer.recv()
    peers.last.signal(signal.SIGSTOP)
    await peer.send(1, b"never confirmed")
    with pytest.raises(ferry.PeerLostError, match="not confirmed"):
        await peer.close()
    peers.last.kill()


async def test_each_way_to_end_has_its_exception() -> None:
    ours, theirs = await loopback()
    await ours.send(1, b"last")
    await ours.close()
    await ours.close()
    with pytest.raises(ferry.ClosedError):
        await ours.send(1, b"")
    assert [message async for message in theirs.messages()] == [(1, b"last")]
    with pytest.raises(ferry.PeerClosedError):
        await theirs.recv()
    await theirs.close()

    ours, theirs = await loopback()
    ours.abort()
    with pytest.raises(ferry.PeerLostError):
        await theirs.recv()


async def test_a_peer_that_is_not_ferry_is_a_protocol_error() -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n" * 10)
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        with pytest.raises(ferry.ProtocolError):
            await ferry.connect(f"127.0.0.1:{server.sockets[0].getsockname()[1]}")


async def expect_unauthorized(address: str) -> None:
    with pytest.raises(ferry.UnauthorizedError):
        await ferry.connect(address)


async def test_a_peer_without_the_secret_is_unauthorized(peers: Peers) -> None:
    ferry.configure(secret="a long enough secret for the test")
    async with ferry.listen("127.0.0.1:0") as listener:
        await asyncio.to_thread(peers.start(expect_unauthorized, listener.address).join)


async def test_a_port_in_use_has_its_errno() -> None:
    async with ferry.listen("127.0.0.1:0") as listener:
        with pytest.raises(ferry.SystemCallError, match=listener.address) as failure:
            await ferry.listen(listener.address)
    assert failure.value.errno == errno.EADDRINUSE


def test_options_are_checked_and_set_once() -> None:
    with pytest.raises(ValueError, match="receive_budget"):
        ferry.configure(recieve_budget="1M")
    ferry.configure(receive_budget=2 * MIB, cross_memory_attach=False, call_timeout=2.5)
    settings = ferry.settings()
    assert (settings["receive_budget"], settings["cross_memory_attach"]) == ("2 MiB", "off")
    assert settings["call_timeout"] in ("2.5 s", "2500 ms")
    with pytest.raises(ferry.RefusedError, match="started already"):
        ferry.configure()


async def test_shutdown_fails_what_is_pending_and_ferry_starts_anew() -> None:
    ours, _theirs = await loopback()
    receiving = asyncio.create_task(ours.recv())
    await asyncio.sleep(0)
    ferry.shutdown()
    with pytest.raises(ConnectionError):
        await receiving
    with pytest.raises(ConnectionError):
        await ours.send(1, b"")
    ours, theirs = await loopback()
    await ours.send(1, b"anew")
    assert await theirs.recv() == (1, b"anew")


def test_errors_survive_pickling() -> None:
    error = pickle.loads(pickle.dumps(ferry.PeerLostError("gone")))
    assert (type(error), str(error)) == (ferry.PeerLostError, "gone")
