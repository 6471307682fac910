import re

import pytest
from running import BUILD, PROGRAMS, TOOLS, finish, report_in, run, start

TAKEN = "Allgather Allgatherv Allreduce Alltoall Alltoallv Barrier Bcast Gather Gatherv Reduce Reduce_scatter"
TAKEN += " Reduce_scatter_block Scatter Scatterv"
LAUNCHERS = {"openmpi": ["mpirun.openmpi", "--oversubscribe"], "mpich": [TOOLS / "horovod/bin/mpirun"]}
PYTHONS = {"openmpi": "/usr/bin/python3", "mpich": TOOLS / "horovod/bin/python"}


def preloaded(library):
    return ["env", f"LD_PRELOAD={BUILD}/lib/librondo-{library}.so", "RONDO_MPI_REPORT=1"]


@pytest.mark.parametrize("library", LAUNCHERS)
def test_mpi4py_gets_the_same_answers(library, tmp_path):
    program = [PYTHONS[library], "-m", "mpi4py", PROGRAMS / "mpi_answers.py"]
    run(*LAUNCHERS[library], "-n", 3, *program, tmp_path / "plain")
    report = report_in(run(*LAUNCHERS[library], "-n", 3, *preloaded(library), *program, tmp_path / "ours"))
    for rank in range(3):
        expected = (tmp_path / f"plain{rank}").read_text().splitlines()
        assert (tmp_path / f"ours{rank}").read_text().splitlines() == expected
        assert len(expected) > 100
    assert {name for name, (taken, _) in report.items() if taken} == {*TAKEN.split(), "Alltoallw", "Scan", "Exscan"}
    # A logical operator and an intercommunicator; three communicators too many, and a bad root.
    assert {name: passed for name, (_, passed) in report.items() if passed} == {"Allreduce": 2, "Bcast": 4}


def test_the_report_can_be_switched_off_by_a_word():
    program = ["RONDO_MPI_REPORT=off", PYTHONS["openmpi"], "-c", "from mpi4py import MPI; MPI.COMM_WORLD.Barrier()"]
    assert not report_in(run(*LAUNCHERS["openmpi"], "-n", 2, *preloaded("openmpi"), *program))


@pytest.mark.parametrize("library", LAUNCHERS)
def test_a_rank_without_the_interposer_is_named_as_the_cause_of_the_wait(library):
    program = [
        PYTHONS[library],
        "-c",
        "from mpi4py import MPI; MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, bytearray(4), MPI.BOR)",
    ]
    ranks = ["-n", 1, *preloaded(library), *program, ":", "-n", 1, *program]
    assert "All must load the interposer" in run(*LAUNCHERS[library], *ranks, status=None, RONDO_TIMEOUT=1)


def test_a_mismatch_goes_to_the_error_handler():
    code = """if True:
        import sys, numpy
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        if sys.argv[1] == "fatal": world.Set_errhandler(MPI.ERRORS_ARE_FATAL)
        try: world.Allreduce(MPI.IN_PLACE, numpy.ones(1 + world.rank))
        except MPI.Exception as problem: print(f"caught {problem.Get_error_class() == MPI.ERR_OTHER} {problem}"[:40])
    """
    for library in LAUNCHERS:
        command = [*LAUNCHERS[library], "-n", 2, *preloaded(library), PYTHONS[library], "-c", code]
        assert run(*command, "returned").count("caught True rondo: ranks disagree") == 2
        output = run(*command, "fatal", status=None)
        assert "caught" not in output


def test_an_error_in_packing_goes_to_the_error_handler():
    code = """if True:
        from mpi4py import MPI
        try: MPI.COMM_WORLD.Allgather(MPI.IN_PLACE, [bytearray(99), 1, MPI.INT.Create_vector(2, 1, 2)])
        except MPI.Exception as problem: print(f"caught {problem.Get_error_class() == MPI.ERR_TYPE}\\n", end="")
    """
    output = run(*LAUNCHERS["openmpi"], "-n", 2, *preloaded("openmpi"), PYTHONS["openmpi"], "-c", code)
    assert output.count("caught True") == 2


@pytest.mark.parametrize("runtime", ["cuda", "hsa-runtime64"])
def test_device_memory_is_left_to_mpi_to_read(runtime):
    program = ["device-buffers", BUILD / f"tests/pretend/lib{runtime}.so"]
    output = run(*LAUNCHERS["openmpi"], "-n", 2, *preloaded("openmpi"), *program)
    assert "rank 0 has 10 12 2 3 13 22\n" in output and "rank 1 has 10 12 2 3 13 24\n" in output
    assert report_in(output)["Allreduce"] == (1, 0)


def test_horovod_trains_to_the_same_weights():
    program = [PYTHONS["mpich"], PROGRAMS / "horovod_training.py"]
    both = [start(*LAUNCHERS["mpich"], "-n", 2, *front, *program) for front in ([], preloaded("mpich"))]
    plain, ours = map(finish, both)
    digests = re.findall(r"weights (\w+)", plain + ours)
    assert len(digests) == 4 and len(set(digests)) == 1
    taken, passed = report_in(ours)["Allreduce"]
    assert taken >= 40 and passed == 0


def test_imb_runs_on_intels_mpi_which_has_mpichs_abi():
    home = TOOLS / "intel"
    intel = {
        "I_MPI_ROOT": home,
        "I_MPI_FABRICS": "shm",
        "LD_LIBRARY_PATH": home / "lib",
        "PATH": f"{home}/bin:/usr/bin",
    }
    output = run("mpirun", "-n", 2, *preloaded("mpich"), "IMB-MPI1", "-msglog", "0:18", "-iter", 5, **intel)
    assert "All processes entering MPI_Finalize" in output
    report = report_in(output)
    assert all(report[name][0] >= 50 for name in TAKEN.split() if name != "Barrier")
