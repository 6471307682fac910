"""The ways to say how a call runs: `within`, then `async_` or `on`, then `batch`, then `compressed`."""

import math
import operator
from typing import Any, Generic, Literal, SupportsIndex, TypeVar, cast

from ._arrays import Array
from ._core import ANY_RANK, ANY_TAG, NO_RANK, Calls, CommHandle, Received, Request
from ._errors import Code, Error
from ._objects import ObjectCalls, start_sending

FOREVER = 1e9
"""As a number of seconds, no limit. So is `math.inf`."""

Result = TypeVar("Result")
Codec = Literal["int8", "bfloat16", "none"]


class CompressedCalls(Generic[Result]):
    """An allreduce of float32 that travels between hosts in fewer bytes, and is not exact.

    A `residual`, as long as the data and at first all zeros, carries each call's error into the next.
    """

    def __init__(self, calls: Calls[Result], codec: Codec, residual: Array | None) -> None:
        self._calls, self._codec, self._residual = calls, codec, residual

    def allreduce(self, data: Array, out: Array | None = None, op: Literal["sum", "avg"] = "sum") -> Result:
        return self._calls._allreduce_compressed(data, out, op, self._codec, self._residual)


class PreparedBatch(Generic[Result]):
    """A batch's calls, which have been checked and fused once and can be run many times."""

    def __init__(self, calls: Calls[None]) -> None:
        self._calls = calls

    def run(self) -> Result:
        """It reads and writes the arrays that the calls were given."""
        return cast(Result, self._calls._run())


class Batch(Calls[None], Generic[Result]):
    """Collects calls, and sends nothing until it is run. Small ones that are alike are fused."""

    def run(self) -> Result:
        """Afterwards the batch is empty, and can be filled again."""
        return cast(Result, self._run())

    def prepare(self) -> PreparedBatch[Result]:
        """Moves the calls into a batch that keeps them. This one is empty afterwards."""
        return PreparedBatch(self._prepare())

    def compressed(self, codec: Codec, residual: Array | None = None) -> CompressedCalls[None]:
        return CompressedCalls(self, codec, residual)


class AsyncCalls(Calls[Request]):
    """Its calls return a request at once, and advance in the background."""

    def __init__(self, link: CommHandle, timeout: float) -> None:
        super().__init__(link, timeout, True, False)
        self._handle, self._timeout = link, timeout

    def batch(self) -> Batch[Request]:
        return Batch(self._handle, self._timeout, True, True)

    def compressed(self, codec: Codec, residual: Array | None = None) -> CompressedCalls[Request]:
        return CompressedCalls(self, codec, residual)

    def send_object(self, value: object, to: int, tag: int = 0) -> Request:
        """It pickles `value` before it returns, so the program may then change it."""
        return start_sending(self, value, to, tag)


def handle_of(stream: object) -> int:
    """A stream's handle, from the handle itself or from the stream objects of cuda.core, PyTorch and CuPy."""
    protocol = getattr(stream, "__cuda_stream__", None)
    handle = protocol()[1] if callable(protocol) else getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, SupportsIndex) or not 0 <= operator.index(handle) < 1 << 64:
        problem = f"rondo: a stream is a number, or a stream of PyTorch or CuPy, and not {stream!r}"
        raise Error(problem, Code.INVALID_ARGUMENT)
    return operator.index(handle)


class StreamCalls(Calls[None]):
    """Its calls are ordered with a GPU stream's other work, and return at once."""

    def __init__(self, link: CommHandle, timeout: float, stream: int) -> None:
        super().__init__(link, timeout, False, False, stream)
        self._handle, self._timeout, self._stream = link, timeout, stream

    def batch(self) -> Batch[None]:
        return Batch(self._handle, self._timeout, False, True, self._stream)


class TimedCalls(ObjectCalls):
    """Its calls block. Without a `timeout` they have the communicator's."""

    def __init__(self, link: CommHandle, timeout: float | None) -> None:
        # To the C library, zero means that no timeout was given. So a user's zero becomes NaN, which it rejects.
        self._handle, self._timeout = link, 0.0 if timeout is None else timeout or math.nan
        super().__init__(link, self._timeout, False, False)

    def async_(self) -> AsyncCalls:
        return AsyncCalls(self._handle, self._timeout)

    def on(self, stream: object) -> StreamCalls:
        return StreamCalls(self._handle, self._timeout, handle_of(stream))

    def batch(self) -> Batch[None]:
        return Batch(self._handle, self._timeout, False, True)

    def compressed(self, codec: Codec, residual: Array | None = None) -> CompressedCalls[None]:
        return CompressedCalls(self, codec, residual)

    def probe(self, source: int = ANY_RANK, tag: int = ANY_TAG) -> Received:
        """Waits for a message that `recv` would take, and leaves it where it is."""
        return self._probe(source, tag, True)

    def try_probe(self, source: int = ANY_RANK, tag: int = ANY_TAG) -> Received | None:
        """It does not wait."""
        found = self._probe(source, tag, False)
        return None if found.source == NO_RANK else found

    def sendrecv_object(self, value: object, to: int, source: int, tag: int = 0) -> Any:  # noqa: ANN401
        """Sends in the background while it receives, so that ranks in a ring do not wait for each other."""
        sending = self.async_().send_object(value, to, tag)
        received = self.recv_object(source, tag)
        sending.wait()
        return received
