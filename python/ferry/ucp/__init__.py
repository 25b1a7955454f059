"""UCX-Py's API over Ferry: write `import ferry.ucp as ucp`.

Both ends of a connection must use it. Ferry's docs/migrating.md lists the differences.
"""

from ferry import __version__
from ferry.ucp import core, exceptions, utils
from ferry.ucp._endpoint import Endpoint
from ferry.ucp.core import (
    Listener,
    continuous_ucx_progress,
    create_endpoint,
    create_endpoint_from_worker_address,
    create_listener,
    fence,
    flush,
    get_active_transports,
    get_address,
    get_config,
    get_ucp_context_info,
    get_ucp_worker,
    get_ucp_worker_info,
    get_ucx_address_from_buffer,
    get_ucx_version,
    get_worker_address,
    init,
    progress,
    recv,
    register_am_allocator,
    reset,
)
from ferry.ucp.utils import get_ucxpy_logger

__git_commit__ = ""
__ucx_version__ = "{}.{}.{}".format(*get_ucx_version())

__all__ = [
    "Endpoint",
    "Listener",
    "__version__",
    "continuous_ucx_progress",
    "core",
    "create_endpoint",
    "create_endpoint_from_worker_address",
    "create_listener",
    "exceptions",
    "fence",
    "flush",
    "get_active_transports",
    "get_address",
    "get_config",
    "get_ucp_context_info",
    "get_ucp_worker",
    "get_ucp_worker_info",
    "get_ucx_address_from_buffer",
    "get_ucx_version",
    "get_ucxpy_logger",
    "get_worker_address",
    "init",
    "progress",
    "recv",
    "register_am_allocator",
    "reset",
    "utils",
]
