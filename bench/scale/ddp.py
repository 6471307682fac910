"""One rank of a job that trains the same model with each of DDP's hooks. Rank 0 prints a row for each.

The model predicts a byte of Python's own help text from the 16 before it. It has 5.8 million parameters.
"""

import os
import statistics
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist
from rondo.torch import CompressionState, compression_hook
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

STEPS, BATCH, CONTEXT = 150, 32, 16
TEXT = torch.tensor(list("".join(topics.values()).encode()))


def loss_on(model: nn.Module, count: int, generator: torch.Generator) -> torch.Tensor:
    starts = torch.randint(len(TEXT) - CONTEXT, (count, 1), generator=generator)
    windows = TEXT[starts + torch.arange(CONTEXT + 1)]
    return nn.functional.cross_entropy(model(windows[:, :-1]), windows[:, -1])


def train(name: str, group: dist.ProcessGroup, state: object = None, hook: Callable[..., Any] | None = None) -> None:
    torch.manual_seed(0)
    hidden = [nn.Linear(32 * CONTEXT, 2048), nn.ReLU(), nn.Linear(2048, 2048), nn.ReLU()]
    plain = nn.Sequential(nn.Embedding(256, 32), nn.Flatten(), *hidden, nn.Linear(2048, 256))
    # PowerSGD makes calls from its callbacks, which on Gloo may come in different orders if there are several buckets.
    megabytes = 100 if hook is powerSGD_hook.powerSGD_hook else None
    model = nn.parallel.DistributedDataParallel(
        plain, process_group=group, gradient_as_bucket_view=True, bucket_cap_mb=megabytes
    )
    if hook is not None:
        model.register_comm_hook(state, hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    samples, seconds = torch.Generator().manual_seed(1 + dist.get_rank()), []
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / STEPS)
        began = time.perf_counter()
        optimizer.zero_grad()
        loss_on(model, BATCH, samples).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    if dist.get_rank() == 0:
        with torch.no_grad():
            final = loss_on(plain, 8192, torch.Generator().manual_seed(0)).item()
        print(f"| {name} | {1000 * statistics.median(seconds):.0f} | {final:.4f} |", flush=True)
    dist.barrier()


os.environ["GLOO_SOCKET_IFNAME"] = "wire"
dist.init_process_group("rondo")
gloo, world = dist.new_group(backend="gloo"), dist.group.WORLD
train("Gloo", gloo)
train("Gloo, `fp16_compress_hook`", gloo, gloo, default_hooks.fp16_compress_hook)
train("Gloo, `bf16_compress_hook`", gloo, gloo, default_hooks.bf16_compress_hook)
low_rank = powerSGD_hook.PowerSGDState(gloo, matrix_approximation_rank=4, start_powerSGD_iter=10)
train("Gloo, `powerSGD_hook` of rank 4", gloo, low_rank, powerSGD_hook.powerSGD_hook)
train("rondo", world)
train("rondo, `bfloat16`", world, CompressionState("bfloat16"), compression_hook)
train("rondo, `int8`", world, CompressionState("int8"), compression_hook)
dist.destroy_process_group()
