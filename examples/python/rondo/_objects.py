"""The calls on Python objects. Each passes the lengths of its pickles first, and then the pickles."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ._core import ANY_RANK, ANY_TAG, NO_RANK, Calls, Request
from ._operators import ObjectOp, reduction_by
from ._refusal import RefusingOnError

T = TypeVar("T")

# It is a record, so that a `recv` of a number does not take the start of an object for its message.
_HEADER = np.dtype([("length", "<u8")])


def _pieces(data: bytearray, lengths: Sequence[int]) -> list[memoryview]:
    whole = memoryview(data)
    return [whole[end - length : end] for length, end in zip(lengths, itertools.accumulate(lengths), strict=True)]


def _load_all(pickles: Iterable[memoryview]) -> list[Any]:
    return [pickle.loads(each) for each in pickles]


def _message_of(calls: Calls[Any], value: object) -> tuple[np.ndarray[Any, Any], bytes]:
    with RefusingOnError(calls, is_message=True):
        pickled = pickle.dumps(value)
    header = np.zeros(1, _HEADER)
    header["length"] = len(pickled)
    return header, pickled


def start_sending(calls: Calls[Request], value: object, to: int, tag: int) -> Request:
    header, pickled = _message_of(calls, value)
    first = calls.send(header, to, tag)
    both = calls.send(pickled, to, tag)
    both._take_over(first)
    return both


class ObjectCalls(Calls[None]):
    """Every value must pickle. An `op` is a function of two values, or the name of a built-in operator."""

    def _pickle(self, value: object) -> bytes:
        with RefusingOnError(self):
            return pickle.dumps(value)

    def _pickle_shares(self, values: Iterable[object] | None) -> tuple[bytes, list[int]]:
        with RefusingOnError(self):
            if values is None:
                raise TypeError("it needs one value for each rank, and got None")
            pickles = [pickle.dumps(each) for each in values]
            if len(pickles) != self._size:
                raise ValueError(f"it needs one value for each of the {self._size} ranks, and got {len(pickles)}")
        return b"".join(pickles), [len(each) for each in pickles]

    def _allgather_pickles(self, value: object) -> list[memoryview]:
        pickled = self._pickle(value)
        lengths = self.allgather(len(pickled)).tolist()
        data = bytearray(sum(lengths))
        self.allgatherv(pickled, data, lengths)
        return _pieces(data, lengths)

    def broadcast_object(self, value: T, root: int = 0) -> T:
        """Returns the root's `value`."""
        pickled = self._pickle(value) if self._rank == root else b""
        length = self.broadcast(len(pickled), root)
        data = pickled or bytearray(length)
        self.broadcast(data, root)
        return value if self._rank == root else pickle.loads(data)

    def allgather_object(self, value: T) -> list[T]:
        """Returns every rank's `value`."""
        return _load_all(self._allgather_pickles(value))

    def gather_object(self, value: T, root: int = 0) -> list[T] | None:
        """Returns every rank's `value` on the root, and None elsewhere."""
        pickled = self._pickle(value)
        lengths = self.allgather(len(pickled)).tolist()
        data = bytearray(sum(lengths) if self._rank == root else 0)
        self.gatherv(pickled, data, lengths, root)
        return _load_all(_pieces(data, lengths)) if self._rank == root else None

    def scatter_object(self, values: Iterable[T] | None, root: int = 0) -> T:
        """Returns this rank's entry of the root's `values`. The other ranks' `values` are ignored."""
        pickles, roots_lengths = self._pickle_shares(values) if self._rank == root else (None, [0] * self._size)
        lengths = np.array(roots_lengths, np.int64)
        self.broadcast(lengths, root)
        data = bytearray(int(lengths[self._rank]))
        self.scatterv(pickles, data, lengths.tolist(), root)
        value: T = pickle.loads(data)
        return value

    def alltoall_object(self, values: Iterable[T]) -> list[T]:
        """Entry r of `values` goes to rank r. Returns what each rank had for this one."""
        pickles, sent = self._pickle_shares(values)
        received = self.alltoall(np.array(sent, np.int64)).tolist()
        data = bytearray(sum(received))
        self.alltoallv(pickles, sent, data, received)
        return _load_all(_pieces(data, received))

    def allreduce_object(self, value: T, op: ObjectOp = "sum") -> T:
        """Every rank reduces copies of all the values in the canonical order, and so gets the same result."""
        with RefusingOnError(self):
            reduce = reduction_by(op)
        result: T = reduce(self.allgather_object(value))
        return result

    def reduce_object(self, value: T, root: int = 0, op: ObjectOp = "sum") -> T | None:
        """Returns the reduction on the root, and None elsewhere."""
        with RefusingOnError(self):
            reduce = reduction_by(op)
        values = self.gather_object(value, root)
        return None if values is None else reduce(values)

    def scan_object(self, value: T, op: ObjectOp = "sum") -> T:
        """Returns the reduction of the ranks up to this one."""
        with RefusingOnError(self):
            reduce = reduction_by(op)
        result: T = reduce(_load_all(self._allgather_pickles(value)[: self._rank + 1]))
        return result

    def exscan_object(self, value: T, op: ObjectOp = "sum") -> T | None:
        """Returns the reduction of the ranks before this one, and None on rank 0."""
        with RefusingOnError(self):
            reduce = reduction_by(op)
        values = _load_all(self._allgather_pickles(value)[: self._rank])
        return reduce(values) if values else None

    def reduce_scatter_object(self, values: Iterable[T], op: ObjectOp = "sum") -> T:
        """Returns on rank r the reduction of every rank's entry r."""
        with RefusingOnError(self):
            reduce = reduction_by(op)
        result: T = reduce(self.alltoall_object(values))
        return result

    def send_object(self, value: object, to: int, tag: int = 0) -> None:
        for part in _message_of(self, value):
            self.send(part, to, tag)

    def recv_object(self, source: int, tag: int = 0) -> Any:  # noqa: ANN401
        """Returns what `send_object` has sent, or None if `source` is NO_RANK."""
        if source != NO_RANK and (source == ANY_RANK or tag == ANY_TAG):
            found = self._probe(source, tag, True)
            source, tag = found.source, found.tag
        header = np.zeros(1, _HEADER)
        self.recv(header, source, tag)
        data = bytearray(int(header["length"][0]))
        self.recv(data, source, tag)
        return None if source == NO_RANK else pickle.loads(data)
