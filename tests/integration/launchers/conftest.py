import subprocess
from functools import cache
from pathlib import Path

import pytest
from hosts import PROGRAMS, SOURCE, TOOLS, Network


def pytest_sessionstart():
    links = subprocess.run(["ip", "-o", "link"], check=True, capture_output=True, text=True).stdout
    if " UP " in links:
        pytest.exit("these tests need a network namespace of their own; run cmake/dev test full launchers", 2)


@pytest.fixture
def network(tmp_path):
    made = Network(tmp_path)
    yield made
    made.close()


@pytest.fixture
def host(network):
    return network.hosts("n1")[0]


@pytest.fixture(scope="session")
def beside_mpi(tmp_path_factory):
    """Builds the program of that name against one of the MPI libraries."""

    @cache
    def build(library):
        program = tmp_path_factory.mktemp("mpi") / library
        if library == "openmpi5":
            home = TOOLS / library
            flags = [f"-I{home}/include", f"{home}/lib/libmpi.so", f"-Wl,-rpath,{home}/lib"]
        else:
            query = ["pkg-config", "--cflags", "--libs", {"openmpi4": "ompi-c", "mpich": "mpich"}[library]]
            flags = subprocess.run(query, check=True, capture_output=True, text=True).stdout.split()
        sources = [f"-I{SOURCE}/include", Path(__file__).with_name("beside_mpi.cpp"), PROGRAMS / "libchecked.so"]
        command = ["g++", "-std=c++20", "-DOMPI_SKIP_MPICXX", *sources, f"-Wl,-rpath,{PROGRAMS}", *flags, "-o", program]
        subprocess.run(command, check=True)
        return program

    return build
