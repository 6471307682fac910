"""torchrun, with a store of each protocol, and Horovod."""

import re

import pytest
from hosts import ENVIRONMENT, PROGRAMS, SOURCE, TOOLS, assert_job, outputs, wait_until

VERSIONS = pytest.mark.parametrize("tools", [TOOLS / "torch", TOOLS / "horovod"], ids=["newest", "2.1"])
BESIDE_TORCH = f"{SOURCE}/tests/integration/launchers/beside_torch.py {PROGRAMS}/libchecked.so"
AGENT = "torchrun, through its agent's store at "


def on_two_hosts(network, tools, arguments):
    flags = "--nnodes 2 --nproc-per-node 2 --master-addr n1 --master-port 29500"
    hosts = network.hosts("n1", "n2")
    return outputs([h.start(f"{tools}/bin/torchrun {flags} --node-rank {i} {arguments}") for i, h in enumerate(hosts)])


@VERSIONS
def test_rank_0_may_be_on_another_host_than_the_agents_store(network, tools):
    assert_job(on_two_hosts(network, tools, "--no-python bash -c 'RANK=$((3 - RANK)) checked'"), [2, 2], AGENT + "n1")


def test_a_restart_finds_the_killed_attempts_keys_and_other_restart_counts(network):
    # The first attempt joins, and then all of it but one rank is killed while it joins again.
    (network.directory / "attempts.sh").write_text("""
        if [ -e tried$RANK ]; then TORCHELASTIC_RESTART_COUNT=$((GROUP_RANK + 1)) exec checked; fi
        touch tried$RANK
        checked >/dev/null
        if [ $RANK = 3 ]; then sleep 2; exit 1; fi
        exec timeout -s KILL 1 checked
    """)
    output = on_two_hosts(network, TOOLS / "torch", "--max-restarts 1 --no-python bash attempts.sh")
    assert_job(output, [2, 2], AGENT)


def test_torchrun_may_keep_no_store(host):
    output = host.run(f"{TOOLS}/horovod/bin/torchrun --standalone --nproc-per-node 2 --no-python checked")
    assert_job(output, [2], "torchrun at ")


def test_torch_distributed_shares_a_process_with_rondo_under_torchrun(host):
    assert_job(host.run(f"{TOOLS}/torch/bin/torchrun --nproc-per-node 2 {BESIDE_TORCH}"), [2], AGENT, times=3)


@VERSIONS
def test_torch_distributed_shares_the_master_port_with_rondo_when_there_is_no_agent(network, tools):
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "n1", "MASTER_PORT": 23456}
    hosts = network.hosts("n1", "n2")
    ranks = [h.start(f"{tools}/bin/python {BESIDE_TORCH}", RANK=rank, **job) for rank, h in enumerate(hosts)]
    assert_job(outputs(ranks), [1, 1], "RANK and WORLD_SIZE at n1:23456", times=3)


def test_a_rank_that_waits_at_pytorchs_store_outlasts_a_reset(network):
    first, second = network.hosts("n1", "n2")
    serve = "import time, torch; s = torch.distributed.TCPStore('n1', 29500, is_master=True); time.sleep(600)"
    first.start([TOOLS / "torch/bin/python", "-uc", serve])
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "n1", "MASTER_PORT": 29500, "TORCHELASTIC_USE_AGENT_STORE": True}
    waiting = second.start("checked", RANK=1, **job)
    wait_until(lambda: re.search(r"bytes_sent:\d{4}", second.run("ss -Htni dport = :29500")))
    assert ":29500" in second.run("ss -HKtn state established dport = :29500")
    assert_job(outputs([waiting, first.start("checked", RANK=0, **job)]), [1, 1], ".* through its agent's store")


def test_horovodrun_starts_a_job(host):
    output = host.run(
        "horovodrun -np 3 -H localhost:3 --mpi checked", PATH=f"{TOOLS}/horovod/bin:{ENVIRONMENT['PATH']}"
    )
    assert_job(output, [3], "mpirun, through PMI-1")


def test_horovods_own_server_joins_two_hosts_and_names_a_rank_that_never_came(network):
    hosts = network.hosts("n1", "n2")
    serve = "from horovod.runner.http.http_server import RendezvousServer as S; import time; s = S()"
    server = hosts[1].start([TOOLS / "horovod/bin/python", "-uc", f"{serve}; print(s.start()); time.sleep(600)"])
    wait_until(lambda: server.so_far().endswith("\n"))
    job = {
        "HOROVOD_GLOO_RENDEZVOUS_ADDR": hosts[1].address,
        "HOROVOD_GLOO_RENDEZVOUS_PORT": server.so_far().split()[-1],
    }
    ranks = [
        hosts[rank // 2].start("checked", HOROVOD_RANK=rank, HOROVOD_SIZE=4, HOROVOD_LOCAL_SIZE=2, **job)
        for rank in range(4)
    ]
    assert_job(outputs(ranks), [2, 2], "horovodrun, through its server")
    lone = hosts[0].run("checked", status=1, HOROVOD_RANK=0, HOROVOD_SIZE=5, RONDO_TIMEOUT=0.5, **job)
    assert "rank 4 did not join" in lone
