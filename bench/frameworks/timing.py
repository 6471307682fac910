"""Timing and printing for the on_*.py programs. It runs on every Python that the frameworks bring."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable


def time_interleaved(rounds: int, prepare: Callable[[], object], **runners: Callable[[], object]) -> dict[str, float]:
    """Each runner's median seconds. They take turns, and the first round does not count."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, runner in runners.items():
            prepare()
            start = time.perf_counter()
            runner()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def print_result(rank: int, row: str, seconds: dict[str, float]) -> None:
    if rank == 0:
        print("\nresult", json.dumps({"row": row, "seconds": seconds}), flush=True)
