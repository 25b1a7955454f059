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

_SMALLEST_OWN_FRAME = 4096
_MOST_FRAMES = 65536


class Endpoint(Resource):
    """A connection to one peer. Each call starts at once, so messages leave in the calls' order.

    Dropping one from `connect` or a listener closes it in the background. That also discards its
    unread messages in the default channel, unless `recv_any` has been used.
    """

    def __init__(self, worker: Worker, native: _core.Endpoint) -> None:
        self._worker = worker
        self._native = native
        #: What to discard when this object is dropped, because nothing else could receive it.
        self._unreachable: tuple[PatternLike, ...] = ()

    def __del__(self) -> None:
        for pattern in self._unreachable:
            if pattern is not None or not self._worker.receives_from_any:
                self._native.discard(pattern)

    def send(self, tag: TagLike, data: Data) -> Operation[None]:
        """Sends the bytes of `data`. Done when it may be changed; `flush` says that it arrived."""
        return Operation(self, self._native.send(tag, data))

    def send_sync(self, tag: TagLike, data: Data) -> Operation[None]:
        """Like `send`, but done only when a receive has matched the message."""
        return Operation(self, self._native.send_sync(tag, data))

    def recv(self, pattern: PatternLike = None) -> Operation[Message]:
        """The earliest message that matches, in new memory."""
        return Operation(self, self._native.recv(pattern), message_from)

    def recv_into(self, pattern: PatternLike, array: Data) -> Operation[Filled]:
        """The same, into `array`. A longer message is consumed, and raises `TruncatedError`."""
        return Operation(self, self._native.recv_into(pattern, array), Filled._make)

    def messages(self, pattern: PatternLike = None) -> Items[Message]:
        """The messages that match, until either side closes. A lost peer raises."""
        return _Messages(self, pattern)

    def probe(self, pattern: PatternLike = None) -> Operation[Probe]:
        """Reserves the earliest message that matches, to learn its size before receiving it."""
        return Operation(self, self._native.probe(pattern), lambda found: Probe(self, found))

    def discard(self, pattern: PatternLike = None) -> Operation[int]:
        """Throws matching messages away, later ones too. It goes on if it is dropped.

        It gives their number when the connection ends, or after the timeout of a `wait`.
        """
        return Operation(self, self._native.discard(pattern))

    def send_frames(self, tag: TagLike, frames: Iterable[Data]) -> Operation[None]:
        """Sends up to 65,536 arrays as one message, without joining them first."""
        return Operation(self, self._native.send_frames(tag, tuple(frames)))

    def recv_frames(self, pattern: PatternLike = None) -> Operation[list[memoryview]]:
        """The frames of the earliest message that matches. They share one allocation."""
        return Operation(self, self._native.recv_frames(pattern))

    def send_tensor(self, tag: TagLike, array: Data) -> Operation[None]:
        """Sends an array with its element type and shape."""
        return Operation(self, self._native.send_tensor(tag, array))

    def recv_tensor(self, tag: TagLike, device: str | None = None) -> Operation[Tensor]:
        """Receives what `send_tensor` sent, in host memory or on a `device` such as "cuda:0"."""
        return Operation(self, self._native.recv_tensor(tag, device))

    def send_pickled(self, tag: TagLike, value: object) -> Operation[None]:
        """Sends any object, for `recv_pickled`. The large NumPy arrays in it are not copied."""
        arrays: list[memoryview] = []

        def is_left_in_pickle(array: pickle.PickleBuffer) -> bool:
            if array.raw().nbytes < _SMALLEST_OWN_FRAME or len(arrays) + 1 == _MOST_FRAMES:
                return True
            arrays.append(array.raw())
            return False

        head = pickle.dumps(value, protocol=5, buffer_callback=is_left_in_pickle)
        return self.send_frames(tag, [head, *arrays])

    def recv_pickled(self, pattern: PatternLike = None) -> Operation[Any]:
        """Receives and unpickles an object. That lets the peer run any code in this process."""
        return Operation(self, self._native.recv_frames(pattern), _unpickle)

    def call(
        self, name: str, data: Data = b"", *, header: bytes = b"", timeout: float | None = None
    ) -> Operation[memoryview]:
        """Calls the peer's handler of `name`, and gives its reply.

        `timeout` is in seconds, and stands in for the option `call_timeout`.
        """
        return Operation(self, _core.call(self._native, name, data, header, timeout))

    def am_send(self, name: str, data: Data = b"", *, header: bytes = b"") -> Operation[None]:
        """Sends a request for which no reply is wanted. It completes as `send` does."""
        return Operation(self, _core.am_send(self._native, name, data, header))

    def call_stream(
        self, name: str, data: Data = b"", *, header: bytes = b"", timeout: float | None = None
    ) -> ItemStream:
        """Calls a handler that yields its replies. `timeout` is for the whole call."""
        reader = _core.call_stream(self._native, name, data, header, timeout)
        return ItemStream(self, reader)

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
        return OpenCall(self, *ends)

    def open_region(self, key: Data) -> Operation[RemoteRegion]:
        """Opens the peer's memory that `key` grants."""
        opening = _core.open_region(self._native, key)
        return Operation(self, opening, lambda native: RemoteRegion(self, native))

    def flush(self) -> Operation[None]:
        """Done when the peer has acknowledged every earlier send and remote access."""
        return Operation(self, self._native.flush())

    def fence(self) -> Operation[None]:
        """Earlier remote accesses finish before later ones begin and later messages leave."""
        return Operation(self, self._native.fence())

    def writable(self) -> Operation[None]:
        """Done when the send queue has room. It is for senders that do not await each send."""
        return Operation(self, self._native.writable())

    def close(self) -> Operation[None]:
        """Delivers what was sent, and ends the connection. It fails if a message is unconfirmed."""
        return Closing(self, self._native.close())

    def abort(self) -> None:
        """Ends the connection at once."""
        self._native.abort()

    def wait_closed(self) -> Operation[None]:
        """Done when the connection has ended. It raises the reason unless that was a close."""
        return Operation(self, self._native.closed())

    def describe(self) -> Operation[str]:
        """For people: which transport was chosen and why, the counters, and what is pending."""
        return Operation(self, self._native.describe())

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

    def __repr__(self) -> str:
        return f"<ferry.Endpoint to {self.peer_address}{'' if self.is_open else ', closed'}>"


