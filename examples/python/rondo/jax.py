"""JAX's CPU collectives on rondo.

    import rondo.jax  # before jax
    rondo.jax.initialize()

jaxlib can run its collectives through MPI, and loads the library that MPITRAMPOLINE_LIB names when it is imported.
librondo-jax.so stands in for that library.
"""

import atexit
import contextlib
import ctypes
import fcntl
import functools
import inspect
import os
import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

from . import _core
from ._communicator import Communicator
from ._errors import Code, Error

__all__ = ["initialize"]

_PATH = str(Path(_core.__file__).with_name("librondo-jax.so"))
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 20
_SIOCGIFADDR = 0x8915

# The variable is put back, so that other users of MPItrampoline, here and in child processes, keep their library.
_before = os.environ.get("MPITRAMPOLINE_LIB")
os.environ["MPITRAMPOLINE_LIB"] = _PATH
try:
    import jax
finally:
    del os.environ["MPITRAMPOLINE_LIB"]
    if _before is not None:
        os.environ["MPITRAMPOLINE_LIB"] = _before

_library = ctypes.CDLL(_PATH)
_library.rondo_last_error.restype = ctypes.c_char_p
_library.rondo_last_error_ranks.restype = ctypes.POINTER(ctypes.c_int)
_Allgather = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)


def initialize(job: _core.Job | None = None, **jax_options: Any) -> None:  # noqa: ANN401
    """Joins `job`, or the one that started this process, in place of `jax.distributed.initialize`.

    That function gets the other arguments. It blocks until every rank has come.
    """
    if not _library.rondo_jax_is_loaded():
        raise Error(
            "rondo: jaxlib has not loaded rondo's library, which it does only when it is first imported. "
            "Put `import rondo.jax` before `import jax`, and before any module that imports jax",
            Code.INVALID_ARGUMENT,
        )
    if jax.distributed.is_initialized():
        raise Error(
            "rondo: JAX has joined a job already. Call rondo.jax.initialize() once, "
            "in place of jax.distributed.initialize()",
            Code.INVALID_ARGUMENT,
        )
    with contextlib.ExitStack() as reservations:
        with Communicator(job) as world:
            _join(world)
            found = {} if "coordinator_address" in jax_options else _place_coordinator(world, reservations)
        jax.config.update("jax_cpu_collectives_implementation", "mpi")
        jax.distributed.initialize(
            num_processes=world.size,
            process_id=world.rank,
            **{"cluster_detection_method": "deactivate"} | found | jax_options,
        )
    devices = jax.devices("cpu")
    atexit.register(_abort_after_exception)  # it runs before JAX's handlers, which wait for the other ranks
    if len(devices) != world.size:
        raise Error(
            f"rondo: JAX must have one CPU device in each process, and has {len(devices)} in {world.size}. "
            "Do not set jax_num_cpu_devices or --xla_force_host_platform_device_count",
            Code.INVALID_ARGUMENT,
        )
    _refuse_partial_computations(world.size)
    _make_group_of(devices)


def _join(world: Communicator) -> None:
    """The library has its own copy of rondo, whose ranks meet through `world`."""
    raised: list[BaseException] = []

    def allgather(_context: int, mine: bytes, reply: int) -> int:
        try:
            return any(_library.rondo_reply_add(ctypes.c_void_p(reply), text) for text in world.allgather_object(mine))
        except BaseException as problem:  # ctypes would drop it
            raised.append(problem)
            return 1

    status = _library.rondo_jax_join(world.rank, world.size, _Allgather(allgather))
    if raised:
        raise raised[0]
    if status != 0:
        count = ctypes.c_int()
        ranks = _library.rondo_last_error_ranks(ctypes.byref(count))
        code = status if status in list(Code) else Code.OTHER
        raise Error(_library.rondo_last_error().decode(errors="replace"), code, ranks[: count.value])


def _refuse_partial_computations(processes: int) -> None:
    """Two of them at once could make groups with the wrong members. JAX has no public hook that sees them."""
    from jax._src import compiler

    original = compiler.compile_or_get_cached
    signature = inspect.signature(original)

    @functools.wraps(original)
    def compile_for_all(*given: object, **named: object) -> object:
        devices = signature.bind(*given, **named).arguments["executable_devices"]
        used = sorted({device.process_index for device in devices if device.platform == "cpu"})
        if 1 < len(used) < processes:
            raise Error(
                f"rondo: a computation on CPUs must run on one process or on all {processes}, and this one is for "
                f"{used}. XLA cannot make its groups of devices without the others",
                Code.INVALID_ARGUMENT,
            )
        return original(*given, **named)

    compiler.compile_or_get_cached = compile_for_all


