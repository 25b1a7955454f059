"""How one thread waits for operations: in its event loop, or by blocking."""

from __future__ import annotations

import asyncio
import select
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any

from ferry import _core

# A signal that arrives just before a poll, or on another thread, does not interrupt it.
_LONGEST_POLL = 0.5


class Driver:
    """Belongs to one thread. It runs that thread's local worker, if there is one."""

    def __init__(self) -> None:
        self.native = _core.Driver()
        self.inherited = False
        self._descriptors = [self.native.descriptor()]
        self._watched: dict[int, tuple[_core.Operation, Callable[[], object]]] = {}
        self._loop: Callable[[], asyncio.AbstractEventLoop | None] = lambda: None

    def drive(self, worker: _core.Worker, spin_time: float) -> None:
        self._descriptors.append(self.native.drive(worker, spin_time))
        self.detach()

    def attach(self, loop: asyncio.AbstractEventLoop) -> None:
        """Has `loop` call `dispatch` whenever there is work."""
        if self._loop() is not loop:
            for descriptor in self._descriptors:
                loop.add_reader(descriptor, self.dispatch)
            self._loop = weakref.ref(loop)

    def detach(self) -> None:
        loop = self._loop()
        self._loop = lambda: None
        if loop is not None and not loop.is_closed():
            for descriptor in self._descriptors:
                loop.remove_reader(descriptor)

    def has_running_loop(self) -> bool:
        loop = self._loop()
        return loop is not None and loop.is_running()

    def dispatch(self) -> None:
        """Runs the worker, and then the callbacks of the operations that have ended."""
        if self.inherited:
            return
        for token in self.native.progress():
            operation, callback = self._watched.get(token, (None, None))
            # The token may be that of an earlier operation at the same address.
            if operation is not None and callback is not None and operation.ready():
                del self._watched[token]
                callback()
        if self.native.has_stopped():
            self.detach()
            del self._descriptors[1:]

    def watch(self, operation: _core.Operation, callback: Callable[[], object]) -> None:
        """Calls `callback` from `dispatch` when the operation has ended. It must not raise."""
        self._watched[id(operation)] = (operation, callback)
        self.native.watch(operation, id(operation))

    def forget(self, operation: _core.Operation) -> None:
        self._watched.pop(id(operation), None)

    def suspend(
        self, operation: _core.Operation, loop: asyncio.AbstractEventLoop, limit: float | None
    ) -> Generator[Any, None, None]:
        """Suspends the task until the operation has ended, or for `limit` seconds."""
        waiter = loop.create_future()

        def wake() -> None:
            if not waiter.done() and not loop.is_closed():
                waiter.set_result(None)

        timer = None if limit is None else loop.call_later(limit, wake)
        self.watch(operation, wake)
        try:
            yield from waiter
        finally:
            self.forget(operation)
            if timer is not None:
                timer.cancel()

    def block(self, operation: _core.Operation, limit: float | None) -> None:
        """Returns when the operation has ended, or after `limit` seconds."""
        if operation.ready():
            return
        self.native.watch(operation, id(operation))
        deadline = float("inf") if limit is None else time.monotonic() + limit
        poller = select.poll()
        for descriptor in self._descriptors:
            poller.register(descriptor, select.POLLIN)
        while not operation.ready() and (left := deadline - time.monotonic()) > 0:
            poller.poll(min(left, _LONGEST_POLL) * 1000)
            self.dispatch()
