"""JAX's psum, back to back. A process can have only one kind of collectives, so the argument picks: Gloo or rondo."""

import sys
from functools import partial

import numpy as np
import rondo.jax
from timing import print_result, time_interleaved

# isort: split
import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def measure(size: str, count: int, calls: int) -> None:
    mesh, spec = Mesh(np.array(jax.devices()), "i"), PartitionSpec("i")
    ones = np.ones((1, count), np.float32)
    data = jax.make_array_from_callback((world.size, count), NamedSharding(mesh, spec), lambda _: ones)

    def add(_: int, x: jax.Array) -> jax.Array:
        return jax.lax.pcast(jax.lax.psum(x, "i") / world.size, "i", to="varying")

    on_mesh = partial(jax.shard_map, mesh=mesh, in_specs=spec, out_specs=spec)
    one = jax.jit(on_mesh(lambda x: jax.lax.psum(x, "i")))
    loop = jax.jit(on_mesh(partial(jax.lax.fori_loop, 0, calls, add)))
    runners = {
        "from Python": lambda: [one(data).block_until_ready().shape for _ in range(calls)],
        "in a compiled loop": lambda: loop(data).block_until_ready(),
    }
    for how, seconds in time_interleaved(9, world.barrier, **runners).items():
        print_result(world.rank, f"psum of {size}, {how}", {sys.argv[1]: seconds / calls})


if sys.argv[1:] not in (["Gloo"], ["rondo"]):
    raise SystemExit("usage: rondo-run -n 2 python on_jax.py Gloo|rondo")
world = rondo.Communicator()
if sys.argv[1] == "rondo":
    rondo.jax.initialize()
else:
    address = "127.0.0.1:29420"
    jax.distributed.initialize(
        address, world.size, world.rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
measure("8 B", 2, 500)
measure("4 MiB", 1 << 20, 30)
