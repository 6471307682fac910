"""Groups, threads and errors of the torch back end, on three ranks."""

import json
import os
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import rondo
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

dist.init_process_group("rondo")
r = dist.get_rank()
IS_NEW = hasattr(dist.distributed_c10d, "_maybe_attach_flight_recorder")


def failure_of(call, *arguments, kind=rondo.Error, **more):
    try:
        call(*arguments, **more)
    except kind as problem:
        return problem
    raise AssertionError("it did not fail")


def count(folder):
    return len(list(Path("/proc/self", folder).iterdir()))


def groups_share_connections_and_futures_share_threads():
    def use(group):
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            dist.all_reduce(torch.ones(1), group=group)
        return group

    groups = [use(dist.new_group(ranks)) for ranks in ([0, 1], [1, 2], [0, 2])]
    dist.barrier()
    descriptors, threads = count("fd"), count("task")
    groups += [use(dist.new_group([n % 3, (n + 1) % 3])) for n in range(30)]
    dist.barrier()
    assert count("fd") <= descriptors
    assert count("task") <= threads
    dist.barrier()

    if r != 0:
        dist.recv(torch.zeros(1), 0)
    futures = [dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(200)]
    assert count("task") <= threads + 3  # the group's two, and rondo's for the message
    if r == 0:
        assert not futures[0].done()
        for peer in (1, 2):
            dist.send(torch.zeros(1), peer)
    assert [each[0] for each in torch.futures.wait_all(futures)] == [3] * 200


def splitting():
    if IS_NEW:
        part = dist.split_group(split_ranks=[[2, 0]], group_desc="ends")
    else:  # whose function takes only groups on GPUs
        part = dist.group.WORLD.split_group([0, 2], group_name="part", group_desc="ends")
    if r != 1:
        part.allreduce([x := torch.tensor([r])]).wait()
        assert (x, part.size(), part.group_desc) == (2, 2, "ends")


def errors_give_global_ranks_the_group_and_the_line():
    group = dist.new_group([1, 2], timeout=timedelta(milliseconds=300), group_desc="tensor-parallel")
    if r == 1:
        problem = failure_of(lambda: dist.broadcast(torch.ones(1), 2, group=group))
        place = f"torch_groups.py:{problem.__traceback__.tb_next.tb_lineno}"
        assert (problem.code, problem.ranks) == (rondo.Code.TIMEOUT, (2,))
        for words in ["rank 2 holds up", f"broadcast from 2 of 1 float32 at {place}", "(tensor-parallel)", "of 0.3 s"]:
            assert words in str(problem), problem
        assert "rank 0" not in str(problem)
    dist.barrier()

    group = dist.new_group([1, 2])
    if r == 1:
        problem = failure_of(lambda: dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future().wait())
    if r == 2:
        problem = failure_of(lambda: dist.all_reduce(torch.ones(2), group=group))
    if r != 0:
        lines = {words for words in str(problem).split() if words.startswith("torch_groups.py:")}
        assert (problem.ranks, len({each.rstrip(",") for each in lines})) == ((1, 2), 2), problem


def an_error_keeps_its_ranks_through_backward():
    group = dist.new_group()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), process_group=group)
    group.set_timeout(timedelta(milliseconds=300))
    if r != 1:
        assert failure_of(model(torch.ones(2)).sum().backward).ranks == (1,)
    dist.barrier()


def a_monitored_barrier_names_the_late():
    group = dist.new_group()
    time.sleep(0.5 * (r == 0))
    group.monitored_barrier(timedelta(seconds=30) if r == 0 else timedelta(milliseconds=1))
    if r != 2:
        assert failure_of(group.monitored_barrier, timedelta(milliseconds=300)).ranks == (2,)
    dist.barrier()


def ctrl_c_ends_a_wait():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    for call in [
        lambda group: dist.all_reduce(torch.ones(1), group=group),
        lambda group: (
            work := dist.all_reduce(torch.ones(1), group=group, async_op=True),
            time.sleep(0.05),
            work.wait(),
        ),
        lambda group: dist.recv(torch.ones(1), group=group),
    ]:
        group = dist.new_group()
        if r == 0:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            failure_of(call, group, kind=KeyboardInterrupt)
        dist.barrier()


def aborting_ends_pending_calls():
    group = dist.new_group()
    if r == 0:
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        group.abort()
        assert failure_of(work.wait).code == rondo.Code.ABORTED
    dist.barrier()


def a_hooks_own_collectives_keep_their_order():
    def train(hook):
        torch.manual_seed(0)
        layers = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(6)])
        model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.02)
        model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), hook)
        for step in range(8):
            model(torch.full((1, 64), r - step / 4)).square().sum().backward()
        return [each.grad for each in model.parameters()]

    def one_bucket_at_a_time(state, bucket):
        (future := powerSGD_hook.powerSGD_hook(state, bucket)).wait()
        return future

    torch.testing.assert_close(train(powerSGD_hook.powerSGD_hook), train(one_bucket_at_a_time), rtol=0, atol=0)


def a_callback_does_not_block_in_another_group():
    group, made = dist.new_group(), []
    if r != 0:
        dist.recv(torch.zeros(1), 0)
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    if r == 0:
        future = future.then(lambda _: made.append(dist.all_reduce(torch.ones(1), group=group, async_op=True)))
        for peer in (1, 2):
            dist.send(torch.zeros(1), peer)
    future.wait()
    dist.barrier()
    (made[0] if r == 0 else dist.all_reduce(torch.ones(1), group=group, async_op=True)).wait()


def an_independent_group_leaves_the_default_one_alone():
    store = dist.PrefixStore("apart", dist.distributed_c10d._get_default_store())
    if r != 0:
        place = {"group_size": 2, "group_rank": r - 1, "global_ranks_in_group": [], "backend": "rondo", "store": store}
        apart, _ = dist.distributed_c10d._new_process_group_helper(
            **place, group_name="apart", timeout=timedelta(minutes=1)
        )
        apart.allreduce([x := torch.tensor([r])]).wait()
        apart.shutdown()
        assert x == 3
    dist.barrier(dist.new_group())
    store.set("key", "value")


def waiting_takes_a_work_out_of_torchs_registry():
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(torch.ones(1), async_op=True).wait()
        assert torch._C._distributed_c10d._get_work_registry_size() == 0


def the_flight_recorder_sees_calls():
    dist.all_reduce(torch.ones(11))
    last = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"][-1]
    assert (last["input_sizes"], last["state"], last["process_group"]) == ([[11]], "completed", ["0", "default_pg"])


def a_group_can_be_made_after_a_rank_has_gone():
    dist.barrier()
    if r == 2:
        return
    assert failure_of(dist.barrier).ranks == (2,)
    pair = dist.new_group([0, 1])
    dist.all_reduce(x := torch.ones(1), group=pair)
    assert x == 2


groups_share_connections_and_futures_share_threads()
splitting()
errors_give_global_ranks_the_group_and_the_line()
an_error_keeps_its_ranks_through_backward()
a_monitored_barrier_names_the_late()
ctrl_c_ends_a_wait()
aborting_ends_pending_calls()
a_hooks_own_collectives_keep_their_order()
a_callback_does_not_block_in_another_group()
an_independent_group_leaves_the_default_one_alone()
waiting_takes_a_work_out_of_torchs_registry()
if IS_NEW:
    the_flight_recorder_sees_calls()
a_group_can_be_made_after_a_rank_has_gone()
dist.destroy_process_group()
print("all is well\n", end="")
