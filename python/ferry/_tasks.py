"""Tasks that run in the background for a listener or a handler."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any

# An event loop has only weak references to its tasks.
_running: set[asyncio.Task[None]] = set()


def spawn(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = loop.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


def loop_for_handler(handler: object) -> asyncio.AbstractEventLoop:
    if not callable(handler):
        raise TypeError(f"a handler must be callable, and {type(handler).__name__} is not")
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("a handler runs in an event loop, and none is running") from None
