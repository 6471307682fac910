"""Hosts made of network namespaces, on a switch whose ports are limited by tc tbf in both directions."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

SECONDS_FOR_A_RUN = 300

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
    """The switch is made in the caller's namespace, which must be one of its own. A host lasts as long as `stack`."""

    def __init__(self, stack: ExitStack, hosts: int) -> None:
        self.hosts = hosts
        self._holders: list[int] = []
        output_of("ip", "link", "add", "switch", "up", "type", "bridge")
        for host in range(hosts):
            holder = stack.enter_context(started(["unshare", "--net", "sh", "-c", "echo; read -r _"]))
            assert holder.stdout is not None
            holder.stdout.readline()
            self._holders.append(holder.pid)
            port = f"port{host}"
            output_of("ip", "link", "add", port, "type", "veth", "peer", "name", "wire", "netns", str(holder.pid))
            output_of("ip", "link", "set", port, "master", "switch", "up")
            output_of("tc", "qdisc", "add", "dev", port, *LIMIT)
            output_of(*self._on(host), "ip", "address", "add", f"10.9.0.{host + 1}/24", "dev", "wire")
            output_of(*self._on(host), "tc", "qdisc", "add", "dev", "wire", *LIMIT)
            for link in ("wire", "lo"):
                output_of(*self._on(host), "ip", "link", "set", link, "up")

    def _on(self, host: int) -> list[str]:
        return ["nsenter", f"--net=/proc/{self._holders[host]}/ns/net"]

    def stream_rate(self) -> float:
        """Bytes a second that one TCP stream delivers, by iperf3."""
        with started([*self._on(0), "iperf3", "--server", "--one-off"]):
            while not output_of(*self._on(0), "ss", "-Hltn"):
                time.sleep(0.01)
            report = json.loads(output_of(*self._on(1), "iperf3", "--client", "10.9.0.1", "-t", "4", "-O", "1", "-J"))
        return float(report["end"]["sum_received"]["bits_per_second"]) / 8

    def bytes_sent(self) -> int:
        """By all hosts so far, with the headers that the kernel counts."""
        links = [
            json.loads(output_of(*self._on(h), "ip", "-j", "-s", "link", "show", "wire")) for h in range(self.hosts)
        ]
        return sum(int(link[0]["stats64"]["tx"]["bytes"]) for link in links)

    def run(self, host_of_rank: list[int], command: list[str], algorithm: str = "", spare_a_core: bool = False) -> str:
        """Returns rank 0's output. With `spare_a_core`, all other ranks share the last core."""
        job = {
            "RONDO_SIZE": str(len(host_of_rank)),
            "RONDO_RENDEZVOUS": "10.9.0.1:29400",
            "RONDO_SECRET": "bench",
            "RONDO_ALGORITHM": algorithm,
        }
        aside = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] if spare_a_core else []
        with ExitStack() as stack:
            ranks = [
                stack.enter_context(
                    started(
                        [*self._on(host), *(aside if rank > 0 else []), *command],
                        os.environ | job | {"RONDO_RANK": str(rank)},
                    )
                )
                for rank, host in enumerate(host_of_rank)
            ]
            outputs = [result_of(rank) for rank in ranks]
        return outputs[0]
