"""What rondo-run must do in a network namespace."""

import sys

from running import WITH_RONDO, run


def test_it_works_where_the_loopback_interface_is_down():
    program = [sys.executable, "-c", "import rondo; print(rondo.Communicator().allreduce(1))"]
    assert run("unshare", "--net", "rondo-run", "-n", 2, *program, **WITH_RONDO) == "2\n2\n"
