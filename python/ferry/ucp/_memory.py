"""Buffers as UCX-Py treats them."""

from __future__ import annotations

import math
from typing import Any

import ferry
from ferry import _core
from ferry.ucp.exceptions import UCXMsgTruncated


def memory_of(buffer: Any) -> Any:
    """UCX-Py transfers memory as it lies, and takes the CUDA array interface."""
    if interface := getattr(buffer, "__cuda_array_interface__", None):
        item_size = int(interface["typestr"][2:].partition("[")[0])
        shape = tuple(interface["shape"])
        dense = tuple(item_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if tuple(interface.get("strides") or dense) != dense:
            raise ValueError("an array on a GPU must be contiguous in row-major order")
        return _core.cuda_bytes(buffer, interface["data"][0], item_size * math.prod(shape))
    flags = getattr(buffer, "flags", None)
    in_columns = getattr(flags, "f_contiguous", False) and not getattr(flags, "c_contiguous", True)
    return buffer.T if in_columns else buffer


def size_of(memory: Any) -> int:
    size = getattr(memory, "nbytes", None)
    return memoryview(memory).nbytes if size is None else int(size)


async def fill(receiving: ferry.Operation[ferry.Filled], memory: Any) -> None:
    """Awaits a receive that must fill its memory exactly."""
    try:
        got, expected = (await receiving).size, size_of(memory)
    except ferry.TruncatedError as error:
        raise UCXMsgTruncated(f"length mismatch: {error}") from error
    if got != expected:
        raise UCXMsgTruncated(f"length mismatch: {got} (got) != {expected} (expected)")


def filled_from_any(received: Any) -> ferry.Filled:
    return ferry.Filled._make(received[1])
