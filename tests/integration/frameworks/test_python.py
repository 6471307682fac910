"""The package by itself."""

import array
import gc
import math
import pickle
import signal
import threading
import time
import weakref

import numpy as np
import pytest
import rondo
import torch
from numpy.testing import assert_array_equal as same
from running import finish, on_ranks, refused, start_python

NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def input_of(rank, dtype="i8"):
    return (np.arange(6) + 10 * rank + 1).astype(dtype)


@pytest.mark.parametrize("mode", ["blocking", "timed", "async", "batch", "async batch"])
def test_every_call_gives_what_numpy_does(mode):
    rows = np.array([input_of(rank) for rank in range(3)])
    counts = [1, 0, 2]

    def body(world):
        def check(expected, name, *arguments):
            """`...` stands for the output, and an `expected` of None for none."""
            out = None if expected is None else np.full(np.size(expected), -1)
            calls = world.within(math.inf) if mode == "timed" else world.async_() if "async" in mode else world
            calls = calls.batch() if "batch" in mode else calls
            request = getattr(calls, name)(*[out if each is ... else each for each in arguments])
            request = calls.run() if "batch" in mode else request
            assert (request is not None) == ("async" in mode)
            if request:
                request.wait()
                assert request.test()
            same(out, None if expected is None else np.ravel(expected), name)

        r, mine = world.rank, input_of(world.rank)
        own = slice(sum(counts[:r]), sum(counts[: r + 1]))
        check(None, "barrier")
        check(None if r == 2 else rows[2], "broadcast", mine if r == 2 else ..., 2)
        check(rows.prod(0), "allreduce", mine, ..., "prod")
        check(rows.max(0) if r == 1 else None, "reduce", mine, ..., 1, "max")
        check(rows.cumsum(0)[r], "scan", mine, ...)
        check(rows[:r].sum(0) - (r == 0), "exscan", mine, ...)
        check(np.bitwise_xor.reduce(rows)[2 * r : 2 * r + 2], "reduce_scatter", mine, ..., "bit_xor")
        check(rows, "allgather", mine, ...)
        check(rows if r == 2 else None, "gather", mine, ..., 2)
        check(rows[1, 2 * r : 2 * r + 2], "scatter", mine if r == 1 else None, ..., 1)
        check(rows[:, 2 * r : 2 * r + 2], "alltoall", mine, ...)
        check(rows.min(0)[own], "reduce_scatterv", mine[:3], ..., np.array(counts), "min")
        check([1, 21, 22], "allgatherv", mine[: counts[r]], ..., counts)
        check([1, 21, 22] if r == 1 else None, "gatherv", mine[: counts[r]], ..., counts, 1)
        check(rows[2, own], "scatterv", mine[:3], ..., counts, 2)
        check(rows[:, own], "alltoallv", mine[:3], counts, ..., [counts[r]] * 3)
        check(rows[r - 1], "sendrecv", mine, (r + 1) % 3, ..., (r - 1) % 3, 5)
        check(*([None, "send", mine, 1 if r == 0 else rondo.NO_RANK, 3] if r != 1 else [rows[0], "recv", ..., 0, 3]))

    on_ranks(3, body)


def test_every_kind_of_array_is_reduced_where_it_lies():
    def body(world):
        for dtype in NUMBERS:
            for wrap in [lambda a: a, torch.from_numpy]:
                data = (input_of(world.rank) - 8).astype(dtype).reshape(2, 3)
                world.allreduce(wrap(data), op="sum" if dtype[0] == "c" else "max")
                both = [(input_of(rank) - 8).astype(dtype) for rank in range(2)]
                same(data.ravel(), (np.add if dtype[0] == "c" else np.maximum)(*both), dtype)
        plain = array.array("d", [world.rank, 1])
        world.allreduce(plain, op="avg")
        assert list(plain) == [0.5, 1]
        narrow = torch.tensor([256.0, 3.0], dtype=torch.bfloat16)
        world.allreduce(narrow)
        assert narrow.tolist() == [512, 6]
        for dtype in torch.float8_e4m3fn, torch.float8_e5m2:
            tiny = torch.tensor([96.0, -0.375]).to(dtype)
            world.allreduce(tiny)
            assert tiny.float().tolist() == [192, -0.75]
        flags = np.array([True, world.rank == 0, False])
        world.allreduce(flags)
        same(flags.view("u1"), [1, 1, 0])
        records = np.array([(world.rank, b"ab")], [("Odd", ">i2"), ("name", "S3")])
        world.broadcast(records, 1)
        assert records[0]["Odd"] == 1
        assert [world.allreduce(2**40), world.allreduce(world.rank / 2), world.broadcast(world.rank, 1)] == [
            2**41,
            0.5,
            1,
        ]
        assert world.allreduce(world.rank == 0, op="min") is False
        assert [world.allreduce(np.float32(0.5)), world.broadcast(np.int64(world.rank), np.int64(1))] == [1, 1]

    on_ranks(2, body)


