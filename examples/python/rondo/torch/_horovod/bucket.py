"""Dense gradients that are reduced together, as one batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch

from ... import Communicator
from . import start
from .arguments import Reduction
from .compression import Compressor
from .handles import Handle

# A smaller bucket starts earlier in the backward pass, and a larger one needs fewer calls.
BUCKET_BYTES = 4 << 20


class Method(NamedTuple):
    """How an optimizer's gradients are reduced."""

    comm: Communicator
    reduction: Reduction
    compression: Compressor


def store_gradients(results: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Takes pairs of a parameter and its reduced gradient. A frozen parameter without a gradient gets none.

    A dense gradient keeps its memory, unless autograd has given two parameters the same.
    """
    written: set[int] = set()
    for parameter, result in results:
        old = parameter.grad
        if old is not None and not old.is_sparse and old.data_ptr() not in written:
            old.detach().copy_(result)
            written.add(old.data_ptr())
        elif old is not None or parameter.requires_grad:
            parameter.grad = torch.empty_like(parameter).copy_(result)  # fused optimizers need the parameter's strides


class Bucket:
    def __init__(self, parameters: list[torch.Tensor]) -> None:
        self.parameters = parameters
        self._pending: Handle[list[torch.Tensor]] | None = None
        self._contexts: list[object] = []
        self._versions: list[tuple[torch.Tensor | None, int]] = []

    def start(self, method: Method) -> None:
        """A parameter that this rank has not used contributes zeros.

        It is not in place, since a gradient may share memory with one that the backward pass has yet to read.
        """
        tensors, self._contexts = [], []
        for parameter in self.parameters:
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.detach().to_dense()
            tensor, context = method.compression.compress(gradient)
            tensors.append(tensor)
            self._contexts.append(context)
        self._pending = start.allreduce(method.comm, tensors, None, method.reduction, in_place=False)
        self._versions = [(each.grad, 0 if each.grad is None else each.grad._version) for each in self.parameters]

    def changed_since_start(self) -> Iterator[torch.Tensor]:
        for parameter, (gradient, version) in zip(self.parameters, self._versions, strict=True):
            if parameter.grad is not gradient or (gradient is not None and gradient._version != version):
                yield parameter

    def finish(self, method: Method) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        pending, self._pending, self._versions = self._pending, None, []
        assert pending is not None
        for parameter, result, context in zip(self.parameters, pending(), self._contexts, strict=True):
            yield parameter, method.compression.decompress(result, context)


def fill_buckets(parameters: list[torch.Tensor]) -> Iterator[Bucket]:
    members: list[torch.Tensor] = []
    filled = 0
    for parameter in parameters:
        members.append(parameter)
        filled += parameter.numel() * parameter.element_size()
        if filled >= BUCKET_BYTES:
            yield Bucket(members)
            members, filled = [], 0
    if members:
        yield Bucket(members)
