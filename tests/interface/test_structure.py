"""The layers, the compilation boundary, and that each header compiles alone."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from compiling import FLAGS, SOURCE, WARNINGS, complaints
from names import PUBLIC_HEADERS

ROOT = SOURCE / "include/rondo"
HEADERS = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.hpp"))
LAYERS = re.findall(r"^\| `(\w+)/` \|", (SOURCE / "docs/architecture.md").read_text(), re.MULTILINE)


def included_by(path):
    return [Path(name) for name in re.findall(r"#include <rondo/(.*?)>", path.read_text())]


def layer_of(header):
    return LAYERS.index(header.parts[0]) if len(header.parts) > 1 else len(LAYERS)


def test_no_header_includes_one_of_a_later_layer():
    for header in HEADERS:
        assert '#include "' not in (ROOT / header).read_text()
        assert not [other for other in included_by(ROOT / header) if layer_of(other) > layer_of(header)], header


def test_the_examples_use_only_the_public_headers_and_names():
    for path in (SOURCE / "examples").rglob("*.[ch]pp"):
        assert {str(header.with_suffix("")) for header in included_by(path)} <= set(PUBLIC_HEADERS), path
        assert "rondo::detail" not in path.read_text(), path


def test_only_the_vendors_layer_names_a_vendor():
    """But for where hwloc and transports tell GPUs apart."""
    for header in HEADERS:
        if not {"vendor", "hwloc_reader", "memory_type"} & {*header.parts, header.stem}:
            assert not re.search(r"\b(cuda|hip)|nvidia|amdgcn", (ROOT / header).read_text(), re.IGNORECASE), header


@cache
def below(header):
    """All that it includes. The vendors' headers need their own compilers."""
    direct = [other for other in included_by(ROOT / header) if "vendor" not in other.parts]
    return frozenset(direct).union(*map(below, direct))


def test_the_interface_includes_nothing_of_the_engine():
    for header in ("api.hpp", "gpu_api.hpp"):
        folders = {other.parts[0] for other in below(Path(header)) if len(other.parts) > 1}
        assert "api" in folders
        assert not folders & {"engine", "control", "wire", "launch", "transport"}, header


def test_the_implementation_compiles_every_entry_point():
    """The templates, which have an instance for each collective, are covered by linking every_name.cpp."""
    declarations = (ROOT / "api/entry_points.hpp").read_text().partition("namespace entry {")[2]
    declared = set(re.findall(r"^[^/\s].*? (\w+)\(", declarations, re.MULTILINE))
    assert "join" in declared
    assert declared == set(re.findall(r"&(\w+)", (ROOT / "implementation.hpp").read_text()))


def chains(headers):
    """The fewest sequences in which each header includes all before it, by Kuhn's matching."""
    after = {}

    def link(header, seen):
        for lower in sorted(below(header) - seen, key=lambda each: (-len(below(each)), each)):
            if lower not in seen:
                seen.add(lower)
                if lower not in after or link(after[lower], seen):
                    after[lower] = header
                    return True
        return False

    for header in sorted(headers, key=lambda each: (len(below(each)), each)):
        link(header, set())
    for first in sorted(set(headers) - set(after.values())):
        chain = [first]
        while chain[-1] in after:
            chain.append(after[chain[-1]])
        yield chain


def test_each_header_compiles_alone():
    """What comes before a header in its chain is nothing but what it includes anyway, so one compilation tries all."""
    headers = [header for header in HEADERS if "vendor" not in header.parts]
    programs = ["".join(f"#include <rondo/{header}>\n" for header in chain) for chain in chains(headers)]
    assert sum(program.count("\n") for program in programs) == len(headers)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        assert not "".join(pool.map(lambda program: complaints("g++", program, [*FLAGS, *WARNINGS]), programs))
