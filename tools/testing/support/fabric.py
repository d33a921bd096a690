# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Looking at a managed fabric from outside, to check what the tools inside it report."""

import json
import re
from collections.abc import Callable
from typing import Any

import pytest

from vm.cluster import Cluster
from vm.node import Node

from .programs import host

PCAP = "/run/fabric.pcap"
# Tests with this marker share one cluster, whose management traffic is in PCAP.
captured = pytest.mark.cluster(sim=("--pcap", PCAP))


def sim(cluster: Cluster, *words: str) -> str:
    return host("cxi-sim", "--control", cluster.control, *words).stdout


def status(cluster: Cluster) -> Any:
    return json.loads(sim(cluster, "status", "--json"))


def each(cluster: Cluster, field: str) -> list[Any]:
    """Returns a field or a counter of each NIC."""
    return [(nic | nic["port_counters"] | nic["counters"])[field]
            for nic in status(cluster)["nics"]]


def growth(cluster: Cluster, counter: str) -> Callable[[], list[int]]:
    """Returns a function that says by how much each NIC's counter has grown since."""
    before = each(cluster, counter)
    return lambda: [now - then for now, then in zip(each(cluster, counter), before)]


def fields(text: str) -> dict[str, str]:
    """Parses the `Name:.....value` lines that the InfiniBand diagnostics print."""
    return dict(re.findall(r"^\s*(\w[\w ]*?):?\.{2,}(.*)$", text, re.MULTILINE))


def reaches(node: Node, address: str, seconds: int = 60) -> bool:
    """Pings until there is an answer."""
    # ping gives up before its deadline when ARP does.
    ping = f"until ping -c 1 -i 0.3 -w {seconds} {address}; do sleep 0.3; done"
    command = ["timeout", str(seconds), "sh", "-c", ping]
    return node.run(command, seconds + 30, check=False).returncode == 0


def set_ipoib_mode(nodes: list[Node], mode: str, mtu: int) -> None:
    """Puts IPoIB in datagram or connected mode, and waits until it is up again."""
    for node in nodes:
        node.run(f"ip link set ib0 down; echo {mode} >/sys/class/net/ib0/mode\n"
                 f"ip link set ib0 mtu {mtu} up; cxivm-port ipoib")
