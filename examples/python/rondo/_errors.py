"""The one exception that rondo raises."""

import enum
import re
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


# The package has the library compare an array's order, or a call's name, as the element size of an empty call. The
# library can only describe that call, so these patterns find its description and say what it stands for.
_EMPTY_CALL = r"(?:gatherv to 0 of |\b0 ){}-byte elements"
_MEANINGS = {
    _EMPTY_CALL.format(r"4444\d{7}(\d{5})"): r"the marker of an array in Fortran order (its shape hashes to \1)",
    _EMPTY_CALL.format(r"20\d{3}(\d{5})"): r"the marker of a named call (its names hash to \1)",
}


class Error(RuntimeError):
    """`ranks` are those at fault, in the numbering of the communicator that failed."""

    __module__ = "rondo"

    def __init__(self, message: str, code: int = Code.OTHER, ranks: Iterable[int] = ()) -> None:
        for pattern, meaning in _MEANINGS.items():
            message = re.sub(pattern, meaning, message)
        super().__init__(message)
        self.code = Code(code)
        self.ranks = tuple(ranks)
