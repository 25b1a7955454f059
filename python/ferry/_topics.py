"""Events for subscribers on any member of a cluster."""

from __future__ import annotations

from typing import Literal

from ferry import _core
from ferry._arrays import Data
from ferry._choices import choose
from ferry._errors import ClosedError
from ferry._operation import Items, Opening, Operation, Resource, already_closed
from ferry._runtime import Worker


class Subscription(Resource, Items[memoryview]):
    """A topic's events, which are read-only. It ends when it is closed or dropped."""

    _endings = (ClosedError,)

    def __init__(self, worker: Worker, native: _core.Subscription) -> None:
        self._worker = worker
        self._native = native

    def next(self) -> Operation[memoryview]:
        """The next event. Cancelling loses none."""
        return Operation(self, self._native.next())

    @property
    def dropped(self) -> int:
        """How many events it has missed."""
        return self._native.dropped()

    @property
    def interruptions(self) -> int:
        """How many times the connection to a publishing member was lost."""
        return self._native.interruptions()

    def close(self) -> Operation[None]:
        """Unsubscribes, and discards the events that have not been taken."""
        self._native.unsubscribe()
        return already_closed(self)


class Topic:
    """One member's handle to a topic."""

    def __init__(self, worker: Worker, native: _core.Topic) -> None:
        self._worker = worker
        self._native = native

    def publish(self, data: Data) -> Operation[None]:
        """Done when every holding subscriber has had room. Cancelling ends only the wait."""
        return Operation(self, self._native.publish(data))

    def subscribe(
        self,
        *,
        overflow: Literal["hold", "drop"] = "hold",
        max_events: int = 1024,
        max_bytes: int = 16 << 20,
    ) -> Opening[Subscription]:
        """Gets every event that is published after this is done.

        Past either bound, "hold" makes the publishers wait, and "drop" misses events.
        """
        worker = self._worker
        drops = bool(choose({"hold": False, "drop": True}, overflow, "overflow"))
        subscribing = self._native.subscribe(drops, max_events, max_bytes)
        return Opening(worker, subscribing, lambda native: Subscription(worker, native))
