"""The collectives as nodes of autograd's graph. Their gradients follow Horovod's conventions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import Function

from ... import Communicator
from ..._world import Average, Sum
from . import start
from .arguments import Reduction

Context: TypeAlias = Any
Gradients: TypeAlias = tuple[torch.Tensor | None, ...]


def _require_linear(ctx: Context) -> None:
    if ctx.reduction.op not in (Average, Sum):
        ctx.world.refuse("only a reduction with hvd.Average or hvd.Sum has a gradient; detach the tensor first")


class Allreduce(Function):
    """The gradient is the same reduction of the ranks' gradients."""

    @staticmethod
    def forward(
        ctx: Context, world: Communicator, name: object, reduction: Reduction, *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.world, ctx.reduction = world, reduction
        return tuple(start.allreduce(world, tensors, name, reduction, in_place=False)())

    @staticmethod
    def backward(ctx: Context, *gradients: torch.Tensor) -> Gradients:
        _require_linear(ctx)
        return None, None, None, *Allreduce.apply(ctx.world, None, ctx.reduction, *gradients)


class Allgather(Function):
    """The gradient is this rank's rows of the ranks' average gradient."""

    @staticmethod
    def forward(ctx: Context, world: Communicator, name: object, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        handle, ctx.own_rows = start.allgather(world, tensors, name)
        ctx.world, ctx.shapes = world, [each.shape for each in tensors]
        return tuple(handle())

    @staticmethod
    def backward(ctx: Context, *gradients: torch.Tensor) -> Gradients:
        averages = Allreduce.apply(ctx.world, None, Reduction(Average), *gradients)
        parts = zip(averages, ctx.own_rows, ctx.shapes, strict=True)
        return None, None, *(average[rows].reshape(shape) for average, rows, shape in parts)


class Broadcast(Function):
    """The gradient is the ranks' average gradient on the root, and zero elsewhere."""

    @staticmethod
    def forward(ctx: Context, world: Communicator, name: object, root: int, tensor: torch.Tensor) -> torch.Tensor:
        ctx.world, ctx.root = world, root
        return start.broadcast(world, tensor, root, name, in_place=False)()

    @staticmethod
    def backward(ctx: Context, gradient: torch.Tensor) -> Gradients:
        (average,) = Allreduce.apply(ctx.world, None, Reduction(Average), gradient)
        return None, None, None, average if ctx.world.rank == ctx.root else average * 0


class Alltoall(Function):
    """Each row's gradient goes back to the rank that the row came from."""

    @staticmethod
    def forward(
        ctx: Context, world: Communicator, name: object, splits: Sequence[int] | None, tensor: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        result, received = start.alltoall(world, tensor, splits, name)()
        ctx.world, ctx.received = world, received.tolist()
        ctx.mark_non_differentiable(received)
        return result, received

    @staticmethod
    def backward(ctx: Context, gradient: torch.Tensor, _of_splits: torch.Tensor) -> Gradients:
        return None, None, None, Alltoall.apply(ctx.world, None, ctx.received, gradient)[0]


class Reducescatter(Function):
    """The gradient is the ranks' gradients joined, and for a sum times the number of ranks."""

    @staticmethod
    def forward(
        ctx: Context, world: Communicator, name: object, reduction: Reduction, *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.world, ctx.reduction = world, reduction
        return tuple(start.reducescatter(world, tensors, name, reduction)())

    @staticmethod
    def backward(ctx: Context, *gradients: torch.Tensor) -> Gradients:
        _require_linear(ctx)
        op, prescale, postscale = ctx.reduction
        factor = prescale * postscale * (ctx.world.size if op == Sum else 1)
        return None, None, None, *Allgather.apply(ctx.world, None, *(each * factor for each in gradients))
