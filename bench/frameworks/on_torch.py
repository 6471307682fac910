"""Gloo and rondo as back ends of torch.distributed, on real models with random weights."""

from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
import torchvision
import transformers
from timing import print_result, time_interleaved
from torch import Tensor, nn

BUCKET = 25 << 20  # DDP's, in bytes


def buckets_for(gradients: list[Tensor]) -> list[Tensor]:
    counts = [0]
    for gradient in reversed(gradients):
        counts += [0] if 4 * counts[-1] >= BUCKET else []
        counts[-1] += gradient.numel()
    return [torch.empty(count) for count in counts]


def reduce_all(tensors: list[Tensor], group: dist.ProcessGroup) -> None:
    for work in [dist.all_reduce(each, group=group, async_op=True) for each in tensors]:
        work.wait()


def rewrite(tensors: list[Tensor]) -> None:
    for each in tensors:
        each.fill_(1)
    dist.barrier()


def stepper(
    model: nn.Module, loss: Callable[[nn.Module], Tensor], group: dist.ProcessGroup | None
) -> Callable[[], None]:
    wrapped = nn.parallel.DistributedDataParallel(model, process_group=group) if group else model
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        loss(wrapped).backward()
        optimizer.step()

    return step


def measure(name: str, make: Callable[[], nn.Module], loss: Callable[[nn.Module], Tensor]) -> None:
    gradients = [torch.empty_like(each) for each in make().parameters()]
    for how, tensors in [("in DDP's buckets", buckets_for(gradients)), ("one by one", gradients)]:
        runners = {backend: partial(reduce_all, tensors, group) for backend, group in groups.items()}
        print_result(
            dist.get_rank(), f"{name}'s gradients, {how}", time_interleaved(15, partial(rewrite, tensors), **runners)
        )
    steps = {backend: stepper(make(), loss, group) for backend, group in {**groups, "no reduction": None}.items()}
    print_result(dist.get_rank(), f"{name}'s whole step", time_interleaved(7, dist.barrier, **steps))


dist.init_process_group("rondo")
groups = {"Gloo": dist.new_group(backend="gloo"), "rondo": dist.new_group()}
images, tokens = torch.randn(2, 3, 224, 224), torch.randint(50257, (1, 64))
measure("ResNet-50", torchvision.models.resnet50, lambda model: model(images).square().mean())
measure(
    "GPT-2",
    lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()),
    lambda model: model(tokens, labels=tokens).loss,
)
dist.destroy_process_group()
