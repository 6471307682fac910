"""Finds an object on the call stack that a framework has but does not pass to its extensions."""

import inspect
from typing import TypeVar

T = TypeVar("T")


def find_in_callers(kind: type[T]) -> T | None:
    """The nearest local variable of that type on this thread's stack."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        for value in frame.f_locals.values():
            if issubclass(type(value), kind):
                found: T = value
                return found
    return None
