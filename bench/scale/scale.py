"""Measures rondo on many hosts and many ranks, checks the simulator against those runs, and prints Markdown.

The hosts are network namespaces, and nothing leaves them. Example: cmake/dev scale overlap
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_table import table
from namespaces import Cluster, output_of
from status import Jobs, answer, straggler

MIB = 1 << 20
FOUR_HOSTS = [0, 1, 2, 3]
LEVELS = ("encrypted", "authenticated")


def rows_of(output: str) -> list[list[str]]:
    return [line.split() for line in output.splitlines() if not line.startswith("#")]


@dataclass
class Bench:
    programs: Path
    cluster: Cluster

    @cached_property
    def stream(self) -> float:
        return self.cluster.stream_rate()

    def microseconds(
        self, hosts: list[int], collective: str, size: int, *flags: str, algorithm: str = "", security: str = ""
    ) -> float:
        """The slowest rank's mean, in place."""
        command = [str(self.programs / "rondo-bench"), collective, f"-b{size}", f"-e{size}", "-a3", *flags]
        return float(rows_of(self.cluster.run(hosts, command, algorithm, security=security))[0][9])

    def simulated(self, *arguments: str) -> list[list[str]]:
        return rows_of(output_of(self.programs / "rondo-simulate", *arguments))


def link_rate(b: Bench, hosts: list[int], collective: str, security: str = "") -> float:
    """Bytes a second on a host's links, for 64 MiB, as the median of three jobs."""
    share = (len(hosts) - 1) / len(hosts)
    factor = {"allreduce": 2 * share, "broadcast": 1}.get(collective, share)
    micros = statistics.median(
        b.microseconds(hosts, collective, 64 * MIB, "-n4", "-w2", "-z1", security=security) for _ in range(3)
    )
    return factor * 64 * MIB / micros * 1e6


def links(b: Bench) -> None:
    """64 MiB on 4 hosts of 1 Gbit/s"""
    rows = [["one TCP stream", "", f"{b.stream / 1e6:.1f}", ""]]
    for collective in ("allreduce", "broadcast", "reduce_scatter", "allgather", "alltoall"):
        encrypted, plain = (link_rate(b, FOUR_HOSTS, collective, level) for level in LEVELS)
        rows.append([collective, f"{encrypted / 1e6:.1f}", f"{plain / 1e6:.1f}", f"{encrypted / b.stream:.0%}"])
    table(["MB/s on a link", "encrypted", "not encrypted", "encrypted, of one stream"], rows)


def stripes(b: Bench) -> None:
    """64 MiB on 2 hosts, encrypted, with two links of 1 Gbit/s or with one on which a flow gets 250 Mbit/s"""
    with ExitStack() as stack:
        two_links = Bench(b.programs, Cluster(stack, 2, networks=2))
        limited = Bench(b.programs, Cluster(stack, 2))
        limited.cluster.limit_each_flow(250)
        single, parallel = limited.stream, limited.cluster.stream_rate(streams=8)
        rows = [["iperf3, 1 and 8 streams", "", "", "", f"{single / 1e6:.1f}, {parallel / 1e6:.1f}", ""]]
        for collective in ("allreduce", "broadcast", "alltoall"):
            one, two, capped = (link_rate(each, [0, 1], collective) for each in (b, two_links, limited))
            rates = [f"{one / 1e6:.1f}", f"{two / 1e6:.1f}", f"{two / one:.2f}", f"{capped / 1e6:.1f}"]
            rows.append([collective, *rates, f"{capped / parallel:.0%}"])
    table(["MB/s", "one link", "two links", "times as fast", "limited flows", "of 8 streams"], rows)


