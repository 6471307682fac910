"""Joining the job, a rank's place in it, and the questions that scripts ask about Horovod's build."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from ... import Code, Communicator, Error, _world


class _Place(NamedTuple):
    cross_rank: int
    cross_size: int
    is_homogeneous: bool


_places: weakref.WeakKeyDictionary[Communicator, _Place] = weakref.WeakKeyDictionary()


def invalid(problem: str) -> Error:
    return Error(f"rondo: {problem}", Code.INVALID_ARGUMENT)


NO_PROCESS_SETS = "process sets are not offered; hvd.communicator().split(color) gives a communicator of some ranks"


class GlobalProcessSet:
    """All ranks. It is the only process set."""

    process_set_id = 0

    @property
    def ranks(self) -> list[int]:
        return list(range(self.size()))

    def size(self) -> int:
        return _world.size()

    def rank(self) -> int:
        return _world.rank()

    def included(self) -> bool:
        return True


global_process_set = GlobalProcessSet()


def world_of(process_set: object) -> Communicator:
    world = _world.communicator()
    if process_set is not global_process_set:
        world.refuse(NO_PROCESS_SETS)
    return world


def init(comm: Communicator | None = None, process_sets: Sequence[object] | None = None) -> None:
    """Joins the job that started this process, or takes `comm`. Calling it again without one does nothing."""
    if process_sets:
        raise invalid(NO_PROCESS_SETS)
    if comm is not None and not isinstance(comm, Communicator):
        raise invalid(
            f"comm is a {type(comm).__name__}, and must be a rondo.Communicator. For some of the ranks, split one. For "
            "mpi4py's, pass rondo.Communicator(rondo.Job.from_allgather(comm.rank, comm.size, comm.allgather))"
        )
    _world.init(comm)
    world = _world.communicator()
    if world not in _places:
        local_ranks, local_sizes = zip(*world.allgather_object((world.local_rank, world.local_size)), strict=True)
        before = local_ranks[: world.rank].count(world.local_rank)
        _places[world] = _Place(before, local_ranks.count(world.local_rank), len(set(local_sizes)) == 1)


def _place() -> _Place:
    if place := _places.get(_world.communicator()):
        return place
    raise invalid("call rondo.torch.init() first")


def cross_rank() -> int:
    """This rank's number among the ranks that have its local rank."""
    return _place().cross_rank


def cross_size() -> int:
    """How many ranks have this rank's local rank."""
    return _place().cross_size


def is_homogeneous() -> bool:
    """Whether every host has the same number of ranks."""
    return _place().is_homogeneous


def _not_used(verbose: bool = False) -> bool:
    """False, since rondo.torch uses none of the libraries that Horovod can be built with."""
    return False


mpi_built = mpi_enabled = mpi_threads_supported = gloo_built = gloo_enabled = _not_used
nccl_built = ddl_built = ccl_built = cuda_built = rocm_built = _not_used
