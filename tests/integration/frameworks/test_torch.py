import pytest
from running import PROGRAMS, TOOLS, WITH_RONDO, finish, run, start_python


def torchrun(ranks, program):
    return run(TOOLS / "torch/bin/torchrun", "--nproc-per-node", ranks, PROGRAMS / program, **WITH_RONDO)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ddp_and_fsdp_reach_gloos_weights(ranks):
    output = torchrun(ranks, "torch_training.py")
    assert [output.count(f"{name} agrees") for name in ["ddp", "fsdp", "fsdp2"]] == [ranks] * 3


def test_every_call_of_torch_distributed():
    assert torchrun(3, "torch_calls.py").count("all is well") == 3


def test_it_can_be_imported_first_and_a_pending_future_does_not_hold_up_the_exit():
    code = """if True:
        import rondo.torch, torch, torch.distributed as dist
        dist.init_process_group("rondo", store=dist.HashStore(), rank=0, world_size=1)
        print(dist.group.WORLD.recv([torch.ones(1)], 0, 0).get_future().done())
    """
    assert finish(start_python(code)) == "False\n"


def test_a_failure_of_the_last_call_outlasts_destroying_the_group(tmp_path):
    code = """if True:
        import sys, rondo.torch, torch, torch.distributed as dist
        rank = int(sys.argv[1])
        dist.init_process_group("rondo", sys.argv[2], rank=rank, world_size=2)
        dist.all_reduce(torch.ones(1 + rank), async_op=True)
        dist.destroy_process_group()
    """
    for process in [start_python(code, rank, f"file://{tmp_path}/store") for rank in (0, 1)]:
        assert "ranks disagree on call 1" in finish(process, status=65)