def encryption(b: Bench) -> None:
    """What encryption costs an allreduce on 2 hosts whose link has no limit, as the median of 5 runs in turn"""
    with ExitStack() as stack:
        fast = Bench(b.programs, Cluster(stack, 2, limit=()))
        rows = []
        for name, size in (("8 B", 8), ("4 KiB", 4096), ("256 KiB", 256 << 10), ("16 MiB", 16 * MIB)):
            flags = [f"-n{max(20, min(20000, 256 * MIB // size))}", "-c0"]
            runs = [
                [fast.microseconds([0, 1], "allreduce", size, *flags, security=level) for level in LEVELS]
                for _ in range(5)
            ]
            encrypted, plain = map(statistics.median, zip(*runs, strict=True))
            rows.append([name, f"{encrypted:.1f}", f"{plain:.1f}", f"{encrypted - plain:.1f}"])
    # Each rank has a core and keeps it busy, and sends and receives as many bytes as the buffer has.
    print(f"A rank spends {(encrypted - plain) * 1000 / size:.2f} s more of a core for each GB sent and received.\n")
    table(["us", "encrypted", "not encrypted", "difference"], rows)


def traffic(b: Bench) -> None:
    """Bytes that all hosts send for a 16 MiB allreduce"""

    def sent(hosts: list[int], element: str, iterations: int) -> int:
        before = b.cluster.bytes_sent()
        b.microseconds(hosts, "allreduce", 16 * MIB, f"-n{iterations}", "-w0", "-c0", f"-d{element}")
        return b.cluster.bytes_sent() - before

    rows = []
    for name, hosts, element in (
        ("1 rank a host", FOUR_HOSTS, "float"),
        ("2 consecutive ranks a host", sorted(FOUR_HOSTS * 2), "float"),
        ("6 consecutive ranks a host", sorted(FOUR_HOSTS * 6), "float"),
        ("2 ranks a host, round robin", FOUR_HOSTS * 2, "float"),
        ("1 rank a host", FOUR_HOSTS, "bfloat16"),
        ("2 consecutive ranks a host", sorted(FOUR_HOSTS * 2), "bfloat16"),
    ):
        # The difference leaves out start-up. An iteration runs once out of place and once in place.
        each = (sent(hosts, element, 4) - sent(hosts, element, 1)) / 6
        rows.append([name, element, f"{each / 1e6:.1f}", f"{each / (6 * 16 * MIB):.3f}"])
    table(["placement", "element", "MB", "of the least possible"], rows)


def batch(b: Bench) -> None:
    """1,000 allreduces of 256 B"""
    rows = []
    for transport in ("tcp", "shm"):
        run = ["env", f"RONDO_TRANSPORT={transport}", str(b.programs / "rondo-run"), "-n2"]
        separate, fused = map(float, output_of(*run, b.programs / "scale-probe", "batch").split())
        rows.append([transport, f"{separate:.0f}", f"{fused:.0f}", f"{separate / fused:.1f}"])
    table(["2 ranks", "separate calls (us)", "one batch (us)", "times as fast"], rows)


def overlap(b: Bench) -> None:
    """A 64 MiB allreduce on 4 hosts, behind a computation"""
    times = b.cluster.run(FOUR_HOSTS, [str(b.programs / "scale-probe"), "overlap"], spare_a_core=True)
    alone, computing, both = (float(t) / 1000 for t in times.split())
    hidden = (alone + computing - both) / alone
    table(
        ["allreduce (ms)", "computation (ms)", "both (ms)", "hidden"],
        [[f"{alone:.0f}", f"{computing:.0f}", f"{both:.0f}", f"{hidden:.0%}"]],
    )


def compression(b: Bench) -> None:
    """A compressed allreduce of 64 MiB on 4 hosts of 1 Gbit/s, encrypted"""
    times = [float(t) / 1000 for t in b.cluster.run(FOUR_HOSTS, [str(b.programs / "scale-probe"), "compress"]).split()]
    names = ["none", "bfloat16", "int8, with a residual"]
    rows = [[name, f"{ms:.0f}", f"{times[0] / ms:.2f}"] for name, ms in zip(names, times, strict=True)]
    table(["codec", "ms", "times as fast"], rows)


def ddp(b: Bench) -> None:
    """Training with DDP's hooks on 4 hosts of 1 Gbit/s"""
    print("| back end and hook | a step (ms) | final loss |\n| --- | ---: | ---: |", flush=True)
    print(b.cluster.run(FOUR_HOSTS, ["python", str(Path(__file__).with_name("ddp.py"))]))


