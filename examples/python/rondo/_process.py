"""What happens to communicators when the interpreter ends or forks."""

import atexit
import os
import sys
import threading
import weakref
from typing import NoReturn, Protocol

from . import _core


class _Leaves(Protocol):
    def leave(self) -> None: ...


_extensions: "weakref.WeakSet[_Leaves]" = weakref.WeakSet()
_handles: "weakref.WeakSet[_core.CommHandle]" = weakref.WeakSet()
_exit_at_once = os._exit


def track(handle: _core.CommHandle) -> None:
    """Has the communicator leave its job when the process exits.

    A forked child of multiprocessing ends in `os._exit`. Wrapping that is the only way to run last there, and to learn
    the exit status.
    """
    _handles.add(handle)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is not None and multiprocessing.parent_process() is not None:
        os._exit = _leave_and_exit


def track_extension(user: _Leaves) -> None:
    """For an object whose own threads use a communicator. It leaves first, while those threads can still run Python."""
    _extensions.add(user)


def _leave_all() -> None:
    while _extensions:
        _extensions.pop().leave()
    _core.begin_exit()
    while _handles:
        _handles.pop().leave()


def _leave_and_exit(status: int) -> NoReturn:
    """A child that has failed ends at once."""
    try:
        if status == 0:
            _leave_all()
            status = _core.prepare_to_exit(0)
    finally:
        _exit_at_once(status)


class _LastExitHandler:
    """Leaves every communicator. Python may never destroy them, and only leaving delivers the buffered sends.

    The program's exit handlers may still make calls, also those that it registered before it imported rondo. atexit
    drops its handlers when all have run, so the work is done then. Dropped without a call, this does nothing.
    """

    def __init__(self) -> None:
        self._called = False

    def __call__(self) -> None:
        self._called = True

    def __del__(self) -> None:
        if self._called:
            _leave_all()


atexit.register(_LastExitHandler())
_core.set_main_thread(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=lambda: _core.set_main_thread(threading.get_ident()))
