"""Reduces an optimizer's gradients while the backward pass is still running.

The ranks agree on a list of buckets, and each starts them in that order. A bucket starts once its gradients are ready
and all earlier buckets have started; `synchronize` starts the rest. So the calls match whatever the order in which a
rank's gradients arrive, and whichever are missing.

A parameter gets its place in the first `synchronize` in which any rank has a gradient for it. The ranks then learn
whether that gradient is sparse, and when it arrives.
"""

from __future__ import annotations

import collections
import functools
import threading
import weakref
from collections.abc import Iterable

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle
from torch.utils.weak import WeakIdKeyDictionary

from . import start
from .arguments import check_name
from .bucket import Bucket, Method, fill_buckets, store_gradients
from .job import invalid

# The kinds of gradient. A sparse one is _SPARSE plus its number of sparse axes, and the ranks take the largest kind.
_MISSING, _SPARSE, _DENSE = 0, 1, 1000

# For each parameter, the reducers that watch it. One would overwrite the gradient that the other is
# reading, so where there are two neither starts early.
_watchers = WeakIdKeyDictionary()


def _on_gradient(reducer: weakref.ref[Reducer], parameter: torch.Tensor) -> None:
    if (alive := reducer()) is not None and len(_watchers[parameter]) == 1:
        alive.count_gradient(parameter)


def _remove_hooks(hooks: list[RemovableHandle]) -> None:
    for hook in hooks:
        hook.remove()


class Reducer:
    """`names` may lack parameters that join the optimizer later. `needs_sparse` is for SparseAdam."""

    def __init__(
        self, method: Method, names: dict[torch.Tensor, str], passes: int, *, sparse_as_dense: bool, needs_sparse: bool
    ) -> None:
        self.passes = passes
        self._method, self._names = method, names
        self._sparse_as_dense, self._needs_sparse = sparse_as_dense, needs_sparse

        self._watched: set[torch.Tensor] = set()
        self._unplaced: list[torch.Tensor] = []
        self._buckets: list[Bucket] = []
        self._sparse_axes: dict[torch.Tensor, int] = {}

        self._lock = threading.Lock()  # autograd has a thread for each device
        self._arrivals: collections.Counter[torch.Tensor] = collections.Counter()  # since the last `synchronize`
        self._started = 0  # buckets
        self._ready = 0  # leading parameters of the next bucket

        self._hooks: list[RemovableHandle] = []
        weakref.finalize(self, _remove_hooks, self._hooks)

    @property
    def has_new_gradients(self) -> bool:
        return bool(self._arrivals)

    def watch(self, parameters: Iterable[torch.Tensor]) -> None:
        """Takes on those that are new and not frozen. Their names order them, as a set's order differs by process."""
        new = dict.fromkeys(each for each in parameters if each.requires_grad and each not in self._watched)
        hook = functools.partial(_on_gradient, weakref.ref(self))
        for parameter in sorted(new, key=lambda each: self._names.get(each, "")):
            self._names.setdefault(parameter, f"parameter {len(self._watched)}")
            self._watched.add(parameter)
            self._unplaced.append(parameter)
            _watchers.setdefault(parameter, weakref.WeakSet()).add(self)
            self._hooks.append(parameter.register_post_accumulate_grad_hook(hook))

    def count_gradient(self, parameter: torch.Tensor) -> None:
        with self._lock:
            if self._arrivals[parameter] >= self.passes:
                raise invalid(
                    f"{self._names[parameter]} got more than {self.passes} gradient(s) before step() or synchronize(); "
                    "to accumulate gradients, raise backward_passes_per_step"
                )
            self._arrivals[parameter] += 1
            while self._started < len(self._buckets) and self._next_is_ready():
                self._start_next()

    def _next_is_ready(self) -> bool:
        parameters = self._buckets[self._started].parameters
        while self._ready < len(parameters) and self._arrivals[parameters[self._ready]] >= self.passes:
            self._ready += 1
        return self._ready == len(parameters)

    def _start_next(self) -> None:
        self._buckets[self._started].start(self._method)
        self._started, self._ready = self._started + 1, 0

    def _start_rest(self) -> None:
        while self._started < len(self._buckets):
            self._start_next()

    def synchronize(self) -> None:
        """Returns when every gradient is the reduction of the ranks' gradients."""
        changed = [each for bucket in self._buckets[: self._started] for each in bucket.changed_since_start()]
        try:
            self._start_rest()
            if self._unplaced:
                self._place_parameters()
                self._start_rest()
            for parameter, axes in self._sparse_axes.items():
                self._reduce_sparse(parameter, axes)
            store_gradients([pair for bucket in self._buckets for pair in bucket.finish(self._method)])
        finally:
            self._arrivals.clear()
            self._started = self._ready = 0
        for parameter in self._unplaced:
            if parameter.requires_grad and not self._needs_sparse:
                parameter.grad = torch.zeros_like(parameter)
        if changed:
            raise invalid(
                f"the gradient of {self._names[changed[0]]} was changed while it was being reduced. To clip or unscale "
                "gradients, call optimizer.synchronize() first, and then step() inside optimizer.skip_synchronize()"
            )

    def _kind_of(self, parameter: torch.Tensor) -> int:
        gradient = parameter.grad
        if gradient is None:
            return _MISSING
        return _SPARSE + gradient.sparse_dim() if gradient.is_sparse and not self._sparse_as_dense else _DENSE

    def _place_parameters(self) -> None:
        """Parameters go in the order of their latest arrival on any rank. One that a rank did not use goes last."""
        comm, unplaced = self._method.comm, self._unplaced
        check_name(comm, [(self._names[each], tuple(each.shape)) for each in unplaced])
        position = {parameter: index for index, parameter in enumerate(self._arrivals)}
        seen = np.array([(self._kind_of(each), position.get(each, len(self._watched))) for each in unplaced], np.int64)
        comm.allreduce(seen, op="max")
        agreed = dict(zip(unplaced, seen.tolist(), strict=True))

        self._unplaced = [each for each in unplaced if agreed[each][0] == _MISSING]
        self._sparse_axes |= {each: kind - _SPARSE for each, (kind, _) in agreed.items() if _SPARSE <= kind < _DENSE}
        dense = [each for each in unplaced if agreed[each][0] == _DENSE]
        self._buckets += fill_buckets(sorted(dense, key=lambda each: agreed[each][1]))

    def _reduce_sparse(self, parameter: torch.Tensor, axes: int) -> None:
        gradient = parameter.grad
        if gradient is None:
            no_indices = parameter.new_empty((axes, 0), dtype=torch.int64)
            no_values = parameter.new_empty((0, *parameter.shape[axes:]))
            gradient = torch.sparse_coo_tensor(no_indices, no_values, parameter.shape, check_invariants=True)
        elif not gradient.is_sparse:
            gradient = gradient.to_sparse(axes)
        result = start.sparse_allreduce(self._method.comm, gradient, None, self._method.reduction.op)()
        if parameter.grad is not None or parameter.requires_grad:
            parameter.grad = result
