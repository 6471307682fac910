"""Turns the comparison's samples into tables of rondo against the best peer at each size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean, median

FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Sample:
    library: str
    transport: str
    collective: str
    size: int
    microseconds: float
    round_trips: tuple[float, float]  # of a cache line between the ranks, before and after, in nanoseconds


def by_distance(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Splits them by how far apart the cores were, and drops those during which that changed."""
    trips = sorted(trip for sample in samples for trip in sample.round_trips)
    limit = 2.5 * trips[len(trips) // 100]
    groups = {
        "near": [sample for sample in samples if max(sample.round_trips) < limit],
        "far": [sample for sample in samples if min(sample.round_trips) >= limit],
    }
    return {
        f"cores {name} (a cache line's round trip takes {median(s.round_trips[0] for s in group):.0f} ns)": group
        for name, group in groups.items()
        if group
    }


def spell_size(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def spell_time(microseconds: float) -> str:
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:#.3g}".rstrip(".")


def table(samples: list[Sample], libraries: list[str], sizes: list[int]) -> Iterator[str]:
    """For one transport, collective and distance. Markdown, which reads well enough as it is."""
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    for sample in samples:
        times[sample.library, sample.size].append(sample.microseconds)
    typical = {key: median(values) for key, values in times.items() if len(values) >= FEWEST_SAMPLES}

    def row(name: str, cells: list[str]) -> str:
        return f"| {name:<18} | " + " | ".join(f"{cell:>8}" for cell in cells) + " |"

    yield row("microseconds", [spell_size(size) for size in sizes])
    yield row("---", ["---:"] * len(sizes))
    for library in libraries:
        yield row(library, [spell_time(typical[library, s]) if (library, s) in typical else "-" for s in sizes])

    # A missing peer might have been the best, so a ratio needs them all.
    peers = [library for library in libraries if library != "rondo"]
    ratios = {
        size: min(typical[peer, size] for peer in peers) / typical["rondo", size]
        for size in sizes
        if peers and all((library, size) in typical for library in libraries)
    }
    yield row("best peer / rondo", [f"{ratios[size]:.2f}" if size in ratios else "-" for size in sizes])
    yield ""
    if len(ratios) == len(sizes):
        yield f"Geometric mean: {geometric_mean(ratios.values()):.2f}"
    else:
        yield "No geometric mean: some sizes have too few samples in this state. More rounds may help."


def tables(samples: list[Sample]) -> Iterator[str]:
    sizes = sorted({sample.size for sample in samples})
    for distance, group in by_distance(samples).items():
        for transport, collective in sorted({(sample.transport, sample.collective) for sample in group}):
            libraries = list(dict.fromkeys(sample.library for sample in samples if sample.transport == transport))
            yield f"\n### {collective} over {transport}, {distance}\n"
            yield from table(
                [s for s in group if (s.transport, s.collective) == (transport, collective)], libraries, sizes
            )
