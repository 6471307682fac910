import re
import shutil

import pytest
from running import BUILD, EXAMPLES, PROGRAMS, TOOLS, finish, report_in, run, start

TAKEN = "Allgather Allgatherv Allreduce Alltoall Alltoallv Barrier Bcast Gather Gatherv Reduce Reduce_scatter"
TAKEN += " Reduce_scatter_block Scatter Scatterv"
ALWAYS = "RONDO_MPI_ALWAYS=1"
LAUNCHERS = {"openmpi": ["mpirun.openmpi", "--oversubscribe"], "mpich": [TOOLS / "horovod/bin/mpirun"]}
PYTHONS = {"openmpi": "/usr/bin/python3", "mpich": TOOLS / "horovod/bin/python"}


def preloaded(library, *variables):
    return ["env", f"LD_PRELOAD={BUILD}/lib/librondo-{library}.so", "RONDO_MPI_REPORT=1", *variables]


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    program = tmp_path_factory.mktemp("habits") / "habits"
    run("mpicc.openmpi", "-O1", PROGRAMS / "habits.c", "-o", program)
    return program


def on_open_mpi(ranks, *command, **more):
    return run(*LAUNCHERS["openmpi"], "-n", ranks, *command, **more)


@pytest.mark.parametrize("library", LAUNCHERS)
def test_mpi4py_gets_the_same_answers(library, tmp_path):
    program = [PYTHONS[library], "-m", "mpi4py", PROGRAMS / "mpi_answers.py"]
    run(*LAUNCHERS[library], "-n", 3, *program, tmp_path / "plain")
    run(*LAUNCHERS[library], "-n", 3, *preloaded(library), *program, tmp_path / "routed")
    report = report_in(run(*LAUNCHERS[library], "-n", 3, *preloaded(library, ALWAYS), *program, tmp_path / "always"))
    for rank in range(3):
        expected = (tmp_path / f"plain{rank}").read_text().splitlines()
        assert (tmp_path / f"routed{rank}").read_text().splitlines() == expected
        assert (tmp_path / f"always{rank}").read_text().splitlines() == expected
        assert len(expected) > 100
    blocking = {*TAKEN.split(), "Scan", "Exscan"}
    nonblocking = {f"I{name.lower()}" for name in blocking}
    left = {"Iallgatherv", "Ialltoallv", "Igatherv", "Ireduce_scatter", "Iscatterv"} if library == "openmpi" else set()
    assert {name for name, (taken, _) in report.items() if taken} == {*blocking, *nonblocking, "Alltoallw"} - left
    # An empty call and an intercommunicator; three communicators too many, and a bad root.
    passed_on = {name: passed for name, (_, passed) in report.items() if passed}
    assert passed_on == {"Allreduce": 2, "Bcast": 4} | dict.fromkeys(left, 1)


@pytest.mark.parametrize(
    ("habit", "ranks", "taken"),
    [
        ("lengths", 3, "Bcast"),
        ("orders", 2, "Bcast"),
        ("gaps", 2, "Alltoallv"),
        ("memory", 2, "Allreduce"),
        ("sizes", 3, "Gatherv"),
        ("transpose", 2, "Alltoallv"),
        ("types", 2, "Allreduce"),
    ],
)
def test_what_mpi_lets_a_program_do_works_on_rondo(habits, habit, ranks, taken):
    output = on_open_mpi(ranks, *preloaded("openmpi"), habits, habit)
    assert "finished" in output and report_in(output)[taken][0] > 0


def test_a_communicator_moves_once_it_has_done_enough_unless_descriptors_are_short(habits):
    output = on_open_mpi(2, "prlimit", "--nofile=100", *preloaded("openmpi"), habits, "moving")
    assert "finished" in output and report_in(output)["Bcast"] == (1, 17)


def test_a_communicator_moves_soon_after_long_calls_that_follow_many_short_ones(habits):
    on_rondo, _ = report_in(on_open_mpi(2, *preloaded("openmpi"), habits, "late"))["Allreduce"]
    assert 60 <= on_rondo <= 190


def test_uneven_gathers_stay_with_mpi_until_the_ranks_have_agreed_on_their_length(habits):
    on_rondo, on_mpi = report_in(on_open_mpi(2, *preloaded("openmpi"), habits, "gathers"))["Gatherv"]
    assert on_rondo > 30 and on_mpi > 600  # a trial makes 31 calls each way


def test_a_rank_may_skip_empty_uneven_calls(habits):
    assert "finished" in on_open_mpi(2, *preloaded("openmpi"), habits, "empty")


