"""Handlers of calls."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferry import _core, _runtime, _tasks
from ferry._arrays import Data
from ferry._calls import ItemStream
from ferry._endpoint import Endpoint, endpoint_of
from ferry._errors import CancelledError, ClosedError, Error, HandlerError
from ferry._operation import Operation, Resource, already_closed
from ferry._runtime import Worker, logger


@dataclass(eq=False, slots=True)
class Request:
    """What a handler is called with."""

    #: Empty if the requests are a stream.
    data: memoryview
    header: bytes
    _sender: Endpoint | None
    _items: ItemStream | None

    @property
    def sender(self) -> Endpoint:
        """The connection that the request came on."""
        if self._sender is None:
            raise AttributeError("a request to a cluster's name has no sender")
        return self._sender

    @property
    def items(self) -> ItemStream:
        """The stream of requests."""
        if self._items is None:
            raise AttributeError("the handler was served without streams_requests")
        return self._items


Reply: TypeAlias = Data | None
Handler: TypeAlias = Callable[
    [Request], Reply | Awaitable[Reply] | AsyncIterator[Data] | Iterator[Data]
]


class Server(Resource):
    """A handler in service. It lasts until it is closed, replaced, or its event loop ends."""

    def __init__(
        self,
        worker: Worker,
        native: _core.Server,
        name: str,
        handler: Handler,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._worker = worker
        self._native = native
        self._name = name
        self._handler = handler
        self._loop = loop
        worker.servers[name] = native
        _tasks.spawn(loop, self._take_requests()).add_done_callback(lambda _: self.close())

    def close(self) -> Operation[None]:
        """Later calls raise `NotFoundError`. Those that have arrived are still handled."""
        self._native.stop()
        if self._worker.servers.get(self._name) is self._native:
            del self._worker.servers[self._name]
        return already_closed(self._worker)

    async def _take_requests(self) -> None:
        with contextlib.suppress(ClosedError):
            while True:
                self._start(*await Operation(self._worker, self._native.next()))

    def _start(
        self,
        sender: _core.Endpoint | None,
        header: bytes,
        data: memoryview,
        requests: _core.Reader | None,
        replies: _core.Writer | None,
        outcome: _core.Outcome,
        ended: _core.Operation,
    ) -> None:
        if outcome.is_abandoned():
            return
        peer = None if sender is None else endpoint_of(self._worker, sender)
        items = None if requests is None else ItemStream(self._worker, requests)
        try:
            work: Any = self._handler(Request(data, header, peer, items))
            if replies is None and not inspect.isawaitable(work):
                self._reply(outcome, work)
                return
        except (KeyboardInterrupt, SystemExit):
            raise
        except (
            BaseException
        ) as error:  # Even a `CancelledError` is the handler's, and not this task's.
            self._fail(outcome, error)
            return

        task = _tasks.spawn(self._loop, self._finish(work, replies, outcome))
        driver = self._worker.runtime.driver()
        driver.watch(ended, lambda: self._loop.is_closed() or task.cancel())

        def clean_up(_: object) -> None:
            driver.forget(ended)
            if task.cancelled():
                self._fail(outcome, CancelledError("the handler was cancelled"))
                if inspect.iscoroutine(work):
                    work.close()  # It may never have started.
            elif error := task.exception():
                self._fail(outcome, error)

        task.add_done_callback(clean_up)

    async def _finish(
        self, work: Any, replies: _core.Writer | None, outcome: _core.Outcome
    ) -> None:
        if replies is None:
            self._reply(outcome, await work)
            return
        async with contextlib.aclosing(_as_async(work)) as items:
            async for item in items:
                await Operation(self._worker, replies.write(item))
        self._reply(outcome, None)

    def _reply(self, outcome: _core.Outcome, data: Reply) -> None:
        # A cluster's names are served by the background worker, and may be asked from this process.
        outcome.reply(b"" if data is None else data, self._worker.driver is None)

    def _fail(self, outcome: _core.Outcome, error: BaseException) -> None:
        if isinstance(error, Error):
            code, message = error._code, str(error)
        else:
            logger.error("the handler of %r failed", self._name, exc_info=error)
            code, message = HandlerError._code, traceback.format_exception_only(error)[0].strip()
        outcome.fail(code, message.encode(errors="backslashreplace"))


def _as_async(items: Any) -> AsyncGenerator[Data, None]:
    async def each() -> AsyncGenerator[Data, None]:
        with contextlib.closing(items):
            for item in items:
                yield item

    return items if inspect.isasyncgen(items) else each()


def serve(name: str, handler: Handler, *, streams_requests: bool = False) -> Server:
    """Has `handler(request)` answer the calls of `name` on this event loop's connections.

    It returns the reply, or `None` for an empty one. If it is a generator, it yields a stream of
    replies. With `streams_requests`, it reads `request.items`. An `async` handler runs as a task,
    which is cancelled if its caller gives up or is lost.
    """
    loop = _tasks.loop_for_handler(handler)
    worker = _runtime.default().local_worker(loop)
    streams_replies = any(
        inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)
        for function in (handler, type(handler).__call__)
    )
    if replaced := worker.servers.pop(name, None):
        replaced.stop()
    native = _core.serve(worker.native, name, streams_requests, streams_replies)
    return Server(worker, native, name, handler, loop)
