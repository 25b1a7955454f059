"""Dask's `ferry://` protocol. `distributed` finds it through this package's entry point.

Like Dask's other protocols, it unpickles what peers send.
"""

from __future__ import annotations

import array
import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import (
    BaseListener,
    Comm,
    CommClosedError,
    Connector,
    FatalCommClosedError,
)
from distributed.comm.registry import Backend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.protocol.utils import pack_frames, unpack_frames
from distributed.utils import ensure_ip, ensure_memoryview, get_ip

import ferry
from ferry._runtime import may_listen_beyond_loopback

logger = logging.getLogger(__name__)

_PREFIX = "ferry://"

# One of Dask's messages is a head, which holds its small frames, and then a message for each large
# frame. So a large frame is never joined or split, and its memory is freed apart from the others'.
# The head's first frame lists the positions of the large ones.
_HEAD, _LARGE_FRAME = 0, 1
_LARGE = 64 << 10
_MOST_IN_FLIGHT = 256


class FerryComm(Comm):
    """A connection between two of Dask's processes."""

    def __init__(
        self, peer: ferry.Endpoint, local_address: str, peer_address: str, deserialize: bool
    ) -> None:
        super().__init__(deserialize=deserialize)
        self._peer = peer
        self._local_addr = local_address  # `distributed.comm.connect` reads these two.
        self._peer_addr = peer_address
        self._is_closed = False
        self._writing = asyncio.Lock()

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, str]:
        return {"transport": self._peer.transport}

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        self._check_not_closed()
        context = {"sender": self.local_info, "recipient": self.remote_info}
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context=context | self.handshake_options,
            # Only compression needs shards, and the reader would have to join them.
            frame_split_size=None if self.handshake_options.get("compression") else 1 << 62,
        )
        views = [ensure_memoryview(frame) for frame in frames]
        positions = array.array("Q", (at for at, view in enumerate(views) if len(view) >= _LARGE))
        small = (b"" if len(view) >= _LARGE else view for view in views)
        head = pack_frames([positions.tobytes(), *small])
        async with self._writing:
            try:
                sends = [self._peer.send(_HEAD, head)]
                for position in positions:
                    sends.append(self._peer.send(_LARGE_FRAME, views[position]))
                    if len(sends) > _MOST_IN_FLIGHT:
                        await sends.pop(0)
                for send in sends:
                    await send
            except BaseException as error:
                self._fail(error)
                raise
        return len(head) + sum(len(views[position]) for position in positions)

    async def read(self, deserializers: Any = None) -> Any:
        self._check_not_closed()
        try:
            head = await self._peer.recv(_HEAD)
        except ferry.Error as error:
            self._fail(error)
            raise
        try:
            positions, *frames = unpack_frames(head.data)
            await self._read_large_frames(frames, positions.cast("Q"))
        except BaseException as error:
            self._fail(error)
            raise
        return await from_frames(
            frames,
            deserialize=self.deserialize,
            deserializers=deserializers,
            allow_offload=self.allow_offload,
        )

    async def close(self) -> None:
        was_closed, self._is_closed = self._is_closed, True
        if was_closed:
            return
        self._peer.discard()
        try:
            await self._peer.close()
        except ferry.Error as error:
            logger.debug("closing %r failed: %s", self, error)

    def abort(self) -> None:
        self._is_closed = True
        self._peer.abort()
        self._peer.discard()

    def closed(self) -> bool:
        return self._is_closed or not self._peer.is_open

    async def _read_large_frames(self, frames: list[Any], positions: Sequence[int]) -> None:
        for start in range(0, len(positions), _MOST_IN_FLIGHT):
            batch = positions[start : start + _MOST_IN_FLIGHT]
            receives = [self._peer.recv(_LARGE_FRAME) for _ in batch]
            for position, receive in zip(batch, receives, strict=True):
                frames[position] = (await receive).data

    def _check_not_closed(self) -> None:
        if self._is_closed:
            raise CommClosedError(f"{self!r} is closed")

    def _fail(self, error: BaseException) -> None:
        """A part of a message may have passed, so nothing can follow it."""
        self.abort()
        if isinstance(error, ferry.Error):
            raise CommClosedError(f"in {self!r}: {error}") from error


def _check_encryption(address: str, connection_args: dict[str, Any]) -> None:
    if connection_args.get("require_encryption") and ferry.settings()["encrypt"] != "on":
        raise RuntimeError(
            f"Dask's configuration requires encryption for {_PREFIX}{address}: "
            "set FERRY_ENCRYPT=on and FERRY_SECRET_FILE"
        )


class FerryConnector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> Comm:
        _check_encryption(address, connection_args)
        host, port = parse_host_port(address)
        try:
            peer = await ferry.connect(unparse_host_port(host or "127.0.0.1", port))
        except (ferry.UnauthorizedError, ferry.ProtocolError, ferry.UnsupportedError) as error:
            raise FatalCommClosedError(str(error)) from error
        except ferry.InvalidArgumentError:
            raise
        except ferry.Error as error:  # Dask tries again after an OSError.
            raise CommClosedError(str(error)) from error
        local_host = get_ip(parse_host_port(peer.peer_address)[0])
        local_address = _PREFIX + unparse_host_port(local_host, 0)
        return FerryComm(peer, local_address, _PREFIX + address, deserialize)


class FerryListener(BaseListener):
    prefix = _PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Awaitable[None]],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        _check_encryption(address, connection_args)
        self.ip, self.port = parse_host_port(address, default_port)
        self._comm_handler = comm_handler
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._listener: ferry.Listener | None = None

    async def start(self) -> None:
        host = self.ip or "0.0.0.0"
        if not self.ip and not may_listen_beyond_loopback(ferry.settings()):
            host = "127.0.0.1"
            logger.warning("listening on loopback only: other hosts need FERRY_SECRET_FILE")
        self._listener = await ferry.listen(unparse_host_port(host, self.port), self._handle)
        self.ip, self.port = parse_host_port(self._listener.address)

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.close()

    def get_host_port(self) -> tuple[str, int]:
        return self.ip, self.port

    @property
    def listen_address(self) -> str:
        return _PREFIX + unparse_host_port(self.ip, self.port)

    @property
    def contact_address(self) -> str:
        host = ensure_concrete_host(self.ip, default_host=self._default_host)
        return _PREFIX + unparse_host_port(host, self.port)

    async def _handle(self, peer: ferry.Endpoint) -> None:
        if self._listener is None:  # Nobody would abort the handshake any more.
            peer.abort()
            return
        comm = FerryComm(peer, self.contact_address, _PREFIX + peer.peer_address, self._deserialize)
        comm.allow_offload = self._allow_offload
        try:
            await self.on_connection(comm)
        except CommClosedError:
            logger.info("the connection from %s ended during the handshake", peer.peer_address)
            return
        await self._comm_handler(comm)


class FerryBackend(Backend):
    def get_connector(self) -> Connector:
        return FerryConnector()

    def get_listener(
        self, loc: str, handle_comm: Any, deserialize: bool, **connection_args: Any
    ) -> FerryListener:
        return FerryListener(loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return parse_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        return unparse_host_port(get_ip(ensure_ip(self.get_address_host(loc))), None)
