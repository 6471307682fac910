import socket

import pytest


def pytest_sessionstart():
    if any(name.startswith(("eth", "en", "wl")) for _, name in socket.if_nameindex()):
        pytest.exit("these tests need a network namespace of their own; run cmake/dev test full frameworks", 2)