def _make_group_of(devices: list[Any]) -> None:
    """XLA makes a group at its first use, and takes for members all who make one then with the same first device.

    So the group of all devices is made now, while no process can be making another.
    """
    mesh = jax.sharding.Mesh(np.array(devices), "all")
    spread = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("all"))
    replicated = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    ones = jax.make_array_from_callback((len(devices),), spread, lambda _: np.ones(1, np.int32))
    jax.jit(jax.numpy.sum, out_shardings=replicated)(ones).block_until_ready()


def _abort_after_exception() -> None:
    if (raised := getattr(sys, "last_value", None)) is not None and not hasattr(sys, "ps1"):
        _library.rondo_jax_abort(ascii(raised)[:500].encode())


def _place_coordinator(world: Communicator, reservations: contextlib.ExitStack) -> dict[str, str]:
    """Picks a port on rank 0 for JAX's coordinator, and finds the address at which this rank reaches it.

    Rank 0 sends a random token to whoever connects, so that another host with the same address is not taken for it.
    """
    with contextlib.ExitStack() as serving:
        offer: tuple[list[str], int, bytes] = ([], 0, b"")
        if world.rank == 0:
            port = reservations.enter_context(_bind(0)).getsockname()[1]
            offer = (_own_addresses(), port, serving.enter_context(_serving_token(port)))
        addresses, port, token = world.broadcast_object(offer, 0)
        address = _first_to_answer([_LOOPBACK], port, token) or _first_to_answer(addresses, port, token)
        if address is None:
            world.abort(f"it cannot reach rank 0's port {port} for JAX's coordinator")
            raise Error(
                f"rondo: rank {world.rank} cannot reach rank 0 for JAX's coordinator, on port {port} of any of "
                f"{addresses}. Give every rank initialize(coordinator_address='host:port') with a port that is open",
                Code.UNREACHABLE,
                [0],
            )
        on_one_host = world.allreduce(address == _LOOPBACK, op="min")
    found = {"coordinator_address": f"[{address}]:{port}" if ":" in address else f"{address}:{port}"}
    return found | {"coordinator_bind_address": f"{_LOOPBACK}:{port}"} if on_one_host else found


def _bind(port: int) -> socket.socket:
    """While this does not listen, it keeps the port from being given out, and a server can still bind to it."""
    dual = socket.has_dualstack_ipv6()
    bound = socket.socket(socket.AF_INET6 if dual else socket.AF_INET)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if dual:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    bound.bind(("", port))
    return bound


@contextlib.contextmanager
def _serving_token(port: int) -> Iterator[bytes]:
    token = secrets.token_bytes(16)
    done = threading.Event()

    def serve() -> None:
        while not done.is_set():
            with contextlib.suppress(OSError), listener.accept()[0] as peer:
                peer.sendall(token)

    with _bind(port) as listener:
        listener.listen(socket.SOMAXCONN)
        server = threading.Thread(target=serve)
        server.start()
        try:
            yield token
        finally:
            done.set()
            listener.shutdown(socket.SHUT_RD)
            server.join()


def _own_addresses() -> list[str]:
    found = [os.environ["RONDO_ADVERTISE"]] if os.environ.get("RONDO_ADVERTISE") else []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # the interface has no IPv4 address
                request = fcntl.ioctl(any_socket, _SIOCGIFADDR, os.fsencode(name).ljust(40, b"\0"))
                found.append(socket.inet_ntoa(request[20:24]))
    with contextlib.suppress(FileNotFoundError):  # the kernel has no IPv6
        for address, _, _, scope, *_ in map(str.split, Path("/proc/net/if_inet6").read_text().splitlines()):
            if scope == "00":  # global
                found.append(socket.inet_ntop(socket.AF_INET6, bytes.fromhex(address)))
    return [address for address in found if address != _LOOPBACK]


def _first_to_answer(addresses: list[str], port: int, token: bytes) -> str | None:
    def answers(address: str) -> bool:
        try:
            with socket.create_connection((address, port), _CONNECT_SECONDS) as peer, peer.makefile("rb") as stream:
                return stream.read(len(token)) == token
        except OSError:
            return False

    pool = ThreadPoolExecutor(len(addresses) or 1)
    attempts = {pool.submit(answers, address): address for address in addresses}
    pool.shutdown(wait=False)
    return next((attempts[attempt] for attempt in as_completed(attempts) if attempt.result()), None)
