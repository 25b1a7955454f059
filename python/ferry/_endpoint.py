"""Connections."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

from ferry import _core, _runtime
from ferry._arrays import Data
from ferry._calls import ItemStream, OpenCall
from ferry._core import Tensor
from ferry._errors import ClosedError, PeerClosedError
from ferry._messages import Filled, Message, PatternLike, Probe, TagLike, message_from
from ferry._operation import Closing, Items, Opening, Operation, Resource
from ferry._regions import RemoteRegion
from ferry._runtime import Worker


class Endpoint(Resource):
    """A connection to one peer. Dropping the last reference closes it in the background.

    Each call starts its operation at once, so messages leave in the order of the calls.
    """

    def __init__(self, worker: Worker, native: _core.Endpoint) -> None:
        self._worker = worker
        self._native = native

    def send(self, tag: TagLike, data: Data) -> Operation[None]:
        """Sends the bytes of `data`. Done when it may be changed; `flush` says that it arrived."""
        return Operation(self._worker, self._native.send(tag, data))

    def send_sync(self, tag: TagLike, data: Data) -> Operation[None]:
        """Like `send`, but done only when a receive has matched the message."""
        return Operation(self._worker, self._native.send_sync(tag, data))

    def recv(self, pattern: PatternLike = None) -> Operation[Message]:
        """The earliest message that matches, in new memory."""
        return Operation(self._worker, self._native.recv(pattern), message_from)

    def recv_into(self, pattern: PatternLike, array: Data) -> Operation[Filled]:
        """The same, into `array`. A longer message is consumed, and raises `TruncatedError`."""
        return Operation(self._worker, self._native.recv_into(pattern, array), Filled._make)

    def messages(self, pattern: PatternLike = None) -> Items[Message]:
        """The messages that match, until either side closes. A lost peer raises."""
        return _Messages(self, pattern)

    def probe(self, pattern: PatternLike = None) -> Operation[Probe]:
        """Reserves the earliest message that matches, to learn its size before receiving it."""
        worker = self._worker
        return Operation(worker, self._native.probe(pattern), lambda found: Probe(worker, found))

    def send_frames(self, tag: TagLike, frames: Iterable[Data]) -> Operation[None]:
        """Sends up to 65,536 arrays as one message, without joining them first."""
        return Operation(self._worker, self._native.send_frames(tag, tuple(frames)))

    def recv_frames(self, pattern: PatternLike = None) -> Operation[list[memoryview]]:
        """The frames of the earliest message that matches. They share one allocation."""
        return Operation(self._worker, self._native.recv_frames(pattern))

    def send_tensor(self, tag: TagLike, array: Data) -> Operation[None]:
        """Sends an array with its element type and shape."""
        return Operation(self._worker, self._native.send_tensor(tag, array))

    def recv_tensor(self, tag: TagLike, device: str | None = None) -> Operation[Tensor]:
        """Receives what `send_tensor` sent, in host memory or on a `device` such as "cuda:0"."""
        return Operation(self._worker, self._native.recv_tensor(tag, device))

    def send_pickled(self, tag: TagLike, value: object) -> Operation[None]:
        """Sends any object, for `recv_pickled`. The NumPy arrays in it are not copied."""
        arrays: list[pickle.PickleBuffer] = []
        head = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        return self.send_frames(tag, [head, *(array.raw() for array in arrays)])

    def recv_pickled(self, pattern: PatternLike = None) -> Operation[Any]:
        """Receives and unpickles an object. That lets the peer run any code in this process."""
        return Operation(self._worker, self._native.recv_frames(pattern), _unpickle)

    def call(
        self, name: str, data: Data = b"", *, header: bytes = b"", timeout: float | None = None
    ) -> Operation[memoryview]:
        """Calls the peer's handler of `name`, and gives its reply.

        `timeout` is in seconds, and stands in for the option `call_timeout`.
        """
        return Operation(self._worker, _core.call(self._native, name, data, header, timeout))

    def am_send(self, name: str, data: Data = b"", *, header: bytes = b"") -> Operation[None]:
        """Sends a request for which no reply is wanted. It completes as `send` does."""
        return Operation(self._worker, _core.am_send(self._native, name, data, header))

    def call_stream(
        self, name: str, data: Data = b"", *, header: bytes = b"", timeout: float | None = None
    ) -> ItemStream:
        """Calls a handler that yields its replies. `timeout` is for the whole call."""
        reader = _core.call_stream(self._native, name, data, header, timeout)
        return ItemStream(self._worker, reader)

    def open_call(
        self,
        name: str,
        *,
        streams_replies: bool = False,
        header: bytes = b"",
        timeout: float | None = None,
    ) -> OpenCall:
        """Calls a handler that takes a stream of requests. `timeout` is for the whole call."""
        ends = _core.open_call(self._native, name, streams_replies, header, timeout)
        return OpenCall(self._worker, *ends)

    def open_region(self, key: Data) -> Operation[RemoteRegion]:
        """Opens the peer's memory that `key` grants."""
        worker = self._worker
        opening = _core.open_region(self._native, key)
        return Operation(worker, opening, lambda native: RemoteRegion(worker, native))

    def flush(self) -> Operation[None]:
        """Done when the peer has acknowledged every earlier send and remote access."""
        return Operation(self._worker, self._native.flush())

    def fence(self) -> Operation[None]:
        """Earlier remote accesses finish before later ones begin and later messages leave."""
        return Operation(self._worker, self._native.fence())

    def writable(self) -> Operation[None]:
        """Done when the send queue has room. It is for senders that do not await each send."""
        return Operation(self._worker, self._native.writable())

    def close(self) -> Operation[None]:
        """Delivers what was sent, and ends the connection. It fails if a message is unconfirmed."""
        return Closing(self._worker, self._native.close())

    def abort(self) -> None:
        """Ends the connection at once."""
        self._native.abort()

    def wait_closed(self) -> Operation[None]:
        """Done when the connection has ended. It raises the reason unless that was a close."""
        return Operation(self._worker, self._native.closed())

    def describe(self) -> Operation[str]:
        """For people: which transport was chosen and why, the counters, and what is pending."""
        return Operation(self._worker, self._native.describe())

    @property
    def is_open(self) -> bool:
        """False once the connection has ended."""
        return self._native.is_open()

    @property
    def transport(self) -> str:
        """The link in use: "shm", "verbs" or "tcp"."""
        return self._native.transport()

    @property
    def peer_address(self) -> str:
        """The address of the other end of the socket."""
        return self._native.peer_address()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Endpoint) and self._native.id() == other._native.id()

    def __hash__(self) -> int:
        return self._native.id()

    def __repr__(self) -> str:
        return f"<ferry.Endpoint to {self.peer_address}{'' if self.is_open else ', closed'}>"


