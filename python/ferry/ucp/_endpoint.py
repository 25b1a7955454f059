"""UCX-Py's `Endpoint`."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import ferry
from ferry import _core
from ferry.ucp._connection import ACTIVE, TAGGED, UNTAGGED, Connection
from ferry.ucp._memory import fill, filled_from_any, memory_of
from ferry.ucp.exceptions import (
    UCXCanceled,
    UCXCloseError,
    UCXConnectionReset,
    UCXError,
)
from ferry.ucp.utils import get_ucxpy_logger

if TYPE_CHECKING:
    from ferry.ucp.core import ApplicationContext

_UNTAGGED = ferry.Tag(0, UNTAGGED)
_FROM_HOST, _FROM_GPU = ferry.Tag(0, ACTIVE), ferry.Tag(1, ACTIVE)
_ANY_ACTIVE = ferry.Pattern(channel=ACTIVE)

# A peer that closes may have sent its last message on another of its connections.
_GRACE_AFTER_CLOSE = 0.1


def _tag_of(tag: Hashable, force_tag: bool) -> ferry.Tag:
    if tag is None:
        return _UNTAGGED
    if isinstance(tag, numbers.Integral):
        return ferry.Tag(int(tag) % 2**64, 0 if force_tag else TAGGED)
    return ferry.Tag(_text_of(tag), 0 if force_tag else TAGGED)


def _text_of(tag: object) -> str:
    """The `hash` of a text differs from one process to the next, so a tag is known by its value."""
    if isinstance(tag, tuple):
        return f"({','.join(map(_text_of, tag))})"
    if isinstance(tag, numbers.Integral):
        return str(int(tag))
    return repr(str(tag) if isinstance(tag, str) else tag)


class Endpoint:
    """A connection to a peer, from `create_endpoint` or a listener."""

    def __init__(self, context: ApplicationContext, connection: Connection) -> None:
        self._context = context
        self._connection = connection
        self._is_given_up = False
        self._received = 0
        self._close_at: int | None = None
        self._close_callbacks: list[Callable[[], object]] = []

    @property
    def uid(self) -> int:
        """Differs from that of every other endpoint that exists."""
        return id(self)

    def closed(self) -> bool:
        """Whether either side has ended the connection."""
        return self._is_given_up or not self._connection.is_open()

    def abort(self) -> None:
        """Ends the connection at once."""
        self._connection.abort()
        self._give_up()

    async def close(self) -> None:
        """Delivers what was sent, and ends the connection. A failure is logged."""
        self._give_up()
        try:
            await (await self._connection.established()).close()
        except ferry.Error as error:
            get_ucxpy_logger().warning("closing the endpoint %#x failed: %s", self.uid, error)

    async def send(self, buffer: Any, tag: Hashable = None, force_tag: bool = False) -> None:
        """Sends the memory of `buffer`. A forced tag is one for `ucp.recv`."""
        await self._send(_tag_of(tag, force_tag), memory_of(buffer))

    async def recv(self, buffer: Any, tag: Hashable = None, force_tag: bool = False) -> None:
        """Fills `buffer` with a message of exactly its size. A forced tag matches any peer's."""
        memory, wanted = memory_of(buffer), _tag_of(tag, force_tag)
        was_open = self._connection.is_open()
        try:
            peer = await self._peer()
            if force_tag and tag is not None:
                await _fill_from_any(peer, wanted, memory)
            else:
                await fill(peer.recv_into(wanted, memory), memory)
        except ferry.Error as error:
            raise _receive_failure(
                f"Recv on {self.uid:#x}, tag {tag!r}", error, was_open
            ) from error
        self._count_received()

    async def send_obj(self, obj: Any, tag: Hashable = None) -> None:
        """Sends the memory of `obj`, for `recv_obj`. Nothing is pickled."""
        await self.send(obj, tag)

    async def recv_obj(
        self, tag: Hashable = None, allocator: Callable[[int], Any] = bytearray
    ) -> Any:
        """Receives what `send_obj` sent, into `allocator(size)`."""
        obj = await self._recv_new(
            _tag_of(tag, False), lambda probe: allocator(probe.size), "recv_obj"
        )
        self._count_received(2)  # In UCX-Py, the size is a message too.
        return obj

    async def am_send(self, buffer: Any) -> None:
        """Sends the memory of `buffer`, for `am_recv`."""
        on_gpu = hasattr(buffer, "__cuda_array_interface__")
        await self._send(_FROM_GPU if on_gpu else _FROM_HOST, memory_of(buffer))

    async def am_recv(self) -> Any:
        """Receives what `am_send` sent, into memory from the registered allocator."""

        def allocate(probe: ferry.Probe) -> Any:
            return self._context.allocate(probe.size, on_gpu=probe.tag == _FROM_GPU)

        obj = await self._recv_new(_ANY_ACTIVE, allocate, "am_recv")
        self._count_received()
        return obj

    async def flush(self) -> None:
        """Done when the peer has acknowledged every earlier send."""
        try:
            await (await self._peer()).flush()
        except ferry.Error as error:
            raise send_failure(error) from error

    def close_after_n_recv(self, n: int, count_from_ep_creation: bool = False) -> None:
        """Closes the endpoint when `n` more messages have been received, or `n` in all."""
        total = n if count_from_ep_creation else n + self._received
        if self._close_at is not None:
            raise UCXError(f"close_after_n_recv has already been set to {self._close_at} in all")
        if total < self._received:
            raise UCXError(f"`n` cannot be less than current recv_count, which is {self._received}")
        self._close_at = total
        self._close_if_due()

    def set_close_callback(self, callback_func: Callable[[], object]) -> None:
        """Has `callback_func()` called once, when the connection ends."""
        callbacks = self._close_callbacks
        callbacks[:] = [callback_func]
        self._connection.on_end(lambda: _call_once(callbacks))

    def cuda_support(self) -> bool:
        """Whether there is a GPU that Ferry can use."""
        return _core.has_gpu()

    def get_ucp_worker(self) -> int:
        """The id of Ferry's worker. It is no pointer."""
        return self._context.worker().native.id()

    def get_ucp_endpoint(self) -> int:
        """The same as `uid`. It is no pointer to anything of UCX's."""
        return self.uid

    def ucx_info(self) -> str:
        """Ferry's description of the connection."""
        peer = self._connection.peer
        return (
            str(self._connection.failure or "connecting")
            if peer is None
            else peer.describe().wait()
        )

    async def _recv_new(
        self, pattern: ferry.Tag | ferry.Pattern, allocate: Callable[[ferry.Probe], Any], what: str
    ) -> Any:
        was_open = self._connection.is_open()
        try:
            probe = await (await self._peer()).probe(pattern)
            try:
                obj = allocate(probe)
                await probe.recv_into(memory_of(obj))
            finally:
                probe.release()
        except ferry.Error as error:
            raise _receive_failure(f"{what} on {self.uid:#x}", error, was_open) from error
        return obj

    async def _send(self, tag: ferry.Tag, memory: Any) -> None:
        try:
            peer = await self._peer()
            # Programs for UCX-Py block their loops, and expect a send to notice a peer's end.
            self._context.runtime.driver().dispatch()
            await peer.send(tag, memory)
        except ferry.Error as error:
            raise send_failure(error) from error

    async def _peer(self) -> ferry.Endpoint:
        if self._is_given_up:
            raise UCXCloseError("Endpoint closed")
        return await self._connection.established()

    def _count_received(self, count: int = 1) -> None:
        self._received += count
        self._close_if_due()

    def _close_if_due(self) -> None:
        if self._close_at is not None and self._received >= self._close_at:
            if self._connection.peer is None:
                self._connection.abort()
            else:
                self._connection.peer.close()
            self._give_up()

    def _give_up(self) -> None:
        self._is_given_up = True
        self._context.in_use.discard(self)
        _call_once(self._close_callbacks)


