"""The Communicator class. The collectives themselves are inherited from the compiled binding."""

from __future__ import annotations

import array
import math
import os
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypedDict

import numpy as np

from . import _core, _process
from ._errors import Error
from ._modes import TimedCalls
from ._refusal import RefusingOnError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    """An option that is left out, or None, is read from RONDO_ plus its name in capitals. Times are in seconds."""

    transport: str | None
    algorithm: str | None
    interface: str | None
    ports: str | None
    advertise: str | None
    secret: str | None
    job_name: str | None
    security: str | None
    timeout: float | None
    liveness: float | None
    log: str | None
    trace: str | os.PathLike[str] | None
    tuning: str | os.PathLike[str] | None
    ticket_file: str | os.PathLike[str] | None
    gpu: str | None  # such as "cuda:0"; it has no variable
    use_environment: bool


class Statistics(NamedTuple):
    calls: int
    messages: int
    bytes: int
    seconds_waiting: float


class Communicator(TimedCalls):
    """Every rank must make the same collective calls in the same order. One thread at a time may use it."""

    def __init__(self, job: _core.Job | None = None, **options: Unpack[Options]) -> None:
        """Joins `job`, or the one that started this process. It blocks until every rank has come."""
        given: dict[str, Any] = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in options.items()
        }
        self._set_handle(_core.CommHandle.join(job, **given))

    def _set_handle(self, handle: _core.CommHandle) -> Communicator:
        super().__init__(handle, None)
        self._read_ranks()
        _process.track(handle)
        return self

    def _read_ranks(self) -> None:
        self.rank: int = self._handle.rank
        self.size: int = self._handle.size
        self.local_rank: int = self._handle.local_rank
        self.local_size: int = self._handle.local_size

    def _become(self, successor: Communicator) -> None:
        """As C++'s `world = std::move(successor)`."""
        old, self._handle = self._handle, successor._handle
        self._use(self._handle)
        self._read_ranks()
        old.leave()

    def __repr__(self) -> str:
        return f"<rondo.Communicator, rank {self.rank} of {self.size}>"

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: type | None, raised: BaseException | None, trace: TracebackType | None) -> None:
        """Closes the communicator, or aborts it after an exception, so that the other ranks learn of that."""
        try:
            if raised is None or (isinstance(raised, SystemExit) and raised.code in (None, 0)):
                self.close()
            elif not isinstance(raised, Error):
                self.abort(ascii(raised))
        finally:
            self._handle.leave()

    def within(self, seconds: float) -> TimedCalls:
        return TimedCalls(self._handle, seconds)

    def synchronize(self, stream: object) -> None:
        """Waits for all work on a GPU stream. It raises as soon as the communicator has failed."""
        self.on(stream)._synchronize()

    def allocate(self, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """Collective: an array of zeros that the host's other ranks reach with no copy."""
        with RefusingOnError(self):
            element = np.dtype(dtype)
            length = math.prod(np.broadcast_shapes(shape)) * element.itemsize
            if element.hasobject:
                raise TypeError("shared memory cannot hold Python objects")
        return self._handle.allocate(length).view(element).reshape(shape)

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Collective. Ranks of one color get a communicator, numbered by key and then by rank. None stays out."""
        with RefusingOnError(self):
            color_and_key = array.array("i", [_core.NO_COLOR if color is None else color, key])
        handle = self._handle.split(*color_and_key)
        return None if handle is None else Communicator.__new__(Communicator)._set_handle(handle)

    def subgroup(
        self, ranks: Iterable[int], tag: str = "", labels: Iterable[int] = (), timeout: float | None = None
    ) -> Communicator:
        """Collective among `ranks` alone, who get a communicator in that order. Any thread may call it."""
        seconds = 0.0 if timeout is None else timeout or math.nan
        handle = self._handle.subgroup(list(ranks), tag, list(labels), seconds)
        return Communicator.__new__(Communicator)._set_handle(handle)

    def shrink(self) -> Communicator:
        """Collective among the survivors of a failure, who all get a communicator of the same ranks."""
        return Communicator.__new__(Communicator)._set_handle(self._handle.shrink())

    def open(self) -> str:
        """Collective. From now on newcomers may queue, with `Job.into` and the ticket that this returns."""
        return self._handle.open()

    def grow(self) -> Communicator | None:
        """Collective, after `open`: a communicator in which the waiting newcomers follow the members, or None."""
        handle = self._handle.grow()
        return None if handle is None else Communicator.__new__(Communicator)._set_handle(handle)

    def previous_ranks(self) -> list[int]:
        """Each rank's number before the split, shrink or grow that made this communicator; NO_RANK for a newcomer."""
        return [before for before in map(self._handle.previous_rank, range(self.size)) if before != -1]

    def last_call(self) -> int:
        return self._handle.last_call()

    def last_common_call(self) -> int:
        """After a shrink, the least `last_call` that any survivor had."""
        return self._handle.last_common_call()

    def stats(self) -> Statistics:
        return Statistics(*self._handle.stats())

    def describe(self) -> str:
        return self._handle.describe()

    def check(self) -> None:
        """Raises a failure that is already known."""
        self._handle.check()

    def close(self) -> None:
        """Collective and optional. It raises a failure that has not been reported yet."""
        self._handle.close()

    def abort(self, reason: str) -> None:
        """Fails the communicator on every rank. Any thread may call it."""
        self._handle.abort(reason)

    def refuse(self, complaint: str) -> NoReturn:
        """Raises for a wrapper that finds a collective's arguments bad. It counts as that collective."""
        self._handle.refuse(complaint)
