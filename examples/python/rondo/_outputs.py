"""Supplies the output or the counts that a caller has left out. The binding calls these functions by name.

The even calls stack the ranks' arrays along a new first axis, and split along the first axis. The uneven calls join and
split rows, which are the entries of the first axis.
"""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from ._arrays import Array, Shape, copy_in_c_order, empty, empty_in_same_order, is_on_gpu, view_of
from ._refusal import RefusingOnError

if TYPE_CHECKING:
    from ._core import Calls
    from ._objects import ObjectCalls

Counts: TypeAlias = Sequence[int] | None
OutAndCounts: TypeAlias = tuple[Array, Counts]

in_c_order = copy_in_c_order
of_number = np.asarray


def _blocking(calls: Calls[Any], needed: str) -> ObjectCalls:
    """For an exchange between the ranks before the call itself, which a call that returns at once cannot wait for."""
    if not calls._blocks:
        calls._refuse(f"only a blocking call can ask the other ranks for what was left out; pass {needed}", False)
    return cast("ObjectCalls", calls)


def _checked(counts: Counts, size: int) -> list[int]:
    try:
        numbers = [operator.index(each) for each in cast(Sequence[int], counts)]
    except TypeError:
        raise TypeError("counts must be a sequence of integers") from None
    if len(numbers) != size or min(numbers) < 0:
        raise ValueError(f"counts must have one number for each of the {size} ranks, and none that is negative")
    return numbers


def _share_shape(shape: Shape, size: int) -> Shape:
    if not shape or shape[0] % size != 0:
        raise ValueError(f"the first axis of the shape {shape} does not split into {size} equal shares")
    return shape[1:] if shape[0] == size and len(shape) > 1 else (shape[0] // size, *shape[1:])


def _rows_shape(like: Array, count: int, counts: Sequence[int]) -> Shape:
    """`count` elements as rows like those of `like`, or flat if any of the counts ends inside a row."""
    row = tuple(like.shape[1:])
    length = math.prod(row)
    return (count,) if length == 0 or any(each % length for each in counts) else (count // length, *row)


def _split_rows(like: Array, counts: Counts, size: int) -> tuple[list[int], list[Shape]]:
    """Each rank's count and shape. Without counts, the rows are split as by numpy.array_split."""
    if counts is not None:
        counts = _checked(counts, size)
        if sum(counts) != math.prod(like.shape):
            raise ValueError(f"the counts add up to {sum(counts)}, but data has {math.prod(like.shape)} elements")
        _, *row = _rows_shape(like, 0, counts)
        return counts, [(each // math.prod(row), *row) for each in counts]
    rows, *row = like.shape or (1,)
    shapes = [(rows // size + (rank < rows % size), *row) for rank in range(size)]
    return [math.prod(each) for each in shapes], shapes


def _sample(like: Array) -> Array:
    """An empty array that tells the other ranks the library and the element type."""
    if is_on_gpu(like):
        raise TypeError("an array on the root's GPU does not tell the others where theirs should be; pass `out`")
    return empty(like, (0,))


def _counts_of_outputs(calls: Calls[Any], out: Array) -> list[int]:
    world = _blocking(calls, "`counts`")
    with RefusingOnError(calls):
        count = math.prod(view_of(out).shape)
    counts: list[int] = world.allgather(count).tolist()
    return counts


def alike(calls: Calls[Any], data: Array, _root: int) -> Array:
    with RefusingOnError(calls):
        return empty_in_same_order(view_of(data))


def for_sendrecv(calls: Calls[Any], data: Array) -> Array:
    with RefusingOnError(calls, is_message=True):
        return empty_in_same_order(view_of(data))


def exchanged(calls: Calls[Any], data: Array, _root: int) -> Array:
    with RefusingOnError(calls):
        like = view_of(data)
        return empty(like, like.shape)


def stacked(calls: Calls[Any], data: Array, _root: int) -> Array:
    with RefusingOnError(calls):
        like = view_of(data)
        return empty(like, (calls._size, *like.shape))


def one_share(calls: Calls[Any], data: Array, _root: int) -> Array:
    with RefusingOnError(calls):
        like = view_of(data)
        return empty(like, _share_shape(tuple(like.shape), calls._size))


def roots_share(calls: Calls[Any], data: Array, root: int) -> Array:
    world = _blocking(calls, "`out`")
    plan: Any = None
    if calls._rank == root:
        with RefusingOnError(calls):
            like = view_of(data)
            plan = _sample(like), _share_shape(tuple(like.shape), calls._size)
    sample, shape = world.broadcast_object(plan, root)
    with RefusingOnError(calls):
        return empty(sample, shape)


def for_reduce_scatterv(calls: Calls[Any], out: Array, counts: Counts, data: Array) -> OutAndCounts:
    if out is not None:
        return out, _counts_of_outputs(calls, out)
    with RefusingOnError(calls):
        like = view_of(data)
        counts, shapes = _split_rows(like, counts, calls._size)
        return empty(like, shapes[calls._rank]), counts


def for_scatterv(calls: Calls[Any], out: Array, counts: Counts, data: Array, root: int) -> OutAndCounts:
    """Without `out` the root's counts serve the ranks that give none."""
    if out is not None:
        return out, _counts_of_outputs(calls, out)
    world = _blocking(calls, "`out` and `counts`")
    plan: Any = None
    if calls._rank == root:
        with RefusingOnError(calls):
            like = view_of(data)
            plan = _sample(like), *_split_rows(like, counts, calls._size)
    sample, roots_counts, shapes = world.broadcast_object(plan, root)
    with RefusingOnError(calls):
        return empty(sample, shapes[calls._rank]), roots_counts if counts is None else counts


def for_gatherv(calls: Calls[Any], out: Array, counts: Counts, data: Array, receives: bool) -> OutAndCounts:
    allocates = receives and out is None
    if counts is not None:
        if not allocates:
            return out, counts
        with RefusingOnError(calls):
            like, counts = view_of(data), _checked(counts, calls._size)
            return empty(like, _rows_shape(like, sum(counts), counts)), counts

    world = _blocking(calls, "`counts`")
    with RefusingOnError(calls):
        like = view_of(data)
        rows, *row = like.shape or (1,)
    all_rows, row_hashes = world.allgather(np.array([rows, zlib.crc32(repr(row).encode())], np.int64)).T.tolist()
    with RefusingOnError(calls):
        if others := [rank for rank, each in enumerate(row_hashes) if each != row_hashes[calls._rank]]:
            raise ValueError(
                f"data has the shape {tuple(like.shape)} here, and differs from that after the first axis on rank "
                f"{others[0]}; without counts, only the first axis may differ"
            )
        return empty(like, (sum(all_rows), *row)) if allocates else out, [each * math.prod(row) for each in all_rows]


def for_alltoallv(calls: Calls[Any], out: Array, out_counts: Counts, data: Array, counts: Counts) -> OutAndCounts:
    with RefusingOnError(calls):
        counts = _checked(counts, calls._size)
        like = view_of(data) if out is None else None
    if out_counts is None:
        out_counts = _blocking(calls, "`out_counts`").alltoall(np.array(counts, np.int64)).tolist()
    if like is None:
        return out, out_counts
    with RefusingOnError(calls):
        out_counts = _checked(out_counts, calls._size)
        return empty(like, _rows_shape(like, sum(out_counts), counts + out_counts)), out_counts
