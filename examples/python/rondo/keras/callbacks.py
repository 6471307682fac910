"""Callbacks that keep the ranks' models alike, and their metrics."""

from typing import Any

import keras

from .._callers import find_in_callers
from .._world import communicator
from ._calls import allreduce, broadcast_variables

__all__ = ["BroadcastGlobalVariablesCallback", "MetricAverageCallback"]


class BroadcastGlobalVariablesCallback(keras.callbacks.Callback):
    """Gives every rank the root's weights and optimizer state when training begins.

    A model that is built by its first batch gets them after that batch.
    """

    def __init__(self, root_rank: int = 0) -> None:
        super().__init__()
        self.root_rank = root_rank
        self._done = False

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._done = communicator().allreduce(all(layer.built for layer in [self.model, *self.model.layers]), op="min")
        if self._done:
            self._broadcast()

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        if not self._done:
            self._done = True
            self._broadcast()

    def _broadcast(self) -> None:
        optimizer = self.model.optimizer
        # Perhaps only the root has loaded a checkpoint. If no rank has built it, the first step will.
        if communicator().allreduce(optimizer.built, op="max") and not optimizer.built:
            optimizer.build(self.model.trainable_variables)
        broadcast_variables([*self.model.weights, *optimizer.variables], self.root_rank)


class MetricAverageCallback(keras.callbacks.Callback):
    """Averages the metrics over the ranks after each epoch, before any other callback reads them."""

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        """A callback that saw only its own rank's loss would change the learning rate, or stop, on only that rank."""
        if listed := find_in_callers(keras.callbacks.CallbackList):
            listed.callbacks = sorted(listed.callbacks, key=lambda each: each is not self)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        metrics = {} if logs is None else logs
        # Perhaps only some ranks validate, so a metric that any rank lacks is left as it is.
        everywhere = set.intersection(*communicator().allgather_object(set(metrics)))
        for name in sorted(everywhere):
            if not isinstance(metrics[name], str):
                metrics[name] = allreduce(metrics[name]).tolist()
