"""Remote memory: a peer reads and writes this process's memory, with no handler."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Literal, TypeAlias

from ferry import _core, _runtime
from ferry._arrays import Data
from ferry._choices import choose
from ferry._errors import ClosedError
from ferry._operation import Closing, Operation, Owner, Resource, already_closed
from ferry._runtime import Worker

#: A local offset, a remote offset and a size.
Transfer: TypeAlias = tuple[int, int, int]

_RIGHTS = {"r": 1, "w": 2, "rw": 3}
_ATOMICS = {"add": 1, "and": 2, "or": 3, "xor": 4, "swap": 5}


class Region(Resource):
    """Memory that peers reach with a key. Closing it revokes the keys."""

    def __init__(self, worker: Worker, native: _core.Region) -> None:
        self._worker = worker
        self._native = native
        self._keys: set[bytes] | None = set()
        self.size: int = native.size()

    def view(self) -> memoryview:
        """The memory itself. Peers may write it at any time. It stays valid after `close`."""
        return self._native.view()

    def grant(
        self, rights: Literal["r", "w", "rw"], offset: int = 0, size: int | None = None
    ) -> Operation[bytes]:
        """A key of 24 bytes for a range, by default to the end. Whoever has it has the access."""
        length = max(self.size - offset, 0) if size is None else size
        granting = self._native.grant(choose(_RIGHTS, rights, "the rights"), offset, length)

        def keep(key: bytes) -> bytes:
            self._open_keys().add(key)
            return key

        return Operation(self, granting, keep)

    def revoke(self, key: bytes) -> Operation[None]:
        """Once this has succeeded, no byte changes under the key. After a failure, try again."""
        keys = self._open_keys()
        return Closing(self, self._native.revoke(key), lambda _: keys.discard(bytes(key)))

    def wait_until(self, offset: int, value: int) -> Operation[int]:
        """Waits until the 64-bit counter at `offset` is at least `value`, and gives its value.

        It does not fail when a peer is lost, so give it a timeout.
        """
        return Operation(self, self._native.wait_until(offset, value))

    def close(self) -> Operation[None]:
        """Revokes every key. The memory is freed when the last `view` has gone too."""
        keys, self._keys = self._keys, None
        if keys is None:
            return already_closed(self)
        return Closing(self, self._native.close(list(keys)))

    def _open_keys(self) -> set[bytes]:
        if self._keys is None:
            raise ClosedError("the region is closed")
        return self._keys


class RemoteRegion:
    """The part of a peer's region that a key grants. Offsets count from the start of that part.

    `signal` is the offset of a 64-bit counter, to which 1 is added when the data has been moved.
    """

    def __init__(self, peer: Owner, native: _core.RemoteRegion) -> None:
        self._peer = peer
        self._worker = peer._worker
        self._native = native
        self.size: int = native.size()

    def put(self, offset: int, data: Data, *, signal: int | None = None) -> Operation[None]:
        """Writes `data`. Done when that has taken effect."""
        return Operation(self, self._native.put(offset, data, signal))

    def get(self, offset: int, size: int) -> Operation[memoryview]:
        """Reads `size` bytes into new memory."""
        return Operation(self, self._native.get(offset, size))

    def get_into(self, offset: int, array: Data) -> Operation[None]:
        """Reads as many bytes as fill `array`."""
        return Operation(self, self._native.get_into(offset, array))

    def put_batch(
        self, source: Region, ranges: Iterable[Transfer], *, signal: int | None = None
    ) -> Operation[None]:
        """Writes ranges of a local region. Each is a local offset, a remote offset and a size."""
        return self._batch(source, ranges, signal, puts=True)

    def get_batch(
        self, target: Region, ranges: Iterable[Transfer], *, signal: int | None = None
    ) -> Operation[None]:
        """Reads ranges into a local region."""
        return self._batch(target, ranges, signal, puts=False)

    def atomic(
        self, offset: int, op: Literal["add", "and", "or", "xor", "swap"], operand: int
    ) -> Operation[int]:
        """Changes an unsigned 64-bit word, and gives its old value. Numbers wrap around."""
        changing = self._native.atomic(offset, choose(_ATOMICS, op, "an atomic"), _word(operand))
        return Operation(self, changing)

    def compare_swap(self, offset: int, expected: int, desired: int) -> Operation[int]:
        """Sets such a word to `desired` if it is `expected`, and gives its old value."""
        changing = self._native.compare_swap(offset, _word(expected), _word(desired))
        return Operation(self, changing)

    def _batch(
        self, region: Region, ranges: Iterable[Transfer], signal: int | None, *, puts: bool
    ) -> Operation[None]:
        if not isinstance(region, Region):
            raise TypeError(f"a batch needs a Region, not {type(region).__name__}: use expose")
        numbers = [number for here, there, size in ranges for number in (here, there, size)]
        return Operation(self, self._native.batch(puts, region._native, numbers, signal))


def _word(number: int) -> int:
    return operator.index(number) % 2**64


def allocate_region(size: int) -> Region:
    """A zeroed region, which peers on this host reach by plain loads and stores."""
    worker = _runtime.default().worker()
    return Region(worker, _core.allocate_region(worker.native, size))


def expose(array: Data) -> Region:
    """Makes a region of a writable, contiguous array, and keeps that alive."""
    worker = _runtime.default().worker()
    return Region(worker, _core.expose(worker.native, array))
