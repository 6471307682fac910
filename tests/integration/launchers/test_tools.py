"""rondo-run and rondo-doctor across hosts."""

import json

import pytest
from hosts import assert_job, outputs


def on_each(hosts, ranks, command, **variables):
    flags = f"--nnodes {len(hosts)} --rendezvous {hosts[0].name}:29400"
    return [
        host.start(f"rondo-run -n {count} {flags} --node-rank {node} {command}", RONDO_SECRET="s", **variables)
        for node, (host, count) in enumerate(zip(hosts, ranks, strict=True))
    ]


def test_nodes_may_have_different_numbers_of_ranks(network):
    started = on_each(network.hosts("a", "b", "c"), [1, 3, 2], "--tag checked")
    assert_job(outputs(started), [1, 3, 2], "RONDO")
    assert "[4] rank 4 of 6" in started[2].so_far()


def test_a_node_that_cannot_start_its_program_ends_the_others(network):
    network.run("printf '#!/bin/sh\\nexec checked\\n' >only-on-a; chmod +x only-on-a")
    first, second = on_each(network.hosts("a", "b"), [2, 2], "./only-on-$(hostname)", RONDO_TIMEOUT="never")
    assert "cannot run ./only-on-b" in second.output(status=127)
    assert "its rondo-run ends with status 127" in first.output(status=1)


@pytest.mark.parametrize(("slow", "named"), [([2], "host 2 (c)"), ([1, 2], "host 1 (b), host 2 (c)")])
def test_the_doctor_finds_the_hosts_behind_slow_links(network, slow, named):
    hosts = network.hosts("a", "b", "c", "d")
    for index, host in enumerate(hosts):  # so that the machine's load does not set the pace of the good links
        host.run(f"tc qdisc add dev eth0 root tbf rate {10 if index in slow else 400}mbit burst 64kb latency 1s")
    report = json.loads(outputs(on_each(hosts, [2, 1, 1, 1], "rondo-doctor --json")))
    assert [host["ranks"] for host in report["hosts"]] == [[0, 1], [2], [3], [4]]
    assert report["hosts"][2]["addresses"] == [{"interface": "eth0", "address": "10.77.0.3"}]
    links = {(link["from"], link["to"]): link for link in report["links"]}
    assert set(links) == {(one, other) for one in range(4) for other in range(4) if one != other}
    for (sender, _), link in links.items():
        if sender in slow:
            assert link["slow"]
            assert link["bandwidth_gb_s"] < 0.003
    advice = {(note["topic"], note["text"].partition(";")[0]) for note in report["advice"]}
    assert ("slow_link", f"{named}: its links are slow") in advice
    assert {"containers", "placement"} <= {topic for topic, _ in advice}


def test_the_doctor_lists_gpus_and_keeps_a_hosts_name_as_text(host):
    output = host.run(r"""
        mount -t tmpfs tmpfs /sys/bus/pci/devices
        device() { mkdir /sys/bus/pci/devices/$1; cd /sys/bus/pci/devices/$1; echo $2 >vendor; echo $3 >class; }
        device 0000:03:00.0 0x1002 0x120000; device 0000:04:00.0 0x10de 0x040300; device 0000:05:00.0 0x10de 0x030200
        mount -t tmpfs tmpfs /dev
        python3 -c 'import socket; socket.sethostname(b"a\"\\\x1b\xff")'
        rondo-doctor --json; rondo-doctor
    """)
    report = json.loads(output.splitlines()[0])
    assert report["hosts"][0]["name"] == 'a"\\\x1b\ufffd'
    assert [(g["pci"], g["vendor"]) for g in report["hosts"][0]["gpus"]] == [
        ("0000:03:00.0", "AMD"),
        ("0000:05:00.0", "NVIDIA"),
    ]
    assert "AMD GPU at 0000:03:00.0" in output
    assert "/dev/kfd cannot be opened" in output
    assert "\x1b" not in output
