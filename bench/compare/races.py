"""The rows of the comparison: what is raced, on how many ranks and over what, and the targets."""

from dataclasses import dataclass

SIZES = (8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20)
FABRICS = ("ucx-sm", "ucx-tcp", "ofi-shm", "ofi-tcp")


@dataclass(frozen=True)
class Race:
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


RACES = (
    Race("main", "allreduce", 1.7, 2),
    Race("main", "broadcast", 1.4, 2),
    *(Race("buffers", f"allreduce:{how}", 1.5, 2) for how in ("fresh", "apart", "odd")),
    Race("buffers", "broadcast:fresh", 1, 1.5),
    Race("buffers", "allreduce:allocated", 3.5, 5, sizes=SIZES[3:]),
    Race("buffers", "broadcast:allocated", 2.5, 4, sizes=SIZES[3:]),
    *(Race("collectives", name, 1.2, 2) for name in ("reduce_scatter", "allgather", "alltoall", "reduce")),
    Race("collectives", "barrier", 1.2, 2, sizes=SIZES[:1]),
    *(Race("crowded", "allreduce", 1.3, 2, ranks=ranks) for ranks in (3, 4, 8)),
    *(Race("crowded", "broadcast", 1, 1.5, ranks=ranks) for ranks in (3, 4, 8)),
    *(Race("tcp", name, 1.25, 1.25, "tcp", sizes=SIZES[:3]) for name in ("allreduce", "broadcast")),
    *(Race("tcp", name, 0.9, 1.25, "tcp", sizes=SIZES[3:]) for name in ("allreduce", "broadcast")),
    *(Race("fabrics", name, 1, 1.3, fabric) for fabric in FABRICS for name in ("allreduce", "broadcast")),
)
GROUPS = list(dict.fromkeys(race.group for race in RACES))
