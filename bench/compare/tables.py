"""The comparison's outcomes in Markdown, which reads well enough as it is."""

from collections.abc import Iterator
from itertools import groupby

from cases import SIZES
from ratios import Outcome


def format_size(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def format_time(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:#.3g}".rstrip(".")


def row(name: str, cells: list[str]) -> str:
    return f"| {name:<24} | " + " | ".join(f"{cell:>7}" for cell in cells) + " |"


def times(outcome: Outcome) -> Iterator[str]:
    sizes = outcome.case.sizes
    yield f"\n### {outcome.case.title}; {outcome.distance}\n"
    yield row("microseconds", [format_size(size) for size in sizes])
    yield row("---", ["---:"] * len(sizes))
    for library in outcome.libraries:
        yield row(library, [format_time(outcome.times.get((library, size))) for size in sizes])


def summary(outcomes: list[Outcome]) -> Iterator[str]:
    """A dash stands for too few samples at that distance, which more time may mend."""
    for distance, group in groupby(outcomes, lambda outcome: outcome.distance):
        yield f"\n### The best peer's time over rondo's; {distance}\n"
        yield row("", [*map(format_size, SIZES), "mean", "target", "goal"])
        yield row("---", ["---:"] * (len(SIZES) + 3))
        for outcome in group:
            case, ratios = outcome.case, outcome.ratios
            cells = [f"{ratios[size]:.2f}" if size in ratios else "-" * (size in case.sizes) for size in SIZES]
            mean = f"**{outcome.mean:.2f}**" if outcome.mean else "-"
            yield row(case.title, [*cells, mean, f"{case.target:g}", f"{case.goal:g}"])
