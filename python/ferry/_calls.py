"""The streams of a call."""

from __future__ import annotations

from ferry import _core
from ferry._arrays import Data
from ferry._errors import EndOfStreamError
from ferry._operation import Items, Operation, Owner, Resource, already_closed


class ItemStream(Resource, Items[memoryview]):
    """The items of a call's stream, which are read-only. A loop over them raises if the call fails.

    Closing or dropping a stream of replies cancels the call.
    """

    _endings = (EndOfStreamError,)

    def __init__(self, peer: Owner, native: _core.Reader) -> None:
        self._peer = peer
        self._worker = peer._worker
        self._native = native

    def next(self) -> Operation[memoryview]:
        """The next item, or `EndOfStreamError`. Cancelling loses none. Only one may be pending."""
        return Operation(self, self._native.next())

    def close(self) -> Operation[None]:
        """Stops reading."""
        self._native.drop()
        return already_closed(self)


class OpenCall(Resource):
    """A call whose requests are a stream. Closing or dropping it before it ends cancels it."""

    def __init__(
        self, peer: Owner, requests: _core.Writer, replies: _core.Reader | _core.Operation
    ) -> None:
        self._peer = peer
        self._worker = peer._worker
        self._requests = requests
        self._replies: ItemStream | Operation[memoryview] = (
            ItemStream(peer, replies)
            if isinstance(replies, _core.Reader)
            else Operation(peer, replies)
        )

    def write(self, data: Data) -> Operation[None]:
        """Sends one request. It waits while the handler is a window behind."""
        return Operation(self, self._requests.write(data))

    def finish(self) -> None:
        """Says that no request follows."""
        self._requests.finish()

    def reply(self) -> Operation[memoryview]:
        """The handler's one reply. Cancelling it cancels the call."""
        if isinstance(self._replies, ItemStream):
            raise TypeError("the call was opened with streams_replies: use replies()")
        return self._replies

    def replies(self) -> ItemStream:
        """The replies of a call that was opened with `streams_replies`."""
        if not isinstance(self._replies, ItemStream):
            raise TypeError("the call was opened without streams_replies: use reply()")
        return self._replies

    def close(self) -> Operation[None]:
        """Cancels the call, unless it has ended."""
        self._requests.drop()
        self._replies.close()
        return already_closed(self)
