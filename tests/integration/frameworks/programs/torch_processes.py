"""Ranks as forked processes, for the programs in which some die. Forking saves each the seconds of `import torch`."""

import multiprocessing
import os
import signal
import traceback
from multiprocessing.connection import wait

import rondo
import rondo.torch._build
import torch
import torch.distributed as dist

rondo.torch._build.extension()
context = multiprocessing.get_context("fork")
KILLED = -signal.SIGKILL


def start(function, *arguments):
    """A process that fails ends at once, though its other threads may be waiting."""

    def run():
        try:
            function(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    process = context.Process(target=run, daemon=True)
    process.start()
    return process


def finish(processes, killed=()):
    """It fails as soon as one ends wrongly, since the others may then wait for it. `killed` are indices."""
    running = {process.sentinel: index for index, process in enumerate(processes)}
    while running:
        ended = wait(running, timeout=200)
        assert ended, f"the processes {list(running.values())} hang"
        for index in map(running.pop, ended):
            processes[index].join()
            status = processes[index].exitcode
            assert status == (KILLED if index in killed else 0), f"process {index} ended with {status}"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def failure_of(call, *arguments, **more):
    try:
        call(*arguments, **more)
    except rondo.Error as problem:
        return problem
    raise AssertionError("it did not fail")


def refused(words, call, *arguments, **more):
    problem = failure_of(call, *arguments, **more)
    assert problem.code == rondo.Code.INVALID_ARGUMENT, problem
    assert words in str(problem), problem


def gathered(value, group=None):
    """Each member's value, in the order of their ranks."""
    values = [torch.tensor([-1]) for _ in range(dist.get_world_size(group))]
    dist.all_gather(values, torch.tensor([value]), group)
    return [int(each) for each in values]
