"""A plain Horovod script for two ranks. It takes the module to import as hvd, and a path for what it has computed."""

import importlib
import inspect
import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

hvd = importlib.import_module(sys.argv[1])
hvd.init()
RANK = hvd.rank()
random = np.random.default_rng(RANK)
results = {}


def normal(*shape):
    return torch.tensor(random.normal(size=shape), dtype=torch.float32)


def record(name, value):
    if isinstance(value, (list, tuple)):
        for index, each in enumerate(value):
            record(f"{name}.{index}", each)
    else:
        results[name] = torch.as_tensor(value).detach().to_dense().numpy().copy()


def differentiate(name, function, *inputs):
    outputs = function(*[each.requires_grad_() for each in inputs])
    outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
    sum((each * normal(*each.shape)).sum() for each in outputs if each.requires_grad).backward()
    record(name, [*outputs, *[each.grad for each in inputs]])


def calls():
    record("place", [hvd.size(), hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()])
    scales = {"prescale_factor": 0.5, "postscale_factor": 3.0}
    for op in "Average", "Sum", "Min", "Max", "Product":
        record(op, hvd.allreduce(normal(5), op=getattr(hvd, op), name=op))
    record("integers", hvd.allreduce(torch.tensor([3, -3, 8]) * (RANK + 2)))
    record("scalar", hvd.allreduce(torch.tensor(RANK + 1.0), average=False))
    record("fp16", hvd.allreduce(normal(5), op=hvd.Sum, compression=hvd.Compression.fp16))
    differentiate("allreduce", lambda x: hvd.allreduce(x, **scales), normal(2, 3))
    differentiate("grouped", lambda *xs: hvd.grouped_allreduce(xs, op=hvd.Sum), normal(2), normal(3, 1))
    differentiate("allgather", hvd.allgather, normal(RANK + 1, 2))
    differentiate("allgathers", lambda *xs: hvd.grouped_allgather(xs), normal(RANK + 1), normal(2 - RANK, 3))
    differentiate("broadcast", lambda x: hvd.broadcast(x, 1), normal(3))
    differentiate("alltoall", hvd.alltoall, normal(4, 2))
    differentiate("splits", lambda x: hvd.alltoall(x, [1, 2 + RANK]), normal(3 + RANK, 2))
    differentiate("reducescatter", hvd.reducescatter, normal(5, 2))
    differentiate(
        "reducescatters", lambda *xs: hvd.grouped_reducescatter(xs, op=hvd.Sum, **scales), normal(3), normal(4)
    )

    changed = [normal(3) for _ in range(6)]
    hvd.allreduce_(changed[0], **scales)
    hvd.grouped_allreduce_(changed[1:3])
    hvd.broadcast_(changed[3], root_rank=1)
    handles = [
        hvd.allreduce_async_(changed[4], name="first"),
        hvd.broadcast_async_(changed[5], 0, name="second"),
        hvd.allreduce_async(changed[0], op=hvd.Sum, **scales),
        hvd.grouped_allreduce_async([normal(1), normal(2)]),
        hvd.allgather_async(normal(2 - RANK)),
        hvd.broadcast_async(changed[1] + RANK, 1),
        hvd.alltoall_async(normal(2)),
        hvd.reducescatter_async(normal(3)),
    ]
    while not hvd.poll(handles[0]):
        pass
    record("async", [hvd.synchronize(each) for each in reversed(handles)])
    record("in place", changed)
    record("sparse", hvd.sparse_allreduce_async(normal(4, 2).relu().to_sparse(), "sparse", hvd.Average)())
    record("objects", [hvd.broadcast_object(RANK + 5, 1), *hvd.allgather_object(RANK)])
    hvd.barrier()


class Model(nn.Module):
    """The ranks run its branches in different orders, and rank 1 leaves one out in every other step."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 4, sparse=True)
        self.branches = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.unused = nn.Linear(4, 4)
        for parameter in self.parameters():
            parameter.data = normal(*parameter.shape) / 2

    def forward(self, words, step):
        x = self.words(words)
        for index in [[0, 1, 2], [2, 1, 0][: 2 + step % 2]][RANK]:
            x = self.branches[index](x).tanh()
        return x


def train(name, clip=False, **options):
    model = Model()
    dense = [each for each in model.parameters() if each is not model.words.weight]
    groups = [{"params": dense, "momentum": 0.9, "weight_decay": 0.01}, {"params": model.words.parameters()}]
    optimizer = torch.optim.SGD(groups, lr=0.1)
    optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters(), **options)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    record(f"{name} before", list(model.branches.parameters()))
    for step in range(6):
        optimizer.zero_grad()
        for _ in range(options.get("backward_passes_per_step", 1)):
            (model(torch.tensor(random.integers(10, size=8)), step) - normal(8, 4)).square().mean().backward()
        if clip:
            optimizer.synchronize()
            nn.utils.clip_grad_norm_(dense, 0.1)
            with optimizer.skip_synchronize():
                optimizer.step()
        else:
            optimizer.step()
        scheduler.step()
        if step == 2:
            optimizer.load_state_dict(optimizer.state_dict())
            optimizer.param_groups[0]["momentum"] -= RANK / 2
            hvd.broadcast_optimizer_state(optimizer, root_rank=0)
    record(f"{name} after", list(model.branches.parameters()))
    record(f"{name} others", [model.words.weight, *model.unused.parameters()])


calls()
train("plain")
train("clipped", clip=True, op=hvd.Sum)
train("accumulated", backward_passes_per_step=2, gradient_predivide_factor=4.0, sparse_as_dense=True)
np.savez(f"{sys.argv[2]}{RANK}.npz", **results)
names = {
    name: list(inspect.signature(each).parameters) if inspect.isfunction(each) else []
    for name, each in vars(hvd).items()
    if not name.startswith("_") and not inspect.ismodule(each)
}
Path(f"{sys.argv[2]}{RANK}.json").write_text(json.dumps(names))
hvd.shutdown()