def test_any_share_of_an_uneven_call_counts_toward_the_move(habits):
    report = report_in(on_open_mpi(2, *preloaded("openmpi"), habits, "share"))
    assert all(report[name][0] > 0 for name in ["Allgatherv", "Reduce_scatter", "Alltoallv"])


def test_a_trial_of_short_calls_does_not_decide_long_nonblocking_ones(habits):
    assert report_in(on_open_mpi(2, *preloaded("openmpi"), habits, "long"))["Ialltoall"] == (1, 0)


def test_a_move_that_waits_for_ranks_in_another_call_says_so(habits):
    output = on_open_mpi(2, *preloaded("openmpi", ALWAYS), habits, "orders", status=None, RONDO_TIMEOUT=1)
    assert "on several communicators in another order" in output


def test_a_communicator_that_does_little_stays_with_mpi(habits):
    assert report_in(on_open_mpi(2, *preloaded("openmpi"), habits, "many"))["Allreduce"] == (0, 70)


@pytest.mark.parametrize(("limit", "counts"), [(100, (63, 7)), (40, (0, 70))])
def test_communicators_take_no_descriptors_and_too_few_leave_all_to_mpi(habits, limit, counts):
    output = on_open_mpi(2, "prlimit", f"--nofile={limit}", *preloaded("openmpi", ALWAYS), habits, "many")
    assert report_in(output)["Allreduce"] == counts
    assert output.count("warning: the MPI interposer leaves every call to MPI") == (limit == 40)


@pytest.mark.parametrize(
    ("variable", "rank", "cause"),
    [
        ("RONDO_TRANSPORT=pigeon", 0, "pigeon"),
        ("RONDO_TRANSPORT=pigeon", 3, "pigeon"),
        ("RONDO_MPI_SKIP=bcast,gossip", 2, 'has "gossip"'),
    ],
)
def test_one_rank_that_cannot_join_leaves_all_with_mpi(habits, variable, rank, cause):
    each = [["-n", 1, *preloaded("openmpi", *[variable] * (r == rank)), habits, "none", ":"] for r in range(4)]
    output = run(*LAUNCHERS["openmpi"], *[word for words in each for word in words][:-1])
    assert re.search(f"leaves every call to MPI: on rank {rank}, .*{cause}", output)
    assert report_in(output) == {"Barrier": (0, 1)}


def test_a_variable_on_any_rank_hands_collectives_back(habits):
    skipping = preloaded("openmpi", ALWAYS, "RONDO_MPI_SKIP=MPI_Allreduce, igatherv")
    output = on_open_mpi(2, *preloaded("openmpi"), habits, "sizes", ":", "-n", 1, *skipping, habits, "sizes")
    assert report_in(output) == {"Allreduce": (0, 400), "Barrier": (1, 0), "Gatherv": (400, 0)}


def test_two_hosts_need_one_port_for_each_rank(habits, tmp_path):
    agent = tmp_path / "agent"
    agent.write_text('#!/bin/sh\nshift\nexec ip netns exec far unshare --uts sh -c "hostname far; $*"\n')
    agent.chmod(0o755)
    hosts = """
        mount -t tmpfs none /run; ip netns add far; ip link add here type veth peer name there netns far
        ip address add 10.77.1.1/24 dev here; ip link set here up; ip link set lo up
        ip -n far address add 10.77.1.2/24 dev there; ip -n far link set there up; ip -n far link set lo up
        exec "$@"
    """
    mpirun = f"mpirun.openmpi --mca plm_rsh_agent {agent} --host 10.77.1.1,10.77.1.2 --bind-to none --mca pml ob1"
    mpirun += " --mca btl self,tcp --mca osc pt2pt --mca mpi_yield_when_idle 1"
    launch = ["unshare", "--net", "--mount", "sh", "-ec", hosts, "sh", *mpirun.split()]
    path = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    output = run(*launch, *preloaded("openmpi", ALWAYS, "RONDO_PORTS=7000"), habits, "many", **path)
    assert report_in(output)["Allreduce"] == (63, 7)
    assert "finished" in run(*launch, *preloaded("openmpi"), habits, "lengths", **path)


@pytest.mark.parametrize("order", ["{rondo}:{tool}", "{tool}:{rondo}"])
def test_a_profiler_and_the_interposer_both_see_the_calls(habits, order, tmp_path):
    run("mpicc.openmpi", "-shared", "-fPIC", PROGRAMS / "profiler.c", "-o", tmp_path / "tool.so")
    both = order.format(rondo=BUILD / "lib/librondo-openmpi.so", tool=tmp_path / "tool.so")
    output = on_open_mpi(2, *preloaded("openmpi", f"LD_PRELOAD={both}", ALWAYS), habits, "none")
    assert output.count("the profiler saw 1 barrier") == 2 and report_in(output) == {"Barrier": (1, 0)}


