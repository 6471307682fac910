"""A small call from Python, back to back."""

import numpy as np
import rondo
from timing import print_result, time_interleaved

CALLS = 20_000
world = rondo.Communicator()
data = np.zeros(2, np.float32)


def calls() -> None:
    for _ in range(CALLS):
        world.allreduce(data)


print_result(world.rank, "allreduce of 8 B", {"Python": time_interleaved(9, world.barrier, time=calls)["time"] / CALLS})
