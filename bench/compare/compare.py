"""Races rondo against MPI libraries and Gloo on two ranks, and prints the ratio at each size.

Start it with `cmake/dev compare`, which builds rondo and installs the peers that Debian has.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import contenders
import ratios

SIZES = [8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20]
SECONDS_FOR_A_RUN = 300

# glibc's `rep movsb` slows the peers' copies on some processors. Turning it off keeps the race fair.
FAST_MEMCPY = {"GLIBC_TUNABLES": "glibc.cpu.x86_rep_movsb_threshold=2000000000"}


def isolation() -> list[str]:
    """A prefix that runs a command with only a loopback interface, where the system allows that."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], check=False, capture_output=True).returncode == 0:
            return prefix
    return []


def run(who: contenders.Contender, sizes: list[int], prefix: list[str]) -> list[ratios.Sample]:
    with tempfile.TemporaryDirectory() as directory:
        probe = Path(directory) / "probe"
        probe.write_bytes(bytes(4096))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RONDO_")}
        with subprocess.Popen(
            [*prefix, *who.command, str(probe), *map(str, sizes)],
            env=inherited | FAST_MEMCPY | who.environment | {"COMPARE_DIRECTORY": directory},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=SECONDS_FOR_A_RUN)[0]
            except subprocess.TimeoutExpired:
                output = f"no end after {SECONDS_FOR_A_RUN} s"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)
    if process.returncode != 0:
        sys.exit(f"{who.name} over {who.transport} failed; leave it out with --skip:\n{output}")
    rows = [line.split()[1:] for line in output.splitlines() if line.startswith("sample ")]
    return [
        ratios.Sample(who.name, who.transport, collective, int(size), float(time), (float(before), float(after)))
        for collective, size, time, before, after in rows
    ]


def positive(words: str) -> int:
    if int(words) < 1:
        raise argparse.ArgumentTypeError(f"{words} is not positive")
    return int(words)


def size_in_bytes(words: str) -> int:
    if positive(words) % 4 != 0 or int(words) > 1 << 32:
        raise argparse.ArgumentTypeError(f"{words} is not a multiple of 4, up to 4 GiB")
    return int(words)


def main() -> None:
    parser = argparse.ArgumentParser(prog="cmake/dev compare", description=__doc__)
    parser.add_argument("programs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=positive, default=12, help="turns for each library (12)")
    parser.add_argument(
        "--transport", nargs="+", choices=contenders.TRANSPORTS, default=contenders.TRANSPORTS, help="only these"
    )
    parser.add_argument("--sizes", type=size_in_bytes, nargs="+", default=SIZES, metavar="BYTES")
    parser.add_argument("--skip", nargs="+", default=[], metavar="PEER", help='such as Gloo or "Open MPI 4"')
    chosen = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the comparison needs two cores")

    programs = chosen.programs.resolve()
    peers = list(contenders.peers(programs))
    for name in set(chosen.skip) - {who.name for who in peers}:
        parser.error(f"--skip: no peer is called {name!r}; there are {', '.join(sorted({w.name for w in peers}))}")
    field = [*contenders.rondo(programs), *(who for who in peers if who.name not in chosen.skip)]
    prefix = isolation()
    samples = []
    for turn in range(1, chosen.rounds + 1):
        for who in field:
            if who.transport in chosen.transport:
                print(f"round {turn} of {chosen.rounds}: {who.name} over {who.transport}", file=sys.stderr, flush=True)
                samples += run(who, chosen.sizes, prefix)
    print("\n".join(ratios.tables(samples)))


if __name__ == "__main__":
    main()
