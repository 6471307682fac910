"""`import torch` calls `register`, so that `init_process_group("rondo")` needs no import."""

from datetime import timedelta
from typing import Any


def _create(store: Any, rank: int, size: int, timeout: timedelta) -> object:  # noqa: ANN401
    from .torch import ProcessGroup

    return ProcessGroup(store, rank, size, timeout)


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and "rondo" not in dist.Backend.backend_list:
        dist.Backend.register_backend("rondo", _create, devices=["cpu"])
