"""The Accumulator class, whose allreduce gives the same bits on any number of ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _core
from ._modes import handle_of

if TYPE_CHECKING:
    from ._core import _Array


class Accumulator(_core.Accumulator):
    """Sums this rank's consecutive parts, from number `first` of `total`. A rank may add none.

    `world.allreduce(mine, out)` gives the sum of all ranks' parts in the order of their numbers, and leaves the
    accumulator as it is. With `op="avg"` it divides by `total`.
    """

    def add(self, part: _Array, stream: object = None) -> None:
        """Adds the next part, which may then be overwritten. With a GPU `stream`, it returns at once."""
        self._add(part, None if stream is None else handle_of(stream))

    def reset(self, first: int | None = None, total: int | None = None) -> None:
        """Forgets the parts, and keeps the memory for the next step. What is left out stays as it was."""
        self._reset(self.first if first is None else first, self.total if total is None else total)

    def __repr__(self) -> str:
        return f"<rondo.Accumulator, {self.added} parts from number {self.first} of {self.total}>"
