"""What tagged receives give."""

from __future__ import annotations

from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from ferry import _core
from ferry._arrays import Data
from ferry._core import Pattern, Tag
from ferry._operation import Operation, Owner

TagLike: TypeAlias = SupportsIndex | str | Tag

#: `None` accepts any tag of the default channel.
PatternLike: TypeAlias = TagLike | Pattern | None


class Message(NamedTuple):
    """A received message. Its tag is an `int`, or a `Tag` if it is a name or has a channel."""

    tag: int | Tag
    data: memoryview


class Filled(NamedTuple):
    """A message in the first `size` bytes of the array that was given for it."""

    tag: int | Tag
    size: int


def message_from(fields: Any) -> Message:
    return tuple.__new__(Message, fields)


class Probe:
    """A reserved message. Dropping the probe, or `release`, makes it receivable again."""

    def __init__(self, peer: Owner, native: _core.Probe) -> None:
        self._peer = peer
        self._worker = peer._worker
        self._native = native
        self.tag: int | Tag = native.tag()
        self.size: int = native.size()

    def recv(self) -> Operation[Message]:
        """Receives the message into new memory."""
        return Operation(self, self._native.recv(), message_from)

    def recv_into(self, array: Data) -> Operation[Filled]:
        """Receives the message into the start of `array`."""
        return Operation(self, self._native.recv_into(array), Filled._make)

    def release(self) -> None:
        """Gives the message back, unless it has been received."""
        self._native.drop()
