"""What counts as data, and the steps of importing an array that are simpler in Python."""

from __future__ import annotations

import importlib
from typing import Any, Protocol, TypeAlias, TypeVar

_CUDA_DEVICE_TYPES = (2, 13)
_DEFAULT_STREAM = 1


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> Any: ...


#: Anything with the buffer protocol or DLPack.
Data: TypeAlias = SupportsBuffer | SupportsDLPack

Array = TypeVar("Array", bound=Data)


def holds_objects(array: object) -> bool:
    """For an array that the buffer protocol cannot describe: whether it has pointers."""
    return bool(getattr(getattr(array, "dtype", None), "hasobject", False))


def as_numpy(tensor: SupportsBuffer) -> object:
    """Raises the reason why there is no view of the tensor, or else wraps that view."""
    return importlib.import_module("numpy").asarray(memoryview(tensor))


def capsule_of(array: Any) -> object:
    """The array's DLPack capsule. On a GPU, the default stream waits for the array's work."""
    if not hasattr(array, "__dlpack__"):
        advice = ": encode it first" if isinstance(array, str) else ""
        kind = type(array).__name__
        raise TypeError(f"data must have the buffer protocol or DLPack, which {kind} lacks{advice}")
    if hasattr(array, "is_neg") and array.is_neg():  # PyTorch would export it without its sign.
        raise BufferError("the tensor is a negated view: use resolve_neg()")
    stream = _DEFAULT_STREAM if array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES else None
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The standard's way to recognise a producer from before version 1.
        return array.__dlpack__(stream=stream)
