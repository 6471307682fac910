"""Compares rondo with MPI libraries and Gloo on this host, and prints the ratio at each size.

Example: cmake/dev compare main collectives --seconds 30 --plot docs/plots
"""

import argparse
import json
import os
import sys
from pathlib import Path

import libraries
import ratios
import tables
from cases import CASES, GROUPS, SIZES
from runner import run_interleaved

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
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"cannot read {path}: {error!r}")
    sys.exit(f"{path} is not of version {FORMAT['version']} of the comparison's format")


def measure(args: argparse.Namespace, parser: argparse.ArgumentParser) -> list[ratios.Sample]:
    cases = [case for case in CASES if case.group in (args.groups or GROUPS)]
    available = libraries.all_libraries(args.programs.resolve(), sorted({case.ranks for case in cases}))
    for name in set(args.skip) - {library.name for library in available}:
        parser.error(f"--skip: no peer is called {name!r}; there are {', '.join(sorted({w.name for w in available}))}")
    # All cases are on two cores, so that more ranks than that are crowded on any machine.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    samples: list[ratios.Sample] = []
    for placement in dict.fromkeys((case.transport, case.ranks) for case in cases):
        its_cases = [case for case in cases if (case.transport, case.ranks) == placement]
        selected = [
            library
            for library in available
            if (library.transport, library.ranks) == placement and library.name not in args.skip
        ]
        samples += run_interleaved(
            selected, its_cases, args.seconds * sum(len(case.sizes) for case in its_cases) / len(SIZES)
        )
        if args.save:
            save(samples, args.save)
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
    args = parser.parse_intermixed_args()
    for name in set(args.groups) - set(GROUPS):
        parser.error(f"no group is called {name!r}; there are {', '.join(GROUPS)}")
    for folder in (args.plot, args.save and args.save.parent):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if args.seconds < 1 or (len(os.sched_getaffinity(0)) < 2 and not args.load):
        parser.error("the comparison needs two cores, and at least a second")
    if args.vet:
        return

    samples = [each for path in args.load for each in load(path)] if args.load else measure(args, parser)
    outcomes = [each for each in ratios.outcomes(samples) if each.case.group in (args.groups or GROUPS)]
    for outcome in outcomes if args.times else []:
        print("\n".join(tables.times(outcome)))
    print("\n".join(tables.summary(outcomes)))
    if args.plot:
        import plots  # only this needs matplotlib

        plots.write(outcomes, args.plot)


if __name__ == "__main__":
    main()
