"""Arrays in Fortran order."""

import tracemalloc

import numpy as np
import pytest
import rondo
import torch
from numpy.testing import assert_array_equal as same
from running import on_ranks, refused

ALL = np.arange(3 * 6 * 2.0).reshape(3, 6, 2)
MODES = ["blocking", "async", "batch", "async batch"]


def fortran(data):
    return np.array(data, order="F")


def call(world, mode, name, *arguments, **keywords):
    calls = world.async_() if "async" in mode else world
    calls = calls.batch() if "batch" in mode else calls
    result = getattr(calls, name)(*arguments, **keywords)
    if "batch" in mode and (request := calls.run()):
        request.wait()
    return result.wait() if mode == "async" else result


@pytest.mark.parametrize("mode", MODES)
def test_elementwise_and_whole_array_calls_keep_each_element_in_its_place(mode):
    def body(world):
        r, mine = world.rank, fortran(ALL[world.rank])
        for total in fortran(mine), [fortran(mine[None]), torch.from_numpy(fortran(mine)), fortran(mine)][r]:
            call(world, mode, "allreduce", total)
            same(total.squeeze(), ALL.sum(0))
        same(call(world, mode, "reduce", mine, root=1), ALL.sum(0) if r == 1 else None)
        call(world, mode, "scan", mine, out := np.empty_like(mine))
        same(out, ALL.cumsum(0)[r])
        call(world, mode, "broadcast", data := fortran(mine), 2)
        same(data, ALL[2])
        same(call(world, mode, "sendrecv", mine, (r + 1) % 3, source=(r - 1) % 3), ALL[r - 1])

        # Each direction of a sendrecv has its own order, and its peer may receive before it sends.
        if r == 0:
            call(world, mode, "sendrecv", mine, 1, out := np.empty((6, 2)), 1)
            same(out, ALL[1])
            call(world, mode, "sendrecv", mine, 1, out := np.empty_like(mine), 1)
            same(out, ALL[0])
        elif r == 1:
            for reply in ALL[1], data:
                call(world, mode, "recv", data, 0)
                call(world, mode, "send", reply, 0)

    on_ranks(3, body)


def test_an_elementwise_call_makes_no_copy():
    world, data = rondo.Communicator(), np.ones((1000, 1000), order="F")
    tracemalloc.start()
    world.allreduce(data)
    world.broadcast(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes // 10


@pytest.mark.parametrize("mode", MODES[:2])
def test_shares_are_rows_whatever_the_order_of_each_ranks_input(mode):
    def body(world):
        r = world.rank
        mine = [fortran(ALL[r]), ALL[r], torch.from_numpy(fortran(ALL[r]))][r]
        same(call(world, mode, "allgather", mine), ALL)
        same(call(world, mode, "reduce_scatter", mine), ALL.sum(0)[2 * r : 2 * r + 2])
        same(call(world, mode, "alltoall", mine), ALL[:, 2 * r : 2 * r + 2].reshape(6, 2))
        same(world.scatterv(mine), ALL[0, 2 * r : 2 * r + 2])

    on_ranks(3, body)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "other"),
    [("allreduce", np.ones((600, 20))), ("broadcast", np.ones((20, 600), order="F")), ("recv", np.ones((600, 20)))],
    ids=["allreduce in C order", "broadcast of another shape", "recv in C order"],
)
def test_a_rank_with_another_order_gets_a_mismatch_and_no_result(mode, name, other):
    def body(world):
        with pytest.raises(rondo.Error, match=r"an array in Fortran order \(its shape") as caught:
            if world.rank == 1:
                call(world, mode, name, other.copy("K"), *[0] * (name == "recv"))
            else:
                data = np.ones((600, 20), order="F")
                call(world, mode, *(["send", data, 1] if name == "recv" else [name, data]))
                world.barrier()
        assert caught.value.code == rondo.Code.MISMATCH

    on_ranks(2, body)


def test_a_batch_notices_which_of_its_fused_calls_is_in_fortran_order():
    def body(world):
        batch = world.batch()
        for order in ["FC", "CF"][world.rank]:
            batch.allreduce(np.ones((2, 3), order=order))
        with pytest.raises(rondo.Error, match="Fortran order"):
            batch.run()

    on_ranks(2, body)


def test_orders_that_would_give_wrong_values_are_refused_and_take_one_number():
    world, data = rondo.Communicator(), fortran(ALL[0])
    refused("so both must be", world.allreduce, data, np.empty((6, 2)))
    refused("so both must be", world.reduce, ALL[0], data)
    refused("with the same shape", world.scan, data, np.empty((2, 6), order="F"))
    refused("out is in Fortran order", world.allgather, ALL[0], data)
    refused("out is in Fortran order", world.alltoall, data, data)
    refused("not copied in a batch", world.batch().allgather, data)
    assert world.last_call() == 6


def test_a_call_that_is_refused_after_its_marker_does_not_wait_or_lend_it_to_another():
    def body(world):
        if world.rank == 0:
            refused("not defined", world.async_().allreduce, np.ones((2, 3), order="F"), op="bit_or")
            world.send(b"", 1)
        else:
            world.recv(bytearray(), 0)
            refused("not defined", world.allreduce, np.ones((2, 3), order="F"), op="bit_or")
        assert world.allreduce(1) == 2

    on_ranks(2, body)
    world = rondo.Communicator(log="off")
    refused("5", world.sendrecv, fortran(ALL[0]), 0, np.empty((6, 2)), 5)
    with pytest.raises(rondo.Error, match="refused after it had been announced"):
        world.send(ALL[0], 0)


def test_a_batch_does_not_lend_a_refused_calls_marker_to_the_next():
    def body(world):
        batch, orders = world.batch(), ["FC", "CF"][world.rank]
        refused("not defined", batch.allreduce, np.ones((2, 3), order=orders[0]), op="bit_or")
        batch.allreduce(np.ones((2, 3), order=orders[1]))
        with pytest.raises(rondo.Error, match="Fortran order"):
            batch.run()

    on_ranks(2, body)
