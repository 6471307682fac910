"""Runs the libraries side by side. All stay started and asleep, and one at a time is woken for one trial.

The cores' distance changes by itself, so the next trial is always the one that lacks samples at the present distance.
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from cases import Case
from libraries import FABRICS, Library
from ratios import MIN_SAMPLES, Sample, far_from

TRIAL_TIMEOUT = 60

# glibc's `rep movsb` slows the peers' copies on some processors. Turning it off keeps the comparison fair.
# On a fabric the copies are made inside UCX or libfabric, so there rondo gets the same setting.
FAST_MEMCPY = {"GLIBC_TUNABLES": "glibc.cpu.x86_rep_movsb_threshold=2000000000"}


@cache
def isolation() -> list[str]:
    """A prefix that runs a command with only a loopback interface, where the system allows that."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], check=False, capture_output=True).returncode == 0:
            return prefix
    return []


class Runner:
    """One library's ranks, which `cleanup` ends."""

    def __init__(self, library: Library, cleanup: ExitStack) -> None:
        self.library = library
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (self._folder / "probe").write_bytes(bytes(4096))
        self._replies, *self._requests = map(
            self._pipe, ["replies", *(f"requests{rank}" for rank in range(library.ranks))]
        )
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RONDO_")}
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*isolation(), *library.command, self._folder],
                env=inherited
                | ({} if library.name == "rondo" and library.transport not in FABRICS else FAST_MEMCPY)
                | library.environment
                | {"COMPARE_DIRECTORY": str(self._folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        cleanup.callback(self._end)
        self.run("barrier", 8)

    def _pipe(self, name: str) -> int:
        os.mkfifo(self._folder / name)
        return os.open(self._folder / name, os.O_RDWR)

    def _end(self) -> None:
        for pipe in [self._replies, *self._requests]:
            os.close(pipe)
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGTERM)

    def run(self, trial: str, size: int) -> list[Sample]:
        library = self.library
        for pipe in self._requests:
            os.write(pipe, f"{trial} {size}\n".encode())
        deadline = time.monotonic() + TRIAL_TIMEOUT
        while not select.select([self._replies], [], [], 2)[0]:
            if self._process.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "log").read_text(errors="replace")
                sys.exit(f"{library.name} over {library.transport} failed or hung; leave it out with --skip:\n{log}")
        figures = [float(word) for word in os.read(self._replies, 4096).split()]
        batches = zip(figures[1::2], figures[::2], figures[2::2], strict=False)
        return [Sample(library.name, library.transport, library.ranks, trial, size, *batch) for batch in batches]


def run_interleaved(selected: list[Library], cases: list[Case], seconds: float) -> list[Sample]:
    """Samples for `seconds`, or longer if that is needed to run each trial once."""
    samples: list[Sample] = []
    with ExitStack() as cleanup:
        runners = [Runner(library, cleanup) for library in selected]
        cells = [(case.trial, size, runner) for case in cases for size in case.sizes for runner in runners]
        spent: dict[object, float] = defaultdict(float)
        counts: Counter[object] = Counter()
        far, start, reported_at = False, time.monotonic(), 0.0
        while True:
            now = time.monotonic()
            late = now - start > seconds
            open_cells = [cell for cell in cells if not late or spent[cell, False] + spent[cell, True] == 0]
            if not open_cells:
                return samples
            if now - reported_at > 20:
                reported_at = now
                print(
                    f"{cases[0].ranks} ranks, {cases[0].transport}: {now - start:.0f} s of {seconds:.0f}",
                    file=sys.stderr,
                )
            cell = min(open_cells, key=lambda each: (counts[each, far] >= MIN_SAMPLES, spent[each, far]))
            trial, size, runner = cell
            samples += (latest := runner.run(trial, size))
            spent[cell, far] += time.monotonic() - now
            limit = far_from(samples)
            for sample in latest:
                far = sample.after > limit
                counts[cell, far] += (sample.before > limit) == far
