"""A back end for torch.distributed: `init_process_group("rondo")`.

It is written in Python, so that one build serves every version of torch. Importing it is needed only where torch does
not load back ends by itself.
"""

from .._autoload import register
from ._group import ProcessGroup

__all__ = ["ProcessGroup"]

register()
