"""shrink_group, with excluded ranks that are dead and that are alive. `me` is a process's first global rank."""

import os
from datetime import timedelta

import rondo
import torch
import torch._dynamo  # DDP imports it, which would cost each forked process seconds
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch_processes import context, die, failure_of, finish, gathered, refused, start

TIMEOUT = timedelta(seconds=60)


def run(body, size, killed=()):
    """`together` is a barrier outside rondo, of all ranks or of so many. A death or an abort comes only after one, so
    that it fails no earlier call."""
    barriers = {count: context.Barrier(count) for count in range(2, size + 1)}
    finish([start(body, me, lambda count=size: barriers[count].wait()) for me in range(size)], killed)


def meet_at_rank_0(me, size, port):
    dist.init_process_group("rondo", f"tcp://127.0.0.1:{port}", TIMEOUT, size, me)


def check_default_group(me, members, group):
    ranks = list(range(len(members)))
    assert group is dist.group.WORLD
    assert (dist.get_rank(), dist.get_process_group_ranks(group)) == (members.index(me), ranks)
    assert (dist.get_backend(), {each.type for each in group._device_types}) == ("rondo", {"cpu", "cuda"})
    assert gathered(me) == members
    for backend in ("rondo", "gloo"):  # Gloo needs a store
        last_two = dist.new_group(ranks[-2:], TIMEOUT, backend)
        assert me not in members[-2:] or gathered(me, last_two) == members[-2:]


def the_default_group_outlives_the_stores_server(me, together):
    meet_at_rank_0(me, 5, 29510)
    dist.new_group([1, 2, 3])
    together()
    if me in (0, 3):
        die()
    (named,) = failure_of(dist.all_reduce, torch.ones(1)).ranks
    assert failure_of(dist.shrink_group, [named]).ranks == (3 - named,)
    check_default_group(me, [1, 2, 4], dist.shrink_group([0, 3]))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([3.0 * me])).backward()
    torch.testing.assert_close(model.module.weight.grad, torch.tensor([[7.0]]))

    # Errors give the new global ranks, and a second shrink takes them.
    together(3)
    if me == 2:
        die()
    assert failure_of(dist.barrier).ranks == (1,)
    check_default_group(me, [1, 4], dist.shrink_group([1]))
    together(2)
    dist.destroy_process_group()


def the_default_group_outlives_the_launchers_rank_0(me, together):
    os.environ.update(RONDO_RANK=str(me), RONDO_SIZE="3", RONDO_RENDEZVOUS="127.0.0.1:29511")
    dist.init_process_group("rondo")
    together()
    if me == 0:
        die()
    check_default_group(me, [1, 2], dist.shrink_group([0]))
    together(2)


def a_subgroup_keeps_its_global_ranks(me, together):
    meet_at_rank_0(me, 4, 29512)
    group = dist.new_group([1, 2, 3])
    together()
    if me in (1, 3):
        options = group._get_backend(torch.device("cpu")).options
        options._timeout = timedelta(seconds=77)
        shrunk = dist.shrink_group([1], group, pg_options=options)
        assert (dist.get_process_group_ranks(shrunk), dist.get_rank(shrunk)) == ([1, 3], me // 2)
        assert shrunk._get_backend(torch.device("cpu")).options._timeout == timedelta(seconds=77)
        dist.broadcast(x := torch.tensor([me]), 3, shrunk)
        assert x == 3
    if me == 2:
        assert failure_of(dist.barrier, group).code == rondo.Code.PEER_LOST
    assert gathered(me, dist.new_group()) == [0, 1, 2, 3]
    together()
    if me == 0:
        die()
    if me == 1:
        assert failure_of(dist.barrier).ranks == (0,)
        assert gathered(me, dist.shrink_group([1], shrunk)) == [1]
    together(3)


def pending_calls_are_finished_or_aborted(me, together):
    meet_at_rank_0(me, 4, 29513)
    if me != 3:
        work = dist.all_reduce(x := torch.ones(1), async_op=True)
    together()
    if me == 3:
        dist.all_reduce(torch.ones(1))
        return
    dist.shrink_group([3])
    assert (work.wait(), x) == (True, 4)
    assert isinstance(c10d._get_default_store()._underlying_non_prefix_store, dist.TCPStore)

    # Rank 2 never makes this call, and stays alive until the others have shrunk.
    if me != 2:
        work = dist.all_reduce(torch.ones(1), async_op=True)
    together(3)
    if me != 2:
        group = dist.shrink_group([2], shrink_flags=c10d.SHRINK_ABORT)
        assert "it called shrink_group with SHRINK_ABORT" in str(failure_of(work.wait))
        check_default_group(me, [0, 1], group)
    together(3)


def an_aborted_group_is_refused(me, together):
    meet_at_rank_0(me, 2, 29514)
    together()
    dist.group.WORLD.abort()
    refused("which has been aborted or destroyed", dist.shrink_group, [1 - me])


run(the_default_group_outlives_the_stores_server, 5, killed=[0, 2, 3])
run(the_default_group_outlives_the_launchers_rank_0, 3, killed=[0])
run(a_subgroup_keeps_its_global_ranks, 4, killed=[0])
run(pending_calls_are_finished_or_aborted, 4)
run(an_aborted_group_is_refused, 2)
print("all is well")
