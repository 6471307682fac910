"""The calls on Python objects."""

import math
import threading

import numpy as np
import pytest
import rondo
from numpy.testing import assert_array_equal as same
from running import on_ranks, refused

# The trees of docs/numbers.md, for 1 to 7 ranks.
TREES = ["0", "(01)", "((01)2)", "((01)(23))", "(((01)(23))4)", "(((01)(23))(45))", "(((01)(23))((45)6))"]


def bracket(left, right):
    return f"({left}{right})"


@pytest.mark.parametrize("size", [1, 3])
def test_objects_reach_the_ranks_that_they_are_for(size):
    def value(source, to=0):
        return {"route": (source, to), "padding": "x" * 50_000 * source}

    def body(world):
        r, root, ranks = world.rank, size - 1, range(size)
        assert world.broadcast_object(value(r)) == value(0)
        assert world.gather_object(value(r), root) == ([value(each) for each in ranks] if r == root else None)
        assert world.scatter_object([value(r, to) for to in ranks] if r == root else None, root) == value(root, r)
        assert world.within(30).alltoall_object(value(r, to) for to in ranks) == [value(each, r) for each in ranks]
        assert world.sendrecv_object(value(r), (r + 1) % size, (r - 1) % size, tag=4) == value((r - 1) % size)
        assert world.sendrecv_object(None, rondo.NO_RANK, rondo.NO_RANK) is None

    on_ranks(size, body)


def test_an_object_is_sent_as_it_was_at_the_call_and_matches_any_form_of_receive():
    def body(world):
        large = np.asfortranarray(np.arange(1e6).reshape(1000, 1000))
        if world.rank == 0:
            request = world.async_().send_object(listed := [1], 1, tag=7)
            listed.append(2)
            same(world.sendrecv_object(large, 1, 1), large + 1)
            request.wait()
        else:
            world.send_object(world.recv_object(0) + 1, 0)
            assert world.recv_object(0, tag=7) == [1]

    on_ranks(2, body)


def test_an_array_does_not_receive_an_object():
    world = rondo.Communicator(log="off")
    world.send_object("text", 0)
    with pytest.raises(rondo.Error) as caught:
        world.recv(np.zeros(1, np.uint64), 0)
    assert caught.value.code == rondo.Code.MISMATCH


def test_any_function_is_applied_in_the_canonical_order():
    def body(world):
        r, mine = world.rank, str(world.rank)
        assert world.allreduce_object(mine, bracket) == TREES[6]
        assert world.reduce_object(mine, 2, bracket) == (TREES[6] if r == 2 else None)
        assert world.scan_object(mine, bracket) == TREES[r]
        assert world.exscan_object(mine, bracket) == (TREES[r - 1] if r else None)
        assert world.reduce_scatter_object([mine + "!" * to for to in range(7)], bracket).count("!") == 7 * r
        number = np.random.default_rng(r).normal(size=50)
        world.allreduce(number, average := np.empty(50), "avg")
        same(world.allreduce_object(number, "avg"), average)

    on_ranks(7, body)


def test_the_named_operators_work_on_objects_and_leave_the_input_alone():
    def body(world):
        r = world.rank
        assert world.allreduce_object([r]) == [0, 1, 2]
        assert world.allreduce_object(2**70, "prod") == 2**210
        assert [world.allreduce_object((r % 2, r), op) for op in ("min", "max")] == [(0, 0), (1, 1)]
        sets = [world.allreduce_object({r, 1, 9}, op) for op in ("bit_and", "bit_or", "bit_xor")]
        assert sets == [{1, 9}, {0, 1, 2, 9}, {0, 1, 2, 9}]
        same(world.allreduce_object(np.array([r, -r]), "min"), [0, -2])
        assert all(math.isnan(world.allreduce_object(math.nan if r == at else 1.0, "max")) for at in range(3))
        assert world.allreduce_object(mine := [r], list.__iadd__) == [0, 1, 2] and mine == [r]
        with pytest.raises(ZeroDivisionError):
            world.allreduce_object(0, lambda left, right: left / right)
        assert world.allreduce(1) == 3

    on_ranks(3, body)


def test_a_refused_collective_on_objects_takes_one_number_and_a_refused_message_none():
    world, lock = rondo.Communicator(), threading.Lock()
    refused("pickle", world.gather_object, lock)
    refused("pickle", world.alltoall_object, [lock])
    refused("each of the 1 ranks, and got 2", world.scatter_object, [1, 2])
    refused("got None", world.scatter_object, None)
    refused("op is 'mean'", world.allreduce_object, 1, "mean")
    refused("op is 3", world.scan_object, 1, 3)
    refused("root", world.scatter_object, [1], 5)
    refused("pickle", world.send_object, lock, 0)
    refused("pickle", world.sendrecv_object, lock, 0, 0)
    assert world.last_call() == 7
