"""An optimizer that reduces the gradients before it applies them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers import LossScaleOptimizer, Optimizer

from .. import Code, Error
from .._world import Average, communicator

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._core import _Op


def _reduce_arrays(op: _Op, *gradients: NDArray[Any]) -> list[NDArray[Any]]:
    results = [np.empty(each.shape, each.dtype) for each in gradients]
    batch = communicator().batch()
    for gradient, result in zip(gradients, results, strict=True):
        batch.allreduce(np.asarray(gradient), result, op)
    batch.run()
    return results


def _reduce(op: _Op, gradients: Sequence[tf.Tensor | None]) -> list[tf.Tensor | None]:
    """One node of the graph, so that every rank makes its calls in one order. Sparse gradients become dense."""
    dense = [tf.convert_to_tensor(each) for each in gradients if each is not None]
    if not dense:
        return list(gradients)
    reduced = tf.numpy_function(functools.partial(_reduce_arrays, op), dense, [each.dtype for each in dense])
    results = map(tf.ensure_shape, tf.nest.flatten(reduced), [each.shape for each in dense])
    return [None if each is None else next(results) for each in gradients]


def _distribute(optimizer: Optimizer, op: _Op) -> None:
    """Gives the optimizer a subclass that reduces. That has its base's name, so a saved model loads without rondo."""
    base: Any = getattr(optimizer, "_rondo_base", type(optimizer))

    def apply(self: Optimizer, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> object:
        return base.apply(self, _reduce(op, grads) if communicator().size > 1 else grads, trainable_variables)

    optimizer.__class__ = type(
        base.__name__, (base,), {"apply": apply, "__module__": base.__module__, "_rondo_base": base, "_rondo_op": op}
    )
    if isinstance(optimizer, LossScaleOptimizer):  # whose gradients would otherwise be reduced twice
        inner = optimizer.inner_optimizer
        inner.__class__ = getattr(inner, "_rondo_base", type(inner))


def _keep_scalers_distributed() -> None:
    """A scaler around a distributed optimizer would skip a step on only the ranks whose own gradients overflow.

    `compile` makes one under mixed_float16, and so do programs. It takes the reduction over from the optimizer.
    """
    construct = LossScaleOptimizer.__init__

    @functools.wraps(construct)
    def construct_distributed(self: LossScaleOptimizer, *arguments: object, **keywords: object) -> None:
        construct(self, *arguments, **keywords)
        if op := getattr(self.inner_optimizer, "_rondo_op", None):
            _distribute(self, op)

    LossScaleOptimizer.__init__ = construct_distributed


_keep_scalers_distributed()


def DistributedOptimizer(optimizer: Optimizer | str, op: _Op = Average) -> Optimizer:
    """Makes `optimizer` reduce all its gradients in one batch, and returns it. Its state is kept."""
    if keras.backend.backend() != "tensorflow":
        raise Error(
            f"rondo: rondo.keras needs Keras on TensorFlow, not {keras.backend.backend()}", Code.INVALID_ARGUMENT
        )
    distributed = keras.optimizers.get(optimizer)
    if keras.config.dtype_policy().name == "mixed_float16" and not isinstance(distributed, LossScaleOptimizer):
        distributed = LossScaleOptimizer(distributed)
    _distribute(distributed, op)
    return distributed


def load_model(filepath: str, custom_objects: dict[str, object] | None = None, op: _Op = Average) -> keras.Model:
    """Loads a model, and makes its optimizer a distributed one."""
    model = keras.models.load_model(filepath, custom_objects=custom_objects)
    if optimizer := getattr(model, "optimizer", None):
        _distribute(optimizer, op)
    return model
