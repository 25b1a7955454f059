"""Accepting connections."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from typing import TypeAlias

from ferry import _core, _runtime, _tasks
from ferry._endpoint import Endpoint, own_endpoint
from ferry._errors import ClosedError, PeerClosedError
from ferry._operation import Closing, Items, Opening, Operation, Resource
from ferry._runtime import Worker, logger

ConnectionHandler: TypeAlias = Callable[[Endpoint], object]


class Listener(Resource, Items[Endpoint]):
    """Accepts connections on one address. Closing it leaves those that it has accepted open."""

    _endings = (ClosedError,)

    def __init__(self, worker: Worker, native: _core.Listener) -> None:
        self._worker = worker
        self._native = native
        self._accepting: asyncio.Task[None] | None = None

    @property
    def address(self) -> str:
        """The address that was bound, with its real port."""
        return self._native.address()

    @property
    def is_open(self) -> bool:
        """False once it is closed."""
        return self._native.is_open()

    def accept(self) -> Operation[Endpoint]:
        """The next connection, if the listener has no handler."""
        if self._accepting is not None:
            raise RuntimeError("the listener's handler gets its connections")
        return self._next_connection()

    def next(self) -> Operation[Endpoint]:
        return self.accept()

    async def serve_forever(self) -> None:
        """Returns when the listener is closed.

        If it has no handler, this keeps each connection open for the handlers of `serve`.
        """
        if self._accepting is not None:
            return await asyncio.shield(self._accepting)
        async for peer in self:
            peer._unreachable = ()
            peer._native.detach()
        return None

    def close(self) -> Operation[None]:
        """Done when the address is free again."""
        return Closing(self, self._native.close())

    def __repr__(self) -> str:
        return f"<ferry.Listener on {self.address}{'' if self.is_open else ', closed'}>"

    def _next_connection(self) -> Operation[Endpoint]:
        worker = self._worker
        return Operation(self, self._native.accept(), lambda peer: own_endpoint(worker, peer))

    def _start(self, loop: asyncio.AbstractEventLoop, handler: ConnectionHandler) -> None:
        async def accept_each() -> None:
            try:
                while True:
                    _tasks.spawn(loop, _handle(handler, await self._next_connection()))
            except ClosedError:
                pass

        self._accepting = _tasks.spawn(loop, accept_each())
        self._accepting.add_done_callback(lambda _: self.close())


async def _handle(handler: ConnectionHandler, peer: Endpoint) -> None:
    try:
        if inspect.isawaitable(work := handler(peer)):
            await work
    except Exception as error:
        peer.close()
        if not isinstance(error, ClosedError | PeerClosedError):
            logger.exception("the handler of the connection from %s failed", peer.peer_address)


def listen(address: str, handler: ConnectionHandler | None = None) -> Opening[Listener]:
    """Listens on "host:port", "[v6]:port" or "unix:/path". Port 0 picks a free one.

    `handler(endpoint)` runs for each connection, as a task. Without one, use `accept`, `async for`
    or `serve_forever`. Listening beyond loopback needs the option `secret` or `secret_file`.
    """
    return listen_on(_runtime.default().worker(), address, handler)


def listen_on(worker: Worker, address: str, handler: ConnectionHandler | None) -> Opening[Listener]:
    loop = None if handler is None else _tasks.loop_for_handler(handler)

    def convert(native: _core.Listener) -> Listener:
        listener = Listener(worker, native)
        if loop is not None and handler is not None:
            listener._start(loop, handler)
        return listener

    return Opening(worker, worker.native.listen(address), convert)
