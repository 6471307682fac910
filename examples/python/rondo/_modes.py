"""The ways to say how a call runs: `within`, then `async_`, then `batch`."""

import math
from typing import Generic, TypeVar, cast

from ._core import Calls, CommHandle, Request

FOREVER = 1e9
"""As a number of seconds, no limit. So is `math.inf`."""

Result = TypeVar("Result")


class Batch(Calls[None], Generic[Result]):
    """Collects calls, and sends nothing until it is run. Small ones that are alike are fused."""

    def run(self) -> Result:
        """Afterwards the batch is empty, and can be filled again."""
        return cast(Result, self._run())


class AsyncCalls(Calls[Request]):
    """Its calls return a request at once, and advance in the background."""

    def __init__(self, link: CommHandle, timeout: float) -> None:
        super().__init__(link, timeout, True, False)
        self._handle, self._timeout = link, timeout

    def batch(self) -> Batch[Request]:
        return Batch(self._handle, self._timeout, True, True)


class TimedCalls(Calls[None]):
    """Its calls block. Without a `timeout` they have the communicator's."""

    def __init__(self, link: CommHandle, timeout: float | None) -> None:
        # To the C library, zero means that no timeout was given. So a user's zero becomes NaN, which it rejects.
        self._handle, self._timeout = link, 0.0 if timeout is None else timeout or math.nan
        super().__init__(link, self._timeout, False, False)

    def async_(self) -> AsyncCalls:
        return AsyncCalls(self._handle, self._timeout)

    def batch(self) -> Batch[None]:
        return Batch(self._handle, self._timeout, False, True)
