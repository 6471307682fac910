"""Runs the tests that torch ships for its back ends: python torch_suite.py [--ranks N] [--every N] [NAME...]

Under RONDO_REPLACE_GLOO=1 they run on rondo, and without it on Gloo, as the control.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import unittest

parser = argparse.ArgumentParser()
parser.add_argument("--ranks", default="3")
parser.add_argument("--every", type=int, default=1)
parser.add_argument("names", nargs="*")
arguments = parser.parse_args()
del sys.argv[1:]
folder = tempfile.TemporaryDirectory()
os.environ.update(
    BACKEND="gloo", WORLD_SIZE=arguments.ranks, TEMP_DIR=folder.name, INIT_METHOD=f"file://{folder.name}/store"
)
ON_RONDO = os.environ.get("RONDO_REPLACE_GLOO") == "1"

import torch.distributed as dist  # noqa: E402
from torch.testing._internal.distributed import distributed_test  # noqa: E402

# These tests match Gloo's wording. They still run, and must get an error with rondo's words for the same thing.
RONDOS_WORDING = {
    "test_monitored_barrier_gloo": "rank 1 holds up",
    "test_monitored_barrier_gloo_subgroup": "rank 1 holds up",
    "test_monitored_barrier_gloo_rank_0_timeout": r"ranks 1-\d hold up",
    "test_monitored_barrier_failure_order": r"ranks 2-\d hold up",
    "test_monitored_barrier_wait_all_ranks": r"ranks 1-\d hold up",
}


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        """Forking saves importing torch for each rank."""
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)

    def run_test(self, *given):
        assert hasattr(dist.group.WORLD, "communicator") == ON_RONDO
        super().run_test(*given)

    def assertRaisesRegex(self, kind, pattern, *more):
        own = RONDOS_WORDING.get(self._testMethodName) if ON_RONDO else None
        return super().assertRaisesRegex(kind, own or pattern, *more)

    def assertEqual(self, found, expected, *more, **named):
        """DDP's log calls every back end that is not part of torch "custom"."""
        if ON_RONDO and self._testMethodName == "test_ddp_logging_data_cpu" and expected == "gloo":
            expected = "custom"
        super().assertEqual(found, expected, *more, **named)


names = arguments.names or unittest.defaultTestLoader.getTestCaseNames(Suite)[:: arguments.every]
result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(map(Suite, names)))
failed = {test._testMethodName for test, _ in result.failures + result.errors}
print(f"{result.testsRun - len(result.skipped) - len(failed)} passed, {len(failed)} failed", *sorted(failed))
sys.exit(bool(failed))
