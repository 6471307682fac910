"""The GPU kit's script, around programs that only pretend. Its rehearsal on the emulator runs the real ones."""

import json
import os
import re
import shutil
import subprocess

import pytest
from compiling import SOURCE

FILES = [*re.findall(r'#include "(\w+)', (SOURCE / "tests/gpu/on_any_gpu.cpp").read_text()), "c_interface_test"]
ODD_NAME = 'a "quoted" name, with a \\ and a comma'
PROGRAMS = {
    "gpu-checks": """case $1 in
        *hangs*) echo "rondo: warning: rank 1 holds up call 3 after $RONDO_TIMEOUT" >&2; sleep 60 ;;
        *interrupts*) kill -INT "$(cut -d ' ' -f 4 /proc/$PPID/stat)"; sleep 60 ;;
        *fails*) exit 1 ;;
        *missing*) echo "No tests ran" ;;
        *) echo "got $1" ;;
    esac""",
    "rondo-fold-bench": """[ -z "$NO_GPU" ] || { echo "there is no cuda GPU or driver here" >&2; exit 1; }
        printf '# device: cuda 0 (Card)\\ncopy   3000.0 GB/s\\nsum of 2 float   2800.5 GB/s   93%% of the copy\\n'""",
    "rondo-bench": 'for last; do :; done; echo \'{"format": "rondo-bench"}\' >"$last"',
    "rondo-run": 'shift 2; exec "$@"',
    "gpu-training": "",
    "python3": '[ -z "$NO_TORCH" ] && [ "${RONDO_GPU_MODULE##*/}" = librondo-cuda.so ]',
    "compute-sanitizer": 'echo "${SANITIZER_SAYS:-sanitized}"',
}


@pytest.fixture
def kit(tmp_path):
    """Runs the script from a folder with a space in its name, and returns its status, its output and its steps."""
    home = tmp_path / "the kit"
    (home / "bin").mkdir(parents=True)
    shutil.copy(SOURCE / "tests/gpu/kit.sh", home / "run")
    (home / "built-for.txt").write_text("sm_90\n")
    for name, body in PROGRAMS.items():
        (home / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (home / "bin" / name).chmod(0o755)

    def run(*words, fold_tests=(), **variables):
        tests = [("fold_test", name) for name in fold_tests] + [(file, f"one of {file}") for file in FILES]
        (home / "tests.txt").write_text("".join(f"{file}\t{name}\n" for file, name in tests))
        environment = {**os.environ, "PATH": f"{home}/bin:{os.environ['PATH']}", **variables}
        ended = subprocess.run(
            ["env", "--default-signal=INT", home / "run", *words],
            capture_output=True,
            text=True,
            check=False,
            env=environment,
        )
        figures = home / "results/figures.json"
        steps = {step["name"]: step for step in json.loads(figures.read_text())["steps"]} if figures.exists() else {}
        return ended.returncode, ended.stdout + ended.stderr, steps

    return run


def test_it_runs_every_file_of_tests_and_keeps_the_figures(kit):
    status, output, steps = kit(fold_tests=[ODD_NAME])
    assert status == 0
    assert "93% of the copy's bandwidth; the target of 90% is met" in output
    assert {f"one of {file}" for file in FILES} < set(steps)
    assert next(iter(steps)) == ODD_NAME
    assert any(name.startswith("compute-sanitizer") for name in steps)
    assert steps["the fold beside the card's copy"]["figures"] == [
        {"name": "copy", "value": 3000.0, "unit": "GB/s"},
        {"name": "sum of 2 float", "value": 2800.5, "unit": "GB/s", "percent_of_copy": 93},
    ]
    assert steps["sweep: allreduce over peer memory, 2 processes"]["report"] == {"format": "rondo-bench"}


@pytest.mark.parametrize("bad", ["one that fails", "one that is missing"])
def test_it_carries_on_after_a_failure(kit, bad):
    status, output, steps = kit(fold_tests=[bad])
    assert status == 1
    assert [name for name, step in steps.items() if step["result"] != "passed"] == [bad]
    assert "one of held_stream_test" in steps
    assert f"Did not pass: {bad}" in output


def test_a_hang_shows_rondos_words_and_the_whole_has_a_limit(kit):
    status, output, steps = kit("one that", fold_tests=["one that hangs", "one that is late"], KIT_SECONDS="3")
    assert status == 1
    assert [step["result"] for step in steps.values()] == ["timed out", "not run"]
    assert "rank 1 holds up call 3 after 8s" in output


def test_an_interrupt_ends_it(kit):
    status, _, steps = kit(fold_tests=["one that passes", "one that interrupts the script"])
    assert (status, list(steps)) == (130, ["one that passes"])


def test_a_sanitizer_that_refuses_the_device_is_left_out(kit):
    status, output, steps = kit(SANITIZER_SAYS="Error: Device not supported")
    assert status == 0
    assert "is left out" in output
    assert not any(name.startswith("compute-sanitizer") for name in steps)


def test_it_takes_parts_of_names_in_any_case(kit):
    assert kit("--list", "OF FOLD", "Beside")[:2] == (0, "one of fold_test\nthe fold beside the card's copy\n")
    assert list(kit("--slow=2", "OF FOLD")[2]) == ["one of fold_test"]


@pytest.mark.parametrize("words", [["nonsense"], ["--wrong"], ["--slow", "0"], ["--out"]])
def test_a_mistake_is_named_and_nothing_runs(kit, words):
    status, output, steps = kit(*words)
    assert (status, steps) == (2, {})
    assert words[0] in output


def test_pytorch_is_tested_only_where_it_sees_the_gpu(kit):
    assert "PyTorch are left out" in kit("PyTorch", NO_TORCH="1")[1]
    status, _, steps = kit("PyTorch")
    assert (status, [step["result"] for step in steps.values()]) == (0, ["passed"] * 3)


def test_it_says_when_there_is_no_gpu(kit):
    status, output, steps = kit(NO_GPU="1")
    assert (status, steps) == (3, {})
    assert output.startswith("There is no GPU here")
