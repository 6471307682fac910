"""The one communicator that Horovod's interface takes for granted, and its calls outside a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Final, TypeVar

import keras
import numpy as np

from .. import Code, Communicator, Error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from .._core import _Op

T = TypeVar("T")

Average: Final = "avg"
Sum: Final = "sum"
Min: Final = "min"
Max: Final = "max"
Product: Final = "prod"

_world: Communicator | None = None


def init(comm: Communicator | None = None) -> None:
    """Joins the job that started this process, or takes `comm`. Calling it again without one does nothing."""
    global _world
    _world = comm or _world or Communicator()


def shutdown() -> None:
    global _world
    _world = None


def is_initialized() -> bool:
    return _world is not None


def communicator() -> Communicator:
    if _world is None:
        raise Error("rondo: call rondo.keras.init() first", Code.INVALID_ARGUMENT)
    return _world


def rank() -> int:
    return communicator().rank


def size() -> int:
    return communicator().size


def local_rank() -> int:
    return communicator().local_rank


def local_size() -> int:
    return communicator().local_size


def _copy_of(value: ArrayLike) -> NDArray[Any]:
    return np.array(value.numpy() if hasattr(value, "numpy") else value, order="C")


def allreduce(value: ArrayLike, name: str | None = None, op: _Op = Average) -> NDArray[Any]:
    """Calls are matched by their order, so `name` is ignored. Integers are averaged as float64."""
    data = _copy_of(value)
    data = data.astype(np.float64) if op == Average and data.dtype.kind in "biu" else data
    communicator().allreduce(data, op=op)
    return data


def allgather(value: ArrayLike, name: str | None = None) -> NDArray[Any]:
    """Joins the ranks' values along the first axis, whose length may differ."""
    return np.concatenate(communicator().allgather_object(_copy_of(value)))


def broadcast(value: ArrayLike, root_rank: int, name: str | None = None) -> NDArray[Any]:
    data = _copy_of(value)
    communicator().broadcast(data, root_rank)
    return data


def broadcast_variables(variables: Iterable[keras.Variable], root_rank: int) -> None:
    for variable in variables:
        variable.assign(broadcast(variable, root_rank))


def broadcast_object(obj: T, root_rank: int = 0) -> T:
    return communicator().broadcast_object(obj, root_rank)


def allgather_object(obj: T) -> list[T]:
    return communicator().allgather_object(obj)
