"""Makes every collective in many ways on three ranks, and writes down what this rank got."""

import ctypes
import itertools
import mmap
import os
import sys
import threading
from pathlib import Path

import numpy as np
from mpi4py import MPI

ALWAYS = "RONDO_MPI_ALWAYS" in os.environ
world = MPI.COMM_WORLD
r = world.rank
answers = []


def note(name, *results):
    answers.append(f"{name}: {[np.asarray(each).tolist() for each in results]}")


def fresh(count=12, dtype="i4"):
    return (np.arange(count) * 3 % 11 - 4 + 5 * r).astype(dtype)


def committed(datatype):
    return datatype.Commit()


# Each is two ints. Only the first two lie as MPI packs them.
PAIRS = {
    "contiguous": committed(MPI.INT.Create_contiguous(2)),
    "dup": committed(MPI.INT.Create_contiguous(2).Dup()),
    "gaps": committed(MPI.INT.Create_vector(2, 1, 2)),
    "swapped": committed(MPI.INT.Create_indexed([1, 1], [1, 0])),
    "padded": committed(MPI.INT.Create_contiguous(2).Create_resized(0, 12)),
}


def moves(name, pair, in_place):
    """Rank 1 counts in `pair`, and the others in ints."""
    datatype, unit = (pair, 1) if r == 1 else (MPI.INT, 2)
    counts, places = [2, 0, 1], [3, 2, 0]

    def even(count=1):
        return [fresh(40), count * unit, datatype]

    def uneven(lengths, starts):
        return [fresh(40) + 100, ([unit * n for n in lengths], [unit * n for n in starts]), datatype]

    def own(buffer, allowed=True):
        return MPI.IN_PLACE if in_place and allowed else buffer

    for root in (0, 1):
        world.Bcast(a := even(3), root)
        world.Gather(own(even(), r == root), b := even(), root)
        world.Scatter(even(), own(c := even(), r == root), root)
        world.Gatherv(own(even(counts[r]), r == root), d := uneven(counts, places), root)
        world.Scatterv(uneven(counts, places), own(e := even(counts[r]), r == root), root)
        note(f"rooted {name} {in_place} {root}", a[0], b[0], c[0], d[0], e[0])
    world.Allgather(own(even()), a := even())
    world.Allgatherv(own(even(counts[r])), b := uneven(counts, places))
    world.Allgatherv(own(even(counts[r])), c := uneven(counts, [0, 2, 2]))
    world.Alltoall(own(even()), d := even())
    both_ways = [(r + peer) % 3 for peer in range(3)]
    world.Alltoallv(own(uneven(both_ways, [0, 2, 4])), e := uneven(both_ways, [5, 3, 0]))
    f = [fresh(40), ([unit] * 3, [40, 0, 20]), [datatype] * 3]
    world.Alltoallw(own([fresh(), ([2] * 3, [0, 8, 16]), [MPI.INT] * 3]), f)
    note(f"all {name} {in_place}", a[0], b[0], c[0], d[0], e[0], f[0])


def reductions(dtype, op, in_place):
    def call(method, count, *more, anywhere=True):
        out = fresh(6, dtype)
        if in_place and anywhere:
            method(MPI.IN_PLACE, out, *more, op=op)
        else:
            method(fresh(6, dtype), out[:count], *more, op=op)
        return out[:count]

    note(
        f"{dtype} {in_place}",
        call(world.Allreduce, 6),
        call(world.Reduce, 6, anywhere=r == 0)[: 6 * (r == 0)],
        call(world.Scan, 6),
        call(world.Exscan, 6)[: 6 * (r != 0)],
        call(world.Reduce_scatter_block, 2),
        call(world.Reduce_scatter, [1, 3, 2][r], [1, 3, 2]),
    )


