"""The Work object that each call returns to torch."""

import atexit
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist

from .. import Code, Communicator, Error, Request
from ._staging import Staging

# The threads that are still to complete a future, and the communicators that they wait for.
_watchers: dict[threading.Thread, Communicator] = {}


class Work(dist.Work):
    def __init__(
        self, world: Communicator, request: Request | None, staging: Staging, results: list[torch.Tensor]
    ) -> None:
        super().__init__()
        self._world, self._request, self._staging, self._results = world, request, staging, results
        self._lock = threading.Lock()
        self._future: torch.futures.Future | None = None
        if request is None:
            staging.copy_back()
        elif staging.copies_back:
            self.get_future()  # so that the results arrive whether or not anyone waits

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self.is_completed():
                if time.monotonic() > deadline:
                    raise Error(f"rondo: the call has not ended within {timeout.total_seconds()} s", Code.TIMEOUT)
                time.sleep(2e-4)
        if self._request is not None:
            self._request.wait()
            with self._lock:
                self._staging.copy_back()
        return True

    def is_completed(self) -> bool:
        try:
            return self._request is None or (self._request.test() and self.wait())
        except Error:
            return True

    def exception(self) -> Error | None:
        try:
            if self._request is not None:
                self._request.test()
        except Error as failure:
            return failure
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> "torch.futures.Future":
        """Each future gets a thread, since one future's callback may make a call and wait for another future."""
        with self._lock:
            if self._future is not None:
                return self._future
            ended = torch.futures.Future()
            # C++ takes what set_exception stores for a result. Only a callback that raises makes a future fail.
            self._future = ended.then(lambda _: self.result())
        if self.is_completed():
            ended.set_result(None)
        else:
            watcher = threading.Thread(target=self._watch, args=[ended], name="rondo-future", daemon=True)
            _watchers[watcher] = self._world
            watcher.start()
        return self._future

    def _watch(self, ended: "torch.futures.Future") -> None:
        try:
            ended.set_result(None)
        finally:
            del _watchers[threading.current_thread()]


@atexit.register
def _end_watchers() -> None:
    """A thread that is inside torch when the interpreter ends would abort the process."""
    for watcher, world in list(_watchers.items()):
        world._handle.leave()
        watcher.join()
