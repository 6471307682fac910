"""NumPy arrays that the host's other ranks read in place."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import _core


@contextmanager
def allocator() -> Iterator[None]:
    """The arrays that NumPy makes inside this block, on this thread, come from rondo's allocator and may outlive it."""
    previous = _core.set_numpy_handler(_core.numpy_handler)
    try:
        yield
    finally:
        _core.set_numpy_handler(previous)
