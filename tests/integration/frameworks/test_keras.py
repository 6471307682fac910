import json

import numpy as np
from running import PROGRAMS, TOOLS, WITH_RONDO, finish, start


def test_fit_on_two_workers_from_tf_config_matches_one_on_the_joined_batches(tmp_path):
    def worker(name, **variables):
        return start(
            TOOLS / "keras/bin/python", PROGRAMS / "keras_training.py", tmp_path / name, **WITH_RONDO, **variables
        )

    cluster = {"worker": ["127.0.0.1:12345", "127.0.0.1:12346"]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    for process in [worker("first", TF_CONFIG=configs[0]), worker("second", TF_CONFIG=configs[1]), worker("alone")]:
        finish(process)
    first, second, alone = (np.load(tmp_path / f"{name}.npz") for name in ["first", "second", "alone"])
    assert alone["losses"][-1] < alone["losses"][0]
    for name in ["weights", "losses"]:
        np.testing.assert_array_equal(first[name], second[name])
        np.testing.assert_allclose(first[name], alone[name], rtol=0, atol=1e-5)
