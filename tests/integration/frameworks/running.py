"""Starting the programs under test, with the tools that cmake/dev has installed."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import rondo

BUILD = Path(os.environ["TEST_BUILD"])
TOOLS = Path(os.environ["TEST_TOOLS"])
PROGRAMS = Path(__file__).parent / "programs"
EXAMPLES = Path(__file__).parents[3] / "examples"
ENVIRONMENT = {
    "PATH": f"{BUILD}/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "PYTHONDONTWRITEBYTECODE": "1",
    "RONDO_TIMEOUT": "60",
    "OMP_NUM_THREADS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
WITH_RONDO = {"PYTHONPATH": str(Path(rondo.__file__).parents[1])} | {
    name: os.environ[name]
    for name in ["LD_PRELOAD", "ASAN_OPTIONS", "PYTHONMALLOC", "UCX_MEM_EVENTS"]
    if name in os.environ  # for a sanitizer
}


def torch_in(name, site):
    """As `with_torch` in cmake/dev.d/torch.sh."""
    variables = {
        "PATH": f"{TOOLS / name}/bin:{ENVIRONMENT['PATH']}",
        "PYTHONPATH": Path(WITH_RONDO["PYTHONPATH"]).with_name(site),
        "XDG_CACHE_HOME": TOOLS.parent / "torch-tests",
        "PYTHONPYCACHEPREFIX": BUILD.parent / "frameworks/bytecode",
        "PYTHONDONTWRITEBYTECODE": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": 1,
    }
    return SimpleNamespace(python=TOOLS / name / "bin/python", variables=variables)


NEWEST, OLDEST = torch_in("torch-newest", "site"), torch_in("torch-oldest", "site-3.10")


def start(*command, cwd=None, **variables):
    environment = ENVIRONMENT | {name: str(value) for name, value in variables.items()}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([str(word) for word in command], env=environment, cwd=cwd, text=True, **pipes)


def finish(process, status=0):
    """Returns its output. `status` None stands for any failure."""
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    print(output)
    assert process.returncode != 0 if status is None else process.returncode == status
    return output


def run(*command, status=0, **more):
    return finish(start(*command, **more), status)


def on_two_hosts(*command, **variables):
    """The output of two ranks, whose hosts are two network namespaces inside the tests' own."""
    script = """
        unshare --net sleep 200 & far=$!
        until [[ $(readlink /proc/$far/ns/net) != $(readlink /proc/self/ns/net) ]]; do sleep 0.01; done
        for host in $$ $far; do nsenter -t $host -n ip link set lo up; done
        ip link add wire up type veth peer wire netns $far
        ip address add 10.78.0.1/24 dev wire
        nsenter -t $far -n sh -c 'ip address add 10.78.0.2/24 dev wire; ip link set wire up'
        export RONDO_SIZE=2 RONDO_RENDEZVOUS=10.78.0.1:29400 RONDO_SECRET=test
        RONDO_RANK=1 nsenter -t $far -n "$@" & second=$!
        trap 'kill $far' EXIT
        RONDO_RANK=0 "$@"
        wait $second"""
    path = variables.get("PATH", ENVIRONMENT["PATH"]) + ":/usr/sbin:/sbin"
    return run("unshare", "--net", "bash", "-ec", script, "hosts", *command, **variables | {"PATH": path})


def start_python(code, *arguments):
    return start(sys.executable, "-uc", code, *arguments, **WITH_RONDO)


def on_ranks(size, body, **options):
    """Runs `body(world)` in so many threads, which works only because a wait releases the GIL."""
    job_id = rondo.Job.make_id()

    def one(rank):
        world = rondo.Communicator(rondo.Job.from_id(job_id, rank, size), **{"timeout": 60, "log": "off"} | options)
        try:
            return body(world)
        except BaseException as problem:
            print(f"rank {rank}: {problem!r}")
            world.abort("its test failed")
            raise

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(one, range(size)))


def refused(words, call, *arguments, **more):
    with pytest.raises(rondo.Error, match=words) as caught:
        call(*arguments, **more)
    assert caught.value.code == rondo.Code.INVALID_ARGUMENT


def report_in(output):
    """The interposer's: for each function, the calls that it took and those that it passed on."""
    rows = re.findall(r"^  MPI_(\w+) +(\d+) +(\d+)$", output, re.MULTILINE)
    return {name: (int(taken), int(passed)) for name, taken, passed in rows}
