"""The Python side of each process group's back end, which makes and ends its communicators."""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import Code, Communicator, Error, _core, _process
from . import _jobs, _shrink_group
from ._build import extension
from ._rendezvous import Rendezvous

_CUDA, _HIP = 1, 2  # as in rondo.h
_SHRUNK = ":shrunk-to-"


class Group:
    """backend/backend.hpp and membership.hpp read its fields, and call its methods."""

    def __init__(self, rank: int, global_ranks: list[int], name: str, backend_name: str, timeout: timedelta) -> None:
        """It has no communicators until `connect`."""
        self.rank, self.global_ranks, self.name, self.backend_name = rank, global_ranks, name, backend_name
        self.communicator: Communicator | None = None
        self.gpu_communicator: Communicator | None = None
        self.job: _jobs.SharedJob | None = None
        self.ends_job = False
        self.is_world = False  # whether its ranks are the global ranks
        self._set_timeout(timeout)
        self._backend: Any = None
        self._latest_part: Group | None = None

    def _set_timeout(self, timeout: timedelta, is_explicit: bool = False) -> None:
        """With torch's default timeout, rondo's own applies."""
        self.timeout = timeout.total_seconds() if is_explicit or timeout != dist.default_pg_timeout else 0.0

    def connect(self, job: _jobs.SharedJob, global_ranks: list[int], timeout: timedelta) -> None:
        """Collective among those ranks."""
        self._set_timeout(timeout, job.has_timeout)
        for_host = job.subgroup(global_ranks, self.name, self.timeout or None)
        for_gpu = job.subgroup(global_ranks, self.name, self.timeout or None) if job.has_kernels else None
        self.job, self.global_ranks, self.rank = job, global_ranks, for_host.rank
        self.communicator, self.gpu_communicator = for_host, for_gpu

    @classmethod
    def connected(
        cls, job: _jobs.SharedJob, global_ranks: list[int], name: str, backend_name: str, timeout: timedelta
    ) -> "Group":
        group = cls(0, global_ranks, name, backend_name, timeout)
        group.connect(job, global_ranks, timeout)
        return group

    def make_backend(self) -> Any:  # noqa: ANN401
        self._keep(extension().Backend(self))
        return self._backend

    def _keep(self, backend: Any) -> None:  # noqa: ANN401
        """The two refer to each other until `close`, so the back end is there to be ended at exit."""
        self._backend = backend
        _process.track_extension(backend)

    def _job_to(self, verb: str) -> _jobs.SharedJob:
        if self.job is None or self.communicator is None:
            state = "has been aborted or destroyed" if self._backend is None else "has no members"
            raise Error(f'rondo: cannot {verb} the process group "{self.name}", which {state}', Code.INVALID_ARGUMENT)
        return self.job

    def split(self, members: list[int], name: str, seconds: float) -> Any:  # noqa: ANN401
        """torch may ask once for each device, and then keeps one answer."""
        global_ranks = [self.global_ranks[each] for each in members]
        part = self._latest_part
        if part is None or part._backend is None or (part.name, part.global_ranks) != (name, global_ranks):
            part = self._latest_part = Group.connected(
                self._job_to("split"), global_ranks, name, self.backend_name, timedelta(seconds=seconds)
            )
            part.make_backend()
        return part._backend

    def shrink(self, excluded: list[int], timeout: timedelta) -> Any:  # noqa: ANN401
        """The survivors make a subgroup of the job, which needs neither a store nor the excluded ranks.

        Its name does not count the shrinks, so the ranks still meet if only some of them finished the last one.
        """
        job = self._job_to("shrink")
        if self.ends_job and not self.is_world:
            advice = "Reconfigure it with the survivors' handles."
            raise Error(f"rondo: a subgroup cannot shrink once it is reconfigured. {advice}", Code.INVALID_ARGUMENT)
        members = survivors = [each for rank, each in enumerate(self.global_ranks) if rank not in excluded]
        name = f"{self.name.partition(_SHRUNK)[0]}{_SHRUNK}{len(survivors)}"
        if self.is_world:
            job, members = job.renumbered(survivors, name), list(range(len(survivors)))
        try:
            shrunk = Group.connected(job, members, name, self.backend_name, timeout)
            if self.is_world and (0 in excluded or not job.has_torchs_store):
                job.open_store()
        except Error as problem:
            at_fault = [survivors[each] for each in problem.ranks]
            numbering = ", which are numbered from 0 above" if self.is_world else ""
            message = f"{problem}\nThis was shrink_group to the global ranks {survivors}{numbering}."
            if problem.code == Code.PEER_LOST:
                longer = sorted({*excluded, *map(self.global_ranks.index, at_fault)})
                message += f"\nThe global ranks {at_fault} are lost too, so call it again with {longer}."
            elif problem.code == Code.TIMEOUT:
                message += "\nEvery remaining rank must call it with the same list."
            raise Error(message, problem.code, at_fault) from None
        shrunk.is_world = self.is_world
        return shrunk.make_backend()

    def hand_job_to(self, shrunk: "Group") -> None:
        """The job then outlasts this group, and ends with that one."""
        if self.ends_job and self.job is not None and shrunk.job is not None:
            self.ends_job, shrunk.ends_job = False, True
            _jobs.renumber(self.job, shrunk.job)

    @functools.cached_property
    def rendezvous(self) -> Rendezvous:
        return Rendezvous(self.rank)

    def reconfigure(self, backend: Any, uuid: int, handles: list[str] | set[str], timeout: timedelta | None) -> None:  # noqa: ANN401
        """The new members join a job of their own. If that fails, the group has no members until the next try."""
        of_calls = backend.options._timeout
        meeting = self.rendezvous.prepare(uuid, handles, of_calls if timeout is None else timeout)
        backend.disconnect()
        self.communicator = self.gpu_communicator = None
        self._keep(backend)
        self._set_timeout(of_calls)
        previous = self.job if self.ends_job else None
        try:
            job = meeting.join()
            self.connect(job, list(job.ranks), of_calls)
        finally:
            backend.reload()
        self.ends_job = True
        if previous is not None:
            job.store, previous.store = previous.store, None  # the program may be passing handles through it
            _jobs.leave(previous)
        if dist.is_initialized() and backend_of(dist.group.WORLD) is backend:
            _jobs.set_default(job)
            c10d._update_default_pg(dist.group.WORLD)
            c10d._world.pg_group_ranks[dist.group.WORLD] = {rank: rank for rank in job.ranks}

    def destroy_communicators(self) -> None:
        for each in filter(None, [self.communicator, self.gpu_communicator]):
            each._handle.leave()
        self._latest_part = None

    def close(self) -> None:
        self._backend = None
        self.destroy_communicators()
        job, self.job = self.job, None
        if self.ends_job and job is not None:
            _jobs.leave(job)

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
    _shrink_group.adapt_torch()
    if (shrunk := _shrink_group.ready_backend.get()) is not None:
        return shrunk
    global_ranks = options.global_ranks_in_group or list(range(options.group_size))
    group = Group(options.group_rank, global_ranks, options.group_id, backend_name, options.timeout)
    group.is_world = group.ends_job = not options.global_ranks_in_group
    if not getattr(options, "enable_reconfigure", False):
        group.connect(_jobs.job_for(options), global_ranks, options.timeout)
    elif not dist.is_initialized():
        group.job = _jobs.take_launched()
        _jobs.set_default(group.job)
    return group.make_backend()


def backend_of(group: dist.ProcessGroup) -> Any:  # noqa: ANN401
    """The group's back end of rondo's, or None."""
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if isinstance(getattr(backend, "owner", None), Group):
            return backend
    return None
