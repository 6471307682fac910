"""Every call of torch.distributed on three ranks, against what can be worked out locally."""

import itertools
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

dist.init_process_group("rondo")
r = dist.get_rank()
Op = dist.ReduceOp


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def fails(words, call, *arguments, **more):
    try:
        call(*arguments, **more)
    except RuntimeError as problem:
        assert words in str(problem), problem
        return problem
    sys.exit(f"no failure with {words!r}")


def collectives(dtype, strided, later):
    rows = (torch.arange(36).reshape(3, 6, 2) % 7 - 2).to(dtype)
    total = rows.any(0) if dtype == torch.bool else rows.sum(0).to(dtype)

    def copy(tensor):
        return tensor.repeat_interleave(2, -1)[..., ::2] if strided else tensor.clone()

    def blank(like):
        return copy(torch.zeros_like(like))

    def call(name, *arguments, **more):
        work = getattr(dist, name)(*arguments, async_op=later, **more)
        assert work.wait() and work.is_completed() if later else work is None

    mine, own, uneven = copy(rows[r]), slice(2 * r, 2 * r + 2), [1, 0, 5]
    call("barrier")
    call("broadcast", x := copy(mine), 1), same(x, rows[1])
    call("all_reduce", x := copy(mine)), same(x, total)
    call("reduce", x := copy(mine), 2), same(x, total if r == 2 else mine)
    call("all_gather", x := [blank(mine) for _ in rows], mine), same(x, list(rows))
    call("all_gather", x := [blank(mine[:n]) for n in uneven], mine[: uneven[r]]), same(x[2], rows[2, :5])
    call("all_gather_into_tensor", x := blank(rows), mine), same(x, rows)
    call("gather", mine, x := [blank(mine) for _ in rows] if r == 1 else None, 1), same(x or list(rows), list(rows))
    call("scatter", x := blank(mine), [copy(each) for each in rows] if r == 2 else None, 2), same(x, mine)
    call("reduce_scatter", x := blank(mine[own]), list(mine.split(2))), same(x, total[own])
    call("reduce_scatter_tensor", x := blank(mine[own]), mine), same(x, total[own])
    call("all_to_all", x := [blank(mine[own]) for _ in rows], list(mine.split(2))), same(x, list(rows[:, own]))
    call("all_to_all_single", x := blank(mine), mine), same(x, rows[:, own].reshape(6, 2))
    to_me = torch.cat([each.split(uneven)[r] for each in rows])
    call("all_to_all_single", x := blank(to_me), mine, [uneven[r]] * 3, uneven), same(x, to_me)
    both = [dist.P2POp(dist.irecv, x := blank(mine), (r - 1) % 3), dist.P2POp(dist.isend, mine, (r + 1) % 3)]
    assert all(work.wait() for work in dist.batch_isend_irecv(both))
    same(x, rows[r - 1])


def operators():
    for op, expected in [(Op.PRODUCT, 210), (Op.MIN, 5), (Op.MAX, 7), (Op.BAND, 4), (Op.BOR, 7), (Op.BXOR, 4)]:
        dist.all_reduce(x := torch.tensor(5 + r), op)
        assert x == expected
    dist.all_reduce(x := torch.tensor([256.0 if r == 0 else 1.0], dtype=torch.bfloat16), Op.AVG)
    assert x == 86
    dist.all_reduce(x := torch.nn.Parameter(torch.ones(2)))
    assert x.tolist() == [3, 3]
    with dist._coalescing_manager():
        dist.all_reduce(x := torch.ones(3))
        dist.all_reduce(y := torch.ones(4)[::2])
    assert x.sum() + y.sum() == 15
    assert functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD).tolist() == [3, 3]
    assert functional.all_gather_tensor(torch.tensor([r]), 0, dist.group.WORLD).tolist() == [0, 1, 2]
    dist.all_gather_object(objects := [None] * 3, {"rank": r})
    dist.broadcast_object_list(one := [r], 2)
    assert (objects[1], one) == ({"rank": 1}, [2])


def more_operators():
    dist.all_reduce(x := torch.tensor([100 + r, -100 - 2 * (r == 2)], dtype=torch.int8), Op.AVG)
    assert x.tolist() == [101, -100]
    dist.reduce_scatter_tensor(x := torch.zeros(1, dtype=torch.int32), torch.arange(3, dtype=torch.int32) + r, Op.AVG)
    assert x == r + 1
    for factor in [r + 1.0, torch.tensor([r + 1.0])]:
        dist.all_reduce(x := torch.ones(2), dist._make_nccl_premul_sum(factor))
        dist.reduce(y := torch.ones(1), 1, dist._make_nccl_premul_sum(factor))
        assert (x.tolist(), y) == ([6, 6], 6 if r == 1 else 1)


