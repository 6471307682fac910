"""Data-parallel training for Keras 3 on TensorFlow, under Horovod's names.

import rondo.keras as hvd

hvd.init()
model.compile(optimizer=hvd.DistributedOptimizer(keras.optimizers.Adam()), loss="mse")
model.fit(my_share, callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0)])
"""

from .._world import (
    Average,
    Max,
    Min,
    Product,
    Sum,
    allgather_object,
    broadcast_object,
    communicator,
    init,
    is_initialized,
    local_rank,
    local_size,
    rank,
    shutdown,
    size,
)
from . import callbacks
from ._calls import allgather, allreduce, broadcast, broadcast_variables
from ._optimizer import DistributedOptimizer, load_model

__all__ = [
    "Average",
    "DistributedOptimizer",
    "Max",
    "Min",
    "Product",
    "Sum",
    "allgather",
    "allgather_object",
    "allreduce",
    "broadcast",
    "broadcast_object",
    "broadcast_variables",
    "callbacks",
    "communicator",
    "init",
    "is_initialized",
    "load_model",
    "local_rank",
    "local_size",
    "rank",
    "shutdown",
    "size",
]
