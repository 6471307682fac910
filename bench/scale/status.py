"""How soon rondo-status answers on many ranks, and how often it names a slow one."""

import json
import os
import random
import signal
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markdown_table import table
from namespaces import Cluster, output_of, started


@dataclass
class Jobs:
    programs: Path
    cluster: Cluster

    @contextmanager
    def running(self, hosts: list[int], port: int, *arguments: str) -> Iterator[list[int]]:
        """Gives the ranks' pids, once the job has made its first step."""
        job = {"RONDO_SIZE": str(len(hosts)), "RONDO_RENDEZVOUS": f"10.9.0.1:{port}", "RONDO_SECRET": "bench"}
        with ExitStack() as stack:
            ranks = [
                stack.enter_context(
                    started(
                        [*self.cluster.on(host), str(self.programs / "scale-status"), *arguments],
                        os.environ | job | {"RONDO_RANK": str(rank)},
                    )
                )
                for rank, host in enumerate(hosts)
            ]
            assert ranks[0].stdout is not None
            if not ranks[0].stdout.readline():
                raise subprocess.CalledProcessError(ranks[0].wait(), ranks[0].args)
            try:
                yield [rank.pid for rank in ranks]
            finally:
                for rank in ranks:  # so that none lives to report the others' deaths
                    rank.send_signal(signal.SIGSTOP)

    def ask(self, pid: int, *, hidden: int | None = None) -> dict[str, Any]:
        """With `hidden`, the tool cannot see that process, as it could not if that were on another host."""
        command = [str(self.programs / "rondo-status"), "--json", str(pid)]
        if hidden is not None:
            hide = f'mount -t tmpfs none /proc/{hidden} && exec "$@"'
            command = ["unshare", "--mount", "sh", "-c", hide, "sh", *command]
        job: dict[str, Any] = json.loads(output_of(*command))["jobs"][0]
        return job


def answer_times(jobs: Jobs, hosts: list[int], from_afar: bool, repeats: int) -> list[float]:
    """Each time, rank 0 is stopped just before the question, when no neighbour has noticed its silence yet."""
    times = []
    with jobs.running(hosts, 29400, "sleep", "200", "-1") as pids:
        for _ in range(repeats):
            os.kill(pids[0], signal.SIGSTOP)
            start = time.monotonic()
            job = jobs.ask(pids[-1], hidden=pids[0]) if from_afar else jobs.ask(pids[0])
            times.append(time.monotonic() - start)
            os.kill(pids[0], signal.SIGCONT)
            states = [rank["state"] for rank in job["ranks"]]
            if states != ["silent" if from_afar else "stopped"] + ["running"] * (len(hosts) - 1):
                raise RuntimeError(f"a wrong answer: rank 0 is {states[0]}, and all are {dict(Counter(states))}")
            time.sleep(0.3)
    return times


def answer(jobs: Jobs, size: int, repeats: int) -> None:
    print(f"#### {size} ranks with rank 0 stopped\n")
    rows = []
    for name, hosts, from_afar in (
        ("one host", [0] * size, False),
        ("4 hosts, asked on another than rank 0's", [4 * rank // size for rank in range(size)], True),
    ):
        times = answer_times(jobs, hosts, from_afar, repeats)
        rows.append([name, f"{statistics.median(times):.2f}", f"{max(times):.2f}"])
    table([f"seconds to answer, of {repeats} times", "median", "longest"], rows)


def trial(jobs: Jobs, number: int, hosts: list[int], work: str, has_slow_rank: bool) -> bool:
    """Whether the tool names the slow rank and no other, in a new job that has run for 1.2 s."""
    slow = [random.Random(number).randrange(len(hosts))] if has_slow_rank else []
    with jobs.running(hosts, 20000 + number, work, "20", str(slow[0] if slow else -1)) as pids:
        time.sleep(1.2)
        job = jobs.ask(pids[0])
    return job["usual"]["working"] is not None and [rank["rank"] for rank in job["ranks"] if rank["slow"]] == slow


def straggler(jobs: Jobs, trials: int) -> None:
    print("#### Steps of 20 ms that vary by up to 10% either way\n")
    rows = []
    for name, hosts, work, has_slow_rank, count, at_once in (
        ("8 ranks on 4 hosts that sleep, one 10% slow", sorted([0, 1, 2, 3] * 2), "sleep", True, trials, 5),
        ("the same with none slow", sorted([0, 1, 2, 3] * 2), "sleep", False, trials // 2, 5),
        ("2 ranks on one host that compute, one 10% slow", [0, 0], "compute", True, trials * 2 // 5, 1),
    ):
        with ThreadPoolExecutor(at_once) as pool:
            results = [pool.submit(trial, jobs, number, hosts, work, has_slow_rank) for number in range(count)]
        rows.append([name, str(count), str(sum(result.result() for result in results))])
    table(["job", "trials", "exactly right"], rows)