def test_an_unsuitable_array_is_refused_by_name_and_takes_its_number():
    world = rondo.Communicator()
    frozen = np.ones(4)
    frozen.flags.writeable = False
    cases = [
        ("read-only", frozen),
        ("read-only", b"abc"),
        ("not C-contiguous", np.ones(8)[::2]),
        ("not C-contiguous", np.ones((2, 3, 4)).transpose(1, 0, 2)),
        ("not C-contiguous", torch.ones(2, 3, 4).transpose(0, 1)),
        ("not aligned", np.frombuffer(bytearray(9), "f8", offset=1)),
        ("Python objects", np.array([None])),
        ("is a list that", [1, 2]),
        ("got None", None),
        ("64 bits", 2**63),
        ("not defined for that element type", np.ones(2, ">f4")),
    ]
    for words, data in cases:
        refused(words, world.allreduce, data)
    refused("op is 'mean'", world.allreduce, np.ones(2), op="mean")
    refused("same element type", world.allreduce, np.ones(2), np.ones(2, "f4"))
    refused("has 2 elements but the output has 3", world.allreduce, np.ones(2), np.ones(3))
    refused("negative", world.allgatherv, np.ones(2), np.ones(2), [-1])
    refused("positive time", world.within(0).barrier)
    refused("only of a blocking call", world.async_().allreduce, 1)
    refused("pickle", world.allgather_object, threading.Lock())
    refused("root must be", world.broadcast, np.ones(2), 0.0)
    refused("sequence of integers", world.allgatherv, np.ones(2), np.ones(2), 2)
    refused("TypeError", world.split, "red")
    refused("read-only", world.recv, frozen, 0)
    assert world.last_call() == len(cases) + 10
    out = np.zeros(4)
    world.allreduce(frozen, out)
    world.broadcast(frozen, 0)
    same(out, frozen)


class OnlyDLPack:
    """As JAX's arrays in bfloat16, which answer in the old form whatever is asked for."""

    def __init__(self, data, **fixed):
        self.data, self.fixed = data, fixed

    def __dlpack__(self, **asked):
        return self.data.__dlpack__(**asked | self.fixed)


class OnlyOldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()


def frozen_view(data):
    view = data.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda data: OnlyDLPack(data, max_version=None), id="old form"),
        pytest.param(OnlyOldDLPack, id="old method"),
        pytest.param(lambda data: data.__dlpack__(), id="old capsule"),
        pytest.param(lambda data: OnlyDLPack(frozen_view(data)), id="read-only flag"),
        pytest.param(lambda data: OnlyDLPack(data, copy=True), id="copy flag"),
    ],
)
def test_memory_that_dlpack_does_not_call_writable_is_only_read(wrap):
    def body(world):
        data = np.ones(2)
        refused("read-only", world.allreduce, wrap(data))
        refused("read-only", world.async_().allgather, np.ones(1), wrap(data))
        refused("read-only", world.recv, wrap(data), 0)
        world.allreduce(wrap(data), OnlyDLPack(out := np.zeros(2)))
        same([data, out], [[1, 1], [2, 2]])

    on_ranks(2, body)


def test_a_torch_view_whose_memory_has_other_values_is_refused():
    conjugated = torch.tensor([1j]).conj()
    for view in (conjugated, conjugated.imag):
        refused("resolve_conj", rondo.Communicator().allreduce, view, torch.zeros(1, dtype=view.dtype))


def test_a_rank_that_refuses_a_call_does_not_join_it_with_its_next():
    def body(world):
        if world.rank == 1:
            refused("C-contiguous", world.allreduce, np.ones(4)[::2])
        with pytest.raises(rondo.Error) as caught:
            world.allreduce(np.ones(2))
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (copy.code, copy.ranks, str(copy)) == (rondo.Code.MISMATCH, (0, 1), str(caught.value))

    on_ranks(2, body)


def test_objects_parts_and_shared_arrays():
    def body(world):
        assert world.broadcast_object({"from": world.rank}, 2) == {"from": 2}
        assert world.allgather_object("x" * world.rank) == ["", "x", "xx"]
        shared = world.allocate((100, 1000), "f4")
        shared += world.rank
        world.allreduce(shared)
        assert shared.shape == (100, 1000) and (shared == 3).all() and world.allocate(0).size == 0
        part = world.split(None if world.rank == 1 else 7, -world.rank)
        assert part is None if world.rank == 1 else part.previous_ranks() == [2, 0] and part.allreduce(1) == 2
        assert world.stats().calls == world.last_call() and "rank" in world.describe() and world.local_size == 3
        world.close()

    on_ranks(3, body)