class _Messages(Items[Message]):
    _endings = (ClosedError, PeerClosedError)

    def __init__(self, peer: Endpoint, pattern: PatternLike) -> None:
        self._peer = peer
        self._pattern = pattern

    def next(self) -> Operation[Message]:
        return self._peer.recv(self._pattern)


def _unpickle(frames: list[memoryview]) -> Any:
    return pickle.loads(frames[0] if frames else b"", buffers=frames[1:])


def connect(address: str) -> Opening[Endpoint]:
    """Connects to "host:port", "[v6]:port", "unix:/path" or a `worker_address`."""
    return connect_from(_runtime.default().worker(), address)


def connect_from(worker: Worker, address: str) -> Opening[Endpoint]:
    return Opening(worker, worker.native.connect(address), lambda peer: Endpoint(worker, peer))


def worker_address() -> Operation[str]:
    """An address by which peers reach this event loop's handlers and `recv_any`, or a group."""
    worker = _runtime.default().worker()
    return Operation(worker, worker.native.address())


def recv_any(pattern: PatternLike = None) -> Operation[tuple[Endpoint, Message]]:
    """The earliest message that matches, from any of this event loop's peers, and its sender."""
    worker = _runtime.default().worker()

    def convert(received: Any) -> tuple[Endpoint, Message]:
        return Endpoint(worker, received[0]), message_from(received[1])

    return Operation(worker, worker.native.recv(pattern), convert)
