"""torchft on rondo: the process group by itself, and then under real managers and a real lighthouse."""

import threading
from datetime import timedelta

import rondo
import torch
import torch.distributed as dist
import torchft
from rondo.torch.ft import ProcessGroupRondo
from torch_processes import context, die, failure_of, finish, refused, start
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer

TIMEOUT = timedelta(seconds=60)
LIGHTHOUSE_PORT, STORE_PORT = 29516, 29517
together = context.Barrier(2).wait


def the_group_by_itself(me):
    server = dist.TCPStore("127.0.0.1", STORE_PORT, is_master=me == 0, wait_for_workers=False)
    refused("must be a positive timedelta, and is 60", ProcessGroupRondo, 60)
    group = ProcessGroupRondo()
    refused("no members until configure succeeds", group.barrier)

    def configure(quorum, rank=me, size=2):
        group.configure(f"127.0.0.1:{server.port}/{quorum}", str(me), rank, size, quorum)
        assert (group.rank(), group.size(), group.errored()) == (rank, size, None)

    def allreduce(tensor):
        return group.allreduce([tensor], dist.AllreduceOptions())

    configure(1)
    group.barrier().wait()
    group.broadcast_one(x := torch.tensor([5 + me]), 1).wait()
    parts = [torch.tensor([1 + me]), torch.tensor([10 + me])]
    group.reduce_scatter([y := torch.tensor([0])], [parts], dist.ReduceScatterOptions()).wait()
    assert (x, y) == (6, [3, 21][me])

    # `errored` knows of a failure that nothing has waited for.
    failed = threading.Event()
    allreduce(torch.ones(1 + me)).get_future().add_done_callback(lambda _: failed.set())
    failed.wait()
    assert group.errored().code == rondo.Code.MISMATCH

    # An abort ends the other member's call.
    configure(2, 1 - me)
    together()
    if me == 0:
        group.abort()
    else:
        assert failure_of(allreduce(torch.ones(1)).wait).ranks == (1,)
    assert group.errored().code == rondo.Code.ABORTED

    configure(3)
    together()
    group.set_timeout(timedelta(milliseconds=100))
    if me == 0:
        assert failure_of(allreduce(torch.ones(1)).wait).code == rondo.Code.TIMEOUT
        problem = failure_of(configure, 4)
        assert (problem.code, group.errored()) == (rondo.Code.BOOTSTRAP, problem)
    together()

    # A member that shuts down is gone at once. That is no error until the other makes a call.
    group.set_timeout(TIMEOUT)
    configure(5)
    if me == 1:
        group.shutdown()
    together()
    assert group.errored() is None
    if me == 0:
        assert failure_of(allreduce(torch.ones(1)).wait).code == rondo.Code.PEER_LOST
    together()


def serve_lighthouse(is_up):
    """A quorum waits for every live replica. The heartbeats' timeout is only how soon it gives up a dead one."""
    server = LighthouseServer(f"127.0.0.1:{LIGHTHOUSE_PORT}", 2, 600_000, 10, 3000)
    is_up.set()
    threading.Event().wait()
    server.shutdown()


def train(replica, dies, went_on_without, results):
    """The first weight falls by 1 in each step, and the second by an average that differs from each replica's own.
    The third changes once replica 0's second process has trained, so all members end in that step.

    Replica 0, whose store the quorum uses, dies in the first step after one with all three.
    """
    has_returned, sizes, lost = replica == 0 and not dies, [], []
    weights = torch.tensor([99.0 * has_returned, 0, 0])
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = ProcessGroupRondo(TIMEOUT)
    manager = torchft.Manager(
        group,
        weights.copy_,
        weights.clone,
        min_replica_size=2,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=f"http://127.0.0.1:{LIGHTHOUSE_PORT}",
        replica_id=f"replica_{replica}",
        hostname="127.0.0.1",
        init_sync=False,
        checkpoint_transport=PGTransport(group, TIMEOUT, torch.device("cpu")),
    )
    while weights[2] == 0:
        manager.start_quorum()
        if dies and 3 in sizes:
            manager.wait_quorum()
            die()
        gradient = torch.tensor([1.0, 0.1 * replica, has_returned])
        manager.allreduce(gradient).wait()
        if manager.should_commit():
            weights -= gradient
            sizes.append(manager.num_participants())
        if (problem := group.errored()) is not None:
            lost.append((problem.code, problem.ranks))
        if lost and sizes[-1:] == [2] and manager.errored() is None:
            went_on_without.set()
    results.put((replica, manager.current_step(), weights.tolist(), lost, sizes))
    manager.shutdown()
    group.shutdown()


def a_replica_is_killed_and_comes_back():
    is_up, went_on_without, results = context.Event(), context.Event(), context.SimpleQueue()
    lighthouse = start(serve_lighthouse, is_up)
    assert is_up.wait(100)
    first, *others = [start(train, replica, replica == 0, went_on_without, results) for replica in range(3)]
    finish([first], killed=[0])
    while not went_on_without.wait(0.1):
        assert all(each.is_alive() for each in others)
    finish([start(train, 0, False, went_on_without, results), *others])
    lighthouse.kill()

    replicas, steps, weights, lost, sizes = zip(*sorted(results.get() for _ in range(3)), strict=True)
    assert replicas == (0, 1, 2)
    assert steps == (steps[0],) * 3, steps
    assert weights == (weights[0],) * 3, weights
    assert weights[0][0] == -steps[0], (weights, steps)
    assert lost[0] == []
    assert lost[1][0] == lost[2][0] == (rondo.Code.PEER_LOST, (0,)), lost
    assert [each[-1] for each in sizes] == [3] * 3, sizes


finish([start(the_group_by_itself, me) for me in range(2)])
a_replica_is_killed_and_comes_back()
print("all is well")
