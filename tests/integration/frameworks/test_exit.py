"""The package at every way out of the interpreter."""

import pytest
import rondo
from running import finish, start_python


def test_the_interpreter_ends_cleanly_with_calls_pending():
    code = """if True:
        import rondo, threading, time
        a, b = rondo.Communicator(), rondo.Communicator()
        pending = a.async_().recv(bytearray(1), 0)
        def wait():
            try: b.recv(bytearray(1), 0)
            except rondo.Error: pass
        threading.Thread(target=wait, daemon=True).start()
        time.sleep(0.1)
    """
    assert finish(start_python(code)) == ""


@pytest.mark.parametrize(
    "busy_with",
    [
        'while True: world.allreduce(data, op="max")',
        'while True: world.async_().allreduce(data, op="max").wait()',
        "world.allreduce(Slow(), data)",
        "rondo.Communicator(rondo.Job.from_store(1, 2, spin, spin))",
        "rondo.Communicator(rondo.Job.from_id(rondo.Job.make_id(), 0, 2))",
    ],
)
def test_the_interpreter_ends_cleanly_while_a_daemon_thread_makes_calls(busy_with):
    """`Delay` gives the GIL up while the interpreter is being torn down, so that the thread is sure to want it then."""
    code = f"""if True:
        import sys, threading, time, numpy, rondo
        world, data, started = rondo.Communicator(), numpy.ones(1000), threading.Event()
        def spin(*_, **__):
            while True: pass
        class Slow: __dlpack__ = spin
        class Delay:
            def __del__(self, sleep=time.sleep): sleep(0.2)
        sys.delay = Delay()
        def work():
            started.set()
            {busy_with}
        threading.Thread(target=work, daemon=True).start()
        started.wait()
        time.sleep(0.1)
    """
    assert finish(start_python(code)) == ""


def test_an_exit_handler_from_before_the_import_can_make_calls():
    code = """if True:
        import atexit
        atexit.register(lambda: print(world.allreduce(7)))
        import rondo
        world = rondo.Communicator()
    """
    assert finish(start_python(code)) == "7\n"


def test_a_communicator_that_only_its_calls_keep_alive_is_left_at_exit():
    job_id = rondo.Job.make_id()
    code = """if True:
        import ctypes, sys, rondo
        calls = rondo.Communicator(rondo.Job.from_id(sys.argv[1], 1, 2)).within(60)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(calls))  # as a daemon thread's frame would
        calls.barrier()
    """
    process = start_python(code, job_id)
    world = rondo.Communicator(rondo.Job.from_id(job_id, 0, 2))
    world.barrier()
    finish(process)
    with pytest.raises(rondo.Error, match="left after call 1"):
        world.barrier()


def test_a_successful_exit_from_a_with_block_closes_the_communicator():
    job_id = rondo.Job.make_id()
    code = "import sys, rondo\nwith rondo.Communicator(rondo.Job.from_id(sys.argv[1], 1, 2)): sys.exit()"
    process = start_python(code, job_id)
    world = rondo.Communicator(rondo.Job.from_id(job_id, 0, 2))
    world.close()
    assert finish(process) == ""


def test_a_forked_child_that_exits_leaves_its_parents_communicator_alone():
    code = """if True:
        import os, sys, warnings, rondo
        warnings.simplefilter("ignore")
        world = rondo.Communicator(rondo.Job.from_id(sys.argv[1], 1, 2))
        if os.fork() == 0: sys.exit()
        print(os.wait()[1], world.allreduce(1))
    """
    job_id = rondo.Job.make_id()
    process = start_python(code, job_id)
    assert rondo.Communicator(rondo.Job.from_id(job_id, 0, 2)).allreduce(1) == 2
    assert finish(process) == "0 2\n"


def forked_ranks(work):
    """The exit codes of two children of multiprocessing that run `work`, after what they have printed."""
    code = f"""if True:
        import multiprocessing, time, numpy, rondo
        context, job_id = multiprocessing.get_context("fork"), rondo.Job.make_id()
        kept = []
        def main(rank):
            world = rondo.Communicator(rondo.Job.from_id(job_id, rank, 2))
            kept.append(world)
            {work}
        ranks = [context.Process(target=main, args=[rank]) for rank in (0, 1)]
        for each in ranks: each.start()
        for each in ranks: each.join()
        print([each.exitcode for each in ranks])
    """
    return finish(start_python(code))


def test_a_child_of_multiprocessing_leaves_the_job_and_is_not_taken_for_dead():
    assert forked_ranks("if rank: time.sleep(1); world.check()") == "[0, 0]\n"


def test_a_child_of_multiprocessing_fails_for_a_dropped_request_that_failed():
    output = forked_ranks("world.async_().allreduce(numpy.ones(1 + rank)); time.sleep(2)")
    assert output.count("nothing waited for its allreduce") == 2
    assert output.endswith("[65, 65]\n")


@pytest.mark.parametrize("request_is", ["dropped", "kept"])
def test_the_interpreter_fails_for_a_request_that_failed_unseen(request_is):
    code = f"""if True:
        import time, numpy, rondo
        world = rondo.Communicator()
        world.send(numpy.ones(1), 0)
        request = world.async_().recv(numpy.ones(2), 0)
        while not request._ended(): time.sleep(0.01)
        {"del request" if request_is == "dropped" else ""}
    """
    assert "a message does not fit its receive" in finish(start_python(code), status=65)
