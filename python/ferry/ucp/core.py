"""UCX-Py's functions, and the context that they share."""

from __future__ import annotations

import asyncio
import gc
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import ferry
from ferry._endpoint import connect_from
from ferry._listener import listen_on
from ferry._runtime import Runtime, Worker, may_listen_beyond_loopback
from ferry.ucp import _options
from ferry.ucp._connection import Connection
from ferry.ucp._endpoint import Endpoint, send_failure
from ferry.ucp._memory import fill, filled_from_any, memory_of
from ferry.ucp.exceptions import UCXConfigError, UCXError, UCXNotConnected, UCXUnreachable
from ferry.ucp.utils import get_event_loop, get_ucxpy_logger, interface_address

Allocator = Callable[[int], Any]


class ApplicationContext:
    """A Ferry context of its own, so that `init` and `reset` leave that of `ferry` alone."""

    def __init__(self, options: dict[str, str], overrides: Mapping[str, str]) -> None:
        self.options = options
        try:
            self.runtime = Runtime({**overrides, **_options.for_ferry(options)})
        except ferry.Error as error:
            raise UCXConfigError(str(error)) from error
        self.in_use: weakref.WeakSet[Endpoint | Listener] = weakref.WeakSet()
        self.allocators: dict[str, Allocator] = {"host": bytearray}
        get_ucxpy_logger().info("Ferry %s stands in for UCX", ferry.__version__)

    def worker(self) -> Worker:
        """This thread's, also outside its event loop."""
        return self.runtime.local_worker(get_event_loop())

    def allocate(self, size: int, *, on_gpu: bool) -> Any:
        return self.allocators["cuda" if on_gpu and "cuda" in self.allocators else "host"](size)


class Listener:
    """Accepts connections until it is closed or dropped."""

    def __init__(self, context: ApplicationContext, listener: ferry.Listener) -> None:
        self._context = context
        host, _, port = listener.address.rpartition(":")
        self.ip: str = host
        self.port: int = int(port)
        self._close = weakref.finalize(self, listener.close)
        context.in_use.add(self)

    def close(self) -> None:
        """Stops accepting. The connections that it has accepted stay open."""
        self._context.in_use.discard(self)
        self._close()

    def closed(self) -> bool:
        """Whether `close` has been called."""
        return not self._close.alive


class UCXAddress(bytes):
    """A worker's address. It can be pickled, or sent as a buffer."""

    @property
    def length(self) -> int:
        return len(self)


_ctx: ApplicationContext | None = None
# Contexts that `reset` could not end, because they were in use.
_retired: list[ApplicationContext] = []


def _context() -> ApplicationContext:
    if _ctx is None or _ctx.runtime.inherited:
        init()
    assert _ctx is not None
    return _ctx


def init(
    options: Mapping[str, object] | None = None,
    env_takes_precedence: bool = False,
    blocking_progress_mode: bool | None = None,
    connect_timeout: float | None = None,
) -> None:
    """Starts with these options. Names in lower case are Ferry's, and of UCX's only `TLS` counts.

    `blocking_progress_mode` has no effect: Ferry polls while there is traffic, and then sleeps.
    """
    global _ctx
    if _ctx is not None and not _ctx.runtime.inherited:
        raise RuntimeError("ucp is already initiated: call reset() before init()")
    seconds = connect_timeout or os.environ.get("UCXPY_CONNECT_TIMEOUT")
    overrides = {"connect_timeout": f"{float(seconds):f} s"} if seconds else {}
    _ctx = ApplicationContext(_options.in_effect(options or {}, env_takes_precedence), overrides)


def reset() -> None:
    """Shuts down, so that `init` can be called again.

    Listeners, and endpoints that this side has dialled, must have been closed or dropped.
    """
    global _ctx
    context, _ctx = _ctx, None
    if context is not None and not context.runtime.inherited:
        _retired.append(context)
    if any(each.in_use for each in _retired):
        gc.collect()
    for each in [each for each in _retired if not each.in_use]:
        _retired.remove(each)
        try:
            each.runtime.shutdown()
        except ferry.Error as error:
            raise UCXError(str(error)) from error
    if context is not None and context in _retired:
        raise UCXError(
            "Trying to reset UCX but not all Endpoints and/or Listeners are closed(): "
            f"{list(context.in_use)}"
        )


def create_listener(
    callback_func: Callable[[Endpoint], object],
    port: int | None = None,
    endpoint_error_handling: bool = True,
) -> Listener:
    """Calls `callback_func(endpoint)` for each connection, and awaits what that returns.

    It listens on every interface if Ferry has a secret, and otherwise on loopback. Lost peers are
    always noticed, whatever `endpoint_error_handling` is.
    """
    context = _context()
    host = "0.0.0.0" if may_listen_beyond_loopback(context.runtime.settings) else "127.0.0.1"
    try:
        listener = listen_on(context.worker(), f"{host}:{port or 0}", None).wait()
    except ferry.Error as error:
        raise UCXError(str(error)) from error
    listener._start(
        get_event_loop(), lambda peer: callback_func(Endpoint(context, Connection(peer)))
    )
    return Listener(context, listener)


