"""Horovod's names in rondo.torch."""

import json
import os
import sys

import numpy as np
from running import PROGRAMS, TOOLS, WITH_RONDO, finish, run, start


def test_a_script_computes_and_trains_as_it_does_with_the_real_horovod(tmp_path):
    script, home = PROGRAMS / "horovod_torch.py", TOOLS / "horovod/bin"
    real = start(home / "mpirun", "-n", 2, home / "python", script, "horovod.torch", tmp_path / "real")
    ours = start("rondo-run", "-n", 2, sys.executable, script, "rondo.torch", tmp_path / "ours", **WITH_RONDO)
    for process in real, ours:
        finish(process)
    for rank in range(2):
        expected, results = (np.load(tmp_path / f"{name}{rank}.npz") for name in ["real", "ours"])
        assert list(results) == list(expected)
        assert not np.allclose(results["plain before.0"], results["plain after.0"], atol=1e-3)
        for name in expected:
            np.testing.assert_allclose(results[name], expected[name], rtol=0, atol=1e-6, err_msg=name, strict=True)

    # Every name is there, and each function that is offered takes Horovod's arguments first.
    theirs, mine = (json.loads((tmp_path / f"{name}0.json").read_text()) for name in ["real", "ours"])
    for name in theirs.keys() - {"check_extension"}:
        if name not in {"init", "shutdown", "join", "add_process_set", "remove_process_set"}:
            assert mine[name][: len(theirs[name])] == theirs[name], name
        assert name in mine


def test_three_ranks_train_as_one_process_does_and_misuse_is_named():
    with_pytest = WITH_RONDO | {"PYTHONPATH": os.environ["PYTHONPATH"]}
    output = run("rondo-run", "-n", 3, sys.executable, PROGRAMS / "torch_horovod_cases.py", **with_pytest)
    assert output.count("all cases passed") == 3