def crowd(b: Bench) -> None:
    """Ranks start, reduce 4 KiB and leave, with 1,024 descriptors each"""
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))  # for the pipes to them
    rows = []
    with ExitStack() as stack:
        cluster = Cluster(stack, 16, limit=())
        for hosts, each in ((1, 256), (16, 16), (16, 128)):
            began = time.monotonic()
            command = ["prlimit", "--nofile=1024", str(b.programs / "scale-crowd")]
            median, most, descriptors = map(int, cluster.run(sorted([*range(hosts)] * each), command).split())
            figures = [f"{time.monotonic() - began:.1f}", f"{median / 1000:,.0f}", f"{most / median:.1f}"]
            rows.append([f"{hosts} x {each}", *figures, str(descriptors)])
    table(["hosts x ranks", "seconds", "median traffic (kB)", "greatest / median", "most descriptors"], rows)


def growth(b: Bench) -> None:
    """The cost of each item, at a usual number and at ten times that"""
    print("| | items | processor time (us) | heap kept (bytes) |\n| --- | ---: | ---: | ---: |")
    print(output_of(b.programs / "scale-growth"))


def start(b: Bench) -> None:
    """4 local ranks, from the last one's communicator to everyone's first result, in 30 runs"""
    rows = []
    for launcher in (
        [str(b.programs / "rondo-run")],
        ["mpirun.mpich"],
        ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"],
    ):
        if shutil.which(launcher[0]):
            runs = [output_of(*launcher, "-n", "4", b.programs / "scale-probe", "start") for _ in range(30)]
            times = [float(run) / 1000 for run in runs]
            rows.append([Path(launcher[0]).name, f"{statistics.median(times):.1f}", f"{max(times):.1f}"])
    table(["launcher", "median (ms)", "worst (ms)"], rows)


def idle(b: Bench) -> None:
    """What a rank uses while it waits 5 s for another, with 4 ranks"""
    rows = []
    for name, hosts in (("one host", [0, 0, 0, 0]), ("four hosts", FOUR_HOSTS)):
        used = float(b.cluster.run(hosts, [str(b.programs / "scale-probe"), "idle"]))
        rows.append([name, f"{used / 1e4:.2f}"])
    table(["placement", "% of a core"], rows)


def simulation(b: Bench) -> None:
    """Simulated allreduce: 2 us, 0.3 us a message and 100 Gbit/s unless a row says otherwise"""
    rows = []
    for cluster in (
        *(f"--hosts {hosts}" for hosts in (1000, 1023, 1024, 1025)),
        "--hosts 1023 --latency 20 --message 3",
        "--hosts 1024 --type bfloat16",
        "--hosts 1024 --ranks-per-host 8",
        "--hosts 1024 --ranks-per-host 8 --type bfloat16",
        "--hosts 1024 --ranks-per-host 6",
        "--hosts 1024 --ranks-per-host 8 --round-robin",
        "--hosts 2048 --ranks-per-host 8",
    ):
        small, large = b.simulated("allreduce", *cluster.split(), "8", "1G")
        rows.append([f"`{cluster}`", small[5], large[1], large[5], large[6]])
    table(["cluster", "8 B: time / bound", "1 GiB: algorithm", "time / bound", "bytes / bound"], rows)


