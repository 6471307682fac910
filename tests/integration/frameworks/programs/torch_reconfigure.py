"""torch's reconfigure, with members that are lost and added. The processes share no store."""

import os
from datetime import timedelta

import rondo
import torch
import torch.distributed as dist
from torch_processes import context, die, failure_of, finish, gathered, refused, start

SIZE = 4
handles = [context.Array("c", 4096, lock=False) for _ in range(SIZE)]
barriers = {count: context.Barrier(count) for count in range(2, SIZE + 1)}


def together(count):
    """A death or an abort comes only after this, so that it fails no earlier call."""
    barriers[count].wait()


def handles_of(members):
    return [handles[each].value.decode() for each in members]


def reconfigure(me, uuid, members, kind=list):
    assert dist._reconfigure(uuid, kind(handles_of(members))).wait()
    assert (dist.get_rank(), dist.get_world_size()) == (members.index(me), len(members))
    assert dist.get_process_group_ranks(dist.group.WORLD) == list(range(len(members)))
    assert gathered(me) == members


def bad_arguments_leave_the_group_as_it_was(me):
    mine, other = handles_of([me, 3])
    refused("handle 1 is not one that a process group on rondo gave", dist._reconfigure, 9, [mine, "gloo:0:-1:0:"])
    refused("listed twice", dist._reconfigure, 9, [mine, mine])
    refused("own handle is not among the 1 given", dist._reconfigure, 9, [other])
    refused("own handle is not among the 0 given", dist._reconfigure, 9, [])
    refused("was it cut short", dist._reconfigure, 9, [other[:-8], mine])
    refused("has used the uuid 1 before", dist._reconfigure, 1, [mine])
    refused("must be positive", dist._reconfigure, 9, [mine], timeout=timedelta(0))
    assert gathered(me) == [0, 1, 2]


def members_come_and_go(me):
    place = {"rank": 0, "world_size": 1} if me == 3 else {"rank": me, "world_size": 3}
    dist.init_process_group("rondo", store=dist.HashStore(), **place, enable_reconfigure=True)
    assert dist._supports_reconfigure()
    refused("no members until reconfigure succeeds", dist.barrier)
    dist.group.WORLD.set_timeout(timedelta(seconds=77))
    handles[me].value = dist._get_reconfigure_handle().encode()
    together(4)

    if me != 3:
        reconfigure(me, 1, [0, 1, 2], set)
        bad_arguments_leave_the_group_as_it_was(me)
        assert gathered(me, dist.new_group()) == [0, 1, 2]  # so torch has counted more groups here than in process 3
        together(3)
        if me == 0:
            die()
        assert failure_of(dist.all_reduce, torch.ones(1)).ranks == (0,)
    reconfigure(me, 2, [2, 3, 1])
    assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout == timedelta(seconds=77)
    pair = dist.new_group([1, 2])
    assert me == 2 or gathered(me, pair) == [3, 1]

    # The same process leads again. The calls that only it has made are cancelled.
    together(3)
    pending = [dist.all_reduce(torch.ones(1), async_op=True), dist.irecv(torch.ones(1), 1)] if me == 2 else []
    reconfigure(me, 3, [2, 1, 3])
    assert {failure_of(each.wait).code for each in pending} <= {rondo.Code.ABORTED, rondo.Code.PEER_LOST}

    # A failed attempt leaves the group without members, and the next one can succeed.
    problem = failure_of(dist._reconfigure, 40 if me == 1 else 4, handles_of([2, 3, 1]))
    assert (problem.code, problem.ranks) == (rondo.Code.MISMATCH, (0, 2)), problem
    refused("no members until reconfigure succeeds", dist.barrier)
    if me == 1:
        problem = failure_of(dist._reconfigure, 5, handles_of([1, 0]), timeout=timedelta(milliseconds=200))
        assert (problem.code, problem.ranks) == (rondo.Code.BOOTSTRAP, (1,)), problem
    together(3)
    reconfigure(me, 6, [1, 2, 3])

    together(3)
    dist.group.WORLD.abort()
    reconfigure(me, 7, [3, 2, 1])
    if me != 2:
        dist.shrink_group([1])
        assert gathered(me, dist.new_group(backend="gloo")) == [3, 1]
    together(3)
    dist.destroy_process_group()


def under_a_launcher(me):
    """Its store passes the handles. A subgroup is reconfigured too, which leaves the default group alone."""
    os.environ.update(RONDO_RANK=str(me), RONDO_SIZE="2", RONDO_RENDEZVOUS="127.0.0.1:29515")
    dist.init_process_group("rondo", enable_reconfigure=True)
    store = dist.distributed_c10d._get_default_store()

    def swap_ranks(uuid, group):
        store.set(f"{uuid}/{me}", dist._get_reconfigure_handle(group))
        dist._reconfigure(uuid, [store.get(f"{uuid}/{each}").decode() for each in (1, 0)], group).wait()
        assert gathered(me, group) == [1, 0]

    swap_ranks(1, None)
    alone = [dist.new_group([each]) for each in (0, 1)][dist.get_rank()]
    swap_ranks(2, alone)
    refused("a subgroup cannot shrink once it is reconfigured", dist.shrink_group, [me], alone)
    assert gathered(me, dist.new_group()) == [1, 0]
    together(2)


finish([start(members_come_and_go, me) for me in range(SIZE)], killed=[0])
finish([start(under_a_launcher, me) for me in range(2)])
print("all is well")