def inputs_stay():
    """Only the result changes. What is only sent lies in memory that cannot be written at all."""

    def constant(count):
        memory = mmap.mmap(-1, 4 * count)
        (data := np.frombuffer(memory, "i4"))[:] = fresh(count)
        if ALWAYS:  # MPICH writes to a broadcast's root
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(data.ctypes.data), len(memory), mmap.PROT_READ) == 0
        return data

    for unit in (1, 100_000):
        counts = [unit, 2 * unit, 3 * unit]
        world.Reduce_scatter(MPI.IN_PLACE, a := fresh(6 * unit), counts)
        world.Reduce_scatter_block(MPI.IN_PLACE, b := fresh(6 * unit))
        world.Exscan(MPI.IN_PLACE, c := fresh(unit))
        if ALWAYS:  # MPI libraries may use the rest as scratch space
            assert (a == fresh(6 * unit))[counts[r] :].all() and (b == fresh(6 * unit))[2 * unit :].all()
            assert r != 0 or (c == fresh(unit)).all()
        note("in place", a[: counts[r]].sum(), b[: 2 * unit].sum())

        data, out = constant(6 * unit), fresh(6 * unit)
        world.Reduce(data, out if r == 1 else None, root=1)
        world.Exscan(data, fresh(6 * unit))
        world.Reduce_scatter(data, out[: counts[r]], counts)
        world.Bcast(data if r == 2 else fresh(6 * unit), 2)
        world.Scatter(data, MPI.IN_PLACE if r == 1 else out[: 2 * unit], 1)
        world.Scatterv([data, counts], MPI.IN_PLACE if r == 1 else out[: counts[r]], 1)
        note("constant", out.sum())


def other_operators():
    """Each goes through every reduction, which keeps a user's operator in the order of the ranks."""

    def compose(left, right, _datatype):
        """Elements are the maps x -> ax + b."""
        (a, b), (c, d) = (np.frombuffer(each, "i4").reshape(-1, 2).T for each in (left, right))
        c[:], d[:] = a * c, a * d + b

    located = np.zeros(3000, np.dtype([("value", "f8"), ("rank", "i4")], align=True))
    located["value"], located["rank"] = fresh(3000) % 2, 5 - r
    for name, data, datatype, op in [
        ("and", fresh(3000), MPI.INT, MPI.LAND),
        ("xor", fresh(3000) > 3, MPI.C_BOOL, MPI.LXOR),
        ("long double", fresh(3000, "g"), MPI.LONG_DOUBLE, MPI.SUM),
        ("minloc", located, MPI.DOUBLE_INT, MPI.MINLOC),
        ("maxloc", located, MPI.DOUBLE_INT, MPI.MAXLOC),
        ("own", fresh(6000), PAIRS["contiguous"], MPI.Op.Create(compose)),
    ]:
        outs = [np.zeros_like(data) for _ in range(3)]
        world.Allreduce([data, 3000, datatype], [outs[0], 3000, datatype], op)
        world.Scan([data, 2, datatype], [outs[1], 2, datatype], op)
        world.Reduce_scatter_block([data, 1000, datatype], [outs[2], 1000, datatype], op)
        note(name, *outs)


def nonblocking():
    """Every way to complete a request gets one of rondo's beside a message. The datatype is freed meanwhile."""
    requests, counts = MPI.Request, [1, 3, 2]

    def poll(test):
        return lambda both: [test(both) for _ in iter(lambda: any(both), False)]

    for complete in [
        requests.Waitall,
        lambda both: [each.Wait() for each in both],
        *map(poll, [requests.Waitany, requests.Waitsome, requests.Testall, requests.Testany, requests.Testsome]),
        poll(lambda both: [each.Get_status() and each.Test() for each in both]),
        *[poll(lambda both: requests.Get_status_all(both) and requests.Waitall(both))]
        * hasattr(requests, "Get_status_all"),
    ]:
        gaps = committed(MPI.INT.Create_vector(2, 1, 2))
        both = [world.Ibcast([out := fresh(), 3, gaps], 1), world.Irecv(token := fresh(1), (r - 1) % 3)]
        gaps.Free()
        world.Send(fresh(1), (r + 1) % 3)
        complete(both)
        note("completed", out, token)

    copy, data, outs = world.Dup(), fresh(6), [fresh(6) for _ in range(13)]
    copy.Barrier()
    pending = [
        copy.Ibarrier(),
        copy.Iallreduce(data, outs[0]),
        copy.Ireduce(data, outs[1] if r == 2 else None, MPI.MAX, 2),
        copy.Iscan(data, outs[2]),
        copy.Iexscan(data, outs[3] if r else fresh(6)),
        copy.Ireduce_scatter_block(data, outs[4][:2]),
        copy.Ireduce_scatter(data, outs[5][: counts[r]], counts),
        copy.Iallgather(data[:2], outs[6]),
        copy.Iallgatherv(data[: counts[r]], [outs[7], counts]),
        copy.Igather(data[:2], outs[8], 1),
        copy.Igatherv(data[: counts[r]], [outs[9], counts], 1),
        copy.Iscatter(data, outs[10][:2], 1),
        copy.Iscatterv([data, counts], outs[11][: counts[r]], 1),
        copy.Ialltoall(data, outs[12]),
        copy.Ialltoallv([data, [2] * 3], [last := fresh(6), [2] * 3]),
    ]
    if "MPICH" in MPI.Get_library_version():  # Open MPI 4 cannot free a communicator with calls pending
        copy.Free()
    requests.Waitall(pending)
    if copy:
        copy.Free()
    note("non-blocking", *outs, last)