def layouts():
    """Each rank has another memory format, which Gloo would mix up."""
    image = torch.arange(24.0).reshape(1, 2, 3, 4)
    formats = [image.clone(), image.contiguous(memory_format=torch.channels_last), image.mT.contiguous().mT]
    dist.all_reduce(x := formats[r])
    same(x, 3 * image)
    with torch.inference_mode():
        x = torch.ones(4)[::2]
    dist.all_reduce(x, async_op=True).wait()
    assert x.tolist() == [3, 3]

    whole = torch.full((3,), float(r))
    dist.all_gather_into_tensor(whole, whole[0:1])  # which overlaps as rondo's in-place form does only on rank 0
    assert whole.tolist() == [0, 1, 2]

    rows = torch.tensor([[0.0, 0], [1, 2], [0, 0], [0, 0]])
    rows[r + 1] += 4 * r
    for op, expected in [
        (Op.SUM, [[0.0, 0], [3, 6], [4, 4], [8, 8]]),
        (Op.AVG, [[0.0, 0], [1, 2], [4 / 3] * 2, [8 / 3] * 2]),
    ]:
        work = dist.all_reduce(x := rows.to_sparse(1), op, async_op=True)
        same(work.get_future().wait()[0].to_dense(), torch.tensor(expected))
        assert x._nnz() == 3
    dist.all_reduce(x := torch.tensor([0.0, r == 2]).to_sparse())
    assert x.to_dense().tolist() == [0, 1]
    fails("differ in shape", dist.all_reduce, torch.ones(2 + r).to_sparse())

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(5, 1, sparse=True))
    model(torch.tensor([r, 4])).sum().backward()
    same(model.module.weight.grad.to_dense().flatten(), torch.tensor([1, 1, 1, 0, 3]) / 3)


def several_tensors_a_rank():
    group = dist.group.WORLD
    for op, expected in [(Op.SUM, 36), (Op.MAX, 12), (Op.AVG, 6)]:
        group.allreduce(x := [torch.tensor([float(r)]), torch.tensor([10.0 + r])], op).wait()
        assert x == [expected] * 2
    options = dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 2, 1
    group.broadcast(x := [torch.tensor([r]), torch.tensor([10 + r])], options).wait()
    assert x == [12, 12]
    lists = [[torch.tensor([0]) for _ in range(6)] for _ in range(2)]
    group.allgather(lists, [torch.tensor([r]), torch.tensor([10 + r])]).wait()
    assert [torch.cat(each).tolist() for each in lists] == [[0, 10, 1, 11, 2, 12]] * 2


def messages():
    if r == 0:
        for _ in range(2):
            source = dist.recv(x := torch.full((8,), -1)[::2], tag=4)
            assert x.tolist() == [source] * source + [-1] * (4 - source)
    else:
        dist.isend(torch.full((r,), r), 0, tag=4)  # whose work and tensor are dropped
    work = dist.irecv(x := torch.zeros(300_000), (r - 1) % 3)
    future = work.get_future()
    dist.send(torch.full((200_000,), 1.0 + r), (r + 1) % 3)
    assert future.wait()[0].sum() == x.sum() == 200_000 * (1 + (r - 1) % 3)
    fails("the peer must be a rank", dist.group.WORLD.send, [x], 3, 0)

    with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as calls:
        dist.irecv(x := torch.zeros(1), (r - 1) % 3)
        dist.isend(torch.tensor([float(r)]), (r + 1) % 3)
    assert calls.works[0].get_future().wait() == [x] == [(r - 1) % 3]


def hooks():
    def gradient(prepare):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        prepare(model)
        model(torch.tensor([float(r)])).backward()
        return model.module.weight.grad

    for hook in dist.BuiltinCommHookType.__members__.values():
        assert gradient(lambda model, hook=hook: model._register_builtin_comm_hook(hook)) == 1

    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(7), async_op=True).wait()
    assert [each.input_shapes for each in profile.events() if each.name == "rondo:all_reduce"] == [[[7]]]


def overlap():
    """Rank 0 holds the others back until it has seen its own call pending."""
    if r != 0:
        dist.recv(torch.zeros(1), 0, tag=9)
    work = dist.all_reduce(x := torch.ones(4)[::2], async_op=True)
    doubled = work.get_future().then(lambda done: done.value()[0] * 2)
    if r == 0:
        assert not work.is_completed() and not doubled.done()
        fails("has not ended in time", work.wait, timedelta(milliseconds=20))
        for peer in (1, 2):
            dist.send(torch.zeros(1), peer, tag=9)
    assert doubled.wait().tolist() == [6, 6]
    dist.all_reduce(x, async_op=True)
    dist.barrier()
    assert x.tolist() == [9, 9]

    # Its hook makes calls, and waits for them, inside futures' callbacks.
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(50, 50))
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model(torch.full((1, 50), float(r))).sum().backward()
    same(model.module.bias.grad, torch.full((50,), 4.0))


