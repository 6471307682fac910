"""Hosts made of namespaces, on a bridge in the tests' own. Nothing on them can reach another network."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
EXAMPLES = SOURCE / "examples" / "clusters"
PROGRAMS = Path(os.environ["TEST_PROGRAMS"])
TOOLS = Path(os.environ["TEST_LAUNCHERS"])  # a conda environment in each folder
ENVIRONMENT = {
    "PATH": f"{PROGRAMS}:/usr/bin:/bin:/usr/sbin:/sbin",
    "HOME": "/tmp",
    "RONDO_TIMEOUT": "90",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def wait_until(holds):
    limit = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < limit
        time.sleep(0.02)


class Process:
    def __init__(self, command, environment, directory):
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self.child = subprocess.Popen(
            command,
            env=environment,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def so_far(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def output(self, status=0):
        """`status` None stands for any failure."""
        try:
            self.child.wait(timeout=240)
        finally:
            print(self.so_far(), end="")
        assert self.child.returncode != 0 if status is None else self.child.returncode == status
        return self.so_far()

    def end(self):
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        self._log.close()


class Host:
    def __init__(self, network, name, address):
        self.network, self.name, self.address = network, name, address
        holder = network.start(["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo up; exec sleep 3000"])
        wait_until(holder.so_far)
        self._enter = ["nsenter", f"--target={holder.child.pid}", "--net", "--uts", "--mount"]
        self.port = f"port{holder.child.pid}"
        network.run(f"ip link add {self.port} type veth peer name eth0 netns {holder.child.pid}")
        network.run(f"ip link set {self.port} master {network.bridge} up")
        self.run(f"hostname {name}; ip address add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up")
        # UCX finds the interfaces in /sys, which shows those of whoever mounted it. slurmd wants the cgroups there.
        self.run("mount --rbind /sys/fs/cgroup /mnt; mount -t sysfs sysfs /sys; mount --move /mnt /sys/fs/cgroup")
        self.run("mount -t tmpfs -o size=64m tmpfs /dev/shm")

    def start(self, script, **variables):
        """`script` is for bash, or is a list of words."""
        words = script if isinstance(script, str) else "exec " + shlex.join(map(str, script))
        return self.network.start([*self._enter, f"--wd={self.network.directory}", "bash", "-ec", words], **variables)

    def run(self, script, status=0, **variables):
        return self.start(script, **variables).output(status)

    def replace_file(self, path, content):
        copy = self.network.directory / f"{self.name}-{Path(path).name}"
        copy.write_text(content)
        self.run(["mount", "--bind", copy, path])


class Network:
    _made = 0

    def __init__(self, directory):
        Network._made += 1
        self.directory, self.bridge = directory, f"switch{Network._made}"
        self.variables = dict(ENVIRONMENT)
        self._processes = []
        self.run(f"ip link add {self.bridge} up type bridge")

    def start(self, command, **variables):
        environment = self.variables | {name: str(value) for name, value in variables.items()}
        self._processes.append(Process(command, environment, self.directory))
        return self._processes[-1]

    def run(self, script):
        return self.start(["bash", "-ec", script]).output()

    def hosts(self, *names, know_each_other=True):
        made = [Host(self, name, f"10.77.0.{number}") for number, name in enumerate(names, 1)]
        for host in made:
            known = "".join(f"{h.address} {h.name}\n" for h in made if know_each_other or h is host)
            host.replace_file("/etc/hosts", "127.0.0.1 localhost\n" + known)
        return made

    def close(self):
        for process in reversed(self._processes):
            process.end()


def outputs(processes, status=0):
    return "".join(process.output(status) for process in processes)


def assert_job(output, ranks_on_hosts, launcher, times=1):
    """Each rank of `checked` has printed its line, `times` over."""
    size = sum(ranks_on_hosts)
    lines = re.findall(r"rank (\d+) of (\d+), (\d+) here, by (.*)", output)
    assert sorted(int(line[0]) for line in lines) == sorted([*range(size)] * times)
    assert {int(line[1]) for line in lines} == {size}
    assert sorted(int(line[2]) for line in lines) == sorted([n for n in ranks_on_hosts for _ in range(n)] * times)
    assert all(re.match(launcher, line[3]) for line in lines)


def assert_healthy(output, ranks, hosts):
    """rondo-doctor has printed one report."""
    assert output.count("checked: allreduce and broadcast") == 1
    assert f"rank 0 of {ranks}\n" in output
    assert f"\nhosts: {hosts} (" in output
    assert "warning" not in output
