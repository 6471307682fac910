"""Horovod's forms of allreduce and reducescatter. A trailing underscore means in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from ... import Communicator
from ..._refusal import RefusingOnError
from ..._world import Average
from . import gradients, start
from .arguments import Reduction, op_of, require_dense
from .compression import Compression, Compressor
from .handles import Handle, only
from .job import GlobalProcessSet, global_process_set, world_of

if TYPE_CHECKING:
    from ..._core import _Op


def _parse(
    process_set: object, op: _Op | None, average: bool | None, prescale: float, postscale: float
) -> tuple[Communicator, Reduction]:
    world = world_of(process_set)
    with RefusingOnError(world):
        return world, Reduction(op_of(op, average), float(prescale), float(postscale))


def _apply_compressed(
    node: type[gradients.Allreduce | gradients.Reducescatter],
    world: Communicator,
    name: object,
    reduction: Reduction,
    compression: Compressor,
    tensors: Sequence[Tensor],
) -> list[Tensor]:
    with RefusingOnError(world):
        compressed = [compression.compress(require_dense(each)) for each in tensors]
    results = node.apply(world, name, reduction, *(tensor for tensor, _ in compressed))
    return [compression.decompress(result, context) for result, (_, context) in zip(results, compressed, strict=True)]


def grouped_allreduce_async(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> Handle[list[Tensor]]:
    world, reduction = _parse(process_set, op, average, prescale_factor, postscale_factor)
    return start.allreduce(world, tensors, name, reduction, in_place=False)


def grouped_allreduce_async_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> Handle[list[Tensor]]:
    world, reduction = _parse(process_set, op, average, prescale_factor, postscale_factor)
    return start.allreduce(world, tensors, name, reduction, in_place=True)


def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> list[Tensor]:
    """Reduces the tensors in one batch. It is differentiable."""
    world, reduction = _parse(process_set, op, average, prescale_factor, postscale_factor)
    return _apply_compressed(gradients.Allreduce, world, name, reduction, compression, tensors)


def grouped_allreduce_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> list[Tensor]:
    return grouped_allreduce_async_(tensors, average, name, op, prescale_factor, postscale_factor, process_set)()


def allreduce_async(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> Handle[Tensor]:
    return only(grouped_allreduce_async([tensor], average, name, op, prescale_factor, postscale_factor, process_set))


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> Handle[Tensor]:
    return only(grouped_allreduce_async_([tensor], average, name, op, prescale_factor, postscale_factor, process_set))


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> Tensor:
    """Returns the ranks' average, or their reduction by `op`. It is differentiable."""
    return grouped_allreduce([tensor], average, name, compression, op, prescale_factor, postscale_factor, process_set)[
        0
    ]


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: _Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: GlobalProcessSet = global_process_set,
) -> Tensor:
    return allreduce_async_(tensor, average, name, op, prescale_factor, postscale_factor, process_set)()


def sparse_allreduce_async(
    tensor: Tensor, name: str | None, op: _Op, process_set: GlobalProcessSet = global_process_set
) -> Handle[Tensor]:
    return start.sparse_allreduce(world_of(process_set), tensor, name, op)


def grouped_reducescatter_async(
    tensors: Sequence[Tensor],
    name: str | None = None,
    op: _Op = Average,
    process_set: GlobalProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle[list[Tensor]]:
    world, reduction = _parse(process_set, op, None, prescale_factor, postscale_factor)
    return start.reducescatter(world, tensors, name, reduction)


def grouped_reducescatter(
    tensors: Sequence[Tensor],
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: _Op = Average,
    process_set: GlobalProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    world, reduction = _parse(process_set, op, None, prescale_factor, postscale_factor)
    return _apply_compressed(gradients.Reducescatter, world, name, reduction, compression, tensors)


def reducescatter_async(
    tensor: Tensor,
    name: str | None = None,
    op: _Op = Average,
    process_set: GlobalProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle[Tensor]:
    return only(grouped_reducescatter_async([tensor], name, op, process_set, prescale_factor, postscale_factor))


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: _Op = Average,
    process_set: GlobalProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """Returns this rank's rows of the reduction. It is differentiable."""
    return grouped_reducescatter([tensor], name, compression, op, process_set, prescale_factor, postscale_factor)[0]
