"""The rows of the comparison: what is timed, on how many ranks and over what, and the targets."""

from dataclasses import dataclass

SIZES = (8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20)
FABRICS = ("ucx-sm", "ucx-tcp", "ofi-shm", "ofi-tcp")


@dataclass(frozen=True)
class Case:
    group: str  # what the command line selects, and one plot shows
    trial: str  # as trial.hpp has it
    target: float
    goal: float
    transport: str = "shm"
    ranks: int = 2
    sizes: tuple[int, ...] = SIZES

    @property
    def title(self) -> str:
        words = self.trial.replace(":apart", ":out of place").replace(":odd", ":odd sizes").split(":")
        words += [self.transport] if self.transport != "shm" else []
        return ", ".join(words + ([f"{self.ranks} ranks"] if self.ranks != 2 else []))


CASES = (
    Case("main", "allreduce", 1.9, 2.3),
    Case("main", "broadcast", 1.5, 2),
    *(Case("buffers", f"allreduce:{how}", 1.5, 2) for how in ("fresh", "apart", "odd")),
    Case("buffers", "broadcast:fresh", 1, 1.5),
    Case("buffers", "allreduce:allocated", 3.5, 5, sizes=SIZES[3:]),
    Case("buffers", "broadcast:allocated", 2.5, 4, sizes=SIZES[3:]),
    Case("allocator", "allreduce:allocator:fresh", 2.3, 3, sizes=SIZES[3:]),
    *(Case("allocator", f"{name}:allocator", 1.6, 2.5, sizes=SIZES[3:]) for name in ("allgather", "alltoall")),
    *(Case("allocator", f"{name}:allocator", 1.6, 2.5, sizes=SIZES[3:]) for name in ("reduce_scatter", "broadcast")),
    *(Case("collectives", name, 1.2, 2) for name in ("reduce_scatter", "allgather", "alltoall", "reduce")),
    Case("collectives", "barrier", 1.2, 2, sizes=SIZES[:1]),
    *(Case("crowded", "allreduce", 1.3, 2, ranks=ranks) for ranks in (3, 4)),
    *(Case("crowded", "broadcast", 1, 1.5, ranks=ranks) for ranks in (3, 4)),
    *(Case("crowded", name, 2, 3, ranks=8) for name in ("allreduce", "broadcast")),
    *(Case("tcp", name, 1.25, 1.25, "tcp", sizes=SIZES[:3]) for name in ("allreduce", "broadcast")),
    *(Case("tcp", name, 0.9, 1.25, "tcp", sizes=SIZES[3:]) for name in ("allreduce", "broadcast")),
    *(Case("fabrics", name, 1.1, 1.3, fabric) for fabric in FABRICS for name in ("allreduce", "broadcast")),
)
GROUPS = list(dict.fromkeys(case.group for case in CASES))
