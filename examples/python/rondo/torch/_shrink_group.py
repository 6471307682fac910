"""The last step of torch's `shrink_group`, which puts a process group around the shrunk back end.

torch's own step does not suit rondo's groups, so they are made here as any other group is. torch's step connects to the
old store again, which waits out the timeout if its server was an excluded rank. It registers the back end for one
device only. And it takes the excluded ranks for global ranks, which they are only in a default group's first shrink.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ._build import extension

# The back end for the group that is being made, if it exists already.
ready_backend: contextvars.ContextVar[Any] = contextvars.ContextVar("ready_backend", default=None)


def _replace(old: dist.ProcessGroup, backend: Any, *flags: int) -> dist.ProcessGroup:  # noqa: ANN401
    from ._groups import backend_of

    shrunk, is_default = backend.owner, old is dist.group.WORLD
    backend_names, old_store = c10d._world.pg_map[old]
    description, device = old.group_desc, old.bound_device_id

    backend_of(old).owner.hand_job_to(shrunk)
    if is_default:
        c10d._destroy_all_other_groups(exclude_group=old)
    c10d._cleanup_original_group(old, is_default, *flags)

    before = ready_backend.set(backend)
    try:
        group, _ = c10d._new_process_group_helper(
            backend.size(),
            backend.rank(),
            [] if shrunk.is_world else shrunk.global_ranks,
            backend_names,
            shrunk.job.store if shrunk.is_world and shrunk.job.store is not None else old_store,
            shrunk.name,
            timeout=backend.options._timeout,
            device_id=device,
            group_desc=description,
        )
    finally:
        ready_backend.reset(before)
    c10d._world.pg_group_ranks[group] = {global_rank: rank for rank, global_rank in enumerate(shrunk.global_ranks)}
    if is_default:
        c10d._update_default_pg(group)
        c10d._world.group_count = 1  # as after init_process_group
    return group


def _finishing_on_rondo(original: Callable[..., dist.ProcessGroup]) -> Callable[..., dist.ProcessGroup]:
    @functools.wraps(original)
    def finish(about: dict[str, Any], excluded: set[int], backend: object, *flags: int) -> dist.ProcessGroup:
        if isinstance(backend, extension().Backend):
            return _replace(about["process_group"], backend, *flags)
        return original(about, excluded, backend, *flags)

    return finish


@functools.cache
def adapt_torch() -> None:
    if hasattr(c10d, "shrink_group"):
        c10d._finalize_shrunk_group = _finishing_on_rondo(c10d._finalize_shrunk_group)
