"""Reads the shape of an array of any library, and makes new arrays of the same kind."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or an array on a GPU that NumPy's functions hand over to its own library."""

Shape: TypeAlias = tuple[int, ...]


def _is_tensor(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_on_gpu(data: Array) -> bool:
    return bool(data.is_cuda) if _is_tensor(data) else hasattr(data, "__cuda_array_interface__")


def view_of(data: Array) -> Array:
    """The same memory with a `shape`. What is neither PyTorch's nor on a GPU becomes a NumPy array."""
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data)
    if _is_tensor(data):
        return data
    if is_on_gpu(data):
        if not hasattr(data, "__array_function__"):
            raise TypeError(f"rondo cannot make another {type(data).__name__} on the GPU; pass `out` and any counts")
        return data
    if data is None:
        raise TypeError("it needs an array, and got None")
    if hasattr(data, "__array__"):
        return np.asarray(data)
    if hasattr(data, "__dlpack__"):
        return np.from_dlpack(data)
    try:
        return np.asarray(memoryview(data))
    except TypeError:
        raise TypeError(f"a {type(data).__name__} is not an array; use the call whose name ends in _object") from None


def empty(like: Array, shape: Shape) -> Array:
    """In C order, with the library, device and element type of `like`."""
    return like.new_empty(shape) if _is_tensor(like) else np.empty_like(like, shape=shape, order="C")


def empty_in_same_order(like: Array) -> Array:
    return sys.modules["torch"].empty_like(like) if _is_tensor(like) else np.empty_like(like, order="A")


def copy_in_c_order(data: Array) -> Array:
    return data.detach().contiguous() if _is_tensor(data) else np.ascontiguousarray(view_of(data))
