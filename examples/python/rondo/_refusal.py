"""Turns an exception in the preparation of a call into that call's refusal."""

from __future__ import annotations

from types import TracebackType
from typing import TYPE_CHECKING, Any

from ._errors import Error

if TYPE_CHECKING:
    from ._core import Calls


class RefusingOnError:
    """A refused collective uses up its call number, so that this rank stays in step with the others."""

    def __init__(self, calls: Calls[Any], *, is_message: bool = False) -> None:
        self._calls, self._is_message = calls, is_message

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, raised: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(raised, Exception) and not isinstance(raised, Error):
            self._calls._refuse(ascii(raised), self._is_message)
