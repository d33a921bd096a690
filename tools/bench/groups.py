# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The groups of measurements, each with the cluster that it needs."""

import dataclasses
from collections.abc import Callable

from support.programs import host
from vm.cluster import Cluster
from vm.node import Node
from vm.options import Options

from . import fabrics, guests, hosts, model, mpi, native, perftest, process
from .perftest import CXI, DEVICES, Device
from .results import OURS, Results

KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB, MIB]


def figures(text: str) -> dict[str, float]:
    return {name: float(value) for name, value in map(str.split, text.splitlines())}


def own(node: Node, measurement: str, device: Device = CXI) -> dict[str, float]:
    return figures(node.run(["cxi-bench", measurement, device.name, perftest.ADDRESS], 300).stdout)


def wanted(results: Results) -> list[Device]:
    return [device for device in DEVICES if results.wants(device.subject)]


def latency(cluster: Cluster, results: Results) -> None:
    node = cluster[0]
    for device in wanted(results):
        for program in ["ib_read_lat", "ib_send_lat", "ib_write_lat"]:
            results.add(f"{program} 8 B (µs)", perftest.latency(node, node, device, program),
                        device.subject)
        results.add("SEND ping-pong 8 B, one thread (µs)",
                    own(node, "pingpong", device)["one_way"], device.subject)
    results.add("ib_read_lat 8 B (µs)", own(node, "doorbell")["round_trip"], "bare doorbell")


def bandwidth(cluster: Cluster, results: Results) -> None:
    node = cluster[0]
    memcpy = figures(host("cxi-bench", "memcpy").stdout)
    for device in wanted(results):
        results.add("ib_write_bw 8 B (M/s)",
                    perftest.message_rate(node, node, device, "ib_write_bw", 8), device.subject)
    for program, size, name in [("ib_write_bw", 64 * KIB, "64 KiB"),
                                ("ib_read_bw", 64 * KIB, "64 KiB"), ("ib_write_bw", MIB, "1 MiB")]:
        measure = f"{program} {name} (MiB/s)"
        for device in wanted(results):
            results.add(measure, perftest.bandwidth(node, node, device, program, size),
                        device.subject)
        results.add(measure, memcpy[f"kib_{size // KIB}"], "memcpy")
    results.add("ib_write_bw 1 MiB, huge pages (MiB/s)",
                perftest.bandwidth(node, node, CXI, "ib_write_bw --use_hugepages", MIB))
    results.add("ib_write_bw 1 MiB, huge pages (MiB/s)",
                figures(host("cxi-bench", "memcpy").stdout)["kib_1024"], "memcpy")


def load(cluster: Cluster, results: Results) -> None:
    found = own(cluster[0], "under-load")
    results.add("READ p99 beside 1 GiB writes (µs)", found["p99"])
    results.add("READ p99 beside 1 GiB writes (µs)", found["alone"], "alone")


def registration(cluster: Cluster, results: Results) -> None:
    for device in wanted(results)[:2]:
        found = own(cluster[0], "register", device)
        results.add("Registering 256 MiB (ms)", found["mib_256"], device.subject)
        results.add("Registering 1 GiB (ms)", found["mib_1024"], device.subject)


def control(cluster: Cluster, results: Results) -> None:
    for device in wanted(results)[:2]:
        found = own(cluster[0], "control", device)
        results.add("Creating and connecting a QP (µs)", found["qp"], device.subject)
        results.add("Registering 4 KiB (µs)", found["mr"], device.subject)


def crowd(cluster: Cluster, results: Results) -> None:
    found = own(cluster[0], "crowd")
    results.add("READ beside 4,000 QPs and 60,000 MRs (µs)", found["beside"])
    results.add("READ beside 4,000 QPs and 60,000 MRs (µs)", found["alone"], "alone")
    for name, what in [("qps", "2,000 QPs"), ("mrs", "30,000 MRs")]:
        results.add(f"First {what} (s)", found[f"{name}_1"])
        results.add(f"Second {what} (s)", found[f"{name}_2"])


