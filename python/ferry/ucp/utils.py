"""Helpers that UCX-Py has under this name."""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import logging
import os
import socket
import warnings

_SIOCGIFADDR = 0x8915


def get_event_loop() -> asyncio.AbstractEventLoop:
    """The running event loop, or else this thread's, which is made if there is none."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        try:
            return asyncio.get_event_loop()
        except RuntimeError:
            asyncio.set_event_loop(loop := asyncio.new_event_loop())
            return loop


def get_ucxpy_logger() -> logging.Logger:
    """The logger "ucx"."""
    return logging.getLogger("ucx")


def hash64bits(*values: object) -> int:
    """A hash of the values' `repr`, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest())


def interface_address(name: str | None = None) -> str:
    """The IPv4 address of an interface: this one, `UCXPY_IFNAME`, or the likeliest to be fast."""
    if name := name or os.environ.get("UCXPY_IFNAME"):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            request = name.encode()[:15].ljust(40, b"\0")
            return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, request)[20:24])
    present = sorted(each for _, each in socket.if_nameindex())
    for prefix in ("ib", "eth", "en"):
        for each in present:
            try:
                if each.startswith(prefix):
                    return interface_address(each)
            except OSError:  # It has no address.
                continue
    raise RuntimeError(f"cannot choose among the interfaces {present}: set UCXPY_IFNAME")
