"""Groups of ranks, and their collectives."""

from __future__ import annotations

import array as stdlib_array
import numbers
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, TypeVar, overload

from ferry import _core, _runtime
from ferry._arrays import Array, Data
from ferry._choices import choose
from ferry._core import Tensor
from ferry._endpoint import Endpoint, endpoint_of
from ferry._messages import Message, PatternLike, TagLike, message_from
from ferry._operation import Closing, Opening, Operation, Resource, already_closed
from ferry._runtime import Worker

Reduction: TypeAlias = Literal["sum", "product", "min", "max"]
Number = TypeVar("Number", int, float)

_REDUCTIONS = {"sum": 1, "product": 2, "min": 3, "max": 4}


class Group(Resource):
    """One member's view of N processes with the ranks 0 to N - 1.

    Every member calls the same collectives in the same order. A lost rank, a timeout or a cancelled
    collective breaks the group, until `shrink` makes a new one.
    """

    def __init__(self, worker: Worker, native: _core.Group) -> None:
        self._worker = worker
        self._native = native
        self._is_open = True
        self.rank: int = native.rank()
        self.size: int = native.size()

    @staticmethod
    def join(
        *, timeout: float = 60, collective_timeout: float = 600, port: int | None = None
    ) -> Opening[Group]:
        """Finds the others through torchrun's variables, PMIx or Slurm. Times are in seconds."""
        worker = _runtime.default().worker()
        return _opening(worker, _core.join_group(worker.native, timeout, collective_timeout, port))

    @staticmethod
    def from_addresses(
        rank: int, addresses: Iterable[str], *, timeout: float = 60, collective_timeout: float = 600
    ) -> Opening[Group]:
        """Forms a group from each member's `worker_address`, in rank order."""
        worker = _runtime.default().worker()
        forming = _core.form_group(
            worker.native, rank, list(addresses), timeout, collective_timeout
        )
        return _opening(worker, forming)

    def send(self, rank: int, tag: TagLike, data: Data) -> Operation[None]:
        """As on an endpoint."""
        return Operation(self, self._native.send(rank, tag, data))

    def recv(self, rank: int, pattern: PatternLike = None) -> Operation[Message]:
        """As on an endpoint."""
        return Operation(self, self._native.recv(rank, pattern), message_from)

    def send_tensor(self, rank: int, tag: TagLike, array: Data) -> Operation[None]:
        """As on an endpoint."""
        return Operation(self, self._native.send_tensor(rank, tag, array))

    def recv_tensor(self, rank: int, tag: TagLike, device: str | None = None) -> Operation[Tensor]:
        """As on an endpoint."""
        return Operation(self, self._native.recv_tensor(rank, tag, device))

    def endpoint(self, rank: int) -> Operation[Endpoint]:
        """The connection to a member, for calls, remote memory and the rest."""
        worker = self._worker
        return Operation(self, self._native.endpoint(rank), lambda peer: endpoint_of(worker, peer))

    def barrier(self) -> Operation[None]:
        """Done when every member has called it."""
        return Operation(self, self._native.barrier())

    @overload
    def broadcast(self, root: int, array: Array) -> Operation[Array]: ...
    @overload
    def broadcast(self, root: int, array: None = None) -> Operation[Tensor]: ...
    def broadcast(self, root: int, array: Data | None = None) -> Operation[Data]:
        """Fills `array` with the root's, and gives it. With no array, it gives a new tensor."""
        sharing = self._native.broadcast(root, array)
        return Operation(self, sharing, lambda new: new if array is None else array)

    def all_reduce(self, array: Array, reduction: Reduction = "sum") -> Operation[Array]:
        """Combines all ranks' arrays element by element, in place, and gives `array`."""
        reducing = self._native.all_reduce(array, _number_of(reduction))
        return Operation(self, reducing, lambda _: array)

    def all_reduce_value(self, value: Number, reduction: Reduction = "sum") -> Operation[Number]:
        """The same for one number, which is an `int` on every rank or a `float` on every rank."""
        cell: Any = stdlib_array.array("q" if isinstance(value, numbers.Integral) else "d", [value])
        reducing = self._native.all_reduce(cell, _number_of(reduction))
        return Operation(self, reducing, lambda _: cell[0])

    def reduce(self, root: int, array: Array, reduction: Reduction = "sum") -> Operation[Array]:
        """Like `all_reduce`, but the elements of all but the root's array are unspecified."""
        reducing = self._native.reduce(root, array, _number_of(reduction))
        return Operation(self, reducing, lambda _: array)

    def reduce_scatter(self, array: Data, reduction: Reduction = "sum") -> Operation[Tensor]:
        """Like `all_reduce`, but rank r gets only the r-th of N parts of the first dimension.

        The part shares the memory of `array`, whose other elements are unspecified.
        """
        return Operation(self, self._native.reduce_scatter(array, _number_of(reduction)))

    def all_gather(self, part: Data) -> Operation[Tensor]:
        """All ranks' parts, joined along their first dimension."""
        return Operation(self, self._native.all_gather(part))

    def gather(self, root: int, part: Data) -> Operation[Tensor | None]:
        """Like `all_gather`, but the ranks other than the root get `None`."""
        gathering = self._native.gather(root, part)
        return Operation(self, gathering, lambda all: all if self.rank == root else None)

    def scatter(self, root: int, array: Data | None = None) -> Operation[Tensor]:
        """Gives rank r the r-th of N parts of the root's array. The root's own part shares it.

        The other ranks may pass an array to fill.
        """
        return Operation(self, self._native.scatter(root, array))

    def all_to_all(self, parts: Iterable[Data]) -> Operation[list[Tensor]]:
        """Sends `parts[r]` to rank r, and gives what each sent here. The own part is shared."""
        return Operation(self, self._native.all_to_all(tuple(parts)))

    def split(self, color: int, key: int = 0) -> Opening[Group]:
        """A new group of the members with the same `color`, ranked by `key`."""
        return _opening(self._worker, self._native.split(color, key))

    def shrink(self) -> Opening[Group]:
        """A new group of the members that are still there. All of them must call it."""
        return _opening(self._worker, self._native.shrink())

    def close(self) -> Operation[None]:
        """Delivers what was sent, and closes the connections."""
        was_open, self._is_open = self._is_open, False
        if not was_open:
            return already_closed(self)
        return Closing(self, self._native.close())

    def __repr__(self) -> str:
        return f"<ferry.Group, rank {self.rank} of {self.size}>"


def _opening(worker: Worker, forming: _core.Operation) -> Opening[Group]:
    return Opening(worker, forming, lambda native: Group(worker, native))


def _number_of(reduction: Reduction) -> int:
    return choose(_REDUCTIONS, reduction, "a reduction")
