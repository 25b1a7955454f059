"""Running the sides of a benchmark in new processes."""

from __future__ import annotations

import asyncio
import inspect
import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

DEADLINE = 300

#: A side gets its end of a pipe to the other side. It may be `async`.
Side = Callable[[Connection], Any]


def _run(side: Side, other: Connection, result: Connection | None, link: str) -> None:
    os.environ["FERRY_TRANSPORTS"] = link
    outcome = side(other)
    if inspect.iscoroutine(outcome):
        outcome = asyncio.run(outcome)
    if result is not None:
        result.send(outcome)


def measure(timed: Side, helper: Side | None, link: str = "auto") -> float:
    """Gives what `timed` returns. Both sides must end by themselves."""
    context = multiprocessing.get_context("spawn")
    first, second = context.Pipe()
    results, result = context.Pipe(duplex=False)
    sides = [context.Process(target=_run, args=(timed, first, result, link))]
    if helper is not None:
        sides.append(context.Process(target=_run, args=(helper, second, None, link)))
    for side in sides:
        side.start()
    result.close()
    try:
        if not results.poll(DEADLINE):
            raise TimeoutError(f"the benchmark took more than {DEADLINE} s")
        seconds: float = results.recv()
        for side in sides:
            side.join(30)
        return seconds
    finally:
        for side in sides:
            side.kill()
