"""A connection that may still be in its handshake.

UCX makes an endpoint from a worker's address without the peer's help, so programs do that while the
peer's event loop is blocked. Ferry's handshake needs that loop.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable

import ferry
from ferry import _tasks

# Forced tags are in the default channel, where `ucp.recv` looks for them.
UNTAGGED, TAGGED, ACTIVE = CHANNELS = ("ucp.untagged", "ucp.tagged", "ucp.am")


def _adopt(peer: ferry.Endpoint) -> ferry.Endpoint:
    peer._unreachable = tuple(ferry.Pattern(channel=each) for each in CHANNELS)
    return peer


class Connection:
    def __init__(self, peer: ferry.Endpoint | None = None) -> None:
        #: None until the handshake has succeeded.
        self.peer = None if peer is None else _adopt(peer)
        self.failure: ferry.Error | None = None
        self._on_end: Callable[[], None] | None = None
        self._dialling: asyncio.Task[None] | None = None
        # Held during the handshake. It is fair, so operations start in the order of their calls.
        self._handshake: asyncio.Lock | None = None

    async def dial(
        self, connecting: ferry.Operation[ferry.Endpoint], patience: float | None
    ) -> None:
        """Returns when the handshake has ended, or after `patience` seconds."""
        handshake = self._handshake = asyncio.Lock()
        await handshake.acquire()

        async def connect() -> None:
            try:
                self.peer = _adopt(await connecting)
            except ferry.Error as error:
                self.failure = error

        def finish(_: object) -> None:
            if self.peer is None and self.failure is None:
                self.failure = ferry.ClosedError("the endpoint was closed during its handshake")
            handshake.release()
            if self._on_end is not None:
                self.on_end(self._on_end)

        self._dialling = _tasks.spawn(asyncio.get_running_loop(), connect())
        self._dialling.add_done_callback(finish)
        await asyncio.wait([self._dialling], timeout=patience)

    async def established(self) -> ferry.Endpoint:
        if self._handshake is not None:
            async with self._handshake:
                pass
        if self.peer is None:
            kind = (
                ferry.ClosedError
                if isinstance(self.failure, ferry.ClosedError)
                else ferry.PeerLostError
            )
            raise kind(str(self.failure))
        return self.peer

    def is_open(self) -> bool:
        return self.failure is None and (self.peer is None or self.peer.is_open)

    def abort(self) -> None:
        if self.peer is not None:
            self.peer.abort()
        elif self._dialling is not None:
            self._dialling.cancel()

    def on_end(self, callback: Callable[[], None]) -> None:
        """Calls `callback` at least once when the connection has ended. It must not raise."""
        if self.peer is not None:
            self.peer._worker.runtime.driver().watch(self.peer._native.closed(), callback)
        elif self.failure is not None:
            callback()
        else:
            self._on_end = callback
