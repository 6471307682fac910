"""The Python side of each process group's back end, which makes and ends its communicators."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .. import Communicator, _core, _process
from . import _jobs
from ._build import extension

_CUDA, _HIP = 1, 2  # as in rondo.h


class Group:
    """backend/backend.hpp reads its fields, and calls its methods."""

    def __init__(
        self, job: _jobs.SharedJob, global_ranks: list[int], name: str, timeout: timedelta, backend_name: str
    ) -> None:
        self.global_ranks, self.name, self.backend_name = global_ranks, name, backend_name
        self.ends_job = False
        self._job = job
        self._backend: Any = None
        self._latest_part: Group | None = None

        # With torch's default timeout, rondo's own applies.
        self.timeout = timeout.total_seconds() if job.has_timeout or timeout != dist.default_pg_timeout else 0.0
        self.communicator = job.subgroup(global_ranks, name, self.timeout or None)
        self.gpu_communicator = job.subgroup(global_ranks, name, self.timeout or None) if job.has_kernels else None

    def make_backend(self) -> Any:  # noqa: ANN401
        """The two refer to each other until `close`, so the back end is there to be ended at exit."""
        self._backend = extension().Backend(self)
        _process.track_extension(self._backend)
        return self._backend

    def split(self, members: list[int], name: str, seconds: float) -> Any:  # noqa: ANN401
        """torch may ask once for each device, and then keeps one answer."""
        global_ranks = [self.global_ranks[each] for each in members]
        part = self._latest_part
        if part is None or part._backend is None or (part.name, part.global_ranks) != (name, global_ranks):
            part = self._latest_part = Group(
                self._job, global_ranks, name, timedelta(seconds=seconds), self.backend_name
            )
            part.make_backend()
        return part._backend

    def close(self) -> None:
        self._backend = self._latest_part = None
        for each in filter(None, [self.communicator, self.gpu_communicator]):
            each._handle.leave()
        if self.ends_job:
            _jobs.leave(self._job)

    @staticmethod
    def share(communicator: Communicator | None) -> object:
        return None if communicator is None else _core.share(communicator._handle)

    @staticmethod
    def find_stream(stream_id: int, device_index: int, device_type: int) -> tuple[int, int]:
        """The vendor, and the handle that its runtime has for one of torch's streams."""
        stream = torch.get_device_module().Stream(
            stream_id=stream_id, device_index=device_index, device_type=device_type
        )
        return _HIP if torch.version.hip else _CUDA, stream.cuda_stream


def create_backend(options: Any, backend_name: str) -> Any:  # noqa: ANN401
    """`options` are torch's. The back end is built before any rank begins to wait for the others."""
    extension()
    global_ranks = options.global_ranks_in_group or list(range(options.group_size))
    group = Group(_jobs.job_for(options), global_ranks, options.group_id, options.timeout, backend_name)
    group.ends_job = not options.global_ranks_in_group
    return group.make_backend()


def backend_of(group: dist.ProcessGroup) -> Any:  # noqa: ANN401
    """The group's back end of rondo's, or None."""
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if isinstance(getattr(backend, "owner", None), Group):
            return backend
    return None
