# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Traffic between two guests, beside loopback in a third and beside virtio-net."""

import json
import re

from support import storage
from support.fabric import set_ipoib_mode
from support.programs import client_server
from vm.cluster import Cluster

from . import mpi, perftest
from .perftest import CXI
from .results import OURS, Results

KIB, MIB = 1 << 10, 1 << 20
IPERF_PORT, QPERF_PORT = 5201, 19765


def verbs_and_mpi(cluster: Cluster, results: Results, loopback: Cluster) -> None:
    server, client = cluster.nodes
    for program in ["ib_read_lat", "ib_send_lat"]:
        results.add(f"Two guests: {program} 8 B (µs)",
                    perftest.latency(server, client, CXI, program))
    results.add("Two guests: ib_send_lat 8 B (µs)",
                perftest.latency(loopback[0], loopback[0], CXI, "ib_send_lat"), "loopback")
    for measure, value in mpi.netpipe(server).items():
        results.add(f"Two guests: {measure}", value)
    results.add("Two guests: ib_write_bw 1 MiB (MiB/s)",
                perftest.bandwidth(server, client, CXI, "ib_write_bw", MIB))


def sleeping(cluster: Cluster, results: Results) -> None:
    """Both ends of qperf wait for an interrupt."""
    server, client = cluster.nodes
    report = client_server(server, client, "qperf",
                           f"qperf {server.name} -t 1 -uu rc_lat tcp_lat quit",
                           port=QPERF_PORT)[1].stdout
    latencies = re.findall(r"latency += +([\d.]+) ns", report)
    for subject, nanoseconds in zip([OURS, "tcp_lat"], latencies, strict=True):
        results.add("Two guests: qperf rc_lat (µs)", float(nanoseconds) / 1e3, subject)


def tcp(cluster: Cluster, results: Results) -> None:
    server, client = cluster.nodes

    def rate(address: str) -> float:
        report = client_server(server, client, "iperf3 -s -1", f"iperf3 -J -t 2 -c {address}",
                               port=IPERF_PORT)[1].stdout
        return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 8 / MIB

    results.add("Two guests: TCP over IPoIB (MiB/s)", rate(f"{server.name}-ib"))
    results.add("Two guests: TCP over IPoIB (MiB/s)", rate(server.name), "virtio-net")
    set_ipoib_mode(cluster.nodes, "connected", 65520)
    results.add("Two guests: TCP over connected IPoIB (MiB/s)", rate(f"{server.name}-ib"))
    set_ipoib_mode(cluster.nodes, "datagram", 2044)


def nvme(cluster: Cluster, results: Results) -> None:
    server, client = cluster.nodes
    for subject, transport in [(OURS, "rdma"), ("TCP", "tcp")]:
        if not results.wants(subject):
            continue
        with storage.nvme_disk(server, client, transport=transport) as disk:
            for measure, job, field, scale in [("4 KiB reads (/s)", "--bs=4k", "iops", 1),
                                               ("1 MiB reads (MiB/s)", "--bs=1m", "bw", KIB)]:
                report = client.run(
                    f"fio --name=read --filename={disk} --rw=randread {job} --direct=1 "
                    "--ioengine=libaio --iodepth=8 --time_based --runtime=2 "
                    "--output-format=json").stdout
                results.add(f"Two guests: NVMe {measure}",
                            json.loads(report)["jobs"][0]["read"][field] / scale, subject)
