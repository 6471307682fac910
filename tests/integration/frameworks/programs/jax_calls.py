"""One rank of test_jax.py. The argument names a function here. Expected values come from NumPy, on the whole input."""

import os
import signal
import sys
import time

import numpy as np
import rondo.jax

# isort: split
import jax
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_enable_x64", True)
# After a rank's death, JAX keeps the others from exiting for this long.
rondo.jax.initialize(**{"heartbeat_timeout_seconds": 8} if sys.argv[1] == "rank_1_is_killed" else {})
RANK, SIZE = jax.process_index(), jax.process_count()
DEVICES = np.array(jax.devices())
LINE = Mesh(DEVICES, "i")


def launch(body, rows, mesh=LINE):
    """Starts `body` on each device's row of `rows`."""
    spec = PartitionSpec(mesh.axis_names)
    spread = jax.make_array_from_callback(rows.shape, NamedSharding(mesh, spec), lambda index: rows[index])
    return jax.jit(jax.shard_map(lambda x: body(x[0])[None], mesh=mesh, in_specs=spec, out_specs=spec))(spread)


def mine(body, rows, mesh=LINE):
    return np.asarray(launch(body, rows, mesh).addressable_data(0))[0]


def numbers(length, dtype=np.float32):
    """Small and whole, so that every order of adding gives the same sum."""
    real, imaginary = np.random.default_rng(length).integers(0, 30, (2, SIZE, length))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def expect(name, found, expected):
    verdict = "passed" if np.array_equal(found, expected) else f"gave {found}, not {expected}"
    print(f"{name} {verdict}\n", end="", flush=True)


def psum():
    expect("psum", mine(lambda x: lax.psum(x, "i"), numbers(5)), numbers(5).sum(0))


def collectives():
    for length in (SIZE, SIZE * 100_003):
        rows = numbers(length)
        shares = rows.reshape(SIZE, SIZE, -1)
        ring = [(i, (i + 1) % SIZE) for i in range(SIZE)]
        expect("psum", mine(lambda x: lax.psum(x, "i"), rows), rows.sum(0))
        expect("pmax", mine(lambda x: lax.pmax(x, "i"), rows), rows.max(0))
        expect("pmin", mine(lambda x: lax.pmin(x, "i"), rows), rows.min(0))
        expect("all_gather", mine(lambda x: lax.all_gather(x, "i"), rows), rows)
        expect("psum_scatter", mine(lambda x: lax.psum_scatter(x, "i", tiled=True), rows), shares.sum(0)[RANK])
        expect("all_to_all", mine(lambda x: lax.all_to_all(x, "i", 0, 0), shares), shares[:, RANK])
        expect("ppermute", mine(lambda x, ring=ring: lax.ppermute(x, "i", ring), rows), rows[RANK - 1])

    types = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16", jax.numpy.bfloat16]
    for dtype in types:
        rows = numbers(7, dtype)
        if rows.dtype.kind in "iu":  # a wrong sign would give another maximum
            rows[0] = ~rows[0]
            expect("integer_types", mine(lambda x: lax.pmax(x, "i"), rows), rows.max(0))
        expect("types", mine(lambda x: lax.psum(x, "i"), rows), rows.sum(0, dtype))
    expect("bfloat16", mine(lambda x: lax.all_gather(x, "i"), rows), rows)

    rows = numbers(1000)
    grid, by_grid = Mesh(DEVICES.reshape(2, 2), ("x", "y")), rows.reshape(2, 2, -1)
    expect("mesh_columns", mine(lambda x: lax.psum(x, "x"), rows, grid), by_grid.sum(0)[RANK % 2])
    expect("mesh_rows", mine(lambda x: lax.all_gather(x, "y"), rows, grid), by_grid[RANK // 2])
    expect("reversed_mesh", mine(lambda x: lax.all_gather(x, "i"), rows, Mesh(DEVICES[::-1], "i")), rows)

    # In any other order than rondo's, (a + b) + (c + d), some of these sums would be rounded otherwise.
    rows = np.random.default_rng(0).standard_normal((SIZE, 100_000), np.float32)
    expect("canonical_order", mine(lambda x: lax.psum(x, "i"), rows), (rows[0] + rows[1]) + (rows[2] + rows[3]))


def only_rank_0_waits():
    if RANK == 0:
        time.sleep(1)
    result = launch(lambda x: lax.psum(x, "i"), numbers(1_000_000))
    if RANK == 0:
        expect("psum", np.asarray(result.addressable_data(0))[0], numbers(1_000_000).sum(0))


def rank_1_is_killed():
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    psum()


def rank_1_raises():
    if RANK == 1:
        raise ValueError("no data")
    psum()


def two_of_three_make_a_group():
    if RANK == 2:
        psum()
    else:
        mine(lambda x: lax.psum(x, "i"), numbers(5)[:2], Mesh(DEVICES[:2], "i"))


def meshes_share_a_group():
    """Ranks 0 and 1 have the second mesh's row already, and so go on to the third's while the others make that row."""
    for order in ([0, 1, 2, 3, 4, 5], [0, 1, 2, 4, 3, 5], [0, 2, 1, 5, 4, 3]):
        rows = numbers(5)
        found = mine(lambda x: lax.psum(x, "j"), rows, Mesh(DEVICES[order].reshape(3, 2), ("i", "j")))
        expect("row", found, rows.reshape(3, 2, 5).sum(1)[order.index(RANK) // 2])


globals()[sys.argv[1]]()
