"""What can be sent and received into, without a copy, and for how long it is kept."""

from __future__ import annotations

import array
import ctypes
import gc
import mmap
import weakref
from typing import Any

import numpy as np
import pytest

import ferry
from support import MIB, RELEASE_BUILD, Peers, loopback, output_of, pattern

TYPES = "?bhilqBHILQefdFD"


class OnlyDLPack:
    def __init__(self, wrapped: np.ndarray) -> None:
        self.wrapped = wrapped

    def __dlpack__(self, **options: Any) -> Any:
        return self.wrapped.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.wrapped.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream: None = None) -> Any:
        return self.wrapped.__dlpack__()


def read_only(source: np.ndarray) -> np.ndarray:
    source.flags.writeable = False
    return source


async def echo_tensors(peer: ferry.Endpoint) -> None:
    while (tensor := await peer.recv_tensor("t")).shape != (13,):
        await peer.send_tensor("t", tensor)


async def test_tensors_keep_their_type_and_shape(link: str, peers: Peers) -> None:
    peer = await peers.connect(echo_tensors)
    grid = np.arange(24).reshape(2, 3, 4)
    layouts = [grid.T, grid[:, ::-1, ::2], np.array(2.5), np.zeros((0, 3)), np.ones((512, 1024))]
    unaligned = np.frombuffer(bytearray(b"\0" + grid.tobytes()), grid.dtype, offset=1)
    for source in [*(grid.astype(each) for each in TYPES), *layouts, unaligned]:
        for sent in [source] if source is unaligned else [source, OnlyDLPack(source)]:
            await peer.send_tensor("t", sent)
            tensor = await peer.recv_tensor("t")
            assert (tensor.shape, tensor.dtype) == (source.shape, source.dtype.name)
            assert (tensor.device, tensor.nbytes) == ("cpu", source.nbytes)
            np.testing.assert_array_equal(np.from_dlpack(tensor), source, strict=True)
            np.testing.assert_array_equal(np.asarray(tensor), source, strict=True)
    await peer.send_tensor("t", bytes(13))


async def test_a_received_tensor_is_shared_and_outlives_ferry() -> None:
    ours, theirs = await loopback()
    await ours.send_tensor(1, np.zeros(MIB))
    tensor = await theirs.recv_tensor(1)
    first, second = np.from_dlpack(tensor), np.asarray(tensor)
    copied = np.from_dlpack(tensor, copy=True)
    del tensor
    ferry.shutdown()
    gc.collect()
    first[-1] = 7
    assert (second[-1], copied[-1]) == (7, 0)


async def test_pytorch_tensors_go_both_ways() -> None:
    torch = pytest.importorskip("torch")
    ours, theirs = await loopback()
    for dtype in (torch.bfloat16, torch.float32, torch.bool):
        source = torch.arange(300_000).reshape(600, 500).to(dtype)
        await ours.send_tensor(1, source.T)
        await theirs.send_tensor(1, await theirs.recv_tensor(1))
        assert torch.equal(torch.from_dlpack(await ours.recv_tensor(1)), source.T)
        await ours.send(2, source)
        await theirs.recv_into(2, target := torch.zeros_like(source))
        assert torch.equal(target, source)
    await ours.send(3, torch.ones(4))
    assert torch.frombuffer((await theirs.recv(3)).data, dtype=torch.float32).sum() == 4
    await ours.send_tensor(4, torch.ones(2, dtype=torch.bfloat16))
    with pytest.raises(BufferError, match="use DLPack"):
        np.asarray(await theirs.recv_tensor(4))
    with pytest.raises(BufferError, match="resolve_neg"):
        ours.send(3, torch.tensor([2j]).conj().imag)
    with pytest.raises(BufferError, match="detach"):
        ours.send(3, torch.ones(4, requires_grad=True))


