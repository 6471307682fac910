"""Apptainer under mpirun, with an image that holds only the program and what it links to."""

import subprocess

import pytest
from hosts import ENVIRONMENT, PROGRAMS, TOOLS, assert_job

PATH = f"{ENVIRONMENT['PATH']}:{TOOLS}/apptainer/bin"
OPEN_MPI = "mpirun.openmpi --oversubscribe"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    home = tmp_path_factory.mktemp("image")
    script = f"""
        mkdir -p root/{{bin,etc,tmp,proc,sys,dev,root,var/tmp}}
        touch root/etc/{{passwd,group,hosts}}
        cp -L /bin/sh {PROGRAMS}/checked root/bin
        ldd root/bin/* | grep -oP '\\s\\K/\\S+' | sort -u | xargs -I{{}} cp -L --parents {{}} root
        mkdir -p root/lib
        cp {PROGRAMS}/libchecked.so root/lib  # --contain hides the build tree if that is under /tmp or a home
        apptainer --silent build --sandbox image root
    """
    subprocess.run(["bash", "-ec", script], cwd=home, env={"PATH": PATH, "HOME": str(home)}, check=True)
    return home / "image"


@pytest.mark.parametrize("flags", ["", "--ipc --pid", "--contain"])
@pytest.mark.parametrize(
    ("mpirun", "libraries", "launcher"),
    [
        ("mpirun.mpich", "", "mpirun, through PMI-1"),
        (OPEN_MPI, "-B /usr/lib -B /usr/share", "Open MPI's mpirun, through PMIx"),
        (OPEN_MPI, "", "Open MPI's mpirun, on one host and without PMIx"),
    ],
    ids=["mpich", "openmpi", "openmpi-without-libpmix"],
)
def test_ranks_in_containers_join_and_share_memory(host, image, flags, mpirun, libraries, launcher):
    output = host.run(f"{mpirun} -n 3 apptainer exec --userns {flags} {libraries} {image} /bin/checked", PATH=PATH)
    assert_job(output, [3], launcher)


@pytest.mark.parametrize("mpirun", ["mpirun.mpich", OPEN_MPI], ids=["mpich", "openmpi"])
def test_cleanenv_is_refused_for_several_ranks_and_not_for_one(host, image, mpirun):
    def run(ranks, flags="", status=0):
        command = f"{mpirun} -n {ranks} apptainer exec --userns --cleanenv {flags} {image} /bin/checked"
        return host.run(command, status, PATH=PATH)

    assert "leave out Apptainer's --cleanenv" in run(2, status=None)
    assert_job(run(2, "--env RONDO_LAUNCHER=none"), [1], "none", times=2)
    assert_job(run(1), [1], "none")
