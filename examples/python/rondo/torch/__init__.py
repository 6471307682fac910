"""rondo for PyTorch."""

from .._autoload import register

register()
