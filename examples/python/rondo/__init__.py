"""Allreduce, broadcast and the other collectives between processes.

    world = rondo.Communicator()    # joins the job that started this process
    world.allreduce(gradient, op="avg")

`rondo.torch` is a back end for torch.distributed. It has Horovod's names for PyTorch, and `rondo.keras` for Keras.
"""

from ._accumulator import Accumulator
from ._allocator import allocator
from ._communicator import Communicator, Options, Statistics
from ._core import ANY_RANK, ANY_TAG, NO_RANK, Job, Received, Request, wait_any
from ._core import version as __version__
from ._errors import Code, Error
from ._modes import FOREVER, AsyncCalls, Batch, CompressedCalls, PreparedBatch, StreamCalls, TimedCalls
from ._state import State

__all__ = [
    "ANY_RANK",
    "ANY_TAG",
    "FOREVER",
    "NO_RANK",
    "Accumulator",
    "AsyncCalls",
    "Batch",
    "Code",
    "Communicator",
    "CompressedCalls",
    "Error",
    "Job",
    "Options",
    "PreparedBatch",
    "Received",
    "Request",
    "State",
    "Statistics",
    "StreamCalls",
    "TimedCalls",
    "__version__",
    "allocator",
    "wait_any",
]
