"""An optimizer that reduces the gradients before it applies them."""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.optim import Optimizer

from ... import Communicator
from ..._refusal import RefusingOnError
from ..._world import Average
from .arguments import Reduction, op_of
from .bucket import Method
from .compression import Compression, Compressor
from .job import GlobalProcessSet, global_process_set, invalid, world_of
from .reducer import Reducer

if TYPE_CHECKING:
    from ..._core import _Op


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _checked_passes(passes: int) -> int:
    if not isinstance(passes, int) or passes < 1:
        raise ValueError(f"backward_passes_per_step is {passes!r}, and must be a positive integer")
    return passes


class _Distributed(Optimizer):
    """It comes before the wrapped optimizer's class among the bases of a new class."""

    _reducer: Reducer
    _comm: Communicator
    _synchronized = False  # since the last step
    _skipping = False

    @property
    def backward_passes_per_step(self) -> int:
        return self._reducer.passes

    def set_backward_passes_per_step(self, passes: int) -> None:
        self._reducer.passes = _checked_passes(passes)

    def synchronize(self) -> None:
        """Finishes reducing the gradients, so that the program can clip or read them before `step`."""
        if self._comm.size > 1:
            self._reducer.watch(_parameters_of(self))
            self._reducer.synchronize()
        self._synchronized = True

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Inside it, `step` applies the gradients as they are."""
        self._skipping = True
        try:
            yield
        finally:
            self._skipping = False

    def _evaluate(self, closure: Callable[[], Any]) -> object:
        self._synchronized = False
        loss = closure()
        if not self._synchronized:
            self.synchronize()
        if isinstance(self, torch.optim.LBFGS):  # which decides by the loss how often to call the closure
            return torch.tensor(self._comm.allreduce(torch.as_tensor(loss).item(), op=Average), dtype=torch.float64)
        return loss

    def step(self, closure: Callable[[], Any] | None = None) -> object:
        try:
            if self._skipping:
                return super().step(closure)
            if closure is not None:
                return super().step(lambda: self._evaluate(closure))
            if self._synchronized and not self._reducer.has_new_gradients:
                warnings.warn(
                    "rondo: step() after synchronize() reduces the gradients again; call it inside skip_synchronize()",
                    stacklevel=2,
                )
            self.synchronize()
            return super().step()
        finally:
            self._synchronized = False

    # The wrapped class's `step` runs the optimizer's hooks. Without this mark torch would make this one run them too.
    step.hooked = True  # type: ignore[attr-defined]

    def zero_grad(self, *arguments: object, **keywords: object) -> None:
        if self._reducer.has_new_gradients:
            raise invalid(
                "zero_grad() after backward() would overwrite gradients that are being reduced; call step() or "
                "synchronize() first"
            )
        super().zero_grad(*arguments, **keywords)


def _names_of(optimizer: Optimizer, named: Iterable[tuple[str, torch.Tensor]] | None) -> dict[torch.Tensor, str]:
    if named is None:
        return {}
    pairs = list(named)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise TypeError("named_parameters must be pairs of a name and a parameter, as model.named_parameters() gives")
    if repeated := [name for name, count in collections.Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"named_parameters has these names more than once: {repeated}")
    names = {parameter: name for name, parameter in pairs}
    if unnamed := [tuple(each.shape) for each in _parameters_of(optimizer) if each not in names]:
        raise ValueError(f"named_parameters lacks the optimizer's parameters of these shapes: {unnamed}")
    return names


def DistributedOptimizer(
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, torch.Tensor]] | None = None,
    compression: Compressor = Compression.none,
    backward_passes_per_step: int = 1,
    op: _Op = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | list[list[torch.Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: GlobalProcessSet = global_process_set,
) -> Optimizer:
    """Collective. Returns an optimizer of a subclass that shares the groups and the state of `optimizer`.

    `num_groups` and `groups` have no effect: they tune Horovod's fusion, and rondo's buckets are always the same.
    """
    world = world_of(process_set)
    with RefusingOnError(world):
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, _Distributed):
            raise TypeError("it takes a torch.optim.Optimizer that is not distributed yet")
        names = _names_of(optimizer, named_parameters)
        passes = _checked_passes(backward_passes_per_step)
        if gradient_predivide_factor != 1 and (op != Average or not gradient_predivide_factor > 0):
            raise ValueError("gradient_predivide_factor must be positive, and needs op=hvd.Average")
        reduction = Reduction(op_of(op), 1 / gradient_predivide_factor, gradient_predivide_factor)

    # The reductions start at different moments on different ranks. On a communicator of their own, they cannot be
    # mixed up with the calls of the program, of SyncBatchNorm or of another optimizer.
    comm = world.split(0)
    assert comm is not None

    distributed: Any = object.__new__(type(type(optimizer).__name__, (_Distributed, type(optimizer)), {}))
    vars(distributed).update(vars(optimizer))
    vars(distributed).pop("step", None)  # a scheduler's wrapper, which would step the original without reducing
    distributed._comm = comm
    distributed._reducer = Reducer(
        Method(comm, reduction, compression),
        names,
        passes,
        sparse_as_dense=sparse_as_dense,
        needs_sparse=isinstance(optimizer, torch.optim.SparseAdam),
    )
    if comm.size > 1:
        distributed._reducer.watch(_parameters_of(optimizer))
    return distributed
