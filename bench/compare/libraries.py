"""The libraries in the comparison: where each comes from, and its best flags for each transport."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rondo" / "peers"
CONDA_PACKAGES = {"openmpi5": ["openmpi>=5,<6", "ucc"], "mpich": ["mpich"], "mvapich": ["mvapich"], "impi": ["impi_rt"]}

# On each fabric, rondo and its peers get the same variables.
FABRICS = {
    "ucx-sm": {"UCX_TLS": "sm,self"},
    "ucx-tcp": {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"},
    "ofi-shm": {"FI_PROVIDER": "shm"},
    "ofi-tcp": {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"},
}

# UCX's segment sizes, as rondo sets them for itself.
LONG_SEGMENTS = {
    "ucx-sm": "-x UCX_MM_SEG_SIZE=16640 -x UCX_MM_FIFO_SIZE=32",
    "ucx-tcp": "-x UCX_TCP_TX_SEG_SIZE=258k -x UCX_TCP_RX_SEG_SIZE=258k",
}


@dataclass(frozen=True)
class Library:
    name: str
    transport: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    ranks: int = 2


def install_conda_peers() -> list[str]:
    """Returns the environments that exist afterwards."""
    installer = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    present = []
    for name, packages in CONDA_PACKAGES.items():
        prefix = ENVIRONMENTS / name
        if installer and not (prefix / "bin" / "mpiexec").exists():
            print(f"Installing {' '.join(packages)} from conda-forge into {prefix}", flush=True)
            create = [installer, "create", "-q", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
            subprocess.run([*create, *packages], check=True, stdout=subprocess.DEVNULL)
        if (prefix / "bin" / "mpiexec").exists():
            present.append(name)
        else:
            print(f"Leaving out {name}: it comes from conda-forge, and there is no micromamba, mamba or conda here")
    return present


def build(source: str, program: Path, flags: list[str]) -> str:
    compiler = os.environ.get("CXX", "g++")
    subprocess.run([compiler, "-std=c++20", "-O2", str(SOURCES / source), "-o", str(program), *flags], check=True)
    return str(program)


def package_flags(*query: str) -> list[str]:
    return shlex.split(subprocess.run(["pkg-config", *query], check=True, capture_output=True, text=True).stdout)


def link_flags(prefix: Path, library: str = "libmpi.so") -> list[str]:
    return [str(prefix / "lib" / library), f"-Wl,-rpath,{prefix / 'lib'}"]


def open_mpi(name: str, launcher: str, program: str, shared_memory: str) -> Iterator[Library]:
    root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

    def variant(label: str, transport: str, flags: str) -> Library:
        start = [launcher, "-n", "2", "--oversubscribe", "--bind-to", "core"]
        return Library(label, transport, [*start, *flags.split(), program], root | FABRICS.get(transport, {}))

    in_memory = f"--mca pml ob1 --mca btl {shared_memory},self"
    yield variant(name, "shm", in_memory)
    yield variant(f"{name} eager", "shm", f"{in_memory} --mca btl_{shared_memory}_eager_limit 32768")
    yield variant(f"{name} coll_sm", "shm", f"{in_memory} --mca coll_sm_priority 100")
    yield variant(name, "tcp", "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo")
    if shared_memory == "sm":
        ucc = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
        ucc += " --mca coll_ucc_enable 1 --mca coll_ucc_priority 100"
        yield variant("UCC", "shm", f"{ucc} -x UCX_TLS=sm,self")
        yield variant("UCC", "tcp", f"{ucc} -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo")
        for transport, segments in LONG_SEGMENTS.items():
            yield variant("UCC", transport, ucc)
            yield variant("UCC long segments", transport, f"{ucc} {segments}")
    else:  # Open MPI 5 does not start on a software provider, or hangs there; nor does 4 on shm
        yield variant(name, "ofi-tcp", "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include tcp")


def mpich(prefix: Path, program: str) -> Iterator[Library]:
    command = [str(prefix / "bin" / "mpiexec"), "-n", "2", "-bind-to", "core", program]
    tcp = {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    yield Library("MPICH", "shm", command)
    yield Library("MPICH", "tcp", command, tcp | {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"})
    ofi = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
    for transport in ("ofi-shm", "ofi-tcp"):
        yield Library("MPICH", transport, command, ofi | FABRICS[transport])


def mvapich(prefix: Path, program: str) -> Iterator[Library]:
    yield Library("MVAPICH", "shm", [str(prefix / "bin" / "mpiexec"), "-n", "2", "-bind-to", "core", program])


def intel_mpi(prefix: Path, program: str) -> Iterator[Library]:
    command = [str(prefix / "bin" / "mpiexec"), "-n", "2", program]
    home = {
        "I_MPI_ROOT": str(prefix),
        "FI_PROVIDER_PATH": str(prefix / "lib"),
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
    }
    # Without pt2pt, its collectives use shared memory whatever the fabric.
    tcp = {"I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "I_MPI_COLL_INTRANODE": "pt2pt"}
    yield Library("Intel MPI", "shm", command, home | {"I_MPI_FABRICS": "shm", "I_MPI_SHM_HEAP": "1"})
    yield Library("Intel MPI", "tcp", command, home | tcp)
    for transport in ("ofi-shm", "ofi-tcp"):
        yield Library("Intel MPI", transport, command, home | tcp | FABRICS[transport])


def peers(programs: Path) -> Iterator[Library]:
    """Installs and builds them. `programs` holds rondo-run, and gets the peers' programs."""
    program = build("mpi.cpp", programs / "compare-openmpi4", package_flags("--cflags", "--libs", "ompi-c"))
    yield from open_mpi("Open MPI 4", "mpirun.openmpi", program, "vader")
    program = build("gloo.cpp", programs / "compare-gloo", ["-O3", "-lgloo", "-pthread"])
    yield Library("Gloo", "tcp", [str(programs / "rondo-run"), "-n", "2", program])
    for name in install_conda_peers():
        prefix = ENVIRONMENTS / name
        if name == "impi":  # it comes without headers, and has MPICH's ABI
            flags = [*package_flags("--cflags-only-I", "mpich"), *link_flags(prefix, "libmpi.so.12")]
        else:
            flags = [f"-I{prefix / 'include'}", *link_flags(prefix)]
        program = build("mpi.cpp", programs / f"compare-{name}", flags)
        if name == "openmpi5":
            yield from open_mpi("Open MPI 5", str(prefix / "bin" / "mpirun"), program, "sm")
        else:
            yield from {"mpich": mpich, "mvapich": mvapich, "impi": intel_mpi}[name](prefix, program)


