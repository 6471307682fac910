"""`import torch` calls `register`, so that `init_process_group("rondo")` needs no import.

It also adapts the few places where torch has no hook for another back end. Each acts only on a group of rondo's.
"""

import contextvars
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlparse

from . import Code, Communicator, Error, Job

# The name that the back end being made answers to. It is Gloo's if the program has asked for that.
_backend_name = contextvars.ContextVar("backend_name", default="rondo")


def _replaces_gloo() -> bool:
    value = os.environ.get("RONDO_REPLACE_GLOO", "").strip().strip("\"'").lower()
    if value not in {"", "0", "false", "no", "off", "1", "true", "yes", "on"}:
        raise Error(f"rondo: RONDO_REPLACE_GLOO is {value!r}, and must be 1 or 0", Code.INVALID_ARGUMENT)
    return value in {"1", "true", "yes", "on"}


def _on_rondo(backend: str) -> str | None:
    """The `backend` argument that a group is to be made with, or None if rondo has no part in it."""
    from torch.distributed.distributed_c10d import BackendConfig

    names = BackendConfig(backend).get_device_backend_map()
    if "gloo" in names.values() and _replaces_gloo():
        pairs = ",".join(f"{device}:{'rondo' if name == 'gloo' else name}" for device, name in names.items())
        return "rondo" if backend == "gloo" else pairs
    return backend if "rondo" in names.values() else None


def _create(options: Any, _backend_options: object) -> object:  # noqa: ANN401
    from .torch._groups import create_backend

    return create_backend(options, _backend_name.get())


def _making_groups_on_rondo(original: Callable[..., Any]) -> Callable[..., Any]:
    """Under RONDO_REPLACE_GLOO the group still says that it is Gloo's, since libraries decide by that name."""
    import torch.distributed as dist
    from torch.distributed.distributed_c10d import BackendConfig, _world

    @functools.wraps(original)
    def make_group(
        group_size: int, group_rank: int, global_ranks_in_group: list[int], backend: str, *rest: object, **named: object
    ) -> object:
        used = _on_rondo(backend)
        if used is None:
            return original(group_size, group_rank, global_ranks_in_group, backend, *rest, **named)
        before = _backend_name.set("rondo" if used == backend else "gloo")
        try:
            group, store = original(group_size, group_rank, global_ranks_in_group, used, *rest, **named)
        finally:
            _backend_name.reset(before)
        if isinstance(group, dist.ProcessGroup):
            _world.pg_map[group] = (backend, store)
            _world.pg_backend_config[group] = str(BackendConfig(backend))
            # Older versions leave such a group without a default back end.
            if set(BackendConfig(used).get_device_backend_map().values()) <= {"rondo", "gloo"}:
                group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        return group, store

    return make_group


def _recording_as_gloo(original: Callable[..., None]) -> Callable[..., None]:
    """torch files calls under the back end's name. Its dumps and tools look under Gloo's by default."""

    @functools.wraps(original)
    def attach(group: Any, config: Any, *rest: object) -> None:  # noqa: ANN401
        if "rondo" not in config.get_device_backend_map().values():
            return original(group, config, *rest)
        from .torch._groups import backend_of

        backend = backend_of(group)
        name, backend.shown_name = backend.shown_name, "gloo"
        try:
            return original(group, config, *rest)
        finally:
            backend.shown_name = name

    return attach


def _backend_being_initialised() -> str | None:
    """torch does not tell a rendezvous handler, so this looks in its caller."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in {__name__, "torch.distributed.rendezvous"}:
        frame = frame.f_back
    return frame.f_locals["backend"] if frame and frame.f_code.co_name == "init_process_group" else None


def _launched_job(url: str) -> Job | None:
    """The launcher's job, if torch's own variables do not lead to one, or if rondo-run has started this very rank."""
    given = dict(parse_qsl(urlparse(url).query))
    place = given.get("rank", os.environ.get("RANK")), given.get("world_size", os.environ.get("WORLD_SIZE"))
    has_master = os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")
    is_rondo_runs = place == (os.environ.get("RONDO_RANK"), os.environ.get("RONDO_SIZE"))
    if all(place) and has_master and not is_rondo_runs:
        return None
    job = Job.detect()
    return job if place[0] in {None, str(job.rank)} and place[1] in {None, str(job.size)} else None


def _starting_under_any_launcher(original: Callable[..., Any]) -> Callable[..., Any]:
    import torch.distributed as dist

    @functools.wraps(original)
    def meet(url: str, **named: Any) -> object:  # noqa: ANN401
        backend = _backend_being_initialised()
        job = _launched_job(url) if backend and _on_rondo(backend) else None
        if job is None:
            return original(url, **named)
        from .torch._jobs import start_from_launcher

        return start_from_launcher(job, named.get("timeout", dist.default_pg_timeout))

    return meet


def _communicator_of(group: Any) -> Communicator:  # noqa: ANN401
    from .torch._groups import backend_of

    if (backend := backend_of(group)) is None:
        raise AttributeError("only a process group on rondo has a communicator")
    communicator: Communicator = backend.owner.communicator
    return communicator


def register() -> None:
    import torch.distributed as dist

    if not dist.is_available() or "rondo" in dist.Backend.backend_list:
        return
    from torch.distributed import distributed_c10d as c10d
    from torch.distributed.rendezvous import _rendezvous_handlers as handlers

    dist.Backend.register_backend("rondo", _create, extended_api=True, devices=["cpu", "cuda"])
    dist.ProcessGroup.communicator = property(_communicator_of)
    c10d._new_process_group_helper = _making_groups_on_rondo(c10d._new_process_group_helper)
    handlers["env"] = _starting_under_any_launcher(handlers["env"])
    if hasattr(c10d, "_maybe_attach_flight_recorder"):  # before it came, torch recorded only its own back ends
        c10d._maybe_attach_flight_recorder = _recording_as_gloo(c10d._maybe_attach_flight_recorder)
