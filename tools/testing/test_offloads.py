# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The C tests in c/offloads, also over a lossy link, and what the tools show of those features."""

import json

import pytest

from support.device import DRIVER, inject, pci_address, resources
from support.fabric import growth, sim
from support.jobs import counters
from support.programs import cases, client_server, run_case, wait_for_listener, PERFTEST_PORT

PROGRAM = "cxi-test-offloads"
OVER_A_LINK = ["on_demand_rc", "on_demand_implicit", "on_demand_follows_the_address_space",
               "dm_carries_traffic", "tags_match_in_order_with_all_their_bits",
               "tags_wait_until_unexpected_messages_are_handled", "tags_rendezvous",
               "tags_rendezvous_on_demand", "rate_limit_holds_a_qp_back"]


@pytest.mark.parametrize("case", cases(PROGRAM))
def test_case(node, case):
    run_case(node, PROGRAM, case, user=1000)


@pytest.mark.cluster(nics=2)
def test_under_loss(cluster, node):
    again = growth(cluster, "tx_retransmissions")
    sim(cluster, "link", "set", "1", "--loss", "2%")
    try:
        output = node.run(f"CXI_TEST_FAR=cxi_1 {PROGRAM} {' '.join(OVER_A_LINK)}", 180).stdout
    finally:
        sim(cluster, "link", "clear", "1")
    assert sorted(output.splitlines()) == sorted(f"ok {case}" for case in OVER_A_LINK)
    assert sum(again()) > 0


@pytest.mark.parametrize("limit, case", [
    ("--max-dm-pages 13", "dm_carries_traffic"), ("--max-les 599", "tags_rendezvous"),
    ("--max-mrs 1", "on_demand_rc")])
def test_a_service_limits_them(node, limit, case):
    result = node.run(f"cxictl run --vni 42 {limit} -- {PROGRAM} {case}", check=False)
    assert "Disk quota exceeded" in result.stdout


def test_they_need_version_1_5_of_the_device(node):
    address = pci_address(node)
    rebind = f"echo {address} >{DRIVER}/unbind; echo {address} >{DRIVER}/bind; cxivm-port active"
    refused = ["on_demand_rc", "dm_carries_traffic", "tags_rendezvous",
               "moderation_waits_for_the_count_or_the_period", "rate_limit_holds_a_qp_back",
               "multicast_loopback_can_be_blocked"]
    inject(node, "version 1 4")
    try:
        node.run(rebind)
        assert "ODP_SUPPORT" not in node.run("ibv_devinfo -v").stdout
        lines = node.run([PROGRAM, *refused], check=False).stdout.splitlines()
        assert len(lines) == len(refused)
        assert all("not supported" in line or "EOPNOTSUPP" in line for line in lines), lines
    finally:
        inject(node, "clear")
        node.run(rebind)
    assert "ODP_SUPPORT_IMPLICIT" in node.run("ibv_devinfo -v").stdout


def qp_counters(node):
    return json.loads(node.run("rdma --json statistic qp show link cxi_0/1").stdout)


def test_counters_of_qps(node):
    """The server's QP is bound by hand, and the client's is not."""
    held, before = resources(node), counters(node)["tx_messages"]
    command = "ibv_rc_pingpong -n 50 -s 100"
    server = node.start(command)
    wait_for_listener(node, server, PERFTEST_PORT)
    [qp] = [qp for qp in json.loads(node.run("rdma --json resource show qp").stdout) if "pid" in qp]
    node.run(f"rdma statistic qp bind link cxi_0/1 lqpn {qp['lqpn']}")
    assert [(each["lqpn"], each["tx_messages"]) for each in qp_counters(node)] == [
        ([qp["lqpn"]], 0)]
    client = node.start(f"{command.replace('50', '49')} node0")
    client.wait()
    [counter] = qp_counters(node)
    assert (counter["rx_messages"], counter["rx_bytes"]) == (49, 4900)
    server.kill()
    server.wait(check=False)
    assert qp_counters(node) == [] and resources(node) == held
    assert 98 <= counters(node)["tx_messages"] - before <= 99


def test_counters_of_qps_by_type(node):
    node.run("rdma statistic qp set link cxi_0/1 auto type on")
    try:
        before = counters(node)["tx_messages"]
        client_server(node, node, "ibv_rc_pingpong -n 20")
        server = node.start("ibv_ud_pingpong")
        wait_for_listener(node, server, PERFTEST_PORT)
        assert [each["qp-type"] for each in qp_counters(node)] == ["UD"]
        server.kill()
        server.wait(check=False)
        assert counters(node)["tx_messages"] - before == 40
    finally:
        node.run("rdma statistic qp set link cxi_0/1 auto off")
