"""Horovod's collectives that only move data. A trailing underscore means in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from torch import Tensor

from ... import _world
from . import gradients, start
from .handles import Handle, only
from .job import GlobalProcessSet, global_process_set, world_of

T = TypeVar("T")


def barrier(process_set: GlobalProcessSet = global_process_set) -> None:
    world_of(process_set).barrier()


def grouped_allgather_async(
    tensors: Sequence[Tensor], name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> Handle[list[Tensor]]:
    return start.allgather(world_of(process_set), tensors, name)[0]


def grouped_allgather(
    tensors: Sequence[Tensor], name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> list[Tensor]:
    return list(gradients.Allgather.apply(world_of(process_set), name, *tensors))


def allgather_async(
    tensor: Tensor, name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> Handle[Tensor]:
    return only(grouped_allgather_async([tensor], name, process_set))


def allgather(tensor: Tensor, name: str | None = None, process_set: GlobalProcessSet = global_process_set) -> Tensor:
    """Joins the ranks' tensors along the first axis, whose length may differ. It is differentiable."""
    return grouped_allgather([tensor], name, process_set)[0]


def broadcast_async(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> Handle[Tensor]:
    return start.broadcast(world_of(process_set), tensor, root_rank, name, in_place=False)


def broadcast_async_(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> Handle[Tensor]:
    return start.broadcast(world_of(process_set), tensor, root_rank, name, in_place=True)


def broadcast(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> Tensor:
    """Returns a copy of the root's tensor. It is differentiable."""
    return gradients.Broadcast.apply(world_of(process_set), name, root_rank, tensor)


def broadcast_(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> Tensor:
    return broadcast_async_(tensor, root_rank, name, process_set)()


def alltoall_async(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: GlobalProcessSet = global_process_set,
) -> Handle[tuple[Tensor, Tensor]]:
    """Its result has the received splits even without `splits`."""
    return start.alltoall(world_of(process_set), tensor, splits, name)


def alltoall(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: GlobalProcessSet = global_process_set,
) -> Tensor | tuple[Tensor, Tensor]:
    """Sends splits[r] rows to rank r. With `splits` it also returns how many came from each. It is differentiable."""
    result, received = gradients.Alltoall.apply(world_of(process_set), name, splits, tensor)
    return result if splits is None else (result, received)


def broadcast_object(
    obj: T, root_rank: int = 0, name: str | None = None, process_set: GlobalProcessSet = global_process_set
) -> T:
    """Returns the root's object. `name` is ignored."""
    return world_of(process_set).broadcast_object(obj, root_rank)


def allgather_object(obj: T, name: str | None = None) -> list[T]:
    """Returns every rank's object. `name` is ignored."""
    return _world.allgather_object(obj)