def habits_from_gloo():
    group = dist.new_group()
    group.allreduce(x := torch.tensor([r]), Op.MAX).wait()
    group.broadcast(y := torch.tensor([r]), 1).wait()
    group.allgather(z := [torch.zeros_like(x) for _ in range(3)], torch.tensor([r])).wait()
    assert torch.cat([x, y, *z]).tolist() == [2, 1, 0, 1, 2]

    # Rank 1 comes to the barrier only after a message that rank 0 sends while it is in there.
    if r == 0:
        threading.Timer(0.2, dist.send, [x, 1, group]).start()
    if r == 1:
        dist.recv(x, 0, group)
    dist.barrier(group)

    time.sleep(0.2 * r)
    dist.all_reduce(x, group=group, async_op=r == 0)
    dist.destroy_process_group(group)
    assert x == 6


def malformed_lists():
    """Every rank is its own root, so each refuses, and the calls stay in step."""

    def tensors(*shapes):
        return [torch.zeros(shape) for shape in shapes]

    row, wide = torch.zeros(2), torch.zeros(2, 3)
    for words, own, listed in [
        ("6 entries for 3 ranks", row, tensors(1, 1, 1, 1, 1, 1)),
        ("has the shape [3], not [2]", row, tensors(3, 1, 2)),
        ("has the shape [3, 2], not [2, 3]", wide, tensors(*[(3, 2)] * 3)),
    ]:
        fails(words, dist.scatter, own, listed, r)
        fails(words, dist.gather, own, listed, r)
    tall = tensors(*[(3, 2)] * 3)
    fails("has the shape [3, 2]", dist.all_gather, tall, wide)
    fails("has the shape [3, 2]", dist.reduce_scatter, wide, tall)
    fails("has the shape [3, 2]", dist.all_to_all, tall, [wide] * 3)
    group = dist.group.WORLD
    fails("has the shape [1]", group.allgather_coalesced, [tensors(1, 3)] * 3, tensors(2, 2))
    fails("2 entries for 1 inputs", group.allgather_into_tensor_coalesced, tensors(6, 6), [row])
    fails("1 entries for 2 inputs", group.reduce_scatter_tensor_coalesced, [row], tensors(6, 6))
    dist.all_gather(x := tensors(1, 1, 1), torch.tensor(float(r)))
    assert torch.cat(x).tolist() == [0, 1, 2]

    before = group.communicator.last_call()
    fails("rondo: ", dist.all_reduce, torch.zeros(1, dtype=torch.uint8).view(torch.bits8))
    assert group.communicator.last_call() == before + 1


def options():
    dist.group.WORLD.reduce(x := torch.ones(1), 1).wait()
    assert x == (3 if r == 1 else 1)
    for mixture, on_cpu in [("cpu:rondo,cuda:gloo", "rondo"), ("cpu:gloo,cuda:rondo", "gloo")]:
        mixed = dist.new_group(backend=mixture)
        dist.all_reduce(y := torch.ones(1), group=mixed)
        dist.barrier(mixed)
        assert (y, mixed._get_backend(y.device).name(), mixed.communicator.last_call()) == (
            3,
            on_cpu,
            2 * (on_cpu == "rondo"),
        )

    # Only rank 0 calls, and would wait for a day.
    short = timedelta(milliseconds=100)
    for call in [
        lambda group: (group.set_timeout(short), dist.all_reduce(x, group=group)),
        lambda group: (group.set_timeout(short), dist.all_reduce(x, group=group, async_op=True).wait()),
        lambda group: (group.set_timeout(short), dist.recv(x, 1, group)),
        lambda group: group.barrier(short).wait(),
    ]:
        group = dist.new_group(timeout=timedelta(days=1))
        if r == 0:
            assert fails("rondo: ", call, group).code.name == "TIMEOUT"
        dist.barrier()


def groups_and_failures():
    pair = dist.new_group([0, 2])
    if r != 1:
        dist.broadcast(x := torch.tensor(r), 2, group=pair)
        assert x == 2 and dist.get_backend(pair) == "rondo" and pair.size() == 2
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    fails("all_reduce takes sparse COO tensors", backend.broadcast, torch.ones(1).to_sparse(), 0)
    fails("not defined for that element type", dist.all_reduce, torch.ones(1), Op.BAND)
    fails("no average", dist.all_reduce, torch.ones(1, dtype=torch.bool), Op.AVG)
    fails("whole number", dist.all_reduce, torch.ones(1, dtype=torch.int32), dist._make_nccl_premul_sum(0.5))
    dist.barrier()
    doomed = dist.new_group()
    fails("disagree", dist.all_reduce(torch.ones(1 + r), group=doomed, async_op=True).get_future().wait)


for case in itertools.product([torch.float32, torch.bfloat16, torch.int64, torch.bool], [False, True], [False, True]):
    collectives(*case)
operators()
more_operators()
layouts()
several_tensors_a_rank()
messages()
hooks()
overlap()
habits_from_gloo()
malformed_lists()
options()
groups_and_failures()
dist.barrier()
print("all is well\n", end="")
dist.destroy_process_group()
