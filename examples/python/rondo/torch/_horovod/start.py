"""Starts each kind of collective in the background. A GPU tensor goes through a copy in host memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import torch

from ... import Communicator
from ..._refusal import RefusingOnError
from ..._world import Average, Sum
from .arguments import Reduction, check_name, named_batch, on_host, store
from .handles import Handle

Tensors = list[torch.Tensor]


def _to_devices(results: Tensors, tensors: Tensors) -> Tensors:
    return [result.to(tensor.device) for result, tensor in zip(results, tensors, strict=True)]


def _own_copy(tensor: torch.Tensor) -> torch.Tensor:
    host = on_host(tensor)
    return host.clone() if host.data_ptr() == tensor.data_ptr() else host


def _with_rows(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dim() == 0:
        raise ValueError("it splits the first axis, and the tensor has none")
    return tensor


def allreduce(
    world: Communicator, tensors: Sequence[torch.Tensor], name: object, reduction: Reduction, *, in_place: bool
) -> Handle[Tensors]:
    with RefusingOnError(world):
        given = list(tensors)
        hosts = [on_host(each) if in_place or reduction.prescale == 1 else _own_copy(each) for each in given]
        reduction.prepare(hosts)
    outputs = [
        host if in_place or host.data_ptr() != tensor.data_ptr() else torch.empty_like(host)
        for host, tensor in zip(hosts, given, strict=True)
    ]
    batch = named_batch(world, name)
    for host, output in zip(hosts, outputs, strict=True):
        batch.allreduce(host, output, reduction.op_for(host))

    def finish() -> Tensors:
        results = [reduction.finish(output, world.size) for output in outputs]
        return list(map(store, results, given)) if in_place else _to_devices(results, given)

    return Handle(batch.run(), finish)


def broadcast(
    world: Communicator, tensor: torch.Tensor, root: int, name: object, *, in_place: bool
) -> Handle[torch.Tensor]:
    with RefusingOnError(world):
        host = on_host(tensor) if in_place else _own_copy(tensor)
        if not 0 <= operator.index(root) < world.size:
            raise ValueError(f"root_rank is {root}, and must be from 0 to {world.size - 1}")
    batch = named_batch(world, name)
    batch.broadcast(host, root)
    return Handle(batch.run(), lambda: store(host, tensor) if in_place else host.to(tensor.device))


def allgather(
    world: Communicator, tensors: Sequence[torch.Tensor], name: object
) -> tuple[Handle[Tensors], list[slice]]:
    """It waits for the other ranks' lengths. It also returns where this rank's rows are in each result."""
    with RefusingOnError(world):
        given = list(tensors)
        hosts = [torch.atleast_1d(on_host(each)) for each in given]
    check_name(world, name)
    shapes = world.allgather_object([tuple(host.shape) for host in hosts])
    for rank, theirs in enumerate(shapes):
        if [shape[1:] for shape in theirs] != [shape[1:] for shape in shapes[0]]:
            world.refuse(
                f"only the first axis may differ, but rank 0 has the shapes {shapes[0]} and rank {rank} {theirs}"
            )
    batch = world.async_().batch()
    results, own_rows = [], []
    for index, host in enumerate(hosts):
        rows = [theirs[index][0] for theirs in shapes]
        results.append(host.new_empty((sum(rows), *host.shape[1:])))
        own_rows.append(slice(sum(rows[: world.rank]), sum(rows[: world.rank + 1])))
        batch.allgatherv(host, results[-1], [each * math.prod(host.shape[1:]) for each in rows])
    return Handle(batch.run(), lambda: _to_devices(results, given)), own_rows


def _rows_to_send(splits: torch.Tensor | Sequence[int] | None, rows: int, size: int) -> list[int]:
    if splits is None:
        if rows % size != 0:
            raise ValueError(f"the tensor's {rows} rows do not split evenly among {size} ranks; pass splits")
        return [rows // size] * size
    each = [operator.index(count) for count in splits]
    if len(each) != size or min(each) < 0 or sum(each) != rows:
        raise ValueError(f"splits is {each}, and must share the tensor's {rows} rows among {size} ranks")
    return each


def alltoall(
    world: Communicator, tensor: torch.Tensor, splits: torch.Tensor | Sequence[int] | None, name: object
) -> Handle[tuple[torch.Tensor, torch.Tensor]]:
    """It waits for the other ranks' splits. The result is the tensor, and how many rows came from each rank."""
    with RefusingOnError(world):
        host = _with_rows(on_host(tensor))
        sent = _rows_to_send(splits, len(host), world.size)
    check_name(world, name)
    received = world.alltoall(torch.tensor(sent))
    result = host.new_empty((int(received.sum()), *host.shape[1:]))
    row = math.prod(host.shape[1:])
    request = world.async_().alltoallv(host, [each * row for each in sent], result, (received * row).tolist())
    device = splits.device if isinstance(splits, torch.Tensor) else "cpu"
    return Handle(request, lambda: (result.to(tensor.device), received.to(device, torch.int32)))


def reducescatter(
    world: Communicator, tensors: Sequence[torch.Tensor], name: object, reduction: Reduction
) -> Handle[Tensors]:
    """If the rows do not split evenly, the first ranks get one more."""
    with RefusingOnError(world):
        given = list(tensors)
        hosts = [_with_rows(on_host(each) if reduction.prescale == 1 else _own_copy(each)) for each in given]
        reduction.prepare(hosts)
    batch = named_batch(world, name)
    shares = [batch.reduce_scatterv(host, op=reduction.op_for(host)) for host in hosts]
    return Handle(batch.run(), lambda: _to_devices([reduction.finish(each, world.size) for each in shares], given))


def sparse_allreduce(world: Communicator, tensor: torch.Tensor, name: object, op: str) -> Handle[torch.Tensor]:
    """Gathers every rank's entries. A sparse tensor means their sum where indices repeat."""
    with RefusingOnError(world):
        if not isinstance(tensor, torch.Tensor) or not tensor.is_sparse:
            raise TypeError("it takes a sparse tensor in the COO layout")
        if op not in (Average, Sum):
            raise ValueError("a sparse tensor is reduced only with hvd.Average or hvd.Sum")
    entries = tensor.detach().coalesce()
    gathering, _ = allgather(world, [entries.indices().T, entries.values()], name)

    def finish() -> torch.Tensor:
        indices, values = gathering()
        values = values / world.size if op == Average else values
        return torch.sparse_coo_tensor(indices.T, values, tensor.shape, check_invariants=True)

    return Handle(gathering.request, finish)
