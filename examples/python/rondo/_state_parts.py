"""Puts a commit's values back into the objects that the program gave to its State, since it may still refer to them.

An object that the program has put there since is replaced instead. It could be a view of the training data, say.
"""

from collections.abc import Iterable
from typing import Any

from ._errors import Code, Error


def saves_itself(part: object) -> bool:
    return hasattr(part, "state_dict") and hasattr(part, "load_state_dict")


def given_objects(parts: Iterable[object]) -> dict[int, object]:
    """The parts and all that their lists, tuples and dicts hold, by id. Keeping them keeps their ids unique."""
    found: dict[int, object] = {}
    pending = [part for part in parts if not saves_itself(part)]
    while pending:
        part = pending.pop()
        if saves_itself(part):  # a copy would replace it, and the program's own would never be restored
            problem = f"rondo: a {type(part).__name__} has a state_dict, so it must be a part of its own"
            raise Error(f"{problem}, and not inside a list, tuple or dict", Code.INVALID_ARGUMENT)
        if id(part) in found or not (isinstance(part, dict | list | tuple) or hasattr(part, "shape")):
            continue
        found[id(part)] = part
        if isinstance(part, dict | list | tuple):
            pending.extend(part.values() if isinstance(part, dict) else part)
    return found


def restored(part: Any, value: Any, unused: set[int]) -> Any:  # noqa: ANN401
    """What takes the place of `part`, which is that itself if it can be. `unused` has the ids of the given objects."""
    is_given = id(part) in unused
    unused.discard(id(part))
    if _is_tensor(part) and _is_tensor(value):
        if not is_given or not _fits(part, value):
            return value.to(part.device)
        part.detach().copy_(value.detach())
    elif type(part) is not type(value):
        return value
    elif isinstance(part, dict):
        value.update({key: restored(part[key], value[key], unused) for key in value if key in part})
        if not is_given:
            return value
        part.clear()
        part.update(value)
    elif isinstance(part, list):
        value[: len(part)] = [restored(old, new, unused) for old, new in zip(part, value, strict=False)]
        if not is_given:
            return value
        part[:] = value
    elif isinstance(part, tuple) and len(part) == len(value):
        items = [restored(old, new, unused) for old, new in zip(part, value, strict=True)]
        return getattr(part, "_make", type(part))(items)
    elif is_given and _is_writable_array(part) and _fits(part, value):
        part[...] = value
    else:
        return value
    return part


def _is_tensor(part: object) -> bool:
    return hasattr(part, "detach") and hasattr(part, "copy_")


def _is_writable_array(part: object) -> bool:
    """NumPy's and CuPy's have flags, and only NumPy's can be read-only."""
    return hasattr(part, "flags") and getattr(part.flags, "writeable", True)


def _fits(part: Any, value: Any) -> bool:  # noqa: ANN401
    return bool(part.shape == value.shape and part.dtype == value.dtype)
