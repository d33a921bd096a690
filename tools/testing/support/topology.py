# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A fabric's graph as the model has it, as a file has it, and as the diagnostics find it."""

import json
import re
from pathlib import Path
from typing import Any

from vm.cache import CHECKOUT
from vm.cluster import Cluster
from vm.node import Node

from .fabric import sim

SITE = CHECKOUT / "tools/sim/tests/topology/data/site.net"
IBSIM_EXAMPLES = sorted(Path("/usr/share/doc/ibsim-utils").glob("net-examples/net*"))

# A node's name, and the number of one of its ports.
Port = tuple[str, int]


def graph(cluster: Cluster) -> Any:
    return json.loads(sim(cluster, "topology", "--format", "json"))


def cables_of_graph(fabric: Any, name: str) -> dict[frozenset[Port], str]:
    """Returns each cable's width and speed, by its ends, whose nodes go by their field `name`."""
    return {frozenset((end[name], end["port"]) for end in link["ends"]):
            (link["width"] + link["speed"]).lower() for link in fabric["links"]}


def cables_of_file(text: str) -> dict[frozenset[Port], str]:
    """Returns each cable's width and speed, if a net file gives them, by its ends."""
    cables, node = {}, ""
    for line in text.splitlines():
        if header := re.match(r'\s*(?:Switch|Ca|Hca|Rt)\s+\d+\s+"(.*?)"', line):
            node = header[1]
        elif port := re.match(r'\s*\[(\d+)\][^"]*"(.*?)"\s*\[(\d+)\]', line):
            rates = re.findall(r" (\d+x\wDR\d*)\b", line.rpartition('"')[2])
            ends = frozenset([(node, int(port[1])), (port[2], int(port[3]))])
            cables[ends] = "".join(rates).lower()
    return cables


def route(node: Node, source: int, destination: int) -> list[tuple[Port, Port]]:
    """Returns the links between two LIDs, by their nodes' descriptions, as ibtracert finds them."""
    first, *hops, _ = node.run(f"ibtracert {source} {destination}").stdout.splitlines()
    links, sender = [], first.split('"')[1]
    for hop in hops:
        [(out, into, receiver)] = re.findall(r'^\[(\d+)\] -> .*\[(\d+)\] lid .* "(.*)"$', hop)
        links.append(((sender, int(out)), (receiver, int(into))))
        sender = receiver
    return links


def port_counters(node: Node, options: str = "") -> dict[Port, dict[str, int]]:
    """Returns the counters that ibqueryerrors reports, for each port that it reports."""
    ports, description = {}, ""
    for line in node.run(f"ibqueryerrors {options}", check=False).stdout.splitlines():
        if header := re.match(r'(?:Errors|Data Counters) for .*?"(.*)"', line):
            description = header[1]
        elif port := re.match(r" +GUID \w+ port (\d+):", line):
            counts = re.findall(r"\[(\w+) == (\d+)", line)
            ports[description, int(port[1])] = {name: int(count) for name, count in counts}
    return ports


def start_manager(node: Node, arguments: str = "", **settings: object) -> None:
    """Starts OpenSM afresh, with settings of its configuration file. Waits until it has a role."""
    lines = "".join(f"{name} {value}\n" for name, value in settings.items())
    node.run(f"""set -e
        [ ! -e /run/opensm.pid ] || cxivm-sm stop
        printf '{lines}' >/tmp/opensm.conf
        : >/var/log/opensm.log
        cxivm-sm start --config /tmp/opensm.conf {arguments}
        until busybox grep -qE 'SUBNET UP|Entering STANDBY' /var/log/opensm.log; do
            busybox sleep 0.1
        done""", 120)


def manager_log(node: Node) -> str:
    return node.run(["busybox", "cat", "/var/log/opensm.log"]).stdout
