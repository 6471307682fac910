"""Allreduce, broadcast and the other collectives between processes.

    world = rondo.Communicator()    # joins the job that started this process
    world.allreduce(gradient, op="avg")

`rondo.torch` is a back end for torch.distributed. It has Horovod's names for PyTorch, and `rondo.keras` for Keras.
"""

from ._accumulator import Accumulator
from ._communicator import Communicator, Options, Statistics
from ._core import NO_RANK, Job, Request
from ._core import version as __version__
from ._errors import Code, Error
from ._modes import FOREVER, AsyncCalls, Batch, StreamCalls, TimedCalls
from ._state import State

__all__ = [
    "FOREVER",
    "NO_RANK",
    "Accumulator",
    "AsyncCalls",
    "Batch",
    "Code",
    "Communicator",
    "Error",
    "Job",
    "Options",
    "Request",
    "State",
    "Statistics",
    "StreamCalls",
    "TimedCalls",
    "__version__",
]
