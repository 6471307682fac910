"""The elastic examples through random kills and joins, on 1 to 6 ranks over three hosts made of namespaces.

TEST_EVENTS says how many kills and joins, and TEST_SEED which.
"""

import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from running import BUILD, ENVIRONMENT, EXAMPLES, WITH_RONDO

MOST_RANKS = 6
HOSTS = 3


def wait_until(holds):
    limit = time.monotonic() + 200
    while not holds():
        assert time.monotonic() < limit
        time.sleep(0.01)


class Cluster:
    def __init__(self, stack, folder, command):
        self.stack, self.folder, self.command = stack, folder, command
        self.ranks = []  # those that have not been killed
        switch = self.namespace()
        self.hosts = [self.namespace() for _ in range(HOSTS)]
        self.ip(switch, "link add switch up type bridge")
        for number, host in enumerate(self.hosts, 1):
            self.ip(switch, f"link add port{number} type veth peer name wire netns {host}")
            self.ip(switch, f"link set port{number} master switch up")
            for words in (f"address add 10.8.0.{number}/24 dev wire", "link set wire up", "link set lo up"):
                self.ip(host, words)

    def spawn(self, command, **more):
        child = self.stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, **more))
        self.stack.callback(child.kill)
        return child

    def namespace(self):
        holder = self.spawn(["unshare", "--net", "sh", "-c", "echo; read -r _"], stdout=subprocess.PIPE)
        holder.stdout.readline()
        return holder.pid

    @staticmethod
    def ip(namespace, words):
        subprocess.run(["nsenter", f"--target={namespace}", "--net", "ip", *words.split()], check=True)

    def start(self, host, steps=10**9, **variables):
        log = self.folder / f"{time.monotonic_ns()}.log"
        variables |= ENVIRONMENT | WITH_RONDO | {"RONDO_TICKET_FILE": str(self.folder / "ticket")}
        with log.open("w") as file:
            command = ["nsenter", f"--target={self.hosts[host]}", "--net", *self.command, str(steps)]
            rank = self.spawn(command, env=variables, stdout=file, stderr=file)
        rank.log = log
        self.ranks.append(rank)
        return rank

    def holders(self):
        """The ranks that have received the state."""
        for rank in self.ranks:
            assert rank.poll() is None, rank.log.read_text()
        return [rank for rank in self.ranks if ": rank " in rank.log.read_text()]

    def kill(self, rank):
        rank.kill()
        self.ranks.remove(rank)


def last_line_of(rank):
    status = rank.wait(timeout=1000)
    assert status == 0, rank.log.read_text()
    return rank.log.read_text().splitlines()[-1]


@pytest.mark.parametrize(
    ("command", "usual_events"),
    [([BUILD / "bin/elastic-training"], 30), ([sys.executable, EXAMPLES / "pytorch/elastic.py"], 5)],
    ids=["C++", "PyTorch"],
)
def test_the_weights_are_those_of_one_undisturbed_process(tmp_path, command, usual_events):
    chance = random.Random(int(os.environ.get("TEST_SEED", "1")))
    kills, joins, sizes = 0, 0, set()
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path, command)
        job = {"RONDO_SIZE": "2", "RONDO_RENDEZVOUS": "10.8.0.1:29400", "RONDO_SECRET": "churn"}
        for rank in range(2):
            cluster.start(rank, RONDO_RANK=str(rank), **job)
        wait_until(lambda: len(cluster.holders()) == 2)

        # The next event comes at once after a newcomer's start in half of the cases, and so may hit its join.
        for _ in range(int(os.environ.get("TEST_EVENTS", usual_events))):
            holders = cluster.holders()
            victims = [rank for rank in cluster.ranks if holders != [rank]]
            if victims and (len(cluster.ranks) == MOST_RANKS or chance.random() < 0.5):
                cluster.kill(chance.choice(victims))
                kills += 1
            else:
                cluster.start(chance.randrange(HOSTS), RONDO_JOIN=str(tmp_path / "ticket"))
                joins += 1
                if chance.random() < 0.5:
                    wait_until(lambda: cluster.holders() == cluster.ranks)
            time.sleep(chance.random() / 10)

        wait_until(lambda: cluster.holders() == cluster.ranks)
        cluster.ranks[-1].send_signal(signal.SIGUSR1)
        (result,) = {last_line_of(rank) for rank in cluster.ranks}
        for log in tmp_path.glob("*.log"):
            sizes |= set(map(int, re.findall(r": rank \d+ of (\d+)", log.read_text())))
        print(f"{kills} kills and {joins} joins, on {sorted(sizes)} ranks: {result}")
        assert min(kills, joins) > 0
        assert last_line_of(cluster.start(0, steps=int(result.split()[1]))) == result
