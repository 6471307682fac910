"""Accumulators, and the sum and dot product of a distributed array."""

import numpy as np
import pytest
import rondo
import torch
from numpy.testing import assert_array_equal as same
from running import on_ranks, refused

PARTS = np.random.default_rng(1).standard_normal((11, 6, 5), np.float32)


def canonical_sum(terms):
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
    return terms[0]


def share_of(world, total):
    """The last of several ranks has none."""
    holders = max(world.size - 1, 1)
    return range(min(world.rank * total // holders, total), min((world.rank + 1) * total // holders, total))


def filled(world, parts):
    mine = rondo.Accumulator(share_of(world, len(parts)).start, len(parts))
    for number in share_of(world, len(parts)):
        mine.add(parts[number])
    return mine


@pytest.mark.parametrize("size", [1, 3, 4])
def test_every_mode_gives_the_canonical_sum_of_all_parts(size):
    def body(world):
        mine, outs = filled(world, PARTS), np.zeros((3, 6, 5), np.float32)
        assert (mine.total, mine.added) == (11, len(share_of(world, 11)))
        world.allreduce(mine, outs[0])
        world.async_().allreduce(filled(world, PARTS), outs[1]).wait()
        batch = world.batch()
        batch.allreduce(mine, outs[2])
        batch.run()
        same(outs, [canonical_sum(PARTS)] * 3)

        mine.reset()
        for number in share_of(world, 11):
            mine.add(np.asfortranarray(PARTS[number], np.float64))
        world.allreduce(mine, out := np.zeros((6, 5), order="F"), op="avg")
        same(out, canonical_sum(PARTS.astype(np.float64)) / 11)

    on_ranks(size, body)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_are_summed_in_float_and_rounded_once(dtype):
    parts = torch.from_numpy(PARTS).to(dtype)

    def body(world):
        world.allreduce(filled(world, parts), out := torch.empty_like(parts[0]), op="avg")
        assert torch.equal(out, (canonical_sum(parts.float()) / 11).to(dtype))

    on_ranks(4, body)


def test_a_missing_part_is_a_mismatch():
    def body(world):
        mine = rondo.Accumulator(2 * world.rank, 3)
        mine.add(np.ones(2))
        with pytest.raises(rondo.Error, match="no rank has part 1") as caught:
            world.allreduce(mine, np.ones(2))
        assert caught.value.code == rondo.Code.MISMATCH

    on_ranks(2, body)


def test_bad_arguments_are_refused_with_the_cause():
    world, mine = rondo.Communicator(), rondo.Accumulator(0, 2)
    refused("first part is -1", rondo.Accumulator, -1, 2)
    refused("part 0: it is a list", mine.add, [1.0])
    refused("booleans", mine.add, np.ones(2, bool))
    mine.add(PARTS[0])
    refused("earlier parts have 30 float32", mine.add, np.ones(30))
    refused("Fortran order", mine.add, PARTS[0].T)
    refused("GPU memory", mine.add, PARTS[0], stream=0)
    mine.add(PARTS[1])
    refused("needs `out`", world.allreduce, mine)
    refused("same element type", world.allreduce, mine, np.ones(30))
    refused("Fortran order", world.allreduce, mine, np.empty((5, 6), np.float32).T)
    refused("only sum and avg", world.allreduce, mine, np.ones(30, np.float32), op="max")
    refused("float32 or float64", world.sum, np.arange(3), 0, 3)
    refused("same length and element type", world.dot, np.ones(3), np.ones(2), 0, 3)
    refused("blocking call", world.async_().sum, np.ones(3), 0, 3)
    refused("first must be an integer", world.sum, np.ones(3), None, 3)
    assert world.last_call() == 8


@pytest.mark.parametrize("size", [1, 4])
def test_sum_and_dot_keep_the_canonical_order(size):
    x, y = PARTS.ravel(), np.random.default_rng(2).standard_normal(PARTS.size)

    def body(world):
        first, end = share_of(world, len(x)).start, share_of(world, len(x)).stop
        assert world.sum(torch.from_numpy(x[first:end]), first, len(x)) == canonical_sum(x)
        assert world.within(60).dot(x[first:end].astype(float), y[first:end], first, len(x)) == canonical_sum(x * y)

    on_ranks(size, body)