async def test_anything_with_bytes_can_be_sent() -> None:
    ours, theirs = await loopback()
    grid = np.arange(40_000.0).reshape(200, 200)
    dates = np.arange("2027-01", "2027-02", dtype="datetime64[D]")
    records = np.zeros(3, [("Order", "<i4"), ("price", ">f8")])
    arrays = [grid.T, grid[::2], grid[:2, :2], dates, records, read_only(grid.copy())]
    plain = [b"text", bytearray(9000), array.array("d", [1]), mmap.mmap(-1, 70_000)]
    cases = [(each, bytes(each)) for each in [*plain, (ctypes.c_int * 2)(1, 2)]]
    cases += [(each, each.tobytes()) for each in arrays]
    cases += [(OldDLPack(grid), grid.tobytes()), (OnlyDLPack(arrays[-1]), grid.tobytes())]
    for data, expected in cases:
        await ours.send(1, data)
        assert (await theirs.recv()).data == expected


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
async def test_a_large_send_reads_the_array_itself_and_keeps_it_alive(wrap: Any) -> None:
    ours, theirs = await loopback()
    data = np.zeros(8 * MIB, np.uint8)
    alive = weakref.ref(data)
    sending = ours.send(1, wrap(data))
    data[:] = 1  # Nothing moves before the event loop runs.
    del data
    gc.collect()
    assert alive() is not None
    assert np.frombuffer((await theirs.recv()).data, np.uint8)[-1] == 1
    await sending
    assert alive() is None


async def test_a_bytearray_cannot_be_resized_in_flight_but_can_afterwards() -> None:
    ours, theirs = await loopback()
    source, target = bytearray(pattern(MIB)), bytearray(MIB)
    operations = [ours.send(1, source), theirs.recv_into(1, target)]
    for each in (source, target):
        with pytest.raises(BufferError):
            each.clear()
    for operation in operations:
        await operation
    assert source == target
    source.clear()
    target.clear()


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (b"constant", "read-only"),
        (read_only(np.zeros(8)), "read-only"),
        (OnlyDLPack(read_only(np.zeros(8))), "read-only"),
        (np.zeros(8)[::2], "contiguous"),
        (OnlyDLPack(np.zeros(8)[::2]), "contiguous"),
        (np.array([None, 1]), "Python objects"),
        (np.zeros(2, [("when", "M8[s]"), ("what", "O")]), "Python objects"),
        (np.array(["text"], np.dtypes.StringDType()), "Python objects"),
        ((ctypes.py_object * 2)(), "Python objects"),
        ("text", "encode it"),
        ([1, 2], "list"),
    ],
)
async def test_a_bad_target_is_refused_and_takes_no_message(target: Any, cause: str) -> None:
    ours, theirs = await loopback()
    await ours.send(1, bytes(range(8)))
    with pytest.raises((TypeError, ValueError), match=cause):
        theirs.recv_into(1, target)
    assert (await theirs.recv()).data == bytes(range(8))


GPU_PROGRAM = """
import asyncio, ctypes, numpy as np, ferry, ferry.ucp as ucp
from support import loopback

class CudaArray:
    def __init__(self, tensor):
        pointer = ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype = ctypes.POINTER(ctypes.c_size_t)
        pointer.argtypes = [ctypes.py_object, ctypes.c_char_p]
        self.capsule = tensor.__dlpack__()
        data = (pointer(self.capsule, b"dltensor")[0], False)
        self.__cuda_array_interface__ = {"data": data, "shape": tensor.shape, "typestr": "<f8"}

async def main():
    ours, theirs = await loopback()
    source = np.arange(500_000.0)
    await ours.send_tensor(1, source)
    on_gpu = await theirs.recv_tensor(1, "cuda:0")
    print(on_gpu.device, on_gpu.__dlpack_device__())
    await ours.send(2, source * 2)
    await theirs.recv_into(2, on_gpu)
    await theirs.send_tensor(3, on_gpu)
    print(np.array_equal(await ours.recv_tensor(3), source * 2))
    try:
        memoryview(on_gpu)
    except BufferError as error:
        print(error)

    listener = ucp.create_listener(lambda peer: peer.send(CudaArray(on_gpu)))
    peer = await ucp.create_endpoint("127.0.0.1", listener.port)
    await peer.recv(target := np.empty_like(source))
    print(np.array_equal(target, source * 2), peer.cuda_support())

asyncio.run(main())
"""


@pytest.mark.skipif(
    not (RELEASE_BUILD / "standin").exists(), reason="no stand-in for CUDA is built"
)
def test_gpu_memory_on_the_stand_in_driver() -> None:
    assert output_of(GPU_PROGRAM, LD_LIBRARY_PATH=str(RELEASE_BUILD / "standin")).splitlines() == [
        "cuda:0 (2, 0)",
        "True",
        "the tensor is on a GPU: use DLPack",
        "True True",
    ]
