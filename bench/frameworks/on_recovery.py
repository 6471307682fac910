"""The time from a rank's SIGKILL until all survivors have finished an allreduce without it, on 8 ranks of this host.

The ranks make allreduces of 32 bytes back to back, and each trial kills another of them. They are forked from this
process, so all contenders' ranks are equally large, and the kernel takes equally long to end one.
"""

import argparse
import itertools
import logging
import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from multiprocessing.process import BaseProcess

import numpy as np
import rondo
import torch
import torch.distributed as dist
import torchft
from rondo.torch._build import extension
from rondo.torch.ft import ProcessGroupRondo
from timing import print_result
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer

RANKS = 8
WARM_UP = 5  # allreduces of all ranks before the kill
PATIENCE = 3.0  # in seconds, for the warm-up and for the recovery

# torchft's timeouts for a heartbeat and for its process group, whose defaults are 5,000 and 60,000. They go down until
# it gets slower again, so its best is among them. rondo's shrink has nothing to tune, and is the same in every row.
TIMEOUTS_MS = [(100, 500), (50, 250), (25, 250), (12, 250)]

Contender = Callable[[int, int], Iterator[list[float]]]  # takes a rank and a port, and yields each allreduce's result
context = multiprocessing.get_context("fork")
ports = itertools.count(20000)


def with_shrink(rank: int, port: int) -> Iterator[list[float]]:
    world = rondo.Communicator(rondo.Job.at(f"127.0.0.1:{port}", rank, RANKS))
    mine, present = np.eye(RANKS, dtype=np.float32)[rank], np.empty(RANKS, np.float32)
    while True:
        try:
            world.allreduce(mine, present)
        except rondo.Error:
            world = world.shrink()
        else:
            yield present.tolist()


def discard_torchfts_logs() -> None:
    """Its servers write several lines in each step. Python's own errors are still shown."""
    logging.disable()
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def serve_lighthouse(port: int, timeout_ms: int) -> None:
    """A quorum waits for every live replica. With a short timeout for that, one that was left out once starts the next
    quorum while the others are connecting, and another is left out."""
    discard_torchfts_logs()
    server = LighthouseServer(
        f"127.0.0.1:{port}", RANKS - 1, join_timeout_ms=60_000, quorum_tick_ms=2, heartbeat_timeout_ms=timeout_ms
    )
    signal.pause()
    server.shutdown()


def with_torchft(kind: type, timeout_ms: int, group_timeout_ms: int, rank: int, port: int) -> Iterator[list[float]]:
    """The state that it heals is empty. Aborting after an error closes Gloo's connections, so the ranks that were not
    talking to the dead one need not wait out the group's timeout."""
    discard_torchfts_logs()
    group = kind(timedelta(milliseconds=group_timeout_ms))
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        group,
        lambda _: None,
        dict,
        min_replica_size=1,
        use_async_quorum=False,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=f"http://127.0.0.1:{port}",
        replica_id=f"replica_{rank}",
        hostname="127.0.0.1",
        heartbeat_interval=timedelta(milliseconds=timeout_ms / 4),
        checkpoint_transport=PGTransport(group, timedelta(seconds=1), torch.device("cpu")),
        init_sync=False,
    )
    mine = torch.eye(RANKS)[rank]
    while True:
        manager.start_quorum()
        manager.allreduce(present := mine.clone(), reduce_op=dist.ReduceOp.SUM).wait()
        if manager.errored() is None:
            yield present.tolist()
        else:
            group.abort()
        manager.should_commit()


def wait_until(holds: Callable[[], bool], processes: list[BaseProcess]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not holds() and time.monotonic() < deadline:
        if not all(each.is_alive() for each in processes):
            raise SystemExit("a process has ended that was not killed")
        time.sleep(0.02)
    return holds()


def trial(contender: Contender, victim: int, server: Callable[[int], None] | None = None) -> float:
    """The seconds, or infinity if the contender does not get going or does not recover."""
    full_calls, recovered_at = context.RawArray("q", RANKS), context.RawArray("d", RANKS)
    port, survivors = next(ports), [float(rank != victim) for rank in range(RANKS)]
    killed_at = context.RawValue("d", math.inf)

    def run(rank: int) -> None:
        for present in contender(rank, port):
            now = time.monotonic()
            if all(present):
                full_calls[rank] += 1
            elif present == survivors and now > killed_at.value and not recovered_at[rank]:
                recovered_at[rank] = now

    processes: list[BaseProcess] = [context.Process(target=run, args=[rank]) for rank in range(RANKS)]
    processes += [context.Process(target=server, args=[port])] if server else []
    try:
        for each in reversed(processes):
            each.start()
        if not wait_until(lambda: min(full_calls) >= WARM_UP, processes):
            return math.inf
        killed_at.value = time.monotonic()
        processes[victim].kill()
        others = [each for each in processes if each is not processes[victim]]
        if not wait_until(lambda: sum(map(bool, recovered_at)) == RANKS - 1, others):
            return math.inf
        return float(max(recovered_at) - killed_at.value)
    finally:
        for each in processes:
            each.kill()
        for each in processes:
            each.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=RANKS, help="for each contender in each row")
    trials = parser.parse_args().trials
    extension()
    for timeout_ms, group_timeout_ms in TIMEOUTS_MS:
        lighthouse = partial(serve_lighthouse, timeout_ms=timeout_ms)
        on_gloo = partial(with_torchft, torchft.ProcessGroupGloo, timeout_ms, group_timeout_ms)
        on_rondo = partial(with_torchft, ProcessGroupRondo, timeout_ms, group_timeout_ms)
        for victim in itertools.islice(itertools.cycle(range(RANKS)), trials):
            seconds = {
                "torchft on Gloo": trial(on_gloo, victim, lighthouse),
                "rondo's shrink": trial(with_shrink, victim),
                "torchft on rondo": trial(on_rondo, victim, lighthouse),
            }
            print_result(0, f"torchft's timeouts: heartbeat {timeout_ms} ms, group {group_timeout_ms} ms", seconds)


if __name__ == "__main__":
    main()
