# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Open MPI over libfabric's cxi provider, beside UCX on verbs."""

from vm import mpi
from vm.cluster import Cluster
from vm.node import Node

from . import perftest
from .results import OURS, Results

OVER_UCX = " ".join(f"--mca {name} {value}" for name, value in mpi.OVER_UCX.items())


def netpipe(node: Node, flags: str = "") -> dict[str, float]:
    """Returns NetPIPE's latency and bandwidth between two nodes, by their measures' names."""
    def seconds(size: int, count: int) -> float:
        return float(node.run(f"mpirun -n 2 {flags} NPopenmpi -l {size} -u {size} -n {count} -p 0 "
                              "-o /tmp/np.out >&2; cat /tmp/np.out", 120).stdout.split()[2])

    return {"NetPIPE 8 B (µs)": seconds(8, 1000) * 1e6,
            "NetPIPE 1 MiB (MiB/s)": 1 / seconds(1 << 20, 200)}


def provider(cluster: Cluster, results: Results) -> None:
    for subject, flags in [(OURS, ""), ("UCX", OVER_UCX)]:
        for measure, value in netpipe(cluster[0], flags).items():
            results.add(f"cxi provider: {measure}", value, subject)


def matching(cluster: Cluster, results: Results) -> None:
    node, job = cluster[0], "mpirun -n 1 cxictl run --vni 42 -- cxi-bench-matching"
    for subject, entries in [(OURS, 10000), ("1,000", 1000), ("none", 0)]:
        results.add("A message behind 10,000 entries (µs)",
                    float(node.run(f"{job} {entries} 1").stdout.split()[1]), subject)

    busy = node.start(f"{job} 10000 8")
    busy.wait_for("ready")
    latency = perftest.latency(node, node, perftest.CXI, "taskset -c 1 ib_read_lat")
    assert busy.stdout == "ready\n", "the job ended before the measurement"
    results.add("Another job's READ beside those (µs)", latency)
    busy.wait()
