"""UCX-Py's exceptions. Each has Ferry's own error as its `__cause__`.

Those for a failed connection are all `UCXError`s here, since UCX's transports differ in which of
them they raise.
"""

# ruff: noqa: N818


class UCXBaseException(Exception):
    """The base of the others."""


class UCXError(UCXBaseException):
    """A failure that has no class of its own."""


class UCXConfigError(UCXError):
    """An option is bad."""


class UCXWarning(UserWarning):
    """Never issued. It is here for programs that filter it."""


class UCXCloseError(UCXBaseException):
    """This side has closed the endpoint."""


class UCXCanceled(UCXBaseException):
    """The connection ended before a message came."""


class UCXConnectionReset(UCXError):
    """The peer has closed or is lost."""


class UCXMsgTruncated(UCXBaseException):
    """The message does not have the buffer's size."""


class UCXNotConnected(UCXError):
    """Nothing accepted the connection."""


class UCXUnreachable(UCXError):
    """The peer cannot be reached."""
