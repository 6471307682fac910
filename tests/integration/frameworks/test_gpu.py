"""Arrays in GPU memory, on the emulated GPU. Each rank is a process that runs programs/gpu_arrays.py."""

import sys

import numpy as np
import pytest
import rondo
from running import BUILD, PROGRAMS, WITH_RONDO, run


@pytest.mark.parametrize(
    "case", ["modes", "accumulator", "fortran_order", "producer_streams", "misuse", "named_gpu", "mismatch"]
)
def test_gpu_arrays(case):
    command = ["rondo-run", "-n", 2, sys.executable, PROGRAMS / "gpu_arrays.py", case]
    output = run(*command, RONDO_GPU_MODULE=BUILD / "bin/librondo-cuda.so", **WITH_RONDO)
    assert output.count(f"{case} passed") == 2


def test_a_package_without_a_module_says_how_to_get_one_and_goes_on():
    class OnGpu:
        __cuda_array_interface__ = {"version": 3, "shape": (1,), "typestr": "<f4", "data": (256, False)}  # noqa: RUF012

    world = rondo.Communicator()
    with pytest.raises(rondo.Error, match=r"librondo-cuda\.so(.|\n)*-DRONDO_GPU=cuda") as raised:
        world.allreduce(OnGpu())
    assert raised.value.code == rondo.Code.DEVICE
    world.allreduce(np.ones(1))
    assert world.last_call() == 2
