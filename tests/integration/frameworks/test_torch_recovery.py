"""torch's own ways to go on after a change of members. The oldest torch has none of them."""

import pytest
from running import NEWEST, PROGRAMS, run


@pytest.mark.parametrize("program", ["torch_shrink.py", "torch_reconfigure.py", "torch_ft.py"])
def test_groups_outlive_their_members(program):
    assert "all is well" in run(NEWEST.python, PROGRAMS / program, **NEWEST.variables)
