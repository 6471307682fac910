"""The real jaxlib, with rondo as its MPI library. Each rank is a process that runs programs/jax_calls.py."""

import os
import re
import signal
from collections import Counter

import pytest
from running import NEWEST, PROGRAMS, WITH_RONDO, finish, run, start

PYTHON = NEWEST.python
PROGRAM = [PYTHON, PROGRAMS / "jax_calls.py"]
ON_CPU = NEWEST.variables | {"JAX_PLATFORMS": "cpu"}


def by_hand(size, case):
    """With no launcher to end them, the ranks must end by themselves."""
    job = {"RONDO_SIZE": size, "RONDO_RENDEZVOUS": "127.0.0.1:29410", "RONDO_TIMEOUT": 1000}
    return [start(*PROGRAM, case, RONDO_RANK=rank, **job, **ON_CPU) for rank in range(size)]


@pytest.fixture(scope="module")
def passed():
    """How often each check has passed, on four ranks."""
    output = run("rondo-run", "-n", 4, *PROGRAM, "collectives", **ON_CPU)
    return Counter(re.findall(r"^(\w+) passed$", output, re.MULTILINE))


@pytest.mark.parametrize("name", ["psum", "pmax", "pmin", "all_gather", "psum_scatter", "all_to_all", "ppermute"])
def test_a_collective_gives_numpys_answer_for_short_and_long_arrays(passed, name):
    assert passed[name] == 2 * 4


def test_every_type_gives_numpys_answer(passed):
    assert (passed["types"], passed["integer_types"], passed["bfloat16"]) == (13 * 4, 8 * 4, 4)


@pytest.mark.parametrize("name", ["mesh_columns", "mesh_rows", "reversed_mesh"])
def test_a_group_of_a_mesh_has_its_members_in_order(passed, name):
    assert passed[name] == 4


def test_a_sum_has_the_canonical_order(passed):
    assert passed["canonical_order"] == 4


def test_it_needs_no_address_under_mpirun():
    assert run("mpirun.openmpi", "--oversubscribe", "-n", 2, *PROGRAM, "psum", **ON_CPU).count("psum passed") == 2


def test_ranks_on_two_hosts_find_the_coordinator():
    outside = f"nsenter --target {os.getpid()} --net"
    make_host = f"""set -e
        ip link add inner type veth peer outer netns {os.getpid()}
        ip link set lo up; ip link set inner up; ip address add 10.78.0.2/24 dev inner
        {outside} ip link set outer up; {outside} ip address add 10.78.0.1/24 dev outer
        echo ready; exec "$@" """
    job = {"RONDO_SIZE": 2, "RONDO_RENDEZVOUS": "10.78.0.2:29411", "RONDO_SECRET": "for this test only"} | ON_CPU
    first = start("unshare", "--net", "bash", "-c", make_host, "host", *PROGRAM, "psum", RONDO_RANK=0, **job)
    assert first.stdout.readline() == "ready\n"
    second = start(*PROGRAM, "psum", RONDO_RANK=1, **job)
    assert "psum passed" in finish(second)
    assert "psum passed" in finish(first)


def test_a_rank_that_ends_without_waiting_still_does_its_share():
    assert "psum passed" in run("rondo-run", "-n", 2, *PROGRAM, "only_rank_0_waits", **ON_CPU)


def test_a_dead_rank_is_named_in_an_error():
    survivor, dead = by_hand(2, "rank_1_is_killed")
    finish(dead, -signal.SIGKILL)
    assert re.search(r"JaxRuntimeError: .*rondo: .*rank 1", finish(survivor, None))


def test_an_exception_on_one_rank_reaches_the_other():
    other, raiser = by_hand(2, "rank_1_raises")
    assert re.search(r"JaxRuntimeError: .*rondo: .*ValueError\('no data'\)", finish(other, 1))
    finish(raiser, 1)


def test_a_computation_for_only_some_processes_is_refused():
    outputs = [finish(rank, 1) for rank in by_hand(3, "two_of_three_make_a_group")]
    assert all("must run on one process or on all 3, and this one is for [0, 1]" in each for each in outputs[:2])
    assert "passed" not in outputs[2]


def test_meshes_that_share_only_some_groups_give_an_error_and_no_wrong_sum():
    outputs = [finish(rank, 1) for rank in by_hand(6, "meshes_share_a_group")]
    assert any("some processes have skipped a group" in each for each in outputs)
    assert not any("gave" in each for each in outputs)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import jax, rondo.jax", "Put `import rondo.jax` before `import jax`"),
        ("import rondo.jax; rondo.jax.initialize()", "Call rondo.jax.initialize() once"),
        ("import rondo.jax, jax; jax.config.update('jax_num_cpu_devices', 2)", "one CPU device in each process"),
    ],
    ids=["jax_first", "twice", "two_devices"],
)
def test_misuse_is_explained(code, message):
    assert message in run(PYTHON, "-c", f"{code}; rondo.jax.initialize()", status=1, **ON_CPU)


def test_a_function_that_is_not_offered_ends_the_process_with_its_name():
    library = f"{WITH_RONDO['PYTHONPATH']}/rondo/librondo-jax.so"
    output = run(PYTHON, "-c", f"import ctypes; ctypes.CDLL({library!r}).MPIABI_Barrier(0)", status=-signal.SIGABRT)
    assert "rondo: MPI_Barrier is not in librondo-jax.so" in output
