"""A communication hook for DistributedDataParallel that compresses gradients between hosts."""

import torch
import torch.distributed as dist

from .. import Code, Error
from .._modes import Codec
from ._groups import backend_of

_CODECS = {"none": 0, "bfloat16": 1, "int8": 2}  # as in rondo.h


class CompressionState:
    """The state for `compression_hook`, of which each model needs its own. It keeps a residual for each bucket."""

    def __init__(
        self, codec: Codec = "int8", process_group: dist.ProcessGroup | None = None, error_feedback: bool = True
    ) -> None:
        if codec not in _CODECS:
            problem = f"rondo: the codec is {codec!r}, and must be 'int8', 'bfloat16' or 'none'"
            raise Error(problem, Code.INVALID_ARGUMENT)
        self.codec, self.process_group, self.error_feedback = codec, process_group, error_feedback
        self._residuals: dict[int, tuple[list[int], torch.Tensor]] = {}

    def _residual_for(self, bucket: dist.GradBucket) -> torch.Tensor:
        """DDP rebuilds its buckets after the first step, and a bucket with other parameters starts afresh."""
        parameters = [id(each) for each in bucket.parameters()]
        known = self._residuals.get(bucket.index())
        if known is None or known[0] != parameters:
            known = parameters, torch.zeros_like(bucket.buffer(), dtype=torch.float32)
            self._residuals[bucket.index()] = known
        return known[1]


def compression_hook(state: CompressionState, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket, as `model.register_comm_hook(CompressionState("int8"), compression_hook)`."""
    group = state.process_group or dist.group.WORLD
    backend = backend_of(group)
    if backend is None:
        problem = f"rondo: compression_hook needs a process group of rondo's, not of {dist.get_backend(group)}"
        raise Error(problem, Code.INVALID_ARGUMENT)
    if bucket.buffer().is_sparse:
        work = dist.all_reduce(bucket.buffer(), dist.ReduceOp.AVG, group, async_op=True)
    else:
        residual = state._residual_for(bucket) if state.error_feedback else None
        work = backend.compressed_average(bucket.buffer(), _CODECS[state.codec], residual)
    averaged: torch.futures.Future[torch.Tensor] = work.get_future().then(lambda done: done.value()[0])
    return averaged
