"""Checks Horovod's arguments, and turns them into those of rondo's calls."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from ... import Batch, Communicator, Request
from ..._world import Average, Max, Min, Product, Sum
from .refused import NO_ADASUM, Adasum

if TYPE_CHECKING:
    from ..._core import _Op


def require_dense(tensor: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"it takes a tensor, and not a {type(tensor).__name__}")
    if tensor.layout != torch.strided:
        raise TypeError("it takes a dense tensor; use sparse_allreduce_async, or pass tensor.to_dense()")
    return tensor


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's own memory if rondo can use that, and otherwise a copy."""
    return require_dense(tensor).detach().cpu().resolve_conj().resolve_neg().contiguous()


def store(result: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Finishes an in-place call whose result may be in a copy."""
    if result.device != tensor.device or result.data_ptr() != tensor.data_ptr():
        tensor.detach().copy_(result)
    return tensor


def named_batch(world: Communicator, name: object) -> Batch[Request]:
    """Starts a batch that fails with a mismatch unless every rank gives the same name, or none does.

    Horovod matches calls by their names, and rondo by their order. So ranks that made two alike calls in different
    orders would get wrong values. The name becomes the element size of an empty call, which the library compares. An
    uneven call is never fused, so it runs first. rondo/_errors.py recognizes these sizes.
    """
    batch = world.async_().batch()
    if name is not None:
        nothing = np.empty(0, f"V{2_000_000_000 + zlib.crc32(ascii(name).encode()) % 100_000_000}")
        batch.gatherv(nothing, nothing, [0] * world.size, 0)
    return batch


def check_name(world: Communicator, name: object) -> None:
    """The same for calls that are not in one batch. A difference is reported by the next call."""
    if name is not None:
        named_batch(world, name).run().wait()


def op_of(op: _Op | None, average: bool | None = None) -> _Op:
    if op is not None and average is not None:
        raise ValueError("give op or average, and not both")
    if op is None:
        return Average if average is None or average else Sum
    if str(op) == Adasum:
        raise ValueError(NO_ADASUM)
    if op not in (Average, Sum, Min, Max, Product):
        raise ValueError(f"op is {op!r}, and must be hvd.Average, Sum, Min, Max or Product")
    return op


def _is_integral(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() and not tensor.is_complex()


def _scale(tensor: torch.Tensor, factor: float) -> None:
    if factor == 1:
        return
    if _is_integral(tensor):
        tensor.copy_(tensor.double() * factor)
    else:
        tensor.mul_(factor)


class Reduction(NamedTuple):
    """An operator, and the factors for the inputs and the result. Integers are rounded toward zero at each step."""

    op: _Op
    prescale: float = 1.0
    postscale: float = 1.0

    def prepare(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in tensors:
            if tensor.dtype == torch.bool and self.op == Average:
                raise TypeError("a bool tensor has no average; convert it, or use hvd.Min or hvd.Max")
            _scale(tensor, self.prescale)

    def op_for(self, tensor: torch.Tensor) -> _Op:
        return Sum if self.op == Average and _is_integral(tensor) else self.op

    def finish(self, result: torch.Tensor, size: int) -> torch.Tensor:
        _scale(result, self.postscale)
        if self.op_for(result) != self.op:
            result.div_(size, rounding_mode="trunc")
        return result
