"""Calls whose output or counts are left out."""

import array

import numpy as np
import pytest
import rondo
import torch
from running import on_ranks, refused

ALL = np.arange(3 * 6 * 2, dtype="f4").reshape(3, 6, 2)
COUNTS = [2, 0, 10]


def same(result, expected):
    """It also compares shapes and types."""
    assert (result is None) == (expected is None)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("mode", ["blocking", "async", "batch", "async batch"])
def test_a_call_without_out_returns_its_result(mode):
    def body(world):
        def check(expected, name, *arguments, **keywords):
            calls = world.async_() if "async" in mode else world
            calls = calls.batch() if "batch" in mode else calls
            result = getattr(calls, name)(*arguments, **keywords)
            if "batch" in mode and (request := calls.run()):
                assert request.wait() is None
            same(result.wait() if mode == "async" else result, expected)

        r, mine = world.rank, ALL[world.rank]
        own = [slice(0, 1), slice(1, 1), slice(1, 6)]
        check(None, "allreduce", total := mine.copy())
        same(total, ALL.sum(0))
        check(ALL.max(0) if r == 1 else None, "reduce", mine, root=1, op="max")
        check(ALL, "allgather", mine)
        check(ALL if r == 0 else None, "gather", mine)
        check(ALL.sum(0)[2 * r : 2 * r + 2], "reduce_scatter", mine)
        check(ALL.sum(0)[r], "reduce_scatter", mine[:3])
        check(ALL[:, 2 * r : 2 * r + 2].reshape(6, 2), "alltoall", mine)
        check(ALL[r - 1], "sendrecv", mine, (r + 1) % 3, source=(r - 1) % 3)
        check(None, "sendrecv", mine, rondo.NO_RANK, None, rondo.NO_RANK)
        check(ALL.sum(0)[own[r]], "reduce_scatterv", mine, counts=COUNTS)
        check(np.array_split(ALL.sum(0)[:4], 3)[r], "reduce_scatterv", mine[:4])
        check(np.split(ALL.sum(0).ravel(), [1, 4])[r], "reduce_scatterv", mine, counts=[1, 3, 8])
        joined = np.concatenate([ALL[each, own[each]] for each in range(3)])
        check(joined, "allgatherv", mine[own[r]], counts=COUNTS)
        check(joined if r == 2 else None, "gatherv", mine[own[r]], None, COUNTS, 2)
        check(np.concatenate(ALL[:, own[r]]), "alltoallv", mine, COUNTS, out_counts=[COUNTS[r]] * 3)

    on_ranks(3, body)


def test_a_blocking_call_asks_the_other_ranks_for_shapes_and_counts():
    def body(world):
        r, mine = world.rank, ALL[world.rank]
        joined = np.concatenate([ALL[each, :each] for each in range(3)])
        same(world.allgatherv(mine[:r]), joined)
        same(world.gatherv(mine[:r], root=1), joined if r == 1 else None)
        world.allgatherv(mine[:r], out := np.empty_like(joined))
        same(out, joined)
        same(world.scatter(ALL if r == 0 else None), ALL[r])
        same(world.scatter(np.arange(6) if r == 2 else None, root=2), np.arange(2 * r, 2 * r + 2))
        same(world.scatterv(mine[:5] if r == 1 else None, root=1), np.array_split(ALL[1, :5], 3)[r])
        same(world.scatterv(mine, counts=COUNTS if r == 0 else None), np.split(ALL[0], [1, 1])[r])
        world.scatterv(np.arange(3), out := np.empty(r, int))
        same(out, np.split(np.arange(3), [0, 1])[r])
        world.reduce_scatterv(np.arange(3), out)
        same(out, 3 * np.split(np.arange(3), [0, 1])[r])
        same(
            world.alltoallv(mine[: 3 * r], [2 * r] * 3), np.concatenate([ALL[1, r : r + 1], ALL[2, 2 * r : 2 * r + 2]])
        )
        refused("only the first axis may differ", world.allgatherv, np.ones((2, 1 + r // 2)))
        assert world.allreduce(1) == 3

    on_ranks(3, body)


def test_a_result_has_the_kind_and_type_of_its_input():
    def body(world):
        r = world.rank
        narrow = torch.tensor([[1.0], [2.0]], dtype=torch.bfloat16)
        for result, expected in [
            (world.allgather(narrow[r]), narrow),
            (world.scatter(None if r else narrow), narrow[r]),
        ]:
            assert result.dtype == torch.bfloat16 and torch.equal(result, expected)
        same(world.allgatherv(b"ab"[: r + 1]), np.frombuffer(b"aab", "u1"))
        same(world.allgather(array.array("h", [r])), np.array([[0], [1]], "i2"))
        same(world.allgather(np.array([f"r{r}"])), np.array([["r0"], ["r1"]]))
        same(world.allgather(r / 2), np.array([0, 0.5]))
        assert [world.reduce(r + 1), world.scan(r + 1), world.exscan(r + 5)] == [[3, 1, None], [None, 3, 5]][r]
        world.reduce(np.float32(2), out := None if r else np.zeros(1, "f4"))
        assert r or out[0] == 4

    on_ranks(2, body)


def test_an_output_that_cannot_be_made_is_refused_and_takes_one_number():
    def body(world):
        collectives = [
            ("does not split into 2 equal shares", world.reduce_scatter, np.ones((3, 2))),
            ("a list is not an array", world.allgather, [1]),
            ("got None", world.alltoall, None),
            ("broadcast_object", world.broadcast, None),
            ("by keyword", world.gather, np.ones(2), 1),
            ("none that is negative", world.allgatherv, np.ones(2), None, [2, -1]),
            ("add up to 3, but data has 2", world.reduce_scatterv, np.ones(2), None, [2, 1]),
            ("each of the 2 ranks", world.alltoallv, np.ones(2), [2]),
            ("only a blocking call.*pass `out`", world.async_().scatter, np.ones(2)),
            ("only a blocking call.*pass `counts`", world.batch().allgatherv, np.ones(2)),
        ]
        for case in collectives:
            refused(*case)
        refused("recv_object", world.recv, None, 0)
        refused("a list is not an array", world.sendrecv, [1], 0, source=0)
        assert world.last_call() == len(collectives) and world.allreduce(1) == 2

    on_ranks(2, body)
