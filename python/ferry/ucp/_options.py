"""UCX's options, and what they mean to Ferry."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ferry import _core
from ferry._errors import InvalidArgumentError
from ferry.ucp.exceptions import UCXConfigError

_DEFAULTS = {"TLS": "all", "NET_DEVICES": "all"}

#: The first words of UCX's transports, by the transport of Ferry's that stands in for them.
TRANSPORTS = {
    "shm": ("shm", "sm", "mm", "posix", "sysv", "cma", "knem", "xpmem"),
    "verbs": ("ib", "rc", "dc", "ud"),
    "tcp": ("tcp",),
}
# Ferry needs no option for these.
_OTHER_TRANSPORTS = ("self", "cuda", "gdr", "rocm", "sockcm", "rdmacm")


def in_effect(options: Mapping[str, object], env_takes_precedence: bool) -> dict[str, str]:
    """The given options together with the `UCX_*` variables."""
    given = {name: str(value) for name, value in options.items()}
    variables = {
        name.removeprefix("UCX_"): value
        for name, value in os.environ.items()
        if name.startswith("UCX_")
    }
    return _DEFAULTS | (given | variables if env_takes_precedence else variables | given)


def for_ferry(options: Mapping[str, str]) -> dict[str, str]:
    """Names in lower case are Ferry's own. Of UCX's, only `TLS` has an effect."""
    for name, value in options.items():
        if name.endswith(("SEG_SIZE", "RNDV_THRESH")):
            _check_size(name, value)
    own = {name: value for name, value in options.items() if name.islower()}
    listed = options["TLS"].strip().lower()
    return own if listed == "all" else {"transports": _transports_of(listed)} | own


def _check_size(name: str, value: str) -> None:
    try:
        for part in value.split(","):  # It may be "intra:8k,inter:auto".
            if (size := part.rpartition(":")[2].strip().lower()) not in ("auto", "inf"):
                _core.parse_size(size)
    except InvalidArgumentError as error:
        raise UCXConfigError(f"the option {name}: {error}") from error


def _transports_of(listed: str) -> str:
    names = {name.strip().split("_")[0] for name in listed.removeprefix("^").split(",")}
    if unknown := names.difference(_OTHER_TRANSPORTS, *TRANSPORTS.values()):
        raise UCXConfigError(f"the option TLS has unknown transports: {sorted(unknown)}")
    named = {ours for ours, theirs in TRANSPORTS.items() if names.intersection(theirs)}
    chosen = set(TRANSPORTS) - named if listed.startswith("^") else named
    if not chosen:
        raise UCXConfigError(f"the option TLS allows no transport for host memory: {listed}")
    return ",".join(sorted(chosen))
