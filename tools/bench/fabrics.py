# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What large fabrics and long routes cost."""

import statistics
import tempfile
import time
from pathlib import Path

from support.fabric import sim, status
from support.programs import client_server
from support.sim import Bench
from vm.cluster import Cluster
from vm.node import Node

from . import process
from .results import OURS, Results

SITES = {2000: "fat-tree:leaves=50,spines=10,hosts=40",
         10000: "fat-tree:leaves=250,spines=10,hosts=40"}
# NIC 0 shares a leaf with NIC 2, and reaches NIC 1 through the core.
THREE_LEVELS = "fat-tree:pods=2,leaves=1,spines=1,hosts=2"
READ_RUNS = 5


def bring_up_time(node: Node, wrapper: str) -> float:
    """Returns the seconds that an OpenSM without a cache takes to bring the subnet up."""
    node.run("rm -rf /var/cache/opensm/* /var/log/opensm.log; mkdir -p /var/cache/opensm")
    start = time.monotonic()
    node.run(f"{wrapper} opensm --once --reassign_lids --timeout 3000", 900)
    seconds = time.monotonic() - start
    # The port may send a trap from the LID of an earlier run, which OpenSM does not know yet.
    node.run("cd /var/log; grep -q 'SUBNET UP' opensm.log && "
             "! grep ERR opensm.log | grep -vE 'ERR (7504|3809)'")
    return seconds


def large(cluster: Cluster, results: Results) -> None:
    node, measure = cluster[0], "OpenSM brings up 2,000 adapters (s)"
    assert cluster.sim
    for switch in status(cluster)["switches"]:
        for power in ["down", "up"]:
            sim(cluster, "switch", power, switch["id"])
    results.add(measure, bring_up_time(node, ""), OURS)
    results.add("Idle model, 2,000 adapters (% CPU)", process.cpu_share(cluster.sim.pid))
    results.add("Idle model, 2,000 adapters (MiB)", process.resident(cluster.sim.pid))

    node.run("cxi-sim topology >/tmp/fabric.net")
    ibsim = node.start("exec stdbuf -oL ibsim -s -n -N 4096 -P 16384 /tmp/fabric.net")
    ibsim.wait_for("Network simulator ready", 300)
    results.add(measure, bring_up_time(node, "SIM_HOST=host0 ibsim-run"), "ibsim")
    ibsim.kill()
    ibsim.wait(check=False)

    for adapters, shape in SITES.items():
        with tempfile.TemporaryDirectory() as directory, Bench(Path(directory)) as bench:
            model = bench.serve("--topology", shape)
            results.add(f"Unrouted model, {adapters:,} adapters (% CPU)",
                        process.cpu_share(model.pid))
            results.add(f"Unrouted model, {adapters:,} adapters (MiB)", process.resident(model.pid))


def hops(cluster: Cluster, results: Results) -> None:
    def latency(nic: int) -> float:
        command = "ib_read_lat -F -s 8 -n 5000"
        result = client_server(cluster[0], cluster[0], f"{command} -d cxi_{nic}",
                               f"{command} -d cxi_0 node0")[1]
        return next(float(row[4]) for row in map(str.split, result.stdout.splitlines())
                    if row[:1] == ["8"])

    far, near = zip(*((latency(1), latency(2)) for _ in range(READ_RUNS)))
    results.add("READ across five switches (µs)", statistics.median(far))
    results.add("READ across five switches (µs)", statistics.median(near), "one switch")