class _Messages(Items[Message]):
    _endings = (ClosedError, PeerClosedError)

    def __init__(self, peer: Endpoint, pattern: PatternLike) -> None:
        self._peer = peer
        self._pattern = pattern

    def next(self) -> Operation[Message]:
        return self._peer.recv(self._pattern)


def endpoint_of(worker: Worker, native: _core.Endpoint) -> Endpoint:
    """A connection has one object, so that dropping that means that the application is done."""
    peer = worker.endpoints.get(native.id())
    if peer is None:
        peer = worker.endpoints[native.id()] = Endpoint(worker, native)
    return peer


def own_endpoint(worker: Worker, native: _core.Endpoint) -> Endpoint:
    """For a connection that nothing but the application keeps open."""
    peer = endpoint_of(worker, native)
    peer._unreachable = (None,)
    return peer


def _unpickle(frames: list[memoryview]) -> Any:
    return pickle.loads(frames[0] if frames else b"", buffers=frames[1:])


def connect(address: str) -> Opening[Endpoint]:
    """Connects to "host:port", "[v6]:port", "unix:/path" or a `worker_address`."""
    return connect_from(_runtime.default().worker(), address)


def connect_from(worker: Worker, address: str) -> Opening[Endpoint]:
    return Opening(worker, worker.native.connect(address), lambda peer: own_endpoint(worker, peer))


def worker_address() -> Operation[str]:
    """An address by which peers reach this event loop's handlers and `recv_any`, or a group."""
    worker = _runtime.default().worker()
    return Operation(worker, worker.native.address())


def recv_any(pattern: PatternLike = None) -> Operation[tuple[Endpoint, Message]]:
    """The earliest message that matches, from any of this event loop's peers, and its sender."""
    worker = _runtime.default().worker()
    worker.receives_from_any = True

    def convert(received: Any) -> tuple[Endpoint, Message]:
        return endpoint_of(worker, received[0]), message_from(received[1])

    return Operation(worker, worker.native.recv(pattern), convert)


def discard_any(pattern: PatternLike = None) -> Operation[int]:
    """`Endpoint.discard` for all of this event loop's peers, also for those that have left."""
    worker = _runtime.default().worker()
    return Operation(worker, worker.native.discard(pattern))