def paging(cluster: Cluster, results: Results) -> None:
    node = cluster[0]
    warm = "ib_write_bw --perform_warm_up"
    for subject, program in [(OURS, f"{warm} --odp"), ("pinned", warm)]:
        results.add("On demand: ib_write_bw 1 MiB (MiB/s)",
                    perftest.bandwidth(node, node, CXI, program, MIB), subject)
    found = own(node, "on-demand")
    results.add("On demand: registering 64 GiB (µs)", found["large"])
    results.add("On demand: registering 64 GiB (µs)", found["small"], "4 KiB")


def idle(cluster: Cluster, results: Results) -> None:
    assert cluster.sim
    results.add("Idle model, 8 NICs (% CPU)", process.cpu_share(cluster.sim.pid))
    results.add("Idle model, 8 NICs (MiB)", process.resident(cluster.sim.pid))


def allreduce(cluster: Cluster, results: Results) -> None:
    tcp = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include eth0"
    for subject, flags, rounds in [(OURS, "", 2000), ("TCP", tcp, 200)]:
        if results.wants(subject):
            mean = cluster[0].run(f"mpirun -n 4 {flags} cxi-bench-allreduce {rounds}", 300).stdout
            results.add("MPI all-reduce 8 B, four nodes (µs)", float(mean), subject)


def sizes(cluster: Cluster, results: Results) -> None:
    node = cluster[0]
    for device in DEVICES:
        for size in SIZES:
            results.add(f"latency {size}",
                        perftest.latency(node, node, device, "ib_read_lat", size), device.subject)
            results.add(f"bandwidth {size}",
                        perftest.bandwidth(node, node, device, "ib_write_bw", size), device.subject)


@dataclasses.dataclass(frozen=True)
class Group:
    # It takes the cluster, the results, and the cluster of `beside` if there is one.
    measure: Callable[..., None]
    options: Options
    setup: str = ":"
    # A second cluster, which is idle except while it is measured.
    beside: Options | None = None
    # The released driver has no on-demand paging.
    needs_paging: bool = False

    def clusters(self) -> list[tuple[Options, str]]:
        """Returns the options of each cluster, and the command that sets up its nodes."""
        return [(options, self.setup) for options in [self.options, self.beside] if options]


def beside_peers(measure: Callable[[Cluster, Results], None]) -> Group:
    return Group(measure, Options(cpus=2, memory=4096), perftest.ADD_PEERS)


TWO_GUESTS = Options(nodes=2, sm=True)
GROUPS = {
    "latency": beside_peers(latency),
    "bandwidth": beside_peers(bandwidth),
    "load": beside_peers(load),
    "registration": beside_peers(registration),
    "control": beside_peers(control),
    "crowd": beside_peers(crowd),
    "paging": Group(paging, Options(cpus=2), needs_paging=True),
    "idle": Group(idle, Options(nics=8)),
    "two-guests": Group(guests.verbs_and_mpi, TWO_GUESTS, beside=Options(cpus=2)),
    "sleeping": Group(guests.sleeping, TWO_GUESTS),
    "tcp": Group(guests.tcp, TWO_GUESTS),
    "nvme": Group(guests.nvme, TWO_GUESTS),
    "allreduce": Group(allreduce, Options(nodes=4, sm=True)),
    "large-fabric": Group(fabrics.large, Options(
        sm=True, load=False, topology=fabrics.SITES[2000]), "modprobe -a cxiverbs ib_umad"),
    "native": Group(native.tools, Options(cpus=2, slingshot=True)),
    "matching": Group(mpi.matching, Options(cpus=2, slingshot=True)),
    "provider": Group(mpi.provider, Options(nodes=2, slingshot=True)),
    "hosts": Group(hosts.measure, Options(nodes=0, nics=0)),
    "model": Group(model.measure, Options(nodes=0, nics=0)),
    "hops": Group(fabrics.hops, Options(cpus=2, nics=3, topology=fabrics.THREE_LEVELS)),
}
# The groups that naming another one also runs.
INCLUDED = {"load": ["registration"], "two-guests": ["tcp", "nvme"]}
SWEEP = beside_peers(sizes)
