"""Compares the Python package with its peers: `./dev bench --python [--pairs N] [--only TEXT]`.

Each round measures Ferry and then the peer, each in new processes. The ratio is the median of the
rounds' ratios.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import all_reduce
import dask_traffic
import round_trip


@dataclass
class Case:
    name: str
    peer_name: str
    #: Each gives the time of one repetition, in seconds.
    ferry: Callable[[], float]
    peer: Callable[[], float]
    show: Callable[[float], str]


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms"


def array_rate(seconds: float) -> str:
    return f"{dask_traffic.ARRAY_BYTES / 2**30 / seconds:.2f} GiB/s"


def dask_case(
    name: str, measure: Callable[[str, str], float], link: str, show: Callable[[float], str]
) -> Case:
    ours, theirs = partial(measure, "ferry", link), partial(measure, "tcp", link)
    return Case(f"{name}, {link}", "Dask's TCP", ours, theirs, show)


def cases(link: str) -> list[Case]:
    def echo(name: str, style: str) -> Case:
        ours = partial(round_trip.with_ferry, style, link)
        return Case(f"{name}, {link}", "pyzmq", ours, round_trip.with_zmq, microseconds)

    reduction = partial(all_reduce.with_ferry, link)
    return [
        echo("8 B round trip", "messages"),
        echo("8 B call", "calls"),
        echo("8 B round trip, blocking client", "blocking"),
        dask_case("64 MiB array through a Dask comm", dask_traffic.send_array, link, array_rate),
        dask_case("Dask shuffle of 1 GiB", dask_traffic.shuffle, link, milliseconds),
        Case(f"64 MiB all-reduce, {link}", "Gloo", reduction, all_reduce.with_gloo, milliseconds),
    ]


def run(case: Case, pairs: int) -> None:
    rounds = [(case.ferry(), case.peer()) for _ in range(pairs)]
    ours, theirs = (case.show(statistics.median(times)) for times in zip(*rounds, strict=True))
    ratios = sorted(peer / ferry for ferry, peer in rounds)
    print(
        f"{case.name}: Ferry {ours}, {case.peer_name} {theirs}; "
        f"{statistics.median(ratios):.2f} x as fast ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench --python")
    parser.add_argument("--pairs", type=int, default=5, help="rounds for each case")
    parser.add_argument("--only", default="", help="only the cases with this text in their name")
    arguments = parser.parse_args()
    every = cases("shm") + cases("tcp")
    chosen = [case for case in every if arguments.only.strip().lower() in case.name.lower()]
    if arguments.pairs < 1:
        parser.error("--pairs must be 1 or more")
    if not chosen:
        parser.error("no case matches. There are: " + "; ".join(case.name for case in every))
    for case in chosen:
        run(case, arguments.pairs)


if __name__ == "__main__":
    main()