def rondo(programs: Path) -> Iterator[Library]:
    command = [str(programs / "rondo-run"), "-n", "2", str(programs / "compare-rondo")]
    yield Library("rondo", "shm", command)
    yield Library("rondo", "tcp", command, {"RONDO_TRANSPORT": "tcp"})
    if (libraries := ENVIRONMENTS / "openmpi5" / "lib").exists():  # the UCX and libfabric that its peers use
        for transport, variables in FABRICS.items():
            own = {"RONDO_TRANSPORT": transport.split("-")[0], "LD_LIBRARY_PATH": str(libraries)}
            yield Library("rondo", transport, command, variables | own)


def oversubscribed(library: Library, ranks: int) -> Library:
    """The same library with more ranks than cores, told to yield while it waits."""
    command = [str(ranks) if word == "2" else "none" if word == "core" else word for word in library.command]
    yielding = {"OMPI_MCA_mpi_yield_when_idle": "1", "I_MPI_WAIT_MODE": "1"}
    return replace(library, transport="shm", ranks=ranks, command=command, environment=library.environment | yielding)


def all_libraries(programs: Path, sizes: list[int]) -> list[Library]:
    others = list(peers(programs))  # first, since it installs the libraries that rondo's rows on fabrics use
    pairs = [*rondo(programs), *others]
    # MPICH and MVAPICH cannot be made to yield, and take minutes. Gloo sleeps, which may pay here.
    can_yield = [
        library
        for library in pairs
        if (library.transport == "shm" and library.name not in ("MPICH", "MVAPICH")) or library.name == "Gloo"
    ]
    return pairs + [oversubscribed(library, ranks) for ranks in sizes if ranks != 2 for library in can_yield]
