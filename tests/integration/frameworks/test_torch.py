"""The back end for torch.distributed, on the newest torch and on the oldest that it supports."""

import re

import pytest
from running import BUILD, EXAMPLES, NEWEST, OLDEST, PROGRAMS, finish, on_two_hosts, run, start

on_both = pytest.mark.parametrize("torch", [NEWEST, OLDEST], ids=["newest", "oldest"])
ALONE = 'import torch, torch.distributed as dist; dist.init_process_group("{}", None, None, 1, 0, dist.HashStore())'


def on_ranks(torch, ranks, *arguments, **variables):
    return run("rondo-run", "-n", ranks, torch.python, *arguments, **torch.variables | variables)


def on_files(torch, folder, code, **variables):
    """Two ranks that meet in a file, with no launcher to end them."""
    head = f"""import sys, time, torch, torch.distributed as dist
rank = int(sys.argv[1])
dist.init_process_group("rondo", "file://{folder}/store", rank=rank, world_size=2)
"""
    return [start(torch.python, "-uc", head + code, rank, **torch.variables | variables) for rank in (0, 1)]


@pytest.mark.parametrize(("torch", "ranks"), [(NEWEST, 2), (OLDEST, 3)], ids=["newest", "oldest"])
def test_ddp_and_fsdp_reach_gloos_weights(torch, ranks):
    torchrun = [torch.python, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
    output = run(*torchrun, PROGRAMS / "torch_training.py", **torch.variables)
    assert [output.count(f"{name} agrees") for name in ["ddp", "fsdp", "fsdp2"]] == [ranks] * 3


@on_both
@pytest.mark.parametrize("program", ["torch_calls.py", "torch_groups.py"])
def test_calls_groups_and_errors(torch, program):
    assert on_ranks(torch, 3, PROGRAMS / program).count("all is well") == 3


@on_both
def test_shared_buffers_and_the_compression_hook(torch):
    assert on_two_hosts(torch.python, PROGRAMS / "torch_buffers.py", **torch.variables).count("all is well") == 2


def test_calls_over_tcp():
    assert on_ranks(NEWEST, 3, PROGRAMS / "torch_calls.py", RONDO_TRANSPORT="tcp").count("all is well") == 3


def test_a_sample_of_torchs_own_tests():
    output = run(
        NEWEST.python, PROGRAMS / "torch_suite.py", "--ranks=4", "--every=3", RONDO_REPLACE_GLOO=1, **NEWEST.variables
    )
    assert int(re.search(r"(\d+) passed, 0 failed", output)[1]) > 25


@pytest.mark.parametrize("path", ["kernels", "host"])
def test_gpu_tensors_on_the_emulator(path):
    emulator = {
        "RONDO_GPU_MODULE": BUILD / "bin/librondo-cuda.so",
        "TEST_EMULATED_DEVICE": BUILD.parent / "frameworks/emulated_device.so",
    }
    assert on_ranks(NEWEST, 2, PROGRAMS.parents[2] / "gpu/torch_on_gpu.py", path, **emulator).count("all is well") == 2


@on_both
def test_one_variable_puts_gloos_groups_on_rondo(torch):
    code = """if True:
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        groups = [dist.group.WORLD, dist.new_group(), dist.new_group(backend="cpu:gloo")]
        os.environ["RONDO_REPLACE_GLOO"] = "0"
        groups.append(dist.new_group(backend="gloo"))
        for group in groups:
            dist.all_reduce(torch.ones(1), group=group)
        dist.monitored_barrier()
        calls = [hasattr(each, "communicator") and each.communicator.last_call() for each in groups]
        print(list(zip(map(dist.get_backend, groups), calls)))
    """
    expected = "[('gloo', 2), ('gloo', 1), ('cpu:gloo', 1), ('gloo', False)]"
    assert on_ranks(torch, 2, "-c", code, RONDO_REPLACE_GLOO=" True ").count(expected) == 2


def test_a_mistyped_switch_is_refused():
    code = ALONE.format("gloo")
    output = run(OLDEST.python, "-c", code, status=1, RONDO_REPLACE_GLOO="ture", **OLDEST.variables)
    assert "RONDO_REPLACE_GLOO is 'ture', and must be 1 or 0" in output


USE_THE_STORE = """if True:
    import datetime, os, torch, torch.distributed as dist
    dist.init_process_group("rondo")
    rank, store = dist.get_rank(), dist.distributed_c10d._get_default_store()
    store.set(f"from {rank}", bytes([rank, 0, 58]))
    store.add("count", 1 + rank)
    dist.barrier()
    try:
        store.wait(["absent"], datetime.timedelta(milliseconds=50))
    except dist.DistStoreError:
        other, count = store.get(f"from {1 - rank}"), store.add("count", 0)
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="gloo"))
        local = os.environ["LOCAL_RANK"]
        print(f"rank {rank} of {dist.get_world_size()}, local {local}: {list(other)} {count}\\n", end="")
    dist.barrier()
"""
STORE_USED = ["rank 0 of 2, local 0: [1, 0, 58] 3", "rank 1 of 2, local 1: [0, 0, 58] 3"]


def test_it_starts_with_a_store_of_its_own_under_mpirun():
    output = run("mpirun.openmpi", "--oversubscribe", "-n", 2, NEWEST.python, "-c", USE_THE_STORE, **NEWEST.variables)
    assert sorted(re.findall("^rank .*", output, re.MULTILINE)) == STORE_USED


def test_its_store_does_not_look_like_a_wait_of_the_program():
    code = """if True:
        import os, subprocess, time, rondo, torch.distributed as dist
        dist.init_process_group("rondo")
        if dist.get_rank() == 0:
            time.sleep(0.1)
            subprocess.run(["rondo-status", str(os.getpid())], check=True)
        dist.barrier()
    """
    output = run("rondo-run", "-n", 2, NEWEST.python, "-c", code, **NEWEST.variables)
    assert "2 ranks on 1 host" in output
    assert "in recv" not in output


def test_it_starts_under_the_variables_of_srun():
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NODELIST": "localhost"}
    step |= {"SLURM_NODEID": 0, "SLURM_STEP_NUM_NODES": 1, "SLURM_STEP_TASKS_PER_NODE": 2} | OLDEST.variables
    ranks = [start(OLDEST.python, "-c", USE_THE_STORE, SLURM_PROCID=rank, **step) for rank in (0, 1)]
    assert [re.search("^rank .*", finish(each), re.MULTILINE)[0] for each in ranks] == STORE_USED


def test_groups_on_rondo_may_lie_in_a_job_on_another_back_end(tmp_path):
    code = f"""if True:
        import os, rondo, torch, torch.distributed as dist
        for attempt in range(2):
            rank = int(os.environ["RANK"])
            dist.init_process_group("gloo", "file://{tmp_path}/" + str(attempt), rank=rank, world_size=3)
            pair, everyone, other = (dist.new_group(ranks, backend="rondo") for ranks in ([1, 2], None, [0, 2]))
            try:
                rank and dist.all_reduce(torch.ones(rank), group=pair)
            except rondo.Error as problem:
                assert problem.ranks == (1, 2) and "rank 0" not in str(problem)
                print("mismatch\\n", end="")
            for group in [everyone, other] if rank != 1 else [everyone]:
                dist.all_reduce(x := torch.ones(1), group=group)
                assert x == group.size()
            dist.destroy_process_group()
    """
    assert on_ranks(OLDEST, 3, "-c", code).count("mismatch") == 4


def test_it_can_be_imported_first_and_a_pending_future_does_not_hold_up_the_exit():
    pending = "dist.group.WORLD.recv([torch.ones(1)], 0, 0).get_future()"
    code = f"import rondo.torch; {ALONE.format('rondo')}; print({pending}.done())"
    assert run(OLDEST.python, "-c", code, TORCH_DEVICE_BACKEND_AUTOLOAD=0, **OLDEST.variables) == "False\n"


def test_a_failure_of_the_last_call_outlasts_destroying_the_group(tmp_path):
    for process in on_files(
        OLDEST, tmp_path, "dist.all_reduce(torch.ones(1 + rank), async_op=True); dist.destroy_process_group()"
    ):
        assert "ranks disagree on call 1" in finish(process, status=65)


def test_calls_that_are_pending_at_exit_are_finished(tmp_path):
    code = """
if rank == 0:
    dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: print("callback"))
    dist.isend(torch.ones(1 << 21), 1)
else:
    time.sleep(0.5); dist.all_reduce(x := torch.ones(1))
    time.sleep(0.5); dist.recv(y := torch.zeros(1 << 21)); print(int(x + y.min()))
"""
    assert [finish(each) for each in on_files(OLDEST, tmp_path, code)] == ["callback\n", "3\n"]


def test_a_receive_that_is_never_matched_troubles_nobody(tmp_path):
    code = """
stop = dist.irecv(torch.zeros(1), 1 - rank, tag=9)
x = torch.full((1,), 5 + rank)
if rank == 0:
    dist.send(x, 1); dist.destroy_process_group()
else:
    time.sleep(1); dist.recv(x, 0); print(int(x))
"""
    assert [finish(each) for each in on_files(OLDEST, tmp_path, code)] == ["", "5\n"]


def test_a_forked_child_that_exits_leaves_its_parents_groups_alone():
    code = """if True:
        import os, sys, warnings, torch, torch.distributed as dist
        warnings.simplefilter("ignore")
        dist.init_process_group("rondo")
        dist.all_reduce(x := torch.ones(1 << 20), async_op=True).get_future().wait()
        if os.fork() == 0: sys.exit()
        status = os.wait()[1]
        dist.all_reduce(x)
        print(f"{status} {x[0]}\\n", end="")
    """
    assert on_ranks(OLDEST, 2, "-c", code) == "0 4.0\n" * 2


@pytest.mark.parametrize(
    ("change", "variables", "words"),
    [
        (
            "torch.version.git_version = 'another'",
            {"CXX": "absent-c++"},
            "cannot build .* 'absent-c\\+\\+'\nIt needs a C\\+\\+20",
        ),
        (
            "torch.version.git_version = 'another'",
            {"CXX": "sh -c 'echo error: no >&2; exit 3'"},
            "status 3\n  error: no",
        ),
        ("torch.__version__ = '2.4.1'", {}, "needs torch 2.9 or later, not 2.4.1"),
        ("pass", {"XDG_CACHE_HOME": "/dev/null"}, "Set XDG_CACHE_HOME to a folder"),
    ],
    ids=["no_compiler", "compiler_fails", "too_old", "no_folder"],
)
def test_another_torch_never_loads_this_ones_back_end(change, variables, words):
    output = run(
        OLDEST.python,
        "-c",
        f"import torch; {change}; {ALONE.format('rondo')}",
        status=1,
        **OLDEST.variables | variables,
    )
    assert re.search(f"rondo.Error: rondo: .*{words}", output, re.DOTALL)


@pytest.mark.parametrize(
    ("launcher", "script", "untrained"),
    [
        (["torchrun", "--nproc-per-node", 2], "with_trainer.py", 3.0),
        (["rondo-run", "-n", 2, "python"], "with_accelerate.py", 0.2),
        (["python"], "with_lightning.py", 0.4),
    ],
    ids=["trainer", "accelerate", "lightning"],
)
def test_a_stock_script_trains_on_rondo(launcher, script, untrained, tmp_path):
    output = run(
        *launcher,
        EXAMPLES / "pytorch" / script,
        cwd=tmp_path,
        RONDO_REPLACE_GLOO=1,
        RONDO_LOG="info",
        **NEWEST.variables,
    )
    assert "rank 0 of 2" in output
    assert float(re.search(r"final loss (.*)", output)[1]) < untrained


def test_a_divided_language_model_writes_what_the_whole_one_does():
    model = NEWEST.python.parents[2] / "language-model"
    output = on_ranks(NEWEST, 3, EXAMPLES / "pytorch/generate.py", model, RONDO_REPLACE_GLOO=1, RONDO_LOG="info")
    assert "rank 0 of 3" in output
    assert "generated 'The capital of France is Paris. Paris is the largest city in France and the capital'" in output
