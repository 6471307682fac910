"""What has been released stays. The lists in released/ only ever grow."""

import re

import pytest
from compiling import HERE, WARNINGS, WITH_GPU, complaints
from names import KINDS


def released(kind):
    return set((HERE / "released" / f"{kind}.txt").read_text().splitlines())


@pytest.mark.parametrize("kind", KINDS)
def test_no_public_name_has_gone_and_none_has_come_by_accident(kind):
    now = set(KINDS[kind]())
    assert not released(kind) - now, "programs use these"
    assert not now - released(kind), f"hide these, or add them to released/{kind}.txt"


def test_a_program_that_uses_every_name_compiles():
    """CMake's target every-name also links the part that needs only <rondo/api.hpp>."""
    program = (HERE / "every_header.cpp").read_text()
    words = set(re.findall(r"\w+", re.sub(r"//.*", "", program + (HERE / "every_name.cpp").read_text())))
    assert not {name for name in released("cpp") if name.split("::")[-1] not in words}
    assert not complaints("g++", program, [f"-I{HERE}", *WITH_GPU, *WARNINGS])