async def _connect(address: str, failure: type[UCXError], patience: float | None) -> Endpoint:
    context, connection = _context(), Connection()
    try:
        await connection.dial(connect_from(context.worker(), address), patience)
        if connection.failure is not None:
            raise connection.failure
    except ferry.Error as error:
        raise failure(f"Destination is unreachable: {error}") from error
    except asyncio.CancelledError:
        connection.abort()
        raise
    endpoint = Endpoint(context, connection)
    context.in_use.add(endpoint)
    return endpoint


async def create_endpoint(
    ip_address: str, port: int, endpoint_error_handling: bool = True
) -> Endpoint:
    """Connects to a listener."""
    host = f"[{ip_address}]" if ":" in ip_address else ip_address
    return await _connect(f"{host}:{port}", UCXNotConnected, None)


async def create_endpoint_from_worker_address(
    address: UCXAddress, endpoint_error_handling: bool = True
) -> Endpoint:
    """Connects to a worker, which receives with `ucp.recv` what is sent with `force_tag`.

    If the worker is busy, this returns first, and the endpoint's operations wait for the handshake.
    """
    return await _connect(bytes(address).decode(errors="replace"), UCXUnreachable, patience=0.1)


def get_worker_address() -> UCXAddress:
    """This thread's worker's. For other hosts to reach it, set Ferry's option `worker_host`."""
    worker = _context().worker()
    return UCXAddress(ferry.Operation[str](worker, worker.native.address()).wait().encode())


def get_ucx_address_from_buffer(buffer: Any) -> UCXAddress:
    """The address that was sent as `buffer`."""
    return UCXAddress(memoryview(buffer))


def get_address(ifname: str | None = None) -> str:
    """The address of an interface, by default one at which `create_listener` can be reached."""
    if ifname or may_listen_beyond_loopback(_settings()):
        return interface_address(ifname)
    return "127.0.0.1"


def _settings() -> dict[str, str]:
    """Ferry's, without starting the context, which `init` may still configure."""
    if _ctx is not None:
        return _ctx.runtime.settings
    runtime = Runtime({})
    runtime.shutdown()
    return runtime.settings


async def recv(buffer: Any, tag: int) -> None:
    """Fills `buffer` with a message that any peer has sent with `force_tag`."""
    worker, memory = _context().worker(), memory_of(buffer)
    try:
        receiving = worker.native.recv_into(tag, memory)
        await fill(ferry.Operation(worker, receiving, filled_from_any), memory)
    except ferry.Error as error:
        raise send_failure(error) from error


def register_am_allocator(allocator: Allocator, allocator_type: str) -> None:
    """Sets what `am_recv` allocates with, for data that was sent from the "host" or from "cuda"."""
    if allocator_type not in ("host", "cuda"):
        raise UCXError(f'an allocator is for "host" or "cuda", not {allocator_type!r}')
    _context().allocators[allocator_type] = allocator


async def flush() -> None:
    """Done when every peer has acknowledged what was sent to it."""
    if _ctx is not None:
        worker = _context().worker()
        try:
            await ferry.Operation(worker, worker.native.flush())
        except ferry.Error as error:
            raise send_failure(error) from error


def fence() -> None:
    """Orders earlier operations before later ones."""
    if _ctx is not None:
        _context().worker().native.fence()


def progress() -> None:
    """Does the work that is due. An event loop does that by itself."""
    _context().runtime.driver().dispatch()


def continuous_ucx_progress(event_loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Has this thread's event loop run the worker. Any other call does that too."""
    _context().runtime.local_worker(event_loop or get_event_loop())


def get_config() -> dict[str, str]:
    """The options that were given to `init` or are in the environment, by UCX's names."""
    return _options.in_effect({}, False) if _ctx is None else dict(_ctx.options)


def get_ucx_version() -> tuple[int, int, int]:
    """No UCX is loaded. This is the oldest version that UCX-Py accepts, for programs that check."""
    return (1, 15, 0)


def get_ucp_worker() -> int:
    """The id of this thread's worker. It is no pointer."""
    return _context().worker().native.id()


def get_ucp_context_info() -> str:
    """Ferry's description of its context."""
    return _context().runtime.context.describe()


def get_ucp_worker_info() -> str:
    """Ferry's description of this thread's worker."""
    worker = _context().worker()
    return ferry.Operation[str](worker, worker.native.describe()).wait()


def get_active_transports() -> set[str]:
    """The transports that may be used, by UCX's names."""
    names = {"shm": "posix", "verbs": "rc_verbs", "cuda": "cuda_ipc"}
    return {names.get(name, name) for name in _context().runtime.context.transports()}
