"""NumPy's arrays on rondo's allocator, and the compressed allreduce."""

import sys

import numpy as np
import rondo
from numpy.testing import assert_array_equal as same
from running import WITH_RONDO, on_ranks, on_two_hosts, refused


def is_shared(array):
    return rondo._core.shared_size(array.ctypes.data) != 0


def test_long_arrays_made_inside_the_block_are_shared_and_outlive_it():
    def body(world):
        with rondo.allocator():
            zeros, computed, short = np.zeros(100_000), np.arange(100_000.0) * (world.rank + 1), np.ones(3)
        assert [is_shared(each) for each in (zeros, computed, short, computed + 1)] == [True, True, False, False]
        assert not zeros.any()
        world.allreduce(computed)
        computed.resize(300_000, refcheck=False)
        assert is_shared(computed)
        same(computed, np.concatenate([np.arange(100_000.0) * 6, np.zeros(200_000)]))

    on_ranks(3, body)


def test_bad_arguments_to_a_compressed_call_are_refused_and_the_ranks_stay_in_step():
    def body(world):
        data = np.ones(10, np.float32)
        refused("the codec is 'int4'", world.compressed("int4").allreduce, data)
        refused("takes float32", world.compressed("int8").allreduce, np.ones(10))
        refused("sum or avg", world.compressed("int8").allreduce, data, op="max")
        refused("writable array of float32", world.compressed("int8", np.zeros(10)).allreduce, data)
        refused("the residual has 9 elements", world.compressed("int8", np.zeros(9, np.float32)).allreduce, data)
        world.compressed("int8").allreduce(data)
        same(data, 2)

    on_ranks(2, body)


def test_between_hosts_a_compressed_call_is_near_the_sum_in_every_mode():
    code = """if True:
        import numpy as np, rondo
        world = rondo.Communicator()
        inputs = np.random.default_rng(0).uniform(-1, 1, (2, 5000)).astype(np.float32)
        mine, results = inputs[world.rank], np.zeros((3, 5000), np.float32)
        residual = np.zeros(5000, np.float32)
        world.compressed("int8", residual).allreduce(mine, results[0])
        world.async_().compressed("int8", np.zeros_like(mine)).allreduce(mine, results[1]).wait()
        batch = world.batch()
        batch.compressed("int8").allreduce(mine, results[2])
        batch.run()
        assert (results == results[0]).all() and 1e-3 < abs(results[0] - inputs.sum(0)).max() < 3 / 250
        world.allreduce(residual)
        assert abs(results[0] + residual - inputs.sum(0)).max() < 1e-6
        print("all is well")"""
    assert on_two_hosts(sys.executable, "-c", code, **WITH_RONDO).count("all is well") == 2
