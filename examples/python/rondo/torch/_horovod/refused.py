"""The parts of Horovod that are not offered. Each says what to do instead."""

from collections.abc import Callable
from typing import Final, NoReturn

from .job import NO_PROCESS_SETS, invalid

Adasum: Final = "adasum"
"""Scripts name it in branches that they do not take, so only its use is refused."""

NO_ADASUM = "Adasum is not offered; use op=hvd.Average, and scale the learning rate by hvd.size()"


def _refusing(problem: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise invalid(problem)

    return refuse


join = _refusing(
    "join is not offered. Give every rank the same number of steps, as DistributedSampler does, or let a rank that has "
    "no data call optimizer.step() without a backward pass. To wait for the other ranks, call hvd.barrier()"
)
ProcessSet = add_process_set = remove_process_set = _refusing(NO_PROCESS_SETS)
start_timeline = stop_timeline = _refusing(
    "Horovod's timeline is not offered; set RONDO_TRACE to a directory for rondo's own"
)


class _Elastic:
    run = TorchState = ObjectState = State = ElasticSampler = staticmethod(
        _refusing(
            "Horovod's elastic training is not offered. Use rondo.torch.State(world, model, optimizer), whose run() "
            "commits each step, goes on without lost ranks, and admits new ones"
        )
    )


elastic = _Elastic()
