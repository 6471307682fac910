"""Wildcards, probes, wait_any, cancel and prepared batches."""

import gc

import numpy as np
import rondo
from numpy.testing import assert_array_equal as same
from running import on_ranks, refused


def test_a_receiver_learns_the_source_tag_and_length():
    def body(world):
        assert world.try_probe() is None
        world.barrier()
        if world.rank == 1:
            world.send(np.arange(3.0), 0, tag=8)
            world.send(np.arange(2.0), 0, tag=9)
            world.send_object({"from": 1}, 0, tag=5)
            return
        found = world.within(30).probe()
        assert repr(found) == "Received(source=1, tag=8, count=3, bytes=24)"
        world.recv(data := np.empty(found.count), rondo.ANY_RANK, rondo.ANY_TAG)
        got = world.async_().recv_up_to(data, rondo.ANY_RANK, rondo.ANY_TAG).wait()
        assert (got.source, got.tag, got.count) == (1, 9, 2)
        same(data, [0, 1, 2])
        assert world.recv_object(rondo.ANY_RANK, rondo.ANY_TAG) == {"from": 1}
        refused("Fortran order", world.recv, np.empty((2, 2), order="F"), rondo.ANY_RANK)

    on_ranks(2, body)


def test_wait_any_returns_each_request_once_and_cancel_takes_a_receive_back():
    def body(world):
        other, data = 1 - world.rank, np.zeros((2, 2, 2))
        pending = [world.async_().recv(data[0].T, other, 1), world.async_().recv(data[1], other, 2)]
        world.send(np.ones((2, 2)), other, 2)
        assert rondo.wait_any(pending) == 1
        assert pending[0].cancel() and not pending[1].cancel()
        assert [rondo.wait_any(pending), rondo.wait_any(pending), rondo.wait_any([])] == [0, None, None]
        same(data.sum(axis=(1, 2)), [0, 4])
        world.barrier()

    on_ranks(2, body)


def test_a_prepared_batch_keeps_its_arrays_and_runs_many_times():
    def body(world):
        for calls in (world, world.async_()):
            batch, data = calls.batch(), np.ones(2)
            batch.barrier()
            batch.allreduce(data)
            batch.allgather(np.full(1000, world.rank), everyone := np.empty(2000, int))
            prepared = batch.prepare()
            gc.collect()
            for _ in range(3):
                if (request := prepared.run()) is not None:
                    request.wait()
            if (request := batch.run()) is not None:
                request.wait()
            same(data, [8, 8])
            assert everyone.sum() == 1000

    on_ranks(2, body)


def test_only_the_root_needs_counts():
    def body(world):
        gathered = world.gatherv(np.arange(world.rank + 1), counts=[1, 2] if world.rank == 0 else ())
        same(gathered, [0, 0, 1] if world.rank == 0 else None)

    on_ranks(2, body)
