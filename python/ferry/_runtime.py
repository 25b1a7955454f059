"""A context with its workers, and the one that the package's functions use."""

from __future__ import annotations

import asyncio
import atexit
import datetime
import logging
import os
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from ferry import _core
from ferry._driver import Driver
from ferry._errors import ClosedError, Error, RefusedError

if TYPE_CHECKING:
    from ferry._endpoint import Endpoint

logger = logging.getLogger("ferry")

OptionValue: TypeAlias = str | float | datetime.timedelta | os.PathLike[str]


@dataclass(eq=False, slots=True)
class Worker:
    native: _core.Worker
    runtime: Runtime
    #: None for the background worker, which has a thread of its own.
    driver: Driver | None
    #: The handlers in service, by name. Those of the background worker are a cluster's.
    servers: dict[str, _core.Server] = field(default_factory=dict)
    #: The one `Endpoint` of each connection, by its id.
    endpoints: weakref.WeakValueDictionary[int, Endpoint] = field(
        default_factory=weakref.WeakValueDictionary
    )
    receives_from_any: bool = False

    @property
    def _worker(self) -> Worker:
        """Lets the worker itself own an operation."""
        return self


class _ThreadState(threading.local):
    driver: Driver | None = None
    worker: Worker | None = None


class Runtime:
    """One context. Each thread that runs an event loop gets a local worker of it."""

    def __init__(self, options: Mapping[str, OptionValue]) -> None:
        self.context = _core.Context(
            {name: _text_of(name, value) for name, value in options.items()}
        )
        self.settings = self.context.settings()
        self.thread = _ThreadState()
        self.inherited = False
        self.is_exiting = False
        self._is_open = True
        self._background: Worker | None = None
        self._drivers: weakref.WeakSet[Driver] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._exit_hook = weakref.ref(hook := _ExitHook(self))
        atexit.register(hook)
        _runtimes.add(self)

    def driver(self) -> Driver:
        """The calling thread's."""
        if self.inherited:
            raise ClosedError("the object belongs to the process that this one was forked from")
        driver = self.thread.driver
        if driver is None:
            driver = self.thread.driver = Driver()
            self._drivers.add(driver)
        return driver

    def worker(self) -> Worker:
        """For a new object: the local worker in an event loop, and otherwise the background one."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        return self.background_worker() if loop is None else self.local_worker(loop)

    def local_worker(self, loop: asyncio.AbstractEventLoop | None) -> Worker:
        driver = self.driver()
        if self.thread.worker is None:
            native = self.context.local_worker()
            spins = self.settings["progress"] != "blocking"
            driver.drive(native, _core.parse_seconds(self.settings["spin_time"]) if spins else 0)
            self.thread.worker = Worker(native, self, driver)
        if loop is not None:
            driver.attach(loop)
        return self.thread.worker

    def background_worker(self) -> Worker:
        with self._lock:
            if self._background is None:
                self._background = Worker(self.context.spawn_worker(), self, None)
            return self._background

    def shutdown(self) -> None:
        """Closes everything gracefully, and blocks until that is done."""
        was_open, self._is_open = self._is_open, False
        if self.inherited or not was_open:
            return
        if hook := self._exit_hook():
            atexit.unregister(hook)
        try:
            self.context.shutdown()
        finally:
            if self.thread.driver is not None:
                self.thread.driver.dispatch()
                self.thread.driver.detach()

    def mark_inherited(self) -> None:
        self.inherited = True
        for driver in self._drivers:
            driver.inherited = True


class _ExitHook:
    """Shuts a runtime down at exit, after all `atexit` functions, since those may still use it.

    The interpreter drops the registered functions when it has called the last of them.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._is_exiting = False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        try:
            if self._is_exiting:
                self._runtime.is_exiting = True
                self._runtime.shutdown()
        except Error as error:
            logger.warning("shutting down at exit failed: %s", error)


def _text_of(name: str, value: OptionValue) -> str:
    if name.endswith(("_timeout", "_time", "_grace")) and isinstance(value, int | float):
        return f"{value:.9f} s"
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(microseconds=1)} us"
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def may_listen_beyond_loopback(settings: Mapping[str, str]) -> bool:
    has_secret = any(settings[name] != "not set" for name in ("secret", "secret_file"))
    return has_secret or settings["allow_unauthenticated"] == "on"


_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()
_default: Runtime | None = None
_default_options: dict[str, OptionValue] = {}
_default_lock = threading.RLock()


def default() -> Runtime:
    global _default
    with _default_lock:
        if _default is None:
            _default = Runtime(_default_options)
        return _default


def configure(**options: OptionValue) -> None:
    """Starts Ferry with these options, as in `configure(secret_file=path, call_timeout=5)`.

    Call it before anything else, or after `shutdown`. Without it, Ferry starts on first use with
    the `FERRY_*` environment variables. A child made by `fork` has the same options.
    """
    global _default, _default_options
    with _default_lock:
        if _default is not None:
            raise RefusedError("Ferry has started already: call configure first, or after shutdown")
        _default = Runtime(options)
        _default_options = options


def settings() -> dict[str, str]:
    """The value in effect of each option."""
    return dict(default().settings)


def shutdown() -> None:
    """Closes everything gracefully, and blocks for up to `close_timeout` plus two seconds.

    It runs by itself when the interpreter exits. Ferry starts anew if it is used afterwards.
    """
    global _default, _default_options
    with _default_lock:
        runtime, _default, _default_options = _default, None, {}
    if runtime is not None:
        runtime.shutdown()


def _start_anew_in_child() -> None:
    global _default, _default_lock
    _default, _default_lock = None, threading.RLock()
    for runtime in _runtimes:
        runtime.mark_inherited()


os.register_at_fork(after_in_child=_start_anew_in_child)
