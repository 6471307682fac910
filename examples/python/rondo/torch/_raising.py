"""Lets an exception pass through torch's C++ with its fields."""

from .._errors import Code, Error


def class_for(message: bytes, status: int, ranks: list[int], interruption: BaseException | None) -> type:
    """torch raises a C++ exception as a class and a text alone. Calling this class gives the exception that is meant.

    That is a signal handler's, if one has caused the failure.
    """
    code = status if status in set(Code) else Code.OTHER
    error = interruption or Error(message.decode(errors="replace"), code, ranks)
    return type("Error", (type(error),), {"__new__": lambda *_: error})
