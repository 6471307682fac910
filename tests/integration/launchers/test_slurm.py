"""A private Slurm of two nodes, and the launchers that people nest in it."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hosts import EXAMPLES, TOOLS, Network, assert_healthy, assert_job, wait_until

SETTINGS = """
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/%n
TmpFS={home}/%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MpiParams=ports=12000-12099
NodeName=n[1-2] CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
"""
BY_MODE = {"none": r"srun, step \d+\.\d+$", "pmi2": "srun, through PMI-1", "pmix": "srun, through PMIx"}


@pytest.fixture(scope="module")
def slurm():
    """Node n1. munged wants a folder that all can pass through, which pytest's are not."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        home.chmod(0o755)
        (home / "slurm.conf").write_text(SETTINGS.format(home=home))
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        network = Network(home)
        network.variables["SLURM_CONF"] = str(home / "slurm.conf")
        nodes = network.hosts("n1", "n2")
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        nodes[0].start(["munged", "-F", *(f"--{flag}={home}/munge.{name}" for flag, name in files.items())])
        wait_until((home / "munge.socket").exists)
        nodes[0].start(["slurmctld", "-D", "-c"])
        for node in nodes:
            (home / node.name).mkdir()
            node.start(["slurmd", "-D"])
        wait_until(lambda: nodes[0].run("sinfo -h -t idle -o %D 2>/dev/null || true") == "2\n")
        yield nodes[0]
        network.close()


def batch(slurm, *arguments, through=(), **variables):
    """sbatch --wait polls every few seconds, so this watches the queue instead."""
    job = slurm.run([*through, "sbatch", "--parsable", "--output=%j.out", *arguments], **variables).split()[-1]
    wait_until(lambda: not slurm.run(["squeue", "-h", "-j", job]))
    output = (slurm.network.directory / f"{job}.out").read_text()
    print(output)
    assert " ExitCode=0:0" in slurm.run(["scontrol", "show", "job", job])
    return output


def in_batch(slurm, script):
    return batch(slurm, "-N2", "--ntasks-per-node=2", f"--wrap={script}")


@pytest.mark.parametrize("mode", BY_MODE)
@pytest.mark.parametrize(
    ("placement", "ranks"),
    [("-N2 -n5 -m plane=1", [3, 2]), ("-w n2 -n3", [3]), ("-n1", [1])],
    ids=["two", "one", "lone"],
)
def test_srun_starts_a_job_in_each_mode(slurm, mode, placement, ranks):
    assert_job(slurm.run(f"srun --mpi={mode} {placement} checked"), ranks, BY_MODE[mode])


def test_rank_0_need_not_be_on_the_first_node(slurm):
    script = "printf 'n2\\nn1\\nn2\\n' >order; SLURM_HOSTFILE=order srun -n3 -m arbitrary checked"
    assert_job(slurm.run(script), [2, 1], BY_MODE["none"])


def test_a_heterogeneous_step_may_begin_with_a_later_node(slurm):
    """Under --mpi=pmix, Slurm 22.05's own daemons confuse the two nodes and cancel such a step."""
    assert_job(slurm.run("srun --mpi=none -w n2 -n2 checked : -w n1 -n1 checked"), [2, 1], BY_MODE["none"])


def test_an_arrays_tasks_may_be_the_ranks_of_one_job(slurm):
    script = "RONDO_RANK=$SLURM_ARRAY_TASK_ID RONDO_SIZE=2 RONDO_RENDEZVOUS=n1:29400 checked >>array"
    batch(slurm, "--array=0-1", "-w", "n1", f"--wrap={script}")
    assert_job(slurm.run("cat array"), [2], "RONDO")


def test_a_rank_that_outlasts_slurms_pmix_is_told_of_its_limit(slurm):
    """The message goes to a file, because srun drops a task's last output when -K ends the step."""
    step = "srun --mpi=pmix -K -N2 -n2 bash -c '[ $SLURM_PROCID = 0 ] || sleep 30; exec checked &>late.out'"
    slurm.run(step, status=None, SLURM_PMIX_TIMEOUT=1)
    assert "SLURM_PMIX_TIMEOUT" in slurm.run("cat late.out")


def test_steps_run_side_by_side_with_no_reserved_port(slurm):
    step = "srun -N2 -n2 env -u SLURM_STEP_RESV_PORTS checked"
    assert_job(in_batch(slurm, f"{step} & {step} && wait $!"), [1, 1], BY_MODE["none"], times=2)


def test_a_nodes_name_need_not_resolve_and_the_users_ports_are_kept_to(slurm):
    output = in_batch(slurm, "RONDO_PORTS=7000-7009 srun env SLURM_STEP_NODELIST='nowhere[1-2]' checked")
    assert_job(output, [2, 2], BY_MODE["none"])
    all_but_rank_0 = "bash -c '[ $SLURM_PROCID = 0 ] || ! checked'"
    assert ":7009" in in_batch(slurm, f"RONDO_PORTS=7000-7009 RONDO_TIMEOUT=0.5 srun {all_but_rank_0}")


def test_a_batch_script_is_a_job_of_one_and_the_doctor_says_why(slurm):
    output = in_batch(slurm, "checked && rondo-doctor")
    assert_job(output, [1], "none")
    assert "start rondo-doctor with srun" in output


