"""The torch back end with GPU tensors, on two ranks that may share a GPU: python torch_on_gpu.py kernels|host

With TEST_EMULATED_DEVICE set to that library, the GPU is the emulator.
"""

import ctypes
import os
import sys
import time
from datetime import timedelta
from types import SimpleNamespace

import rondo
import torch
import torch.distributed as dist


def emulated_device():
    ctypes.CDLL(os.environ["RONDO_GPU_MODULE"], ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(os.environ["TEST_EMULATED_DEVICE"])
    library.handle_of_stream.restype = ctypes.c_void_p
    library.register_device()

    class Stream:
        cuda_stream = property(lambda self: library.handle_of_stream(ctypes.c_int64(self.number)))

        def __init__(self, stream_id, **_):
            self.number = stream_id

    torch.utils.rename_privateuse1_backend("emulated")
    answers = {"is_available": lambda: True, "device_count": lambda: 1, "current_device": lambda: 0}
    torch._register_device_module("emulated", SimpleNamespace(Stream=Stream, _is_in_bad_fork=lambda: False, **answers))
    return torch.device("emulated", 0)


if "TEST_EMULATED_DEVICE" in os.environ:
    gpu = emulated_device()
else:
    gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(gpu)
ON_KERNELS = sys.argv[1] == "kernels"
if not ON_KERNELS:
    os.environ["RONDO_GPU_MODULE"] = "absent"
dist.init_process_group(f"cpu:rondo,{gpu.type}:rondo")
r = dist.get_rank()


def late(values):
    """A tensor whose values the current stream has yet to write."""
    given = torch.as_tensor(values).to(gpu)
    result = torch.zeros_like(given)
    if gpu.type == "cuda":
        torch.cuda._sleep(10_000_000)
    return result.copy_(given)


def collectives(later):
    def call(function, *arguments):
        work = function(*arguments, async_op=later)
        assert not later or work.wait()

    call(dist.all_reduce, x := late([1.0 + r, 2.0]))
    assert x.tolist() == [3, 4]
    call(dist.all_reduce, x := late([[r, 5], [4 * r, 5]]).t(), dist.ReduceOp.AVG)
    assert x.tolist() == [[0, 2], [5, 5]]
    call(dist.broadcast, x := late([r]), 1)
    assert x.tolist() == [1]
    call(dist.all_gather, x := [late([9]), late([9])], late([r]))
    assert [each.item() for each in x] == [0, 1]
    call(dist.reduce_scatter_tensor, x := late([0.0]), late([1.0, 2.0 + r]))
    assert x.tolist() == [5 if r else 2]
    call(dist.all_to_all_single, x := late([9, 9]), late([2 * r, 2 * r + 1]))
    assert x.tolist() == [r, 2 + r]


def futures_and_messages():
    future = dist.all_reduce(late([1.0]), async_op=True).get_future()
    assert future.then(lambda done: done.value()[0].clone()).wait().tolist() == [2]

    x = late([9.0] * 1000)
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, late([r + 0.0] * 1000), 1 - r), dist.P2POp(dist.irecv, x, 1 - r)]
    ):
        work.wait()
    assert x.tolist() == [1 - r] * 1000
    (dist.recv if r else dist.send)(x := late([5 + r]), 1 - r)
    assert x.tolist() == [5]


def ddp():
    """It reaches the weights of one process on the CPU that has both ranks' data."""

    def train(wrap, inputs):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).to(inputs.device)
        wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
        for _ in range(3):
            optimizer.zero_grad()
            wrapped(inputs).square().mean().backward()
            optimizer.step()
        return [each.detach().cpu() for each in model.parameters()]

    inputs = torch.arange(32.0).reshape(2, 4, 4).sin()
    ours = train(lambda model: torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-4), inputs[r].to(gpu))
    torch.testing.assert_close(ours, train(lambda model: model, inputs), rtol=1e-3, atol=1e-4)


def a_failure_is_raised():
    group = dist.new_group()
    dist.all_reduce(late([1.0]), group=group)
    group.set_timeout(timedelta(milliseconds=500))
    if r == 0:
        try:
            dist.all_reduce(late([1.0]), group=group, async_op=True).wait(timedelta(seconds=30))
            sys.exit("it did not fail")
        except rondo.Error as problem:
            assert (problem.code, problem.ranks) == (rondo.Code.TIMEOUT, (1,)), problem
    dist.barrier()


def figure():
    x = torch.ones(1 << 24, device=gpu)
    for repeats in (2, 10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(x, dist.ReduceOp.AVG)
        torch.cuda.synchronize()
    if r == 0:
        print(f"all_reduce of 64 MiB {(time.perf_counter() - start) / repeats * 1e6:.1f} us")


collectives(later=False)
collectives(later=True)
futures_and_messages()
assert (dist.group.WORLD.communicator.last_call() == 0) == ON_KERNELS
ddp()
if gpu.type == "cuda":
    figure()
a_failure_is_raised()
dist.destroy_process_group()
print("all is well\n", end="")
