"""Compiles the back end for the installed torch, whose C++ interface changes with every release, and loads it."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import ModuleType

import torch

from .._errors import Code, Error

OLDEST_TORCH = (2, 9)
SOURCES = Path(__file__).parent / "backend"
PREBUILT = Path(__file__).parent / "built"
_TORCH = Path(torch.__file__).parent


def file_name() -> str:
    """It differs whenever the binary must, so no other torch ever loads that."""
    library = (_TORCH / "lib/libtorch_cpu.so").stat()
    facts = [torch.__version__, torch.version.git_version, library.st_size, sys.version, platform.libc_ver()]
    digest = hashlib.sha256(repr(facts).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return f"{torch.__version__}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def compile_command(source: Path, output: Path) -> list[str]:
    # conda keeps torch's headers and libraries in its prefix, and pip in torch's folder.
    root = _TORCH if (_TORCH / "include/ATen").exists() else Path(sys.base_prefix)
    headers = [root / "include", root / "include/torch/csrc/api/include", sysconfig.get_path("include")]
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-s"],
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *[f"-isystem{folder}" for folder in headers],
        *[f"-I{SOURCES}", str(source), "-o", str(output)],
        *[f"-L{_TORCH / 'lib'}", f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"],
    ]


def _cannot_build(reason: str) -> Error:
    return Error(
        f"rondo: cannot build the back end for torch {torch.__version__}: {reason}\n"
        "It needs a C++20 compiler, as c++ or in CXX, and Python's headers (Debian: g++ and python3-dev). For machines "
        "without them, run `python -m rondo.torch` where the package is installed.",
        Code.BOOTSTRAP,
    )


def _compile(target: Path) -> None:
    print(f"rondo: building the back end for torch {torch.__version__}, once; it takes a minute", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        unfinished = Path(folder) / target.name
        try:
            ended = subprocess.run(
                compile_command(SOURCES / "module.cpp", unfinished), capture_output=True, text=True, errors="replace"
            )
        except OSError as problem:
            raise _cannot_build(str(problem)) from None
        if ended.returncode != 0:
            errors = [line for line in ended.stderr.splitlines() if "error" in line] or ended.stderr.splitlines()
            raise _cannot_build("\n  ".join([f"the compiler ended with status {ended.returncode}", *errors[:5]]))
        unfinished.replace(target)


def build_in(folder: Path) -> Path:
    """Of ranks that start together, one compiles and the others wait."""
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise Error(f"rondo: the back end needs torch {oldest} or later, not {torch.__version__}", Code.BOOTSTRAP)
    target = folder / file_name()
    if target.exists():
        return target
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("a") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if not target.exists():
                _compile(target)
    except OSError as problem:
        advice = "Set XDG_CACHE_HOME to a folder that this user can write and lock files in."
        raise Error(f"rondo: cannot build the back end in {folder}: {problem}\n{advice}", Code.BOOTSTRAP) from None
    return target


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rondo/torch"


@functools.cache
def extension() -> ModuleType:
    path = PREBUILT / file_name()
    if not path.exists():
        path = build_in(cache_folder())
    spec = importlib.util.spec_from_file_location("rondo_torch_backend", path)
    assert spec is not None
    assert spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as problem:
        advice = "Delete it, and set CXX to a compiler whose C++ library is no newer than the one that Python loads."
        raise Error(f"rondo: cannot load {path}: {problem}\n{advice}", Code.BOOTSTRAP) from None
    return module
