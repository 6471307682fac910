"""`rondo.State` for a model and its optimizer, with gradients whose bits do not depend on the number of ranks."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import torch

from .. import _state
from .._accumulator import Accumulator
from .._communicator import Communicator
from .._errors import Code, Error


def _tensor_from(data: bytearray, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    return torch.frombuffer(data, dtype=dtype).reshape(shape).clone()


class _TensorPickler(pickle.Pickler):
    """Saves a dense tensor's values alone. Torch's own pickles name a GPU, which the receiver may not have."""

    def reducer_override(self, value: object) -> Any:  # noqa: ANN401
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or not isinstance(value, torch.Tensor):
            return NotImplemented
        if value.layout != torch.strided or value.is_quantized or value.numel() == 0:
            return NotImplemented
        values = value.detach().resolve_conj().cpu().contiguous().reshape(-1).view(torch.uint8)
        return _tensor_from, (pickle.PickleBuffer(values.numpy().data), value.dtype, value.shape)


class State(_state.State):
    """Further parts, such as a learning-rate scheduler, go by name as in `rondo.State`."""

    _pickler = _TensorPickler
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer

    def __init__(
        self, world: Communicator, model: torch.nn.Module, optimizer: torch.optim.Optimizer, **parts: object
    ) -> None:
        super().__init__(world, model=model, optimizer=optimizer, **parts)
        self._accumulators: dict[tuple[torch.device, torch.dtype], Accumulator] = {}

    def average_gradients(self, parts: int, loss_of: Callable[[int], torch.Tensor]) -> float:
        """Collective. Sets each parameter's `grad` to its average over `parts` micro-batches, and returns their loss.

        This rank calls `loss_of(part)` for its share of them. A parameter that a loss does not use counts with zeros.
        """
        if parts < 1:
            raise Error(f"rondo: a step needs at least one part, not {parts}", Code.INVALID_ARGUMENT)
        world = self.world
        own_parts = range(world.rank * parts // world.size, (world.rank + 1) * parts // world.size)
        optimized = (each for group in self.optimizer.param_groups for each in group["params"])
        parameters = [each for each in dict.fromkeys([*self.model.parameters(), *optimized]) if each.requires_grad]
        groups: dict[tuple[torch.device, torch.dtype], list[int]] = {}
        for index, parameter in enumerate(parameters):
            groups.setdefault((parameter.device, parameter.dtype), []).append(index)
        for kind in groups:
            self._accumulators.setdefault(kind, Accumulator(0, parts)).reset(own_parts.start, parts)
        losses = Accumulator(own_parts.start, parts)

        for part in own_parts:
            loss = loss_of(part)
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            for kind, indices in groups.items():
                self._accumulators[kind].add(torch.cat([gradients[index].to_dense().reshape(-1) for index in indices]))
            losses.add(loss.detach().to("cpu", torch.float64).reshape(1))

        for (device, dtype), indices in groups.items():
            lengths = [parameters[index].numel() for index in indices]
            average = torch.empty(sum(lengths), device=device, dtype=dtype)
            world.allreduce(self._accumulators[device, dtype], average, op="avg")
            for index, values in zip(indices, average.split(lengths), strict=True):
                parameters[index].grad = torch.empty_like(parameters[index]).copy_(values.view_as(parameters[index]))
        mean_loss = torch.empty(1, dtype=torch.float64)
        world.allreduce(losses, mean_loss, op="avg")
        return float(mean_loss)

    def _load(self, saved: dict[str, Any]) -> None:
        """An optimizer would cast its state to its parameters' type, which changes the bits of some."""
        with getattr(torch.optim, "preserve_state_dtype_on_load", contextlib.nullcontext)():
            super()._load(saved)
