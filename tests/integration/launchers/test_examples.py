"""The examples for what cannot run here, each with its own command line in a reproduction of its environment."""

import json
import signal
import sys
import time
from pathlib import Path

import pytest
import yaml
from hosts import ENVIRONMENT, EXAMPLES, assert_healthy, outputs, wait_until

DOMAIN = "default.svc.cluster.local"


def manifest(name):
    return {each["kind"]: each for each in yaml.safe_load_all((EXAMPLES / name).read_text())}


def start_pod(pod, objects, template, annotations=None, **variables):
    (container,) = template["spec"]["containers"]
    for entry in container["env"]:
        source = entry.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            assert secret["name"] == objects["Secret"]["metadata"]["name"]
            variables[entry["name"]] = objects["Secret"]["stringData"][secret["key"]]
        elif field := source.get("fieldRef"):
            variables[entry["name"]] = annotations[field["fieldPath"].split("'")[1]]
        else:
            variables[entry["name"]] = entry["value"]
    return pod.start(["unshare", "--pid", "--fork", "--mount-proc", "--ipc", *container["command"]], **variables)


class Kubernetes:
    """Pods that know only themselves, and a name server that learns of them late."""

    def __init__(self, network, pod_names):
        *self.pods, server = network.hosts(*pod_names, "dns", know_each_other=False)
        for pod in self.pods:
            pod.replace_file("/etc/resolv.conf", f"nameserver {server.address}\nsearch {DOMAIN}\noptions ndots:5\n")
        self._records = network.directory / "records"
        self._records.write_text("")
        flags = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ --log-queries"
        self._server = server.start(["dnsmasq", *flags.split(), f"--addn-hosts={self._records}"])
        wait_until(lambda: "started" in self._server.so_far())

    def publish_late(self, names):
        wait_until(lambda: f"{names[0]}.{DOMAIN} is NXDOMAIN" in self._server.so_far())
        time.sleep(1)
        self._records.write_text("".join(f"{p.address} {n}.{DOMAIN}\n" for p, n in zip(self.pods, names, strict=True)))
        self._server.child.send_signal(signal.SIGHUP)


def test_the_indexed_job(network):
    objects = manifest("indexed-job.yaml")
    name, job, service = objects["Job"]["metadata"]["name"], objects["Job"]["spec"], objects["Service"]
    subdomain = job["template"]["spec"]["subdomain"]
    assert (job["completionMode"], job["parallelism"]) == ("Indexed", job["completions"])
    assert (service["metadata"]["name"], service["spec"]["clusterIP"]) == (subdomain, "None")
    assert service["spec"]["selector"] == {"job-name": name}
    cluster = Kubernetes(network, [f"{name}-{index}" for index in range(job["completions"])])
    pods = [start_pod(p, objects, job["template"], JOB_COMPLETION_INDEX=i) for i, p in enumerate(cluster.pods)]
    cluster.publish_late([f"{pod.name}.{subdomain}" for pod in cluster.pods])
    assert_healthy(outputs(pods), ranks=6, hosts=3)


def test_the_jobset(network):
    objects = manifest("jobset.yaml")
    name = objects["JobSet"]["metadata"]["name"]
    (replicated,) = objects["JobSet"]["spec"]["replicatedJobs"]
    job = replicated["template"]["spec"]
    places = [(replica, index) for replica in range(replicated["replicas"]) for index in range(job["completions"])]
    cluster = Kubernetes(network, [f"{name}-{replicated['name']}-{replica}-{index}" for replica, index in places])
    pods = []
    for (replica, index), pod in zip(places, cluster.pods, strict=True):
        known = {"job-global-index": replica, "global-replicas": replicated["replicas"], "restart-attempt": 0}
        annotations = {f"jobset.sigs.k8s.io/{key}": value for key, value in known.items()}
        pods.append(start_pod(pod, objects, job["template"], annotations, JOB_COMPLETION_INDEX=index))
    cluster.publish_late([f"{pod.name}.{name}" for pod in cluster.pods])
    assert_healthy(outputs(pods), ranks=4, hosts=4)


def test_the_tfjob(network):
    objects = manifest("tfjob.yaml")
    specs = objects["TFJob"]["spec"]["tfReplicaSpecs"]
    tasks = [(kind.lower(), index, spec) for kind, spec in specs.items() for index in range(spec["replicas"])]
    cluster = Kubernetes(network, [f"rondo-{kind}-{index}" for kind, index, _ in tasks])
    listed, pods = {}, []
    for (kind, _, _), pod in zip(tasks, cluster.pods, strict=True):
        listed.setdefault(kind, []).append(f"{pod.name}.{DOMAIN}:2222")
    for (kind, index, spec), pod in zip(tasks, cluster.pods, strict=True):
        config = {"cluster": listed, "task": {"type": kind, "index": index}, "environment": "cloud"}
        pods.append(start_pod(pod, objects, spec["template"], TF_CONFIG=json.dumps(config)))
    cluster.publish_late([pod.name for pod in cluster.pods])
    assert_healthy(outputs(pods), ranks=3, hosts=3)
    assert f"launcher: TF_CONFIG at rondo-chief-0.{DOMAIN}:2222" in pods[0].so_far()


@pytest.mark.parametrize("clients", [(1, 2, 3), (3, 1, 2), (1, 0, 2)], ids=str)
def test_the_fedml_job_whichever_client_is_node_0(network, clients):
    script = yaml.safe_load((EXAMPLES / "fedml-job.yaml").read_text())["job"]
    hosts = network.hosts("a", "b", "c", know_each_other=False)
    job = {"FEDML_NODE_0_ADDR": hosts[0].address, "FEDML_NODE_0_PORT": 40000, "FEDML_NUM_NODES": 3}
    started = [
        host.start(script, FEDML_CLIENT_RANK=client, FEDML_CURRENT_RUN_ID=1712, **job)
        for host, client in zip(hosts, clients, strict=True)
    ]
    assert_healthy(outputs(started), ranks=6, hosts=3)


@pytest.mark.parametrize("example", ["by-hand.sh", "in-docker.sh"])
def test_two_machines_by_hand(network, example):
    docker = network.directory / "docker"
    docker.write_text(f'#!/bin/sh\nexec {sys.executable} {Path(__file__).with_name("docker_stand_in.py")} "$@"\n')
    docker.chmod(0o755)
    shared = {"RONDO_SECRET": "s", "PATH": f"{network.directory}:{ENVIRONMENT['PATH']}"}
    hosts = network.hosts("node0", "node1")
    started = [host.start([EXAMPLES / example, node, "node0"], **shared) for node, host in enumerate(hosts)]
    assert_healthy(outputs(started), ranks=4, hosts=2)
