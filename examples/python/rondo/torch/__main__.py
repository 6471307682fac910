"""Builds rondo's back end for the installed torch, and keeps it in the package. Jobs then need no compiler."""

import argparse
import os
import sys

from .._errors import Error
from ._build import PREBUILT, build_in, cache_folder

argparse.ArgumentParser(prog="python -m rondo.torch", description=__doc__).parse_args()
try:
    print(build_in(PREBUILT if os.access(PREBUILT.parent, os.W_OK) else cache_folder()))
except Error as problem:
    sys.exit(str(problem))