def test_a_steps_variables_do_not_mislead_a_batch_job_that_it_submits(slurm):
    script = "checked; srun --mpi=none -n4 checked; srun --mpi=pmix -n4 checked"
    submit = ["srun", "--mpi=pmi2", "-n2", "bash", "-c", '[ $SLURM_PROCID = 1 ] || exec "$@"', "bash"]
    alone, _, steps = batch(slurm, "-N2", "--ntasks-per-node=2", f"--wrap={script}", through=submit).partition(
        "by none"
    )
    assert "rank 0 of 1" in alone
    assert_job(steps, [2, 2], "srun", times=2)


def test_what_is_typed_into_an_interactive_step_is_no_task_of_it(slurm):
    (slurm.network.directory / "typed").write_text(
        "rondo-run -n 3 checked >alone\nsrun --overlap -n2 checked >step; touch done; exit\n"
    )
    shell = "import pty; pty.spawn('srun --mpi=pmi2 -N1 -n2 --pty bash --norc'.split())"
    slurm.run(f'(cat typed; until [ -e done ]; do sleep 0.1; done) | python3 -c "{shell}"')
    assert_job(slurm.run("cat alone"), [3], "RONDO")
    assert_job(slurm.run("cat step"), [2], "srun")


@pytest.mark.parametrize("mode", ["pmi2", "pmix"])
def test_a_task_may_run_one_program_after_another(slurm, mode):
    programs = " && ".join(["checked"] * 4)
    assert_job(slurm.run(f"srun --mpi={mode} -N2 -n2 bash -c '{programs}'"), [1, 1], "srun", times=4)


@pytest.mark.parametrize("mpirun", ["mpirun.openmpi", f"{TOOLS}/openmpi5/bin/mpirun"], ids=["4", "5"])
def test_open_mpis_ranks_may_run_one_program_after_another(slurm, mpirun):
    """Now and then a departure upsets the server's count, so there are many."""
    programs = " && ".join(["checked"] * 40)
    output = in_batch(slurm, f"{mpirun} --bind-to none -n 2 --map-by node bash -c '{programs}'")
    assert_job(output, [1, 1], "Open MPI's mpirun, through PMIx", times=40)


def test_a_second_program_starts_whichever_store_pmix_would_give_each_rank(slurm):
    programs = "[ $PMIX_RANK = 0 ] || export PMIX_MCA_gds=hash; checked && checked"
    output = in_batch(slurm, f"mpirun.openmpi --bind-to none -n 2 --map-by node bash -c '{programs}'")
    assert_job(output, [1, 1], "Open MPI's mpirun, through PMIx", times=2)


@pytest.mark.parametrize(
    ("mpirun", "launcher"),
    [("mpirun.openmpi --bind-to none", "Open MPI's mpirun, through PMIx"), ("mpirun.mpich", "mpirun, through PMI-1")],
    ids=["openmpi", "mpich"],
)
def test_mpirun_in_a_batch_script_wins(slurm, mpirun, launcher):
    assert_job(in_batch(slurm, f"{mpirun} -n 4 checked"), [2, 2], launcher)


def test_torchrun_in_a_batch_script_and_under_srun_wins(slurm):
    torchrun = f"{TOOLS}/torch/bin/torchrun --no-python --nproc-per-node"
    assert_job(in_batch(slurm, f"{torchrun} 3 checked"), [3], "torchrun")
    both = f"{torchrun} 2 --nnodes 2 --rdzv-backend c10d --rdzv-endpoint n1:29500 checked"
    assert_job(in_batch(slurm, f"srun --mpi=pmi2 -n2 --ntasks-per-node=1 {both}"), [2, 2], "torchrun")


@pytest.mark.parametrize("mode", BY_MODE)
def test_rondo_run_takes_its_node_from_srun(slurm, mode):
    assert_job(slurm.run(f"srun --mpi={mode} -N2 -n2 rondo-run -n 3 checked"), [3, 3], "RONDO")


@pytest.mark.parametrize(("mode", "library"), [("pmi2", "mpich"), ("pmix", "openmpi4")])
def test_mpi_shares_a_task_with_rondo(slurm, beside_mpi, mode, library):
    """The last r also keeps any rank from finalizing while another is in MPI, which hangs MPICH 4.0 on UCX's TCP."""
    output = slurm.run(f"srun --mpi={mode} -N2 --ntasks-per-node=2 {beside_mpi(library)} rirmrf", UCX_TLS="tcp,self")
    assert_job(output, [2, 2], "srun", times=3)


def test_the_example_for_srun(slurm):
    assert_healthy(batch(slurm, EXAMPLES / "srun.sbatch"), ranks=4, hosts=2)


def test_the_example_that_runs_the_benchmarks(slurm):
    assert (
        batch(slurm, EXAMPLES / "benchmark.sbatch", "1K", "1").count("Out of bounds values : 0 OK") == 10
    )  # a barrier has none
    (results,) = slurm.network.directory.glob("rondo-bench-*")
    assert json.loads((results / "allreduce-tuned.json").read_text())["ranks"] == 4


def test_the_example_for_mpirun(slurm):
    (slurm.network.directory / "mpirun").symlink_to(shutil.which("mpirun.openmpi"))
    path = f"{slurm.network.directory}:{slurm.network.variables['PATH']}"
    assert_healthy(batch(slurm, EXAMPLES / "mpirun.sbatch", PATH=path), ranks=4, hosts=2)
