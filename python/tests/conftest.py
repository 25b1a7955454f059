from __future__ import annotations

from collections.abc import Iterator

import pytest

import ferry
from support import Peers


@pytest.fixture(autouse=True)
def peers() -> Iterator[Peers]:
    """Each test has a context of its own. Shutting it down tells the peers to end."""
    started = Peers()
    yield started
    ferry.shutdown()
    for process in started.processes:
        process.join()


@pytest.fixture(params=["shm", "tcp"])
def link(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    monkeypatch.setenv("FERRY_TRANSPORTS", request.param)
    return str(request.param)
