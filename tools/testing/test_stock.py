# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Debian's verbs programs, unmodified, between two guests and in loopback."""

import re

import pytest

from support.programs import client_server

QPERF_PORT = 19765
ALL_SIZES = [2 << n for n in range(23)]
PERFTEST = [f"ib_{verb}_{kind}" for verb in ["send", "write", "read"] for kind in ["bw", "lat"]]


def pingpong(server, client, command):
    for result in client_server(server, client, f"{command} -n 100"):
        assert "100 iters in" in result.stdout
        assert "invalid data" not in result.stdout


def perftest(server, client, command, iterations=5):
    """Returns the message sizes that the client's table has a row for."""
    _, result = client_server(server, client, f"{command} -F -n {iterations}", timeout=300)
    return [int(size) for size in re.findall(rf"^ *(\d+) +{iterations} ", result.stdout, re.M)]


def test_devinfo(node):
    info = node.run("ibv_devinfo -v", user=1000).stdout
    for line in [r"hca_id:\s+cxi_0", r"state:\s+PORT_ACTIVE", r"link_layer:\s+InfiniBand",
                 r"active_mtu:\s+4096", r"vendor_id:\s+0x1af4", r"vendor_part_id:\s+4348"]:
        assert re.search(line, info), line


@pytest.mark.parametrize("command", [
    "ibv_rc_pingpong -c", "ibv_rc_pingpong -c -e", "ibv_rc_pingpong -c -N -t",
    "ibv_uc_pingpong -c", "ibv_ud_pingpong -c", "ibv_ud_pingpong -c -g 0", "ibv_srq_pingpong -c",
    "ibv_srq_pingpong -c -e", "ibv_xsrq_pingpong"])
def test_pingpong(pair, command):
    if "xsrq" in command:
        for result in client_server(*pair, f"{command} -n 100"):
            assert "success" in result.stdout
    else:
        pingpong(*pair, command)


@pytest.mark.parametrize("command", ["ibv_rc_pingpong -c", "ibv_rc_pingpong -c -e"])
def test_pingpong_in_loopback(node, command):
    pingpong(node, node, command)


@pytest.mark.parametrize("program", PERFTEST)
def test_perftest_at_every_size(pair, program):
    assert perftest(*pair, f"{program} -a") == ALL_SIZES


@pytest.mark.parametrize("program", PERFTEST)
@pytest.mark.parametrize("option, sizes", [
    pytest.param("-s 65536", [65536], id="one_size"),
    # perftest measures the clock anew for each size, which takes most of the time.
    pytest.param("-a", ALL_SIZES, id="every_size", marks=pytest.mark.soak)])
def test_perftest_in_loopback(node, program, option, sizes):
    assert perftest(node, node, f"{program} {option}") == sizes


@pytest.mark.parametrize("operation", ["FETCH_AND_ADD", "CMP_AND_SWAP"])
@pytest.mark.parametrize("program", ["ib_atomic_bw", "ib_atomic_lat"])
def test_perftest_atomics(pair, program, operation):
    assert perftest(*pair, f"{program} -A {operation}", 200) == [8]


@pytest.mark.parametrize("transport, names", [
    ("rc", "bw bi_bw lat rdma_read_bw rdma_read_lat rdma_write_bw rdma_write_lat "
           "rdma_write_poll_lat compare_swap_mr fetch_add_mr"),
    ("uc", "bw bi_bw lat rdma_write_bw rdma_write_lat rdma_write_poll_lat"),
    ("ud", "bw bi_bw lat"),
    ("ver_rc", "compare_swap fetch_add"),
], ids=["rc", "uc", "ud", "verified_atomics"])
def test_qperf(pair, transport, names):
    tests = [f"{transport}_{name}" for name in names.split()]
    _, result = client_server(*pair, "qperf", f"qperf node0 -t 1 -to 30 {' '.join(tests)} quit",
                              port=QPERF_PORT, timeout=200)
    for name in tests:
        assert re.search(rf"^{name}:\n(.*\n)? +\w+ += +[1-9]", result.stdout, re.M), result.stdout


@pytest.mark.cluster(nics=2)
def test_two_nics_in_one_guest(node):
    guids = node.run("cat /sys/class/infiniband/cxi_[01]/node_guid").stdout.split()
    assert len(set(guids)) == 2
    _, result = client_server(node, node, "ibv_rc_pingpong -c -n 100 -d cxi_0",
                              "ibv_rc_pingpong -c -n 100 -d cxi_1 localhost")
    assert len(set(re.findall(r"LID (0x\w+)", result.stdout))) == 2
    assert "100 iters in" in result.stdout
