"""One rank of a test of GPU arrays. Its arrays and streams have the interfaces of CuPy's and Numba's."""

import ctypes
import os
import sys
from types import SimpleNamespace

import numpy as np
import rondo

POINTER = ctypes.c_void_p
RANK = int(os.environ["RONDO_RANK"])
gpu = ctypes.CDLL(os.environ["RONDO_GPU_MODULE"])
gpu.rondo_emulated_allocate.restype = gpu.rondo_emulated_stream.restype = POINTER
gpu.rondo_emulated_allocate.argtypes = [ctypes.c_int, ctypes.c_size_t]
gpu.rondo_emulated_copy.argtypes = [POINTER, POINTER, ctypes.c_size_t, POINTER, ctypes.c_bool]
ctypes.pythonapi.PyCapsule_GetPointer.restype = POINTER
ctypes.pythonapi.PyCapsule_GetPointer.argtypes = [ctypes.py_object, ctypes.c_char_p]


class Memory:
    def __init__(self, values):
        self.host = np.array(values)
        self.address = gpu.rondo_emulated_allocate(RANK, self.host.nbytes)
        self.put(self.host)

    def put(self, values, stream=None):
        """On a stream, it returns before the values have arrived."""
        self.host[...] = values
        gpu.rondo_emulated_copy(self.address, self.host.ctypes.data, self.host.nbytes, stream, stream is not None)

    def get(self):
        result = np.empty_like(self.host)
        gpu.rondo_emulated_copy(result.ctypes.data, self.address, result.nbytes, None, False)
        return result.tolist()


class ByInterface(Memory):
    def __init__(self, values, **more):
        super().__init__(values)
        fields = {"shape": self.host.shape, "typestr": self.host.dtype.str, "data": (self.address, False)}
        self.__cuda_array_interface__ = {"version": 3, **fields, **more}


class ByDlpack(Memory):
    """It lets NumPy describe the host's copy, and then points that description at the GPU."""

    def __dlpack_device__(self):
        return 2, RANK

    def __dlpack__(self, stream=None, max_version=None):
        self.asked_for = stream
        self.exports = getattr(self, "exports", 0) + 1
        capsule = self.host.__dlpack__(max_version=max_version)
        tensor = ctypes.pythonapi.PyCapsule_GetPointer(capsule, b"dltensor_versioned") + 32
        POINTER.from_address(tensor).value = self.address
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule


class WithBuffer(bytearray):
    """As CuPy's array in managed memory, it also has the buffer protocol, with a wrong length."""

    def __init__(self, inner):
        super().__init__(1)
        self.inner = inner

    @property
    def __cuda_array_interface__(self):
        return self.inner.__cuda_array_interface__


class Declines:
    def __dlpack__(self, **_):
        raise ValueError("not on this device")


def refused(words, call, *arguments, code=rondo.Code.INVALID_ARGUMENT):
    try:
        call(*arguments)
    except rondo.Error as error:
        problem = error
    assert problem.code == code, problem
    assert words in str(problem), problem


def modes(world):
    for kind in ByInterface, ByDlpack:
        data, gathered = kind(np.full((2, 2), RANK + 1, "f4")), kind(np.zeros(8, "f4"))
        handle = gpu.rondo_emulated_stream()
        world.allreduce(data)
        assert getattr(data, "asked_for", 1) == 1  # the legacy default stream
        assert world.allreduce(RANK) == 1
        world.async_().allreduce(data).wait()
        streams = [handle, SimpleNamespace(ptr=handle), SimpleNamespace(cuda_stream=handle)]
        for stream in [*streams, SimpleNamespace(__cuda_stream__=lambda handle=handle: (0, handle))]:
            world.within(60).on(stream).allreduce(data)
        assert getattr(data, "asked_for", handle) == handle
        batch = world.on(handle).batch()
        batch.barrier()
        batch.allgather(data, gathered)
        batch.run()
        world.on(handle).sendrecv(data, 1 - RANK, data, 1 - RANK)
        world.synchronize(handle)
        assert gathered.get() == [96] * 8

    # One batch serves host memory and GPU memory in turn.
    batch, on_host = world.batch(), np.ones(3)
    for each in on_host, gathered, on_host:
        batch.barrier()
        batch.allreduce(each)
        batch.run()
    assert (on_host.tolist(), gathered.get()) == ([4] * 3, [192] * 8)
    assert "over peer memory" in world.describe()
    batch.barrier()
    batch.run()
    managed = ByInterface([1, 2, 3])
    world.on(np.uint64(0)).allreduce(WithBuffer(managed))
    world.synchronize(0)
    assert managed.get() == [2, 4, 6]


