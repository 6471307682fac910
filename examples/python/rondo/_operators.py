"""Reduces Python objects in the canonical order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from ._core import _Op

T = TypeVar("T")
Binary: TypeAlias = Callable[[Any, Any], Any]
ObjectOp: TypeAlias = "_Op | Binary"


def _extreme(of_objects: Binary, of_arrays: Binary) -> Binary:
    """Arrays are compared element by element. A NaN wins, as it does in a reduction of arrays."""

    def choose(left: object, right: object) -> object:
        if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
            return of_arrays(left, right)
        return right if isinstance(right, float | np.floating) and np.isnan(right) else of_objects(left, right)

    return choose


_NAMED: dict[str, Binary] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": _extreme(min, np.minimum),
    "max": _extreme(max, np.maximum),
    "avg": operator.add,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
}


def _fold(values: Sequence[T], combine: Callable[[T, T], T]) -> T:
    """The left part has the largest power of two of values that leaves some for the right part."""
    if len(values) == 1:
        return values[0]
    left = 1 << ((len(values) - 1).bit_length() - 1)
    return combine(_fold(values[:left], combine), _fold(values[left:], combine))


def reduction_by(op: ObjectOp) -> Callable[[Sequence[Any]], Any]:
    """A function that reduces one value or more."""
    if callable(op):
        return lambda values: _fold(values, op)
    if not isinstance(op, str) or op not in _NAMED:
        raise TypeError(f"op is {op!r}, and must be a function of two values or one of {', '.join(_NAMED)}")
    if op == "avg":
        return lambda values: _fold(values, operator.add) / len(values)
    return lambda values: _fold(values, _NAMED[op])
