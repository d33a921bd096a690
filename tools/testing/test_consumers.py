# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""IPoIB, rdma_cm, MPI, UCX and libfabric, all unmodified, on the managed fabric."""

import re

import pytest

from support.fabric import captured, growth, reaches, set_ipoib_mode
from support.mpi import hpcc
from support.programs import client_server
from support.waiting import eventually

pytestmark = captured


@pytest.mark.kernel_log("enabling connected mode", "mtu > ")
@pytest.mark.parametrize("mode, mtu, transport", [("connected", 65520, "RC"),
                                                  ("datagram", 2044, "UD")])
def test_ipoib(fabric, mode, mtu, transport):
    server, client = fabric[1], fabric[2]
    set_ipoib_mode([server, client], mode, mtu)
    assert reaches(client, "node1-ib")
    assert " 0% packet loss" in client.run(f"ping -c 3 -i 0.1 -M do -s {mtu - 28} node1-ib").stdout
    ready = r"type (\w+) state RTS.*ib_ipoib"
    eventually(f"IPoIB uses {transport}", lambda: {"UD", transport} == set(
        re.findall(ready, client.run("rdma res show qp").stdout)))

    sent = growth(fabric, "xmit_bytes")
    digest = client.run("head -c 4M /dev/urandom | tee /tmp/data | md5sum").stdout
    received, _ = client_server(server, client, "socat -u TCP-LISTEN:99,reuseaddr - | md5sum",
                                "socat -u /tmp/data TCP:node1-ib:99", port=99)
    assert received.stdout == digest and sent()[2] > 4 << 20


def test_rping(fabric):
    rping = "rping -C 10 -V -v -a node1-ib"
    _, client = client_server(fabric[1], fabric[2], f"{rping} -s", f"{rping} -c", 7174, True)
    assert client.stdout.count("ping data: rdma-ping-") == 10


@pytest.mark.parametrize("program, port", [("ucmatose", 7471), ("udaddy", 7174)])
def test_connections(fabric, program, port):
    command = f"{program} -c 4"
    for result in client_server(fabric[1], fabric[2], command, f"{command} -s node1-ib", port,
                                rdma_cm=True):
        assert "data transfers complete" in result.stdout and "return status 0" in result.stdout


def test_multicast_reaches_members_only(fabric):
    def mckey(node):
        return f"stdbuf -oL mckey -m 239.1.2.3 -b node{node}-ib -C 50 -S 2000"

    member = fabric[1].start(mckey(1))
    member.wait_for("joined dgid")
    received = growth(fabric, "rcv_bytes")
    fabric[2].run(mckey(2) + " -s")
    assert "data transfers complete" in member.wait().stdout
    assert received()[1] >= 50 * 2000 > received()[3] * 2


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_send_bw -c UD"])
def test_perftest_over_rdma_cm(fabric, program):
    command = f"{program} -R -F -s 2048 -n 200"
    _, client = client_server(fabric[1], fabric[2], command, f"{command} node1-ib", rdma_cm=True)
    assert re.search(r"^ 2048 +200 ", client.stdout, re.M)


def test_hpc_challenge(fabric):
    hpcc(fabric)


def test_hpc_challenge_in_a_job(fabric):
    # With the default service off, nothing but the job's VNI can carry it.
    for node in fabric:
        node.run("cxictl service disable 1")
    try:
        hpcc(fabric, "mpirun cxictl run --vni 42 --")
    finally:
        for node in fabric:
            node.run("cxictl service enable 1")


@pytest.mark.parametrize("test", ["-t tag_bw -s 65536", "-t am_bw -x ud_verbs -d cxi_0:1"])
def test_ucx_perftest(fabric, test):
    sent = growth(fabric, "tx_messages")
    client = fabric[0].run(f"mpirun --host node1,node2 ucx_perftest {test} -n 200 -w 10", 120)
    assert re.search(r"^Final: +200 ", client.stdout, re.M) and max(sent()[1:3]) >= 200


@pytest.mark.parametrize("endpoint", ["msg", "rdm", "dgram"])
def test_fi_pingpong(fabric, endpoint):
    sent = growth(fabric, "tx_messages")
    command = f"fi_pingpong -p verbs -e {endpoint} -c -I 50 -S 1024"
    _, client = client_server(fabric[1], fabric[2], command, f"{command} node1-ib", port=47592)
    assert re.search(r"^1k +50 +=50 ", client.stdout, re.M) and min(sent()[1:3]) >= 50