def test_a_job_joins_through_python_functions_and_raises_what_they_raise():
    store = {}

    def body(world):
        by_store = rondo.Job.from_store(world.rank, 2, store.__setitem__, store.get)
        for job in [by_store, rondo.Job.from_allgather(world.rank, 2, world.allgather_object)]:
            with rondo.Communicator(job, transport="tcp") as other:
                assert other.allreduce(job.rank + 1) == 3 and "tcp" in other.describe()

    on_ranks(2, body)
    with pytest.raises(ZeroDivisionError):
        rondo.Communicator(rondo.Job.from_allgather(0, 2, lambda _: 1 / 0))
    refused("must be a str", rondo.Communicator, rondo.Job.from_allgather(0, 2, lambda _: [b"", b""]))
    refused("is not one of transport", rondo.Communicator, transprot="tcp")
    refused("number of seconds", rondo.Communicator, timeout="soon")
    refused("encrypted.*authenticated.*open", rondo.Communicator, security="off")


def test_a_dropped_request_keeps_its_array_until_the_call_has_ended():
    def body(world):
        if world.rank == 0:
            data = np.ones(100_000)
            alive = weakref.ref(data)
            world.async_().allreduce(data)
            del data
            gc.collect()
            assert alive() is not None
            world.send(b"go", 1)
            world.barrier()
            world.async_().recv(bytearray(1), 0)
            world.async_().recv(bytearray(1), 0)
            assert alive() is None
        else:
            world.recv(bytearray(2), 0)
            world.allreduce(data := np.ones(100_000))
            assert (data == 2).all()
            world.barrier()
        return world

    on_ranks(2, body)


def test_a_second_thread_is_refused_but_may_abort():
    def body(world):
        if world.rank == 1:
            with pytest.raises(rondo.Error, match="enough"):
                world.recv(bytearray(1), 0)
            return
        waiter = threading.Thread(target=lambda: pytest.raises(rondo.Error, world.barrier))
        waiter.start()
        while world.stats().calls == 0:
            time.sleep(0.001)
        refused("one thread at a time", world.barrier)
        world.abort("enough")
        waiter.join()

    on_ranks(2, body)


@pytest.mark.parametrize("wait", ["w.barrier()", "w.async_().barrier().wait()", "w.recv(bytearray(1), 0)", "join"])
def test_ctrl_c_interrupts_a_wait_and_the_other_rank_hears_of_it(wait):
    job_id = rondo.Job.make_id()
    join = "w = rondo.Communicator(rondo.Job.from_id(sys.argv[1], 1, 2))"
    rest = f"print(); {join}" if wait == "join" else f"{join}; print(); {wait}"
    process = start_python(f"import rondo, signal, sys; signal.signal(2, signal.default_int_handler); {rest}", job_id)
    world = None if wait == "join" else rondo.Communicator(rondo.Job.from_id(job_id, 0, 2))
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert finish(process, -signal.SIGINT).endswith("KeyboardInterrupt\n")
    if world:
        with pytest.raises(rondo.Error, match="interrupted") as caught:
            world.recv(bytearray(1), 1)
        assert caught.value.ranks == (1,)


def test_a_survivor_names_the_dead_rank_and_shrinks():
    job_id = rondo.Job.make_id()
    code = (
        "import rondo, os, sys; w = rondo.Communicator(rondo.Job.from_id(sys.argv[1], 0, 2)); w.barrier(); os._exit(3)"
    )
    process = start_python(code, job_id)
    world = rondo.Communicator(rondo.Job.from_id(job_id, 1, 2))
    with pytest.raises(rondo.Error) as caught:
        world.barrier()
        world.barrier()
    assert (caught.value.code, caught.value.ranks) == (rondo.Code.PEER_LOST, (0,))
    assert world.shrink().previous_ranks() == [1]
    finish(process, 3)


def test_a_subgroup_needs_only_its_members():
    def body(world):
        if world.rank == 1:
            return refused("is not one", world.subgroup, [2, 0])
        refused("one label for each rank", world.subgroup, [2, 0], labels=[1])
        return world.subgroup(iter([2, 0]), "ends", timeout=30).allgather_object(world.rank)

    assert on_ranks(3, body) == [[2, 0], None, [2, 0]]