def test_it_says_when_it_is_idle_and_the_program_runs_all_the_same(habits):
    output = on_open_mpi(2, *preloaded("mpich"), habits, "many")
    assert output.count("built for another MPI") == 1 and "finished" in output
    program = [PYTHONS["mpich"], "-c", "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(21))"]
    output = run(*LAUNCHERS["mpich"], "-n", 2, *preloaded("openmpi"), *program)
    assert output.count("built for another MPI") == 1 and output.count("42") >= 2
    assert "idle: the job has one rank" in on_open_mpi(1, *preloaded("openmpi"), habits, "none")
    assert "idle in true, where it saw no MPI_Init" in run(*preloaded("openmpi"), "true")
    assert run(*preloaded("openmpi", "RONDO_MPI_REPORT="), "true") == ""


@pytest.mark.parametrize("binding", [77, 90, 2008])
@pytest.mark.parametrize("library", LAUNCHERS)
def test_each_fortran_binding_runs_on_rondo(library, binding, tmp_path):
    flags = [f"-DBINDING={binding}", "-w", "-fallow-argument-mismatch"]
    run(f"mpif90.{library}", *flags, PROGRAMS / "bindings.F90", cwd=tmp_path)
    launcher = LAUNCHERS[library] if library == "openmpi" else ["mpirun.mpich"]
    output = run(*launcher, "-n", 2, *preloaded(library, ALWAYS), tmp_path / "a.out")
    assert output.count("results F T  4  1 12 34  7  8  3\n") == 2
    assert report_in(output) == {"Allgather": (1, 0), "Allreduce": (3, 0), "Iallreduce": (1, 0)}


def test_c_joins_a_job_of_an_mpi_communicator(tmp_path):
    library = [f"-I{EXAMPLES}/c", f"-L{BUILD}/lib", "-lrondo-c", f"-Wl,-rpath,{BUILD}/lib"]
    run("mpicc.openmpi", "-Wall", "-Wextra", "-Werror", PROGRAMS / "job_from_mpi.c", *library, "-o", tmp_path / "c")
    assert sorted(re.findall(r"the sum is (\d)", on_open_mpi(4, tmp_path / "c"))) == list("2244")


# On two ranks a sum has one order, so the results are the same to the last digit.
@pytest.mark.parametrize("variables", [[], [ALWAYS]])
def test_lammps_follows_the_same_trajectory(variables):
    def steps_of(output):
        return re.findall(r"^ +\d+0 .*", output, re.MULTILINE)

    program = ["lmp", "-in", PROGRAMS / "slab.lmp", "-log", "none"]
    plain, ours = on_open_mpi(2, *program), on_open_mpi(2, *preloaded("openmpi", *variables), *program)
    assert steps_of(plain) == steps_of(ours) and len(steps_of(plain)) >= 5
    report = report_in(ours)
    assert report["Allreduce"][0] > 100 and (report["Alltoallv"][0] > 100) == bool(variables)


def test_the_fortran_program_elk_finds_the_same_energies(tmp_path):
    shutil.copy(PROGRAMS / "elk.in", tmp_path)
    on_open_mpi(2, "elk-lapw", cwd=tmp_path)
    plain = (tmp_path / "TOTENERGY.OUT").read_text()
    (tmp_path / "TOTENERGY.OUT").unlink()
    report = report_in(on_open_mpi(2, *preloaded("openmpi", ALWAYS), "elk-lapw", cwd=tmp_path))
    assert (tmp_path / "TOTENERGY.OUT").read_text() == plain and len(plain.split()) == 3
    assert report["Allreduce"][0] > 0 and report["Bcast"][0] > 0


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
    output = run(*LAUNCHERS["openmpi"], "-n", 2, *preloaded("openmpi", ALWAYS), *program)
    assert "rank 0 has 10 12 2 3 13 22\n" in output and "rank 1 has 10 12 2 3 13 24\n" in output
    assert report_in(output)["Allreduce"] == (1, 0)


def test_horovod_trains_to_the_same_weights():
    program = [PYTHONS["mpich"], PROGRAMS / "horovod_training.py"]
    both = [start(*LAUNCHERS["mpich"], "-n", 2, *front, *program) for front in ([], preloaded("mpich", ALWAYS))]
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
    output = run("mpirun", "-n", 2, *preloaded("mpich", ALWAYS), "IMB-MPI1", "-msglog", "0:18", "-iter", 5, **intel)
    assert "All processes entering MPI_Finalize" in output
    report = report_in(output)
    assert all(report[name][0] >= 50 for name in TAKEN.split() if name != "Barrier")
