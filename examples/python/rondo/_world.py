"""The one communicator that Horovod's interface takes for granted. rondo.keras and rondo.torch share it."""

from __future__ import annotations

from typing import Final, TypeVar

from ._communicator import Communicator
from ._errors import Code, Error

T = TypeVar("T")

Average: Final = "avg"
Sum: Final = "sum"
Min: Final = "min"
Max: Final = "max"
Product: Final = "prod"

_world: Communicator | None = None


def init(comm: Communicator | None = None) -> None:
    """Joins the job that started this process, or takes `comm`. Calling it again without one does nothing."""
    global _world
    _world = comm or _world or Communicator()


def shutdown() -> None:
    global _world
    _world = None


def is_initialized() -> bool:
    return _world is not None


def communicator() -> Communicator:
    if _world is None:
        raise Error("rondo: call init() first", Code.INVALID_ARGUMENT)
    return _world


def rank() -> int:
    return communicator().rank


def size() -> int:
    return communicator().size


def local_rank() -> int:
    return communicator().local_rank


def local_size() -> int:
    return communicator().local_size


def broadcast_object(obj: T, root_rank: int = 0) -> T:
    return communicator().broadcast_object(obj, root_rank)


def allgather_object(obj: T) -> list[T]:
    return communicator().allgather_object(obj)
