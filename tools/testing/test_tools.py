# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The usual tools tell the truth: each is checked against another source of the same fact."""

import json
import re
from pathlib import Path

from support.programs import client_server, wait_for_listener
from vm.cache import CHECKOUT

DEVICE = "/sys/class/infiniband/cxi_0"
PINGPONG_PORT = 18515


def rdma(node, arguments):
    return json.loads(node.run(f"rdma -j -dd {arguments}").stdout)


def read(node, *paths):
    return node.run(["cat", *paths]).stdout.split()


def fields(text):
    """Parses lines of the form `name: value`."""
    return dict(re.findall(r"^\s*([\w ]+?):[ \t]+(\S.*)$", text, re.MULTILINE))


def debugfs(node, name):
    """Parses lines of alternating names and values, by the first value."""
    lines = node.run(f"cat /sys/kernel/debug/cxiverbs-*/{name}").stdout.splitlines()
    rows = [line.split() for line in lines]
    return {int(row[1]): dict(zip(row[::2], row[1::2])) for row in rows}


def test_device_and_link(node):
    info = fields(node.run("ibv_devinfo -v").stdout)
    sma = dict(re.findall(r"^(\w+):\.+(.*)$",
                          node.run("smpquery -D nodeinfo 0; smpquery -D portinfo 0").stdout, re.M))
    [device], [link] = rdma(node, "dev"), rdma(node, "link")
    vendor, part = read(node, f"{DEVICE}/device/vendor", f"{DEVICE}/device/device")

    assert (device["ifname"], device["node_type"], device["fw"]) == ("cxi_0", "ca", "1.6.0")
    assert info["fw_ver"] == device["fw"]
    assert device["node_guid"] == device["sys_image_guid"] == info["node_guid"]
    assert int(device["node_guid"].replace(":", ""), 16) == int(sma["Guid"], 16) != 0
    assert (info["vendor_id"], int(info["vendor_part_id"])) == (vendor, int(part, 16))
    assert info["board_id"] == f"{vendor[2:]}:{part[2:]}"
    hw_rev, revision = read(node, f"{DEVICE}/hw_rev", f"{DEVICE}/device/revision")
    assert int(hw_rev, 16) == int(revision, 16) == int(info["hw_ver"], 16)
    assert (link["state"], link["physical_state"]) == ("ACTIVE", "LINK_UP")
    assert (info["state"], sma["LinkState"]) == ("PORT_ACTIVE (4)", "Active")
    assert link["lid"] == int(info["port_lid"]) == int(sma["Lid"]) != 0
    assert link["subnet_prefix"] == "fe80:0000:0000:0000"
    assert int(sma["GidPrefix"], 16) == 0xfe80 << 48


def test_the_manual_has_the_advertised_limits(node):
    info = fields(node.run("ibv_devinfo -v").stdout)
    manual = (CHECKOUT / "Documentation/verbs.rst").read_text()
    limits = re.findall(r"^``(max_\w+|\w+_len|num_\w+)`` +([\d,]+) ", manual, re.MULTILINE)
    assert len(limits) >= 20
    for name, value in limits:
        assert int(info[name], 0) == int(value.replace(",", "")), name


def test_resources(node):
    [idle] = rdma(node, "resource")
    pingpong = "exec cxictl run --vni 77 -- ibv_srq_pingpong -e -q 3 -r 40 -s 1234 -n 6"
    server = node.start(pingpong)
    wait_for_listener(node, server, PINGPONG_PORT)

    def of_job(kind):
        rows = rdma(node, f"resource show {kind}")
        return [row for row in rows if row["comm"].startswith("ibv_srq_ping")]

    qps, [srq], [cq], [mr] = map(of_job, ["qp", "srq", "cq", "mr"])
    ptes, [busy] = debugfs(node, "ptes"), rdma(node, "resource")
    # cxictl has a context too, which keeps the service.
    added = {"ctx": 2, "pd": 1, "cq": 1, "qp": 3, "srq": 1, "mr": 1}
    assert {kind: busy[kind] - idle[kind] for kind in added} == added
    assert {(row["drv_vni"], row["drv_service"]) for row in [*qps, srq, mr]} == {
        (77, mr["drv_service"])}
    assert (len(qps), mr["mrlen"], mr["drv_md"]) == (3, 1234, int(mr["lkey"], 16) >> 8)
    assert cq["drv_eq"] in debugfs(node, "event_queues")
    assert ptes[srq["drv_pte"]]["receives"] == "40"
    for qp in qps:
        pte = ptes[qp["drv_pte"]]
        assert (qp["type"], qp["state"], pte["state"], pte["vni"]) == ("RC", "INIT", "Init", "77")
        assert [int(pte[name]) for name in ["endpoint", "shared", "eq"]] == [
            qp["lqpn"], srq["drv_pte"], cq["drv_eq"]]

    node.run(f"{pingpong} localhost")
    server.wait()
    assert rdma(node, "resource") == [idle]


def test_statistics(node):
    [before] = rdma(node, "statistic show")
    client_server(node, node, "ibv_rc_pingpong -e -n 10 -s 1000")
    [after] = rdma(node, "statistic show")
    moved = {name: after[name] - before[name] for name in after if re.match("[tr]x_[mb]", name)}
    assert moved == {"tx_messages": 20, "tx_bytes": 20000, "rx_messages": 20, "rx_bytes": 20000,
                     "rx_bad_key": 0}
    assert read(node, f"{DEVICE}/ports/1/hw_counters/tx_bytes") == [str(after["tx_bytes"])]
    assert after["ptes_in_use"] == len(debugfs(node, "ptes"))


def test_modinfo(node):
    info = fields(node.run("modinfo cxiverbs").stdout)
    [alias] = read(node, f"{DEVICE}/device/modalias")
    assert (info["name"], info["license"]) == ("cxiverbs", "GPL v2")
    assert "CXI" in info["description"]
    assert Path(alias).match(info["alias"])
