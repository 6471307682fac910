"""Gives every rank the root's parameters and optimizer state."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ... import Communicator
from ..._refusal import RefusingOnError
from ..._world import communicator
from . import start
from .arguments import check_name


def _broadcast_all(world: Communicator, tensors: Iterable[torch.Tensor], root: int) -> None:
    """They are separate calls, since tied weights share memory and a batch refuses that."""
    for handle in [start.broadcast(world, tensor, root, None, in_place=True) for tensor in tensors]:
        handle()


def broadcast_parameters(
    params: Mapping[str, torch.Tensor] | Iterable[tuple[str, torch.Tensor] | torch.Tensor], root_rank: int
) -> None:
    """Overwrites the tensors of a `state_dict()`, of `named_parameters()` or of `parameters()` with the root's."""
    world = communicator()
    with RefusingOnError(world):
        entries = params.items() if isinstance(params, Mapping) else params
        named = [each if isinstance(each, tuple) else ("", each) for each in entries]
        named.sort(key=lambda entry: entry[0] or "")
        for name, tensor in named:
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"the entry {name!r} is a {type(tensor).__name__}; send it with broadcast_object")
    check_name(world, [name for name, _ in named])
    _broadcast_all(world, [tensor for _, tensor in named], root_rank)


class _PicklerWithoutTensors(pickle.Pickler):
    """Lists the dense tensors, and pickles only their descriptions."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []

    def persistent_id(self, obj: object) -> object:
        if not isinstance(obj, torch.Tensor) or obj.layout != torch.strided:
            return None
        self.tensors.append(obj)
        return tuple(obj.shape), obj.dtype, obj.device.type != "cpu"


class _UnpicklerWithEmptyTensors(pickle.Unpickler):
    """Makes a tensor for each description, on `device` if the root's is on an accelerator."""

    def __init__(self, pickled: bytes, device: torch.device, tensors: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._device, self._tensors = device, tensors

    def persistent_load(self, pid: tuple[tuple[int, ...], torch.dtype, bool]) -> torch.Tensor:
        shape, dtype, on_accelerator = pid
        self._tensors.append(torch.empty(shape, dtype=dtype, device=self._device if on_accelerator else "cpu"))
        return self._tensors[-1]


def broadcast_optimizer_state(
    optimizer: torch.optim.Optimizer, root_rank: int, model: torch.nn.Module | None = None
) -> None:
    """Gives every rank the root's hyperparameters and state, also where only the root has loaded a checkpoint.

    The groups are updated in place, since a scheduler may refer to them. `model` is not needed.
    """
    world = communicator()
    groups = optimizer.param_groups
    parameters = [each for group in groups for each in group["params"]]
    check_name(world, [[tuple(each.shape) for each in group["params"]] for group in groups])

    # The groups' options come first, and then each parameter's state.
    pickles: list[bytes] = []
    tensors: list[torch.Tensor] = []
    if world.rank == root_rank:
        options = [{key: value for key, value in group.items() if key != "params"} for group in groups]
        with RefusingOnError(world):
            for part in [options, *map(optimizer.state.get, parameters)]:
                pickler = _PicklerWithoutTensors(file := io.BytesIO())
                pickler.dump(part)
                pickles.append(file.getvalue())
                tensors += pickler.tensors
    pickles = world.broadcast_object(pickles, root_rank)
    if world.rank == root_rank:
        _broadcast_all(world, tensors, root_rank)
        return

    devices = [each.device for each in parameters[:1] + parameters]
    parts: list[Any] = [
        _UnpicklerWithEmptyTensors(pickled, device, tensors).load()
        for pickled, device in zip(pickles, devices, strict=True)
    ]
    _broadcast_all(world, tensors, root_rank)
    for group, roots_options in zip(groups, parts[0], strict=True):
        group.update(roots_options)
    optimizer.state.clear()
    optimizer.state.update(
        (each, state) for each, state in zip(parameters, parts[1:], strict=True) if state is not None
    )
