"""Messages, calls, remote memory and collectives between processes and machines.

Every call that waits starts at once and returns an `Operation`. Await it under asyncio, or block on
it with `wait()`. Data is anything with the buffer protocol or DLPack.
"""

from ferry import _core
from ferry._arrays import Data
from ferry._calls import ItemStream, OpenCall
from ferry._cluster import Cluster, Member, MemberEvent, Service, host_directory
from ferry._core import Pattern, Tag, Tensor
from ferry._endpoint import Endpoint, connect, discard_any, recv_any, worker_address
from ferry._errors import (
    CancelledError,
    ClosedError,
    EndOfStreamError,
    Error,
    HandlerError,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    PeerClosedError,
    PeerLostError,
    ProtocolError,
    QueueFullError,
    RefusedError,
    SystemCallError,
    TimedOutError,
    TooShortError,
    TruncatedError,
    UnauthorizedError,
    UnsupportedError,
    WouldDeadlockError,
    WrongTypeError,
)
from ferry._group import Group
from ferry._listener import Listener, listen
from ferry._messages import Filled, Message, Probe
from ferry._operation import Items, Opening, Operation
from ferry._regions import Region, RemoteRegion, allocate_region, expose
from ferry._runtime import configure, settings, shutdown
from ferry._serving import Request, Server, serve
from ferry._topics import Subscription, Topic

__version__ = "{}.{}.{}".format(*_core.version)

__all__ = [
    "CancelledError",
    "ClosedError",
    "Cluster",
    "Data",
    "EndOfStreamError",
    "Endpoint",
    "Error",
    "Filled",
    "Group",
    "HandlerError",
    "InvalidArgumentError",
    "ItemStream",
    "Items",
    "Listener",
    "Member",
    "MemberEvent",
    "Message",
    "NotFoundError",
    "OpenCall",
    "Opening",
    "Operation",
    "OutOfMemoryError",
    "Pattern",
    "PeerClosedError",
    "PeerLostError",
    "Probe",
    "ProtocolError",
    "QueueFullError",
    "RefusedError",
    "Region",
    "RemoteRegion",
    "Request",
    "Server",
    "Service",
    "Subscription",
    "SystemCallError",
    "Tag",
    "Tensor",
    "TimedOutError",
    "TooShortError",
    "Topic",
    "TruncatedError",
    "UnauthorizedError",
    "UnsupportedError",
    "WouldDeadlockError",
    "WrongTypeError",
    "allocate_region",
    "configure",
    "connect",
    "discard_any",
    "expose",
    "host_directory",
    "listen",
    "recv_any",
    "serve",
    "settings",
    "shutdown",
    "worker_address",
]
