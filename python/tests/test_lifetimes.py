"""Garbage collection, the interpreter's exit and `fork`, with operations pending."""

from __future__ import annotations

import asyncio
import gc
import os
import weakref

import numpy as np
import pytest

import ferry
from support import DEADLINE, MIB, loopback, output_of, pattern, run_program


async def test_dropped_objects_end_in_order() -> None:
    ours, theirs = await loopback()
    target = np.zeros(MIB, np.uint8)
    alive = weakref.ref(target)
    cycle: list[object] = [theirs.recv_into(1, target), ours.send(2, pattern(4 * MIB)), ours]
    cycle.append(cycle)
    del ours, target, cycle
    await asyncio.to_thread(gc.collect)
    assert [message.data async for message in theirs.messages()] == [pattern(4 * MIB).data]
    assert alive() is None


async def test_unread_messages_go_with_their_endpoint() -> None:
    ferry.configure(worker_receive_budget="1 MiB")
    for _ in range(100):
        ours, _theirs = await loopback()
        await ours.send(1, bytes(60_000))
        await ours.close()
    assert not ours.is_open


async def test_unread_messages_stay_for_recv_any_until_they_are_discarded() -> None:
    ferry.recv_any(0).close()
    ours, theirs = await loopback()
    for tag in (1, 2, 2):
        await ours.send(tag, b"unread")
    await ours.close()
    del theirs
    assert (await ferry.recv_any(1))[1] == (1, b"unread")
    assert ferry.discard_any().wait(0) == 2


async def test_an_operation_keeps_its_endpoint_open() -> None:
    ours, theirs = await loopback()
    receiving = theirs.recv()
    del theirs
    await ours.flush()
    await ours.send(1, b"late")
    assert await receiving == (1, b"late")
    await ours.wait_closed()


async def test_a_coroutine_that_is_destroyed_while_it_waits_takes_no_message() -> None:
    ours, theirs = await loopback()
    receiving = theirs.recv()
    receiving.send(None)
    del receiving
    gc.collect()
    await ours.send(1, b"kept")
    assert (await theirs.recv()).data == b"kept"


async def test_a_destructor_may_use_ferry() -> None:
    ours, theirs = await loopback()

    class Noisy(bytearray):
        def __del__(self) -> None:
            ours.send(2, b"freed").wait()

    await ours.send(1, Noisy(MIB))
    assert [(await theirs.recv()).tag for _ in range(2)] == [1, 2]


def test_nothing_is_left_of_many_connections_and_calls() -> None:
    async def cycle() -> None:
        async def answer(request: ferry.Request) -> memoryview:
            return request.data

        ferry.serve("echo", answer)
        for _ in range(20):
            ours, theirs = await loopback()
            await ours.call("echo", pattern(100_000))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(theirs.recv(), 0)
            await ours.close()

    def census() -> tuple[int, int]:
        asyncio.run(cycle())
        ferry.shutdown()
        gc.collect()
        mine = [each for each in gc.get_objects() if "ferry" in str(type(each).__module__)]
        return len(os.listdir("/proc/self/fd")), len(mine)

    assert census() >= census()


PENDING = """
import asyncio, atexit, os, sys, threading, numpy as np, ferry
from support import loopback

async def leave_pending():
    global kept
    ours, theirs = await loopback()
    ferry.serve("hang", lambda request: asyncio.Future())
    directory = await ferry.host_directory("127.0.0.1:0")
    cluster = await ferry.Cluster.join(directory.address)
    await cluster.publish("name", lambda request: None)
    region = ferry.expose(np.zeros(100))
    remote = await ours.open_region(await region.grant("rw"))
    kept = [ours, theirs, directory, cluster, region, remote,
            theirs.recv_into(1, np.zeros(1 << 20)), ours.call("hang"), region.wait_until(0, 1),
            (await cluster.topic("t").subscribe()).next(), asyncio.create_task(ours.recv(9))]
    await asyncio.sleep(0.01)
"""

ENDINGS = {
    "after the loop": "asyncio.run(leave_pending())",
    "inside the loop": """
async def main():
    await leave_pending()
    sys.exit()
asyncio.run(main())
""",
    "with a loop that is left open": "asyncio.new_event_loop().run_until_complete(leave_pending())",
    "with busy daemon threads": """
ready = threading.Semaphore(0)
async def chat():
    await leave_pending()
    ready.release()
    while True:
        try:
            await asyncio.gather(kept[0].send(2, np.zeros(20_000)), kept[1].recv(2))
        except ferry.Error:
            await asyncio.sleep(0)
def block():
    listener = ferry.listen("127.0.0.1:0").wait()
    ready.release()
    while True:
        try:
            listener.accept().wait()
        except ferry.Error:
            pass
threading.Thread(target=asyncio.run, args=(chat(),), daemon=True).start()
threading.Thread(target=block, daemon=True).start()
ready.acquire(), ready.acquire()
""",
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS.keys())
def test_the_interpreter_exits_with_operations_pending(ending: str) -> None:
    done = run_program(PENDING + ending)
    assert done.returncode == 0, done.stderr
    assert "shutting down" not in done.stderr


def test_a_daemon_thread_that_waits_ends_quietly() -> None:
    program = """
        import threading, ferry
        accepting = ferry.listen("127.0.0.1:0").wait().accept()
        threading.Thread(target=accepting.wait, daemon=True).start()
        """
    assert output_of(program) == ""


def test_exit_delivers_what_was_sent_even_by_an_earlier_exit_function() -> None:
    with ferry.listen("127.0.0.1:0") as listener:
        output_of(f"""
            import asyncio, atexit
            atexit.register(lambda: peer.send(2, b"goodbye"))
            import ferry
            async def main():
                global peer
                peer = await ferry.connect({listener.address!r})
                peer.send(1, bytearray(8 << 20))
            asyncio.run(main())
            """)
        peer = listener.accept().wait(DEADLINE)
    assert [(tag, len(data)) for tag, data in peer.messages()] == [(1, 8 * MIB), (2, 7)]


def test_a_forked_child_disturbs_nothing_and_starts_anew() -> None:
    program = """
import gc, warnings
warnings.simplefilter("ignore", DeprecationWarning)
loop = asyncio.new_event_loop()
loop.run_until_complete(leave_pending())
ours, theirs, _, cluster = kept[:4]
listener = ferry.listen("127.0.0.1:0").wait()
receiving = theirs.recv(5)

if (child := os.fork()) == 0:
    uses = [receiving.wait, lambda: ours.send(5, b"child").wait(), cluster.members,
            lambda: asyncio.run(ours.recv()), lambda: listener.close().wait()]
    for use in uses:
        try:
            use()
        except ferry.ClosedError:
            continue
        sys.exit("an inherited object worked")
    ours.abort()
    del kept[:-1], ours, theirs
    gc.collect()
    async def main():
        async with ferry.connect(listener.address) as peer:
            await peer.send(1, b"from the child")
    asyncio.run(main())
    sys.exit()

print(bytes(listener.accept().wait().recv().wait().data), os.waitpid(child, 0)[1])
ours.send(5, b"from the parent").wait()
print(bytes(receiving.wait().data), len(cluster.members()))
"""
    done = run_program(PENDING + program)
    assert (done.returncode, done.stdout) == (0, "b'from the child' 0\nb'from the parent' 1\n"), (
        done.stderr
    )