def passed_on():
    out = fresh()
    side = world.Split(r == 0)
    across = side.Create_intercomm(0, world, 1 if r == 0 else 0)
    across.Allreduce(fresh(), out)
    note("between groups", out)


def lifetimes():
    """More at once than the interposer moves to rondo, and then handles that are used again."""
    for count in (66, 2):
        parts = [world.Split(r % 2 if i == 1 else 0, -r * (i % 2)) for i in range(count)]
        for part in parts:
            part.Bcast(out := fresh(1), 0)
            note("part", out)
        for part in parts:
            part.Free()


def threads():
    def work(copy, out):
        for _ in range(20):
            copy.Allgather([out[:3].copy(), 1, PAIRS["gaps"]], [out, 1, PAIRS["swapped"]])

    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    outs = [fresh(6) + i for i in range(3)]
    running = [threading.Thread(target=work, args=[world.Dup(), out]) for out in outs]
    for action in ("start", "join"):
        for thread in running:
            getattr(thread, action)()
    note("threads", *outs)


def progress():
    """Rank 1 comes to the barrier only when rank 0 has taken its message, which rank 0 does inside the barrier."""
    data = fresh(1 << 20)
    request = world.Irecv(data, 1) if r == 0 else MPI.REQUEST_NULL
    if r == 1:
        world.Ssend(data, 0)
    world.Barrier()
    request.Wait()
    note("progress", data[-1])


def sparse():
    """MPICH takes no datatype for nothing, and here only rank 2 has nothing."""
    counts = [int(r != 2 and peer != 2) for peer in range(3)]
    nothing = MPI.DATATYPE_NULL if r == 2 and "MPICH" in MPI.Get_library_version() else MPI.INT
    types = [MPI.INT if count else nothing for count in counts]
    world.Alltoallw([fresh(), (counts, [0, 4, 8]), types], [out := fresh(), (counts, [0, 4, 8]), types])
    note("sparse", out)


def errors():
    try:
        world.Bcast(fresh(), 7)
    except MPI.Exception as problem:
        note("bad root", problem.Get_error_class() == MPI.ERR_ROOT)


for (name, pair), in_place in itertools.product(PAIRS.items(), [False, True]):
    moves(name, pair, in_place)
for dtype, op in [
    *[("f4", MPI.SUM), ("f8", MPI.MIN), ("c8", MPI.SUM), ("c16", MPI.PROD), ("i1", MPI.MAX), ("i2", MPI.PROD)],
    *[("i4", MPI.BXOR), ("i8", MPI.MIN), ("u1", MPI.BOR), ("u2", MPI.BAND), ("u4", MPI.SUM), ("u8", MPI.SUM)],
]:
    reductions(dtype, op, False)
    reductions(dtype, op, True)
absolute = committed(MPI.Datatype.Create_struct([2], [MPI.Get_address(out := fresh(2))], [MPI.INT]))
world.Bcast([MPI.BOTTOM, 1, absolute], 2)
world.Allreduce(fresh(0), fresh(0))
note("bottom and objects", out, world.allgather(r), world.bcast("text" * r, 2))
for part in (inputs_stay, other_operators, nonblocking, passed_on, lifetimes, threads, progress, sparse, errors):
    part()
Path(f"{sys.argv[1]}{r}").write_text("\n".join(answers))
