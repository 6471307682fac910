"""The one exception that rondo raises."""

import enum
from collections.abc import Iterable


class Code(enum.IntEnum):
    """The kinds of failure, with the values that they have in C."""

    INVALID_ARGUMENT = 1
    MISMATCH = 2
    PEER_LOST = 3
    UNREACHABLE = 4
    TIMEOUT = 5
    ABORTED = 6
    BOOTSTRAP = 7
    TRANSPORT = 8
    DEVICE = 9
    OTHER = 101


class Error(RuntimeError):
    """`ranks` are those at fault, in the numbering of the communicator that failed."""

    __module__ = "rondo"

    def __init__(self, message: str, code: int = Code.OTHER, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.code = Code(code)
        self.ranks = tuple(ranks)
