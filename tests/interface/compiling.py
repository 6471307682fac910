"""Running a compiler on the headers, for its verdict alone."""

import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[1]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


MPI = output_of("pkg-config", "--variable", "includedir", "mpich").strip()
FLAGS = ["-std=c++20", f"-I{SOURCE}/include", "-isystem", MPI, "-DMPICH_SKIP_MPICXX"]
WITH_GPU = [f"-I{SOURCE}/tests/emulator", *FLAGS]


def complaints(compiler, text, flags):
    command = [compiler, "-fsyntax-only", *flags, "-x", "c++", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0 or done.stderr
    print(done.stderr, end="")
    return done.stderr
