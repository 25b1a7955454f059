"""A cluster's members and names.

A member lives on the background worker, so a busy event loop does not cost it its lease.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, NamedTuple

from ferry import _core, _runtime, _tasks
from ferry._arrays import Data
from ferry._errors import ClosedError
from ferry._listener import Listener
from ferry._operation import Closing, Items, Opening, Operation, Resource, already_closed
from ferry._runtime import Worker
from ferry._serving import Reply, Request, Server
from ferry._topics import Topic


class Member(NamedTuple):
    """A process in a cluster."""

    name: str
    labels: dict[str, str]


class MemberEvent(NamedTuple):
    """After an "overflow", events were dropped, and a "joined" follows for each present member."""

    kind: Literal["joined", "left", "lost", "overflow"]
    member: Member


class Service:
    """What a name in a cluster leads to: a handler in Python, or an actor that takes `Bytes`."""

    def __init__(self, worker: Worker, request: Callable[[Data], _core.Operation]) -> None:
        self._worker = worker
        self._request = request

    def request(self, data: Data = b"") -> Operation[memoryview]:
        """Sends one request, and gives the read-only reply. It has no timeout of its own.

        It is never sent again: after a `PeerLostError`, it may or may not have been handled.
        """
        return Operation(self, self._request(data))


class Cluster(Resource):
    """This process's membership of a cluster. It ends when this object is closed or dropped."""

    def __init__(self, worker: Worker, native: _core.Cluster) -> None:
        self._worker = worker
        self._handle = native
        self._is_open = True
        self.member: Member = Member(*native.member())

    @staticmethod
    def join(
        directory: str = "",
        *,
        name: str = "",
        labels: Mapping[str, str] | None = None,
        lease: float = 3,
        timeout: float = 30,
    ) -> Opening[Cluster]:
        """Joins through a directory's address or "etcd://host:port", or else the option `cluster`.

        `name` is the host's name and the process id by default. Times are in seconds.
        """
        worker = _runtime.default().background_worker()
        joining = _core.join_cluster(
            worker.native, directory, name, dict(labels or {}), lease, timeout
        )
        return Opening(worker, joining, lambda native: Cluster(worker, native))

    def members(self) -> list[Member]:
        """The present members, ordered by name."""
        return [Member(*member) for member in self._native.members()]

    def events(self) -> Items[MemberEvent]:
        """The changes of membership, after a "joined" for each present member."""
        return _MemberEvents(self._worker, self._native.events())

    def publish(
        self, name: str, handler: Callable[[Request], Reply | Awaitable[Reply]]
    ) -> Operation[None]:
        """Has `handler(request)` answer for `name` in the whole cluster.

        It runs in this event loop, until `unpublish` or until the loop or the member ends. If the
        name is taken, this raises `RefusedError`.
        """
        loop = _tasks.loop_for_handler(handler)
        worker = self._worker
        server, publishing = self._native.publish(worker.native, name)

        def start(_: None) -> None:
            Server(worker, server, name, handler, loop)

        return Operation(self, publishing, start)

    def unpublish(self, name: str) -> Operation[None]:
        """Withdraws a name that this member has published."""
        withdrawing = self._native.unpublish(name)
        if server := self._worker.servers.pop(name, None):
            server.stop()
        return Closing(self, withdrawing)

    def lookup(self, name: str) -> Operation[Service]:
        """What has the name now, or `NotFoundError`."""
        worker = self._worker

        def convert(actor: _core.Actor) -> Service:
            return Service(worker, functools.partial(actor.request, worker.native))

        return Operation(self, self._native.lookup(name), convert)

    def follow(self, name: str) -> Service:
        """Whatever has the name at the time of each request. A request waits for that."""
        return Service(self._worker, self._native.follow(name).request)

    def topic(self, name: str) -> Topic:
        """Opens a topic, which sends nothing."""
        return Topic(self._worker, self._native.topic(name))

    def close(self) -> Operation[None]:
        """Leaves the cluster, and withdraws this member's names."""
        was_open, self._is_open = self._is_open, False
        if not was_open:
            return already_closed(self)
        leaving = self._handle.leave()
        while self._worker.servers:
            self._worker.servers.popitem()[1].stop()
        return Closing(self, leaving)

    @property
    def _native(self) -> _core.Cluster:
        # Its calls take locks, which a thread of the parent may have held during a fork.
        if self._worker.runtime.inherited:
            raise ClosedError("the member is the process that this one was forked from")
        return self._handle


class _MemberEvents(Items[MemberEvent]):
    _endings = (ClosedError,)

    def __init__(self, worker: Worker, native: _core.MemberEvents) -> None:
        self._worker = worker
        self._native = native

    def next(self) -> Operation[MemberEvent]:
        def convert(event: Any) -> MemberEvent:
            return MemberEvent(event[0], Member(*event[1]))

        return Operation(self, self._native.next(), convert)


def host_directory(address: str) -> Opening[Listener]:
    """Hosts a cluster's directory in this process, for as long as the listener is open."""
    worker = _runtime.default().background_worker()
    hosting = _core.host_directory(worker.native, address)
    return Opening(worker, hosting, lambda native: Listener(worker, native))