def simulator(b: Bench) -> None:
    """The simulator's error on those links: simulated over measured time, less one"""
    hop = b.microseconds([0, 1], "allreduce", 8, "-n5000")
    cluster = [f"--latency={hop / 2}", f"--message={hop / 2}", f"--bandwidth={b.stream * 8e-9}"]
    sizes = [8, 4096, 256 << 10, 4 * MIB, 32 * MIB]
    rows, errors = [], []
    for collective, algorithm, hosts in (
        ("allreduce", "dissemination", FOUR_HOSTS),
        ("allreduce", "halving_doubling", FOUR_HOSTS),
        ("allreduce", "halving_doubling", [0, 1, 2]),
        ("allreduce", "direct", FOUR_HOSTS),
        ("allreduce", "direct", sorted(FOUR_HOSTS * 2)),
        ("broadcast", "binomial", FOUR_HOSTS),
        ("broadcast", "chain", FOUR_HOSTS),
        ("broadcast", "scatter_allgather", FOUR_HOSTS),
    ):
        count = max(hosts) + 1
        shape = [f"--hosts={count}", f"--ranks-per-host={len(hosts) // count}", f"--algorithm={algorithm}"]
        row = []
        for size, simulated in zip(sizes, b.simulated(collective, *shape, *cluster, *map(str, sizes)), strict=True):
            flags = [f"-n{max(2, min(2000, 16 * MIB // size))}", "-w1", "-c0"]
            row.append(float(simulated[2]) / b.microseconds(hosts, collective, size, *flags, algorithm=algorithm) - 1)
        errors.append(row)
        rows.append([f"{algorithm} {collective}, {count} x {len(hosts) // count}", *(f"{e:+.0%}" for e in row)])
    rows.append(
        ["median magnitude", *(f"{statistics.median(map(abs, column)):.0%}" for column in zip(*errors, strict=True))]
    )
    table(["hosts x ranks", "8 B", "4 KiB", "256 KiB", "4 MiB", "32 MiB"], rows)


def elastic(b: Bench) -> None:
    """Recovery and joins on 8 ranks"""
    program = b.programs / "scale-elastic"
    print("| ms, in 25 trials | hosts | median | longest | a barrier |\n| --- | ---: | ---: | ---: | ---: |")
    print(output_of(program, "localhost:29400"), end="")
    print(output_of(program, "10.9.0.1:29400", *map(b.cluster.namespace_of, FOUR_HOSTS)))


def status(b: Bench) -> None:
    """rondo-status, on links without a limit"""
    with ExitStack() as stack:
        jobs = Jobs(b.programs, Cluster(stack, 4, limit=()))
        answer(jobs, size=256, repeats=10)
        straggler(jobs, trials=100)


def gpu(b: Bench) -> None:
    """The bytes on each link of emulated GPUs, and the simulator's estimates for real ones"""
    sys.stdout.flush()
    if subprocess.run([b.programs / "link-bytes"], check=False).returncode != 0:
        sys.exit("cmake/dev scale: the count of the GPUs' links has failed")
    print("\nSimulated allreduce of float, with the bound that the links set:\n")
    rows = []
    for cluster in (
        "--gpu h100 --hosts 1 --ranks-per-host 8",
        "--gpu mi100 --hosts 1 --ranks-per-host 4",
        "--gpu h100 --hosts 2 --ranks-per-host 8 --bandwidth 400",
        "--gpu h100 --hosts 16 --ranks-per-host 8 --bandwidth 400",
    ):
        results = b.simulated("allreduce", *cluster.split(), "8", "1M", "1G")
        rows.append([f"`{cluster}`", *(f"{float(r[2]):.0f} ({max(float(r[3]), float(r[4])):.0f})" for r in results)])
    table(["cluster", "8 B: us (bound)", "1 MiB", "1 GiB"], rows)


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part
    for part in (
        links,
        stripes,
        encryption,
        traffic,
        batch,
        overlap,
        compression,
        ddp,
        crowd,
        growth,
        start,
        idle,
        elastic,
        status,
        simulation,
        simulator,
        gpu,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="cmake/dev scale", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--vet", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"all, or some of: {' '.join(PARTS)}")
    args = parser.parse_args()
    for unknown in set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}; there are: {' '.join(PARTS)}")
    if args.vet:
        return
    if not args.isolated:
        own = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RONDO_")}
        os.execvpe("unshare", [*own, sys.executable, "-B", *sys.argv, "--isolated"], environment)
    with ExitStack() as stack:
        output_of("ip", "link", "set", "lo", "up")
        bench = Bench(args.programs, Cluster(stack, 4))
        for name in args.parts or PARTS:
            print(f"### {PARTS[name].__doc__}\n")
            PARTS[name](bench)


if __name__ == "__main__":
    main()
