"""An exception class for each of Ferry's error codes."""

from __future__ import annotations

from typing import ClassVar

_classes: dict[int, type[Error]] = {}


class Error(Exception):
    """The base of Ferry's exceptions. The message names the cause, and the peer if there is one."""

    #: The number of `ferry::Errc`. That of a plain `Error` is "refused".
    _code: ClassVar[int] = 6

    #: For a `RefusedError` that stands for a handler's own failure: the class of that failure.
    cause: type[Error] | None = None

    def __init_subclass__(cls, code: int | None = None) -> None:
        if code is not None:
            cls._code = code
            cls.__module__ = "ferry"
            _classes[code] = cls


Error.__module__ = "ferry"


class CancelledError(Error, code=1):
    """The other side gave the operation up. A cancelled task gets asyncio's own exception."""


class TimedOutError(Error, TimeoutError, code=2):
    """A time limit has passed."""


class ClosedError(Error, ConnectionError, code=3):
    """This side has closed the endpoint or other object, or has shut Ferry down."""


class PeerClosedError(Error, ConnectionError, code=4):
    """The peer has closed cleanly, and all that it sent has arrived."""


class PeerLostError(Error, ConnectionError, code=5):
    """The peer has died, frozen or aborted."""


class RefusedError(Error, code=6):
    """Nothing accepted the connection, or a peer or a handler declined the request."""


class UnauthorizedError(Error, code=7):
    """The two sides do not have the same secret, or a key does not allow the access."""


class ProtocolError(Error, code=8):
    """The peer's bytes are not Ferry's, or not of a version that this side speaks."""


class TruncatedError(Error, code=9):
    """The message is longer than the array that was to take it."""


class TooShortError(Error, code=10):
    """The message is shorter than was required."""


class QueueFullError(Error, code=11):
    """Too many earlier operations are unfinished."""


class InvalidArgumentError(Error, ValueError, code=12):
    """An address, an option or a value is bad."""


class UnsupportedError(Error, code=13):
    """No transport is usable, or the operation is not possible for this data."""


class OutOfMemoryError(Error, MemoryError, code=14):
    """There is no memory for the data."""


class WouldDeadlockError(Error, code=15):
    """The call is part of a cycle of calls."""


class HandlerError(Error, code=16):
    """The peer's handler raised an exception that is not one of Ferry's."""


class SystemCallError(Error, OSError, code=17):
    """A system call or an actor has failed. `errno` is set if the operating system gave one."""

    def __str__(self) -> str:
        return Exception.__str__(self)


class NotFoundError(Error, LookupError, code=18):
    """There is no handler, device or other thing of that name."""


class WrongTypeError(Error, TypeError, code=19):
    """The message, the call or the array is not of the kind that was asked for."""


class EndOfStreamError(Error, code=20):
    """A call's stream has ended well, and all its items have been read."""


def from_code(code: int, message: str, cause: int, errno: int) -> Error:
    """Called by the extension module. A `cause` or an `errno` of 0 stands for none."""
    error = _classes.get(code, Error)(message)
    error.cause = _classes.get(cause)
    if errno and isinstance(error, SystemCallError):
        error.errno = errno
    return error
