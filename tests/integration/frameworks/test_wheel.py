"""The audited wheel as pip has installed it, and the installation from a git URL for the oldest Python."""

import importlib.metadata
import json
import sys
from pathlib import Path

import pytest
import rondo
from running import EXAMPLES, TOOLS, WITH_RONDO, finish, run, start

SITE = Path(rondo.__file__).parents[1]
FROM_GIT = SITE.with_name("site-3.10")
PROGRAMS = [SITE / "bin" / name for name in ["rondo-run", "rondo-bench", "rondo-doctor", "rondo-status"]]
RUN, BENCH, DOCTOR = PROGRAMS[:3]
SUM = "import rondo; print(rondo.Communicator().allreduce(7))"


def test_it_is_tagged_for_the_stable_abi_and_an_old_glibc():
    assert "Tag: cp312-abi3-manylinux_2_28_" in importlib.metadata.distribution("rondo-ccl").read_text("WHEEL")
    assert rondo._core.__file__.endswith("_core.abi3.so")


def test_no_file_looks_for_libraries_where_it_was_built():
    dynamic_sections = run("readelf", "--dynamic", *PROGRAMS, *SITE.glob("rondo/*.so"))
    assert dynamic_sections.count("[libc.so.6]") == 6
    assert not [word for word in ["RPATH", "RUNPATH", "libstdc++"] if word in dynamic_sections]


def test_every_source_file_of_the_package_is_there_as_a_plain_file():
    source = EXAMPLES / "python"
    files = [each for each in (source / "rondo").rglob("*") if each.is_file() and each.suffix != ".pyc"]
    assert source / "rondo/py.typed" in files
    for each in files:
        installed = SITE / each.relative_to(source)
        assert not installed.is_symlink()
        assert installed.read_bytes() == each.read_bytes()


def test_the_benchmark_runs_on_glibc_2_28(tmp_path):
    (libraries,) = TOOLS.glob("wheel/*-conda-linux-gnu/sysroot/lib64")
    (loader,) = libraries.glob("ld-linux-*")
    on_old_glibc = [loader, "--library-path", f"{libraries}:{TOOLS}/wheel/lib"]
    assert f"{libraries}/libc.so.6" in run(*on_old_glibc, "--list", BENCH)
    run(*on_old_glibc, RUN, "-n", 2, *on_old_glibc, BENCH, "allreduce", "-b8", "-e8", "-n5", "-J", tmp_path / "out")
    assert json.loads((tmp_path / "out").read_text())["results"][0]["in_place"]["time_us"] > 0


@pytest.mark.parametrize("transport", ["ucx", "ofi"])
def test_the_doctor_and_the_module_have_the_fabrics_and_hwloc(transport):
    for program in [DOCTOR], [sys.executable, "-c", "import rondo; print(rondo.Communicator().describe())"]:
        output = run(RUN, "-n", 2, *program, RONDO_TRANSPORT=transport, **WITH_RONDO)
        assert f"transport: {transport}" in output
        assert "near: package" in output


def test_the_launcher_passes_on_a_status_and_a_signal():
    run(RUN, "-n", 2, "sh", "-c", "exit 7", status=7)
    launcher = start(RUN, "-n", 1, "sh", "-c", "trap 'exit 9' TERM; echo ready; while sleep 0.05; do :; done")
    assert launcher.stdout.readline() == "ready\n"
    assert Path(f"/proc/{launcher.pid}/exe").resolve() == RUN
    launcher.terminate()
    finish(launcher, 9)


def test_python_3_10_gets_a_module_of_its_own_and_needs_no_cli11():
    assert [each.name.split("-")[1] for each in FROM_GIT.glob("rondo/_core.*.so")] == ["310"]
    assert not (FROM_GIT / "bin").exists()
    assert run(RUN, "-n", 3, TOOLS / "torch-oldest/bin/python", "-c", SUM, PYTHONPATH=FROM_GIT) == "21\n" * 3
