"""Hosts made of network namespaces, on a switch whose ports are limited by tc tbf in both directions."""

import itertools
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

SECONDS_FOR_A_RUN = 900

# A smaller burst loses a third of the rate or more to timer slack.
LIMIT = ["root", "tbf", "rate", "1gbit", "burst", "256kb", "latency", "50ms"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=SECONDS_FOR_A_RUN).stdout


@contextmanager
def started(command: list[str], environment: dict[str, str] | None = None) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def result_of(child: subprocess.Popen[str]) -> str:
    output = child.communicate(timeout=SECONDS_FOR_A_RUN)[0]
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, child.args, output)
    return output


class Cluster:
    """The switches are made in the caller's namespace, which must be its own. A host lasts as long as `stack`."""

    _switches = itertools.count()

    def __init__(self, stack: ExitStack, hosts: int, networks: int = 1, limit: Sequence[str] = LIMIT) -> None:
        self.hosts = hosts
        self._holders: list[int] = []
        for _ in range(hosts):
            holder = stack.enter_context(started(["unshare", "--net", "sh", "-c", "echo; read -r _"]))
            assert holder.stdout is not None
            holder.stdout.readline()
            self._holders.append(holder.pid)
        for network in range(networks):
            self._add_network(f"wire{network or ''}", f"10.9.{network}", limit)

    def _add_network(self, name: str, prefix: str, limit: Sequence[str]) -> None:
        switch = f"switch{next(self._switches)}"
        output_of("ip", "link", "add", switch, "up", "type", "bridge")
        for host, holder in enumerate(self._holders):
            port = f"{switch}-{host}"
            output_of("ip", "link", "add", port, "type", "veth", "peer", "name", name, "netns", str(holder))
            output_of("ip", "link", "set", port, "master", switch, "up")
            output_of(*self.on(host), "ip", "address", "add", f"{prefix}.{host + 1}/24", "dev", name)
            if limit:
                output_of("tc", "qdisc", "add", "dev", port, *limit)
                output_of(*self.on(host), "tc", "qdisc", "add", "dev", name, *limit)
            for link in (name, "lo"):
                output_of(*self.on(host), "ip", "link", "set", link, "up")

    def limit_each_flow(self, megabits: int) -> None:
        """Queues each TCP flow by itself, at that rate, before the switch's limit on the whole link.

        nftables gives each flow that it has not seen the next class in turn, so no two busy flows share one.
        """
        classes = 64
        shaping = ["qdisc replace dev wire root handle 1: htb"]
        for number in range(1, classes + 1):
            shaping.append(
                f"class add dev wire parent 1: classid 1:{number:x} htb rate {megabits}mbit burst 128k quantum 60000"
            )
        priorities = ", ".join(f"{number} : 1:{number:x}" for number in range(1, classes + 1))
        rules = (
            "add table inet flows; add chain inet flows out { type filter hook output priority 0; };"
            f"add rule inet flows out ct mark 0 ct mark set numgen inc mod {classes} offset 1;"
            f"add rule inet flows out meta priority set ct mark map {{ {priorities} }}"
        )
        for host in range(self.hosts):
            output_of(*self.on(host), "tc", "qdisc", "delete", "dev", "wire", "root")
            for command in shaping:
                output_of(*self.on(host), "tc", *command.split())
            output_of(*self.on(host), "nft", rules)

    def namespace_of(self, host: int) -> str:
        return f"/proc/{self._holders[host]}/ns/net"

    def on(self, host: int) -> list[str]:
        return ["nsenter", f"--net={self.namespace_of(host)}"]

    def stream_rate(self, streams: int = 1) -> float:
        """Bytes a second that so many parallel TCP streams deliver, by iperf3."""
        with started([*self.on(0), "iperf3", "--server", "--one-off"]):
            while not output_of(*self.on(0), "ss", "-Hltn"):
                time.sleep(0.01)
            client = ["iperf3", "--client", "10.9.0.1", "-t", "4", "-O", "1", "-P", str(streams), "-J"]
            report = json.loads(output_of(*self.on(1), *client))
        return float(report["end"]["sum_received"]["bits_per_second"]) / 8

    def bytes_sent(self) -> int:
        """By all hosts so far, with the headers that the kernel counts."""
        links = [
            json.loads(output_of(*self.on(h), "ip", "-j", "-s", "link", "show", "wire")) for h in range(self.hosts)
        ]
        return sum(int(link[0]["stats64"]["tx"]["bytes"]) for link in links)

    def run(
        self,
        host_of_rank: list[int],
        command: list[str],
        algorithm: str = "",
        spare_a_core: bool = False,
        security: str = "",
    ) -> str:
        """Returns rank 0's output. With `spare_a_core`, all other ranks share the last core."""
        job = {
            "RONDO_SIZE": str(len(host_of_rank)),
            "RONDO_RENDEZVOUS": "10.9.0.1:29400",
            "RONDO_SECRET": "bench",
            "RONDO_ALGORITHM": algorithm,
            "RONDO_SECURITY": security,
        }
        aside = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] if spare_a_core else []
        with ExitStack() as stack:
            ranks = [
                stack.enter_context(
                    started(
                        [*self.on(host), *(aside if rank > 0 else []), *command],
                        os.environ | job | {"RONDO_RANK": str(rank)},
                    )
                )
                for rank, host in enumerate(host_of_rank)
            ]
            outputs = [result_of(rank) for rank in ranks]
        return outputs[0]
