"""Times rondo under Python, PyTorch, JAX, Horovod, IMB and LAMMPS, on two ranks of this host, as Markdown tables.

The part `recovery` has 8 ranks, of which it kills one, and compares rondo's shrink with torchft.

Example: cmake/dev frameworks torch
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent

# As in the comparison: glibc's `rep movsb` slows MPI's copies on some processors.
FAST_MEMCPY = "GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=2000000000"

IMB_ROUNDS = 41
IMB_COLLECTIVES = """Allreduce Reduce Reduce_scatter Reduce_scatter_block Bcast Barrier Allgather Allgatherv Alltoall
    Alltoallv Gather Gatherv Scatter Scatterv"""

Sample = tuple[str, str, float]  # the row, the column and the seconds


def run(*command: object, **variables: object) -> str:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    ended = subprocess.run(
        [str(word) for word in command], env=environment, capture_output=True, text=True, timeout=1500
    )
    if ended.returncode != 0:
        raise SystemExit(f"{command} failed:\n{ended.stdout}{ended.stderr}")
    return ended.stdout


def samples_in(output: str, column: str = "") -> Iterator[Sample]:
    for result in map(json.loads, re.findall(r"^result (.*)", output, re.MULTILINE)):
        yield from ((result["row"], column or name, seconds) for name, seconds in result["seconds"].items())


@dataclass
class Parts:
    build: Path
    tools: Path

    def _with_and_without(self, rounds: int, library: str = "mpich") -> Iterator[tuple[str, list[str]]]:
        for _ in range(rounds):
            yield "MPI", ["env", FAST_MEMCPY]
            yield "rondo", ["env", FAST_MEMCPY, f"LD_PRELOAD={self.build}/lib/librondo-{library}.so"]

    def python(self) -> Iterator[Sample]:
        launch = [self.build / "bin/rondo-run", "-n", 2]
        for _ in range(9):
            yield from samples_in(run(*launch, self.tools / "torch/bin/python", HERE / "on_numpy.py"))
            with tempfile.NamedTemporaryFile() as file:
                run(*launch, self.build / "bin/rondo-bench", "allreduce", "-b8", "-e8", "-n100000", "-J", file.name)
                yield "allreduce of 8 B", "C++", json.load(file)["results"][0]["in_place"]["time_us"] / 1e6

    def _on_two_ranks(self, environment: str, program: str, *arguments: str, **variables: object) -> Iterator[Sample]:
        python = self.tools / environment / "bin/python"
        return samples_in(run(self.build / "bin/rondo-run", "-n", 2, python, HERE / program, *arguments, **variables))

    def torch(self) -> Iterator[Sample]:
        """The fake back end is written in Python in the newest torch, and in C++ in the other, whose floor is lower."""
        yield from self._on_two_ranks(
            "torch-newest", "on_torch.py", "small", "decoding", "training", TORCH_FR_BUFFER_SIZE=0
        )
        for row, column, seconds in self._on_two_ranks("torch-newest", "on_torch.py", "small", "decoding"):
            yield f"{row}, with the flight recorder", column, seconds
        for row, column, seconds in self._on_two_ranks("torch", "on_torch.py", "small"):
            yield f"{row}, on the older torch", column, seconds

    def recovery(self) -> Iterator[Sample]:
        return samples_in(run(self.tools / "torch-newest/bin/python", HERE / "on_recovery.py"))

    def jax(self) -> Iterator[Sample]:
        for backend in ["Gloo", "rondo"] * 3:
            yield from self._on_two_ranks("torch-newest", "on_jax.py", backend, JAX_PLATFORMS="cpu")

    def horovod(self) -> Iterator[Sample]:
        programs = self.tools / "horovod/bin"
        for column, prefix in self._with_and_without(4):
            output = run(programs / "mpirun", "-n", 2, *prefix, programs / "python", HERE / "on_horovod.py")
            yield from samples_in(output, column)

    def imb(self) -> Iterator[Sample]:
        home = self.tools / "intel"
        intel = {
            "I_MPI_ROOT": home,
            "I_MPI_FABRICS": "shm",
            "LD_LIBRARY_PATH": home / "lib",
            "PATH": f"{home}/bin:/usr/bin",
        }
        for _ in range(IMB_ROUNDS):
            for column, prefix in [*self._with_and_without(1), ("MPI again", ["env", FAST_MEMCPY])]:
                output = run(home / "bin/mpirun", "-n", 2, *prefix, "IMB-MPI1", *IMB_COLLECTIVES.split(), **intel)
                for table in output.split("# Benchmarking ")[1:]:
                    for size, slowest in re.findall(r"^ +(?:(\d+) +)?\d+ +\d+\.\d+ +(\S+)", table, re.MULTILINE):
                        yield f"{table.split()[0]} {size or 1}", column, float(slowest) / 1e6

    def programs(self) -> Iterator[Sample]:
        launchers = {
            "openmpi": ["mpirun.openmpi", "--allow-run-as-root"],
            "mpich": ["mpirun.mpich", "-bind-to", "core"],
        }
        with tempfile.TemporaryDirectory() as folder:
            for library, launcher in launchers.items():
                run(f"mpicc.{library}", "-O2", HERE / "communicator_churn.c", "-o", f"{folder}/churn")
                for column, prefix in self._with_and_without(15, library):
                    seconds = float(run(*launcher, "-n", 2, *prefix, f"{folder}/churn"))
                    yield f"make, use once and free a communicator, {library}", column, seconds
        lammps = ["lmp", "-in", HERE.parents[1] / "tests/integration/frameworks/programs/slab.lmp", "-log", "none"]
        for column, prefix in self._with_and_without(21, "openmpi"):
            output = run(*launchers["openmpi"], "-n", 2, *prefix, *lammps, "-var", "steps", 1000)
            yield "LAMMPS, 1,000 steps", column, float(re.findall(r"Loop time of (\S+)", output)[0])


def format_time(seconds: float) -> str:
    if math.isinf(seconds):
        return "fails"
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "us")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def print_table(title: str, samples: Iterable[Sample]) -> None:
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row, column, seconds in samples:
        rows[row][column].append(seconds)
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    print(f"\n| {title} | {' | '.join(columns)} | {columns[0]} / {columns[1]} |\n|---|{'---:|' * (len(columns) + 1)}")
    for row, times in rows.items():
        medians = {column: statistics.median(each) for column, each in times.items()}
        cells = [format_time(medians[column]) if column in medians else "" for column in columns]
        print(f"| {row} | {' | '.join(cells)} | {medians[columns[0]] / medians[columns[1]]:.2f} |", flush=True)


def print_imb_table(title: str, samples: Iterable[Sample]) -> None:
    """Speeds are MPI's time over the other's. MPI against itself shows how much of a difference is noise."""
    times: dict[str, dict[int, dict[str, list[float]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row, column, seconds in samples:
        name, size = row.split()
        times[name][int(size)][column].append(seconds)
    print(f"\n| {title} | mean | best | worst | sizes under 0.95 | 0 bytes | MPI against itself: worst | under 0.95 |")
    print(f"|---|{'---:|' * 7}")
    for name, sizes in times.items():
        ours, again = (
            {size: statistics.median(each["MPI"]) / statistics.median(each[column]) for size, each in sizes.items()}
            for column in ("rondo", "MPI again")
        )
        empty = f"{ours.pop(0):.2f}" if 0 in ours else ""
        again.pop(0, None)
        worst = min(ours, key=ours.__getitem__)
        slow, slow_again = (sum(speed < 0.945 for speed in speeds.values()) for speeds in (ours, again))
        print(
            f"| {name} | {statistics.geometric_mean(ours.values()):.2f} | {max(ours.values()):.2f} "
            f"| {ours[worst]:.2f}{f' at {worst:,} B' if len(ours) > 1 else ''} "
            f"| {slow} of {len(ours)} | {empty} | {min(again.values()):.2f} | {slow_again} |"
        )


def main() -> None:
    names = ["python", "torch", "recovery", "jax", "horovod", "imb", "programs"]
    parser = argparse.ArgumentParser(prog="cmake/dev frameworks", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tools", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--vet", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("part", nargs="?", choices=names, help="only this one")
    args = parser.parse_args()
    if args.vet:
        return
    for name in [args.part] if args.part else names:
        (print_imb_table if name == "imb" else print_table)(name, getattr(Parts(args.build, args.tools), name)())


if __name__ == "__main__":
    main()
