"""Races rondo against MPI libraries and Gloo on this host, and prints the ratio at each size.

Example: cmake/dev compare main collectives --seconds 30 --plot docs/plots
"""

import argparse
import json
import os
import sys
from pathlib import Path

import contenders
import ratios
import tables
from races import GROUPS, RACES, SIZES
from track import run_heat

FORMAT = {"format": "rondo-compare", "version": 1}


def save(samples: list[ratios.Sample], path: Path) -> None:
    partial = path.with_name(path.name + ".part")
    partial.write_text(json.dumps(FORMAT | {"columns": ratios.Sample._fields, "samples": samples}))
    partial.replace(path)


def load(path: Path) -> list[ratios.Sample]:
    try:
        saved = json.loads(path.read_text())
        if {key: saved[key] for key in FORMAT} == FORMAT:
            return [ratios.Sample(*each) for each in saved["samples"]]
    except (OSError, ValueError, KeyError, TypeError) as problem:
        sys.exit(f"cannot read {path}: {problem!r}")
    sys.exit(f"{path} is not of version {FORMAT['version']} of the comparison's format")


def measure(chosen: argparse.Namespace, parser: argparse.ArgumentParser) -> list[ratios.Sample]:
    races = [race for race in RACES if race.group in (chosen.groups or GROUPS)]
    field = contenders.everyone(chosen.programs.resolve(), sorted({race.ranks for race in races}))
    for name in set(chosen.skip) - {who.name for who in field}:
        parser.error(f"--skip: no peer is called {name!r}; there are {', '.join(sorted({w.name for w in field}))}")
    # All races are on two cores, so that more ranks than that are crowded on any machine.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    samples: list[ratios.Sample] = []
    for heat in dict.fromkeys((race.transport, race.ranks) for race in races):
        its = [race for race in races if (race.transport, race.ranks) == heat]
        entered = [who for who in field if (who.transport, who.ranks) == heat and who.name not in chosen.skip]
        samples += run_heat(entered, its, chosen.seconds * sum(len(race.sizes) for race in its) / len(SIZES))
        if chosen.save:
            save(samples, chosen.save)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(prog="cmake/dev compare", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--vet", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"only some of: {' '.join(GROUPS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each row of the table (60)")
    parser.add_argument("--skip", nargs="+", default=[], metavar="PEER", help='such as Gloo or "Open MPI 4"')
    parser.add_argument("--times", action="store_true", help="print each library's times too")
    parser.add_argument("--plot", type=Path, metavar="FOLDER", help="write an SVG there for each group")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the samples as JSON")
    parser.add_argument("--load", type=Path, nargs="+", metavar="FILE", help="use saved samples, and measure nothing")
    chosen = parser.parse_intermixed_args()
    for name in set(chosen.groups) - set(GROUPS):
        parser.error(f"no group is called {name!r}; there are {', '.join(GROUPS)}")
    for folder in (chosen.plot, chosen.save and chosen.save.parent):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if chosen.seconds < 1 or (len(os.sched_getaffinity(0)) < 2 and not chosen.load):
        parser.error("the comparison needs two cores, and at least a second")
    if chosen.vet:
        return

    samples = [each for path in chosen.load for each in load(path)] if chosen.load else measure(chosen, parser)
    outcomes = [each for each in ratios.outcomes(samples) if each.race.group in (chosen.groups or GROUPS)]
    for outcome in outcomes if chosen.times else []:
        print("\n".join(tables.times(outcome)))
    print("\n".join(tables.summary(outcomes)))
    if chosen.plot:
        import plots  # only this needs matplotlib

        plots.write(outcomes, chosen.plot)


if __name__ == "__main__":
    main()