async def _fill_from_any(peer: ferry.Endpoint, tag: ferry.Tag, memory: Any) -> None:
    """A receive from any peer, which fails when the connection to this one has ended."""
    worker, ending = peer._worker, peer._native.closed()
    receiving = worker.native.recv_into(tag, memory)

    def end_soon() -> None:
        with contextlib.suppress(RuntimeError):  # The receive's result has been taken.
            receiving.set_timeout(_GRACE_AFTER_CLOSE)

    driver = worker.runtime.driver()
    driver.watch(ending, end_soon)
    try:
        await fill(ferry.Operation(worker, receiving, filled_from_any), memory)
    except ferry.TimedOutError:
        raise ferry.PeerClosedError("the connection has ended") from None
    finally:
        driver.forget(ending)
        ending.cancel()


def _call_once(callbacks: list[Callable[[], object]]) -> None:
    try:
        if callbacks:
            callbacks.pop()()
    except Exception:
        get_ucxpy_logger().exception("an endpoint's close callback failed")


def send_failure(error: ferry.Error) -> Exception:
    if isinstance(error, ferry.ClosedError | ferry.CancelledError):
        return UCXCanceled(str(error))
    if isinstance(error, ferry.PeerClosedError | ferry.PeerLostError):
        # Programs tell these cases by the words that UCX has for them.
        return UCXConnectionReset(f"Connection reset by remote peer, or Endpoint timeout: {error}")
    return ValueError(str(error)) if isinstance(error, ValueError) else UCXError(str(error))


def _receive_failure(what: str, error: ferry.Error, was_open: bool) -> Exception:
    is_loss = isinstance(error, ferry.PeerLostError)
    if isinstance(error, ConnectionError) and (was_open or not is_loss):
        return UCXCanceled(f"<{what}>: {error}")
    return send_failure(error)
