"""A process group for torchft, in the place of its ProcessGroupGloo.

manager = torchft.Manager(pg=rondo.torch.ft.ProcessGroupRondo(), ...)
"""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torchft.process_group import ProcessGroupWrapper

from .. import Code, Error
from . import _jobs
from ._build import extension
from ._groups import Group, backend_of

__all__ = ["ProcessGroupRondo"]


class ProcessGroupRondo(ProcessGroupWrapper):
    """Each `configure` joins a new job through the quorum's store. `timeout` applies to that, and to each call."""

    _pg: dist.ProcessGroup | None

    def __init__(self, timeout: timedelta = timedelta(seconds=60)) -> None:
        super().__init__(_positive(timeout))
        self._error: Exception | None = None
        extension()  # is built now, since a quorum would not wait for that

    def getBackendName(self) -> str:
        return "torchft-rondo"

    def configure(self, *arguments: Any, **named: Any) -> None:  # noqa: ANN401
        """A new quorum is no failure, so it leaves the old one without the delay of an abort."""
        if (group := self._pg) is not None:
            backend = backend_of(group)
            backend.disconnect()
            backend.owner.close()
        try:
            super().configure(*arguments, **named)
        except Exception as problem:
            self._error = problem
            raise
        self._error = None

    def _create_pg(self, store: dist.Store, rank: int, world_size: int) -> dist.ProcessGroup:
        """GPU tensors go through the host. A failed call on rondo's kernels holds its stream until the program has got
        the error, and torchft waits for the stream before it asks."""
        ranks, name = list(range(world_size)), f"torchft quorum {self._quorum_id}"
        job = _jobs.SharedJob(_jobs.job_in_store(store, rank, world_size), ranks, self._timeout, may_use_kernels=False)
        owner = Group.connected(job, ranks, name, "rondo", self._timeout)
        owner.ends_job = True
        backend = owner.make_backend()
        group = dist.ProcessGroup(store, rank, world_size)
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        for device in ("cpu", "cuda"):
            group._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
        return group

    @property
    def parent(self) -> dist.ProcessGroup:
        group = self._pg
        if group is None:
            message = "rondo: this process group has no members until configure succeeds"
            raise Error(message, Code.INVALID_ARGUMENT) from self._error
        return group

    def rank(self) -> int:
        """torchft's own groups always give 0, though its quantized collectives need the real one."""
        return self._rank or 0

    def barrier(self, opts: dist.BarrierOptions | None = None) -> dist.Work:
        return super().barrier(opts or dist.BarrierOptions())

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(_positive(timeout))
        if (group := self._pg) is not None:
            backend_of(group)._set_default_timeout(timeout)

    def errored(self) -> Exception | None:
        """The first failure since `configure`, also of a call that nothing has waited for.

        A death after the last call is none, since the step's results are then right.
        """
        if self._error is None and (group := self._pg) is not None:
            try:
                backend_of(group).throw_first_error()
            except Error as problem:
                return problem
        return self._error

    def abort(self, errored: bool = True) -> None:
        """Fails the pending calls on all members. Any thread may call it."""
        if errored:
            self._error = self.errored() or Error("rondo: this process group was aborted", Code.ABORTED)
        super().abort(errored)

    def shutdown(self) -> None:
        """Finishes the pending collectives, and closes the connections."""
        group, self._pg = self._pg, None
        if group is not None:
            group.shutdown()


def _positive(timeout: timedelta) -> timedelta:
    if not isinstance(timeout, timedelta) or timeout <= timedelta(0):
        raise Error(f"rondo: a timeout must be a positive timedelta, and is {timeout!r}", Code.INVALID_ARGUMENT)
    return timeout
