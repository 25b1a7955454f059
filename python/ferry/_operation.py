"""`Operation`, which every call that waits returns, and the classes that are built on it."""

from __future__ import annotations

import abc
import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Generator
from typing import Any, ClassVar, Generic, NoReturn, Protocol, Self, TypeVar

from ferry import _core
from ferry._driver import Driver
from ferry._errors import Error, TimedOutError
from ferry._runtime import Worker

T_co = TypeVar("T_co", covariant=True)


class Owner(Protocol):
    """What has started an operation. That keeps it alive, since dropping it would close it."""

    @property
    def _worker(self) -> Worker: ...


class Operation(Coroutine[Any, Any, T_co]):
    """An operation that has started. Await it, or block on it with `wait`; either only once.

    It is a coroutine too, so `asyncio.create_task` and the like take it. Cancelling the task that
    awaits it cancels the operation, and a message that it had received becomes receivable again.
    """

    __slots__ = ("_convert", "_native", "_owner", "_steps", "_worker")
    __module__ = "ferry"

    #: Whether cancelling ends only the wait.
    _goes_on: ClassVar[bool] = False

    def __init__(
        self, owner: Owner, native: _core.Operation, convert: Callable[[Any], T_co] | None = None
    ) -> None:
        self._worker = owner._worker
        self._owner: Owner | None = owner
        self._native: _core.Operation | None = native
        self._convert = convert
        self._steps: Generator[Any, None, T_co] | None = None

    def __await__(self) -> Generator[Any, None, T_co]:
        runtime = self._worker.runtime
        driver = runtime.driver()
        loop = asyncio.get_running_loop()
        driver.attach(loop)
        native = self._claim()
        try:
            # Spinning would hold up whatever else the loop has to run. Only asyncio's own loops
            # tell of that, and with others the driver's back-off limits the harm.
            if native.ready() or (
                runtime.thread.worker is self._worker
                and not getattr(loop, "_ready", None)
                and driver.native.spin(native)
            ):
                if driver.native.must_yield():
                    yield
            else:
                yield from driver.suspend(native, loop, None)
        except GeneratorExit:
            self._cancel(native)
            self._drop(native)
            raise
        except BaseException:
            yield from self._give_up(native, driver, loop)
            raise
        return self._take(native)

    def wait(self, timeout: float | None = None) -> T_co:
        """Blocks until the operation ends, and gives its result.

        After `timeout` seconds it is cancelled with `TimedOutError`. Ctrl-C cancels it too.
        """
        driver = self._worker.runtime.driver()
        if timeout is not None and self._native is not None:
            self._native.set_timeout(timeout)
        native = self._claim()
        patience = self._patience()
        try:
            driver.block(
                native, None if timeout is None or patience is None else timeout + patience
            )
        except BaseException:
            with contextlib.closing(self._endings(native)) as endings:
                for ending in endings:
                    driver.block(ending, patience)
            raise
        if self._worker.runtime.is_exiting and threading.current_thread().daemon:
            raise SystemExit  # The thread ends quietly, and not with a `ClosedError`.
        if not native.ready():
            self._drop(native)
            raise TimedOutError(
                "timed out: the object belongs to an event loop that is not running"
            )
        return self._take(native)

    def send(self, value: None, /) -> Any:
        if self._steps is None:
            self._steps = self.__await__()
        return self._steps.send(value)

    def throw(self, error: Any, value: Any = None, traceback: Any = None, /) -> Any:
        if self._steps is None:
            self._steps = self._never_started(error if value is None else value)
            return next(self._steps)
        return self._steps.throw(error if value is None else value)

    def close(self) -> None:
        """Drops the operation now. So a receive is withdrawn, and a send goes on."""
        if self._steps is not None:
            self._steps.close()
        elif self._native is not None:
            self._drop(self._claim())

    def _claim(self) -> _core.Operation:
        native, self._native = self._native, None
        if native is None:
            raise RuntimeError("an operation can be awaited or waited for only once")
        return native

    def _take(self, native: _core.Operation) -> T_co:
        try:
            value: T_co = native.take()
            return value if self._convert is None else self._convert(value)
        finally:
            self._owner = self._convert = None

    def _drop(self, native: _core.Operation) -> None:
        native.drop()
        # A task or a traceback keeps this object, and must not keep what that would close.
        self._owner = self._convert = None

    def _patience(self) -> float | None:
        """How long a cancelled operation may take to end, if it needs another thread's loop."""
        driver = self._worker.driver
        if driver is None or driver is self._worker.runtime.thread.driver:
            return None
        return 5.0 if driver.has_running_loop() else 0.1

    def _cancel(self, native: _core.Operation) -> None:
        if not self._goes_on:
            native.cancel()
            native.set_timeout(0)  # This also ends a transfer that has begun, if it stalls.

    def _endings(self, native: _core.Operation) -> Generator[_core.Operation, None, None]:
        """Cancels the operation, and yields what to wait for until Ferry has left its memory."""
        try:
            self._cancel(native)
            if not self._goes_on and not native.ready():
                yield native
        finally:
            self._drop(native)
        if self._worker.runtime.thread.worker is not self._worker:
            # A message that was received after all is taken back by the worker's own thread.
            yield self._worker.native.next_turn()

    def _give_up(
        self, native: _core.Operation, driver: Driver, loop: asyncio.AbstractEventLoop
    ) -> Generator[Any, None, None]:
        with contextlib.closing(self._endings(native)) as endings:
            for ending in endings:
                yield from driver.suspend(ending, loop, self._patience())

    def _never_started(self, error: BaseException) -> Generator[Any, None, NoReturn]:
        driver = self._worker.runtime.driver()
        loop = asyncio.get_running_loop()
        driver.attach(loop)
        yield from self._give_up(self._claim(), driver, loop)
        raise error


class Closing(Operation[None]):
    """A close. Cancelling it would abort the delivery of earlier messages, so it goes on."""

    __slots__ = ()
    _goes_on = True


def already_closed(owner: Owner) -> Closing:
    return Closing(owner, _core.finished())


class Resource(abc.ABC):
    """Something that `async with` or `with` closes."""

    @abc.abstractmethod
    def close(self) -> Operation[None]: ...

    async def __aenter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    # After an exception the close goes on in the background, so that its failure hides nothing.
    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        closing = self.close()
        if kind is None:
            await closing

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        closing = self.close()
        if kind is None:
            closing.wait()


R_co = TypeVar("R_co", bound=Resource, covariant=True)


class Opening(Operation[R_co]):
    """An operation that `async with` and `with` also take. They close its result."""

    __slots__ = ("_opened",)
    __module__ = "ferry"

    async def __aenter__(self) -> R_co:
        self._opened = await self
        return self._opened

    def __enter__(self) -> R_co:
        self._opened = self.wait()
        return self._opened

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        await self._opened.__aexit__(kind, *details)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._opened.__exit__(kind, *details)


class Items(abc.ABC, Generic[T_co]):
    """Something that `async for` or `for` takes items from."""

    __module__ = "ferry"

    #: The errors of `next` that end the loop without an exception.
    _endings: ClassVar[tuple[type[Error], ...]]

    @abc.abstractmethod
    def next(self) -> Operation[T_co]:
        """The next item. Cancelling loses none."""

    def __aiter__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        try:
            return await self.next()
        except self._endings:
            raise StopAsyncIteration from None

    def __next__(self) -> T_co:
        try:
            return self.next().wait()
        except self._endings:
            raise StopIteration from None
