"""The MPI libraries' launchers, with and without MPI in the program."""

import pytest
from hosts import ENVIRONMENT, TOOLS, assert_job

PMIX, PMI = "Open MPI's mpirun, through PMIx", "mpirun, through PMI-1"
MPIRUNS = {
    "openmpi4": ("mpirun.openmpi --oversubscribe", PMIX),
    "openmpi5": (f"{TOOLS}/openmpi5/bin/mpirun --oversubscribe", PMIX),
    "mpich": ("mpirun.mpich", PMI),
    "intel": (f"env PATH={TOOLS}/intel/bin:{ENVIRONMENT['PATH']} I_MPI_ROOT={TOOLS}/intel mpiexec.hydra", PMI),
}


@pytest.mark.parametrize("which", MPIRUNS)
def test_mpirun_starts_a_job(host, which):
    mpirun, launcher = MPIRUNS[which]
    assert_job(host.run(f"{mpirun} -n 3 checked"), [3], launcher)


@pytest.mark.parametrize("which", ["openmpi4", "openmpi5", "mpich"])
def test_rondo_joins_before_and_beside_mpi_and_from_its_communicators(host, beside_mpi, which):
    mpirun, launcher = MPIRUNS[which]
    assert_job(host.run(f"{mpirun} -n 3 {beside_mpi(which)} rirmrf"), [3], launcher.split(",")[0], times=3)
    assert_job(host.run(f"{mpirun} -n 3 {beside_mpi(which)} irmf"), [3], launcher)
    assert_job(host.run(f"{mpirun} -n 4 {beside_mpi(which)} icmf"), [2], "an MPI communicator", times=2)
    assert "between MPI_Init and MPI_Finalize" in host.run(f"{beside_mpi(which)} e", status=1)


def test_a_launcher_that_only_serves_pmix_gives_the_size_through_it(host, beside_mpi):
    output = host.run(f"{MPIRUNS['openmpi5'][0]} -n 3 {beside_mpi('openmpi5')} irfr", RONDO_LAUNCHER="pmix")
    assert_job(output, [3], "an unnamed launcher, through PMIx", times=2)


def test_after_mpi_finalize_pmix_still_serves_and_pmi_says_why_not(host, beside_mpi):
    assert_job(host.run(f"{MPIRUNS['openmpi4'][0]} -n 2 {beside_mpi('openmpi4')} irfr"), [2], PMIX, times=2)
    assert "or MPI_Finalize" in host.run(f"mpirun.mpich -n 2 {beside_mpi('mpich')} ifr", status=None)


def test_hydra_lets_a_slow_rank_finish_after_the_others_have_left(host):
    assert "late" in host.run(
        "mpirun.mpich -n 2 bash -c 'checked && { [ $PMI_RANK = 0 ] || { sleep 1; echo late; }; }'"
    )


def test_an_id_too_long_for_one_pmi_value_goes_in_pieces(host):
    host.run("for i in $(seq 40); do ip address add 10.78.0.$i/24 dev eth0; done")
    assert_job(host.run("mpirun.mpich -launcher fork -hosts a:2,b:1 -iface lo checked"), [3], PMI)


@pytest.mark.parametrize("which", ["openmpi4", "mpich"])
def test_a_rank_that_never_joins_ends_in_a_timeout(host, which):
    output = host.run(f"{MPIRUNS[which][0]} -n 1 checked : -n 1 sleep 4", status=None, RONDO_TIMEOUT=1)
    assert "answers once every rank has come" in output
    assert "in vain" in output or "not every rank joined" in output


def test_mpirun_wins_inside_a_pod_that_has_torchs_variables(host):
    pod = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "n1", "MASTER_PORT": 23456}
    assert_job(host.run("mpirun.mpich -n 3 bash -c 'checked; exit'", **pod), [3], PMI)
    assert_job(host.run(f"{MPIRUNS['openmpi4'][0]} -n 3 checked", **pod), [3], PMIX)


def test_fluxs_variables_on_hydras_server(host):
    flux = "unset MPI_LOCALRANKID MPI_LOCALNRANKS; FLUX_TASK_RANK=$PMI_RANK FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=1 checked"
    assert_job(host.run(f"mpirun.mpich -n 2 bash -c '{flux}'"), [2], "Flux, through PMI-1")


def test_a_wrapper_that_drops_the_variables_is_refused_and_a_ranks_helper_is_not(host):
    clean = "env -i $(command -v checked)"
    wrapper = f"RANK=1 WORLD_SIZE=2 bash -c '{clean}; exit'"
    assert "has WORLD_SIZE=2" in host.run(f"{wrapper}; exit", status=1)
    assert "several ranks" in host.run(f"mpirun.mpich -n 2 bash -c '{clean}; exit'", status=None)
    rank = f"python3 -c 'import os; os.system(\"{clean}\")'"
    assert_job(host.run(f"mpirun.mpich -n 2 {rank}"), [1], "none", times=2)


def test_mpirun_inside_a_rank_of_one_does_not_make_jobs_of_one(host):
    assert "but PMI_SIZE is 2" in host.run("rondo-run -n 1 mpirun.mpich -n 2 checked", status=None)


def test_pmix_is_used_where_pmi_has_a_rank_but_no_socket(host):
    """As under Cray's PALS."""
    variables = "-u OMPI_COMM_WORLD_RANK -u OMPI_COMM_WORLD_SIZE PMI_RANK=$PMIX_RANK PALS_RANKID=$PMIX_RANK PMI_SIZE=2"
    output = host.run(f"mpirun.openmpi --oversubscribe -n 2 bash -c 'exec env {variables} checked'")
    assert_job(output, [2], ".*through PMIx")
