"""DDP and FSDP2 with buffers from rondo's allocator, and DDP with the compression hook. It runs on two hosts."""

import os

import rondo
import torch
import torch.distributed as dist
from rondo.torch import CompressionState, compression_hook
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.utils._python_dispatch import TorchDispatchMode


def is_shared(tensor):
    return rondo._core.shared_size(tensor.data_ptr()) != 0


def make_model(dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(40, 300), nn.Tanh(), nn.Linear(300, 100), nn.Tanh(), nn.Linear(100, 1)).to(dtype)


def train(model, steps, dtype=torch.float32):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    torch.manual_seed(dist.get_rank())
    for _ in range(steps):
        inputs = torch.randn(16, 40, dtype=dtype)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs[:, :1]).backward()
        optimizer.step()


def weights_after(state, hook, dtype=torch.float32):
    model = nn.parallel.DistributedDataParallel(make_model(dtype), bucket_cap_mb=0.05)
    model.register_comm_hook(state, hook)
    train(model, 30, dtype)
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def noting_hook(seen, bucket):
    seen.append(is_shared(bucket.buffer()))
    return allreduce_hook(None, bucket)


class NotingGathers(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if "_allgather_base" in str(function):
            self.seen.append(is_shared(arguments[0]))
        return function(*arguments, **keywords or {})


os.environ["DDP_DISABLE_COMM_MEM"] = "0"
dist.init_process_group("rondo")
seen = []
exact = weights_after(seen, noting_hook)
assert all(seen)

sharded = fully_shard(make_model(), mesh=DeviceMesh.from_group(dist.group.WORLD, "cpu"))
sharded.set_allocate_memory_from_process_group_for_comm(True)
with NotingGathers() as gathers:
    train(sharded, 30)
assert gathers.seen and all(gathers.seen)
torch.testing.assert_close(torch.cat([each.full_tensor().flatten() for each in sharded.parameters()]), exact)

fed_back, forgotten = (weights_after(CompressionState("int8", None, each), compression_hook) for each in (True, False))
assert 0 < (fed_back - exact).norm() < (forgotten - exact).norm() < 0.001 * exact.norm()
assert (weights_after(CompressionState("bfloat16"), compression_hook) - exact).norm() < (fed_back - exact).norm()
narrow = weights_after(CompressionState(), compression_hook, torch.bfloat16)
copy = narrow.clone()
dist.broadcast(copy, 0)
assert copy.equal(narrow) and narrow.isfinite().all()
print("all is well")
dist.destroy_process_group()
