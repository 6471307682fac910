"""The rondo jobs under torch's process groups. A group is a subgroup of the first job that has all its ranks."""

import copy
import os
import weakref
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .. import Communicator, Job, _core, _process
from ._build import extension


def _has_gpu_module() -> bool:
    """It looks for the module first, since asking for a GPU starts the driver."""
    name = "librondo-hip.so" if torch.version.hip else "librondo-cuda.so"
    module = os.environ.get("RONDO_GPU_MODULE") or Path(_core.__file__).with_name(name)
    accelerator = Path(module).exists() and torch.accelerator.current_accelerator(check_available=True)
    return bool(accelerator) and hasattr(torch.get_device_module(accelerator).Stream, "cuda_stream")


class SharedJob:
    """Its own communicator makes no calls after joining, so no group's failure or end affects another."""

    def __init__(self, job: Job, global_ranks: list[int], timeout: timedelta, may_use_kernels: bool = True) -> None:
        self.has_timeout = timeout != dist.default_pg_timeout
        self.world = Communicator(job, timeout=timeout.total_seconds() if self.has_timeout else None)
        self.ranks = {global_rank: rank for rank, global_rank in enumerate(global_ranks)}
        self.has_kernels = may_use_kernels and self.world.allreduce(_has_gpu_module(), op="min")
        self.store: Any = None

        # Whether all ranks have one store of torch's, which needs no rank but rank 0.
        self.has_torchs_store = True

        # It replaces the groups' names as their tag. torch numbers groups in each process, so after a change of members
        # the ranks may have different names for one group.
        self.common_tag = ""

    def subgroup(self, global_ranks: list[int], name: str, timeout: float | None) -> Communicator:
        ranks = [self.ranks[each] for each in global_ranks]
        return self.world.subgroup(ranks, self.common_tag or name, global_ranks, timeout)

    def renumbered(self, survivors: list[int], tag: str) -> "SharedJob":
        """The same job and connections, in which those global ranks are numbered from 0."""
        rest = copy.copy(self)
        rest.ranks = {rank: self.ranks[before] for rank, before in enumerate(survivors)}
        rest.store, rest.common_tag = None, tag
        return rest

    def open_store(self) -> None:
        """Collective: a store that rank 0 keeps, and the others reach through rondo."""
        carrier = self.subgroup(list(self.ranks), "store", None)
        self.store = extension().JobStore(_core.share(carrier._handle), carrier.rank)
        self.has_torchs_store = False
        _process.track_extension(self.store)

    def leave(self) -> None:
        if self.store is not None:
            self.store.leave()
        self.world._handle.leave()


_jobs: list[SharedJob] = []
_default_group: "weakref.ref[dist.ProcessGroup] | None" = None  # that the jobs belong to, if it is not rondo's
_launched: SharedJob | None = None  # joined by `start_from_launcher`, for the default group that comes next


def leave(job: SharedJob) -> None:
    """The job's connections close with its last group."""
    if job in _jobs:
        _jobs.remove(job)
    job.leave()


def set_default(job: SharedJob | None) -> None:
    """The default group now lies in that job, so the jobs before it have the wrong global ranks."""
    global _default_group
    while _jobs:
        leave(_jobs[-1])
    _default_group = None
    if job is not None:
        _jobs.append(job)


def renumber(job: SharedJob, renumbered: SharedJob) -> None:
    """Puts the second in the place of the first, whose connections it goes on using."""
    _jobs[:] = [renumbered if each is job else each for each in _jobs]
    if job.store is not None:
        job.store.leave()


def take_launched() -> SharedJob | None:
    global _launched
    job, _launched = _launched, None
    return job


def job_in_store(store: dist.Store, rank: int, size: int) -> Job:
    return Job.from_store(rank, size, store.set, lambda key: store.get(key).decode() if store.check([key]) else None)


def _meet_in_store(options: Any, members: list[int]) -> SharedJob:  # noqa: ANN401
    return SharedJob(job_in_store(options.store, options.group_rank, options.group_size), members, options.timeout)


def job_for(options: Any) -> SharedJob:  # noqa: ANN401
    """`options` are torch's, for a group that this rank is making."""
    global _default_group
    members = options.global_ranks_in_group
    if not members and dist.is_initialized():  # a group of its own beside the default one, with other processes
        return _meet_in_store(options, list(range(options.group_size)))
    if not members or (_default_group is not None and _default_group() is not dist.group.WORLD):
        set_default(take_launched())
    if members and not _jobs:
        _default_group = weakref.ref(dist.group.WORLD)
    members = members or list(range(options.group_size))
    for job in _jobs:
        if all(each in job.ranks for each in members):
            return job
    _jobs.append(_meet_in_store(options, members))
    return _jobs[-1]


def start_from_launcher(described: Job, timeout: timedelta) -> Iterator[tuple[dist.Store, int, int]]:
    """Joins the launcher's job, and gives what one of torch's rendezvous handlers does."""
    global _launched
    extension()  # is built before any rank begins to wait for the others
    job = SharedJob(described, list(range(described.size)), timeout)
    job.open_store()
    os.environ.setdefault("LOCAL_RANK", str(job.world.local_rank))
    _launched = job
    yield job.store, job.world.rank, job.world.size
