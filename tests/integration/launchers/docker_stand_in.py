"""Does for `docker run` what matters to a job: own processes, /dev/shm and variables, on the host's network."""

import argparse
import os

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("verb", choices=["run"])
parser.add_argument("--rm", action="store_true")
parser.add_argument("--network", choices=["host"], required=True)
for flag in ("--device", "--group-add", "--env"):
    parser.add_argument(flag, action="append", default=[])
parser.add_argument("image")
parser.add_argument("command", nargs=argparse.REMAINDER)
given = parser.parse_args()

walls = ["unshare", "--pid", "--fork", "--mount-proc", "--ipc"]
inside = ["sh", "-ec", 'mount -t tmpfs -o size=64m tmpfs /dev/shm; exec "$@"', "sh", *given.command]
os.execvpe("unshare", [*walls, *inside], {name: os.environ[name] for name in ["PATH", *given.env]})
