"""What the async calls return, and the two functions that take it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from ... import Request
from .job import invalid

T = TypeVar("T")


class Handle(Generic[T]):
    """`finish` runs once, after the request has ended, and gives the result."""

    def __init__(self, request: Request, finish: Callable[[], T]) -> None:
        self.request = request
        self._finish: Callable[[], T] | None = finish

    def __call__(self) -> T:
        """Waits. Horovod's scripts call the handle of `sparse_allreduce_async` like this."""
        self.request.wait()
        if self._finish is not None:
            self._result, self._finish = self._finish(), None
        return self._result


def only(handle: Handle[list[T]]) -> Handle[T]:
    """For a group of one tensor."""
    return Handle(handle.request, lambda: handle()[0])


def _checked(handle: Handle[T]) -> Handle[T]:
    if not isinstance(handle, Handle):
        raise invalid(f"a handle is what a call such as allreduce_async returns, and not a {type(handle).__name__}")
    return handle


def poll(handle: Handle[T]) -> bool:
    """Whether `synchronize` would return at once."""
    return _checked(handle).request.test()


def synchronize(handle: Handle[T]) -> T:
    """Waits for an async call, and returns its result."""
    return _checked(handle)()
