"""Turns the comparison's samples into rondo's lead over the best peer at each size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import NamedTuple

from cases import CASES, Case

MIN_SAMPLES = 3


class Sample(NamedTuple):
    library: str
    transport: str
    ranks: int
    trial: str
    size: int
    microseconds: float
    before: float  # a cache line's round trip between the ranks, in nanoseconds; 0 on more than two ranks
    after: float


@dataclass
class Outcome:
    """The median times of one case, with the cores at one distance."""

    case: Case
    distance: str
    libraries: list[str]
    times: dict[tuple[str, int], float]

    @property
    def ratios(self) -> dict[int, float]:
        """A missing peer might have been the best, so a ratio needs them all."""
        peers = [library for library in self.libraries if library != "rondo"]
        return {
            size: min(self.times[peer, size] for peer in peers) / self.times["rondo", size]
            for size in self.case.sizes
            if peers and all((library, size) in self.times for library in ["rondo", *peers])
        }

    @property
    def mean(self) -> float | None:
        return geometric_mean(self.ratios.values()) if len(self.ratios) == len(self.case.sizes) else None


def far_from(samples: list[Sample]) -> float:
    """The round trip from which the cores count as far apart. If they never moved, all samples count as near."""
    trips = sorted(sample.before for sample in samples)
    return 2.2 * trips[len(trips) // 100] if trips else 0


def by_distance(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Splits them by how far apart the cores were, and drops those during which that changed."""
    pairs = [sample for sample in samples if sample.ranks == 2]
    limit = far_from(pairs)
    groups = {
        "near": [sample for sample in pairs if max(sample.before, sample.after) < limit],
        "far": [sample for sample in pairs if min(sample.before, sample.after) >= limit],
    }
    named = {
        f"cores {name} ({median(s.before for s in group):.0f} ns)": group for name, group in groups.items() if group
    }
    return named | {"more ranks than cores": [sample for sample in samples if sample.ranks != 2]}


def outcomes(samples: list[Sample]) -> Iterator[Outcome]:
    for distance, group in by_distance(samples).items():
        for case in CASES:
            wanted = (case.transport, case.ranks, case.trial)
            times = defaultdict(list)
            for sample in group:
                if sample[1:4] == wanted and sample.size in case.sizes:
                    times[sample.library, sample.size].append(sample.microseconds)
            libraries = list(dict.fromkeys(sample.library for sample in samples if sample[1:4] == wanted))
            typical = {key: median(values) for key, values in times.items() if len(values) >= MIN_SAMPLES}
            if typical:
                yield Outcome(case, distance, libraries, typical)
