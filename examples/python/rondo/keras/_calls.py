"""Horovod's calls on arrays and variables, for use outside a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from .._world import Average, communicator

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from .._core import _Op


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