def accumulator(world):
    mine, out, stream = rondo.Accumulator(3 * RANK, 5), ByDlpack(np.zeros(2, "f4")), gpu.rondo_emulated_stream()
    parts = [ByDlpack(np.array([number, 1], "f4")) for number in range(5)[3 * RANK :][:3]]
    for part in parts:
        mine.add(part)
    world.allreduce(mine, out)
    assert out.get() == [10, 5]
    refused("the call is on host memory", world.allreduce, mine, np.zeros(2, "f4"))

    mine.reset()
    refused("pending on another stream", mine.add, ByInterface(np.ones(2, "f4"), stream=stream))
    for part in parts:
        mine.add(part, stream)
    world.on(stream).allreduce(mine, out, op="avg")
    world.synchronize(stream)
    assert out.get() == [2, 1]


class InFortranOrder(ByInterface):
    """As CuPy's arrays, it makes new ones for `numpy.empty_like`."""

    def __init__(self, values):
        super().__init__(np.transpose(values).copy(), shape=np.shape(values), strides=np.asfortranarray(values).strides)
        self.shape = np.shape(values)

    def __array_function__(self, function, types, arguments, keywords):
        assert (function, keywords["order"]) == (np.empty_like, "A")
        return InFortranOrder(np.zeros(self.shape, int))


def fortran_order(world):
    data, stream = InFortranOrder([[1, 2, 3], [4, 5, 6]]), gpu.rondo_emulated_stream()
    world.allreduce(data)
    world.on(stream).allreduce(data)
    world.synchronize(stream)
    assert world.sendrecv(data, 1 - RANK, source=1 - RANK).get() == [[4, 16], [8, 20], [12, 24]]
    refused("not copied in a batch or on a GPU", world.allgather, data, ByInterface([0] * 12))
    refused("only in a batch", world.on(stream).sendrecv, data, 1 - RANK, data, 1 - RANK)
    refused("cannot make another ByInterface on the GPU", world.allgather, ByInterface([1]))
    refused("Fortran order", world.allreduce, data if RANK else ByInterface([0] * 6), code=rondo.Code.MISMATCH)


def producer_streams(world):
    data, producer, consumer = ByInterface([0, 0]), gpu.rondo_emulated_stream(), gpu.rondo_emulated_stream()
    world.allreduce(data)
    data.__cuda_array_interface__["stream"] = producer
    for calls in world, world.on(consumer):
        data.put([1, 2], producer)
        calls.allreduce(data)
        world.synchronize(consumer)
        assert data.get() == [2, 4]
        data.put([0, 0])

    # A batch follows the work that is pending when it runs.
    batch, exported = world.batch(), ByDlpack([0])
    batch.allreduce(data)
    batch.allreduce(exported)
    data.put([1, 2], producer)
    batch.run()
    assert (data.get(), exported.exports) == ([2, 4], 2)


def misuse(world):
    data = ByInterface([1, 2, 3, 4])
    refused("not on this device", world.allreduce, Declines())
    refused("both in host memory or both on one GPU", world.allreduce, data, np.zeros(4, int))
    refused("a call on a stream takes", world.on(0).allreduce, np.zeros(4))
    refused("a number can be the data only of a blocking call", world.on(0).allreduce, 1)
    refused("not C-contiguous", world.allreduce, ByInterface([1, 2, 3, 4], shape=(2,), strides=(16,)))
    refused("read-only", world.allreduce, ByInterface([1], data=(data.address, True)))
    refused("has a mask", world.allreduce, ByInterface([1], mask=data))
    refused("a bad typestr", world.allreduce, ByInterface([1], typestr="<q3"))
    refused("is in host memory", world.allreduce, ByInterface([1], data=(data.host.ctypes.data, False)))
    refused("a stream is a number", world.on, "default")
    batch = world.batch()
    batch.allreduce(np.zeros(1))
    refused("and not both", batch.allreduce, data)
    batch.run()
    world.allreduce(data)
    assert data.get() == [2, 4, 6, 8]


def named_gpu(_):
    for name in "nvidia", "cuda:-1":
        refused("must read like cuda", lambda name=name: rondo.Communicator(gpu=name))
    with rondo.Communicator(gpu=f" CUDA:{RANK}") as world:
        assert f"device: emulated {RANK}" in world.describe()
        world.on(0).barrier()
        world.synchronize(0)
    with rondo.Communicator(gpu=f"cuda:{1 - RANK}") as world, world.split(0) as part:
        part.on(0).barrier()
        assert f"device: emulated {1 - RANK}" in part.describe()


def mismatch(world):
    data = np.ones(2) if RANK == 0 else ByDlpack(np.ones(2))
    refused("first call on GPU memory", world.allreduce, data, code=rondo.Code.MISMATCH)


globals()[sys.argv[1]](rondo.Communicator())
print(sys.argv[1], "passed")
