# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""HPE's tools on the Portals interface, beside perftest on verbs."""

import re

from support.programs import client_server, wait_for_listener
from vm.cluster import Cluster
from vm.node import Node

from . import perftest, process
from .perftest import CXI
from .results import Results

CONTROL_PORT = 49194
SIZE = 64 << 10


def row(node: Node, command: str) -> list[float]:
    """Runs one of the tools in a loopback, and returns the columns of its result."""
    output = client_server(node, node, command, port=CONTROL_PORT)[1].stdout
    return [float(word) for word in re.findall(r"(?m)^ *\d[ \d.]*$", output)[-1].split()]


def read_latency(node: Node) -> float:
    """Returns the median of single gets, which is what perftest calls typical."""
    command = "cxi_read_lat -s 8 -n 5000 --latency-gap=0 --report-all"
    output = client_server(node, node, command, port=CONTROL_PORT)[1].stdout
    samples = sorted(map(float, re.findall(r"(?m)^ *\d+ +([\d.]+)$", output)))
    return samples[len(samples) // 2]


def tools(cluster: Cluster, results: Results) -> None:
    node = cluster[0]
    measure = "cxi_read_lat 8 B (µs)"
    results.add(measure, read_latency(node))
    results.add(measure, perftest.latency(node, node, CXI, "ib_read_lat"), "verbs")

    # perftest sends from one buffer, which stays in the cache.
    measure = "cxi_write_bw 64 KiB (MiB/s)"
    megabytes = row(node, f"cxi_write_bw -s {SIZE} -n 500 --buf-sz={SIZE}")[2]
    results.add(measure, megabytes * 1e6 / 2**20)
    results.add(measure, perftest.bandwidth(node, node, CXI, "ib_write_bw", SIZE), "verbs")

    assert cluster.sim
    server = node.start("cxi_write_bw")
    wait_for_listener(node, server, CONTROL_PORT)
    client = node.start("exec stdbuf -oL cxi_write_bw -D 100 node0")
    client.wait_for("Size")
    node.run("pkill -STOP cxi_write_bw; sleep 0.5")
    results.add("Idle model, Portals queues open (% CPU)", process.cpu_share(cluster.sim.pid))
    for end in [server, client]:
        end.kill()
        end.wait(check=False)
