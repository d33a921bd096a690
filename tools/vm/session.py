# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The life of a cluster around some work: `cxivm run`, `cxivm shell` and `cxivm up` have one."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from . import foreground, gdb, kernel_log, output
from .cache import say
from .cluster import Cluster
from .options import Options


def run(cluster: Cluster, argv: list[str]) -> int:
    """Runs `argv` on every node, and returns the status of the first that fails."""
    status, ending = foreground.Command([node.agent for node in cluster.nodes], argv).wait(False)
    if ending:
        raise SystemExit(128 + ending)
    return status


def shell(cluster: Cluster) -> int:
    terminal = os.isatty(0) and not foreground.in_background()
    status, ending = foreground.Command([cluster[0].agent], ["bash"], terminal=terminal).wait(True)
    if ending:
        raise SystemExit(128 + ending)
    return status


def check_logs(cluster: Cluster) -> bool:
    """Shows any report in the kernels' logs, and the driver's complaints. True if no report."""
    clean = True
    for node in cluster.nodes:
        log = node.log
        if reports := kernel_log.reports(log):
            say(f"the kernel of {node.name} reported:\n{kernel_log.excerpt(log, reports[0])}")
            clean = False
        complaints = [] if reports else kernel_log.complaints(log)[:20]
        printer = output.Printer(f"{node.name}: ")
        printer.partial[1].extend("\n".join(complaints).encode())
        printer.finish()
    return clean


def hold(options: Options, work: Callable[[Cluster], int], console: bool,
         directory: Path | None = None, debug: bool = False) -> int:
    """Boots a cluster, does `work` with it, and checks that its kernels and model are sound."""
    with Cluster(options, directory) as cluster, contextlib.ExitStack() as beside:
        for node in cluster.nodes if console else []:
            beside.enter_context(output.following(node.console, f"{node.name}: "))
        try:
            cluster.start_fabric(show=bool(options.sim) or console)
            cluster.power_on()
            if debug:
                beside.enter_context(gdb.from_probe(cluster))
            cluster.bring_up(cluster.nodes)
            status = work(cluster)
            for node in cluster.nodes:
                if node.alive:
                    if options.kernel == "debug":
                        node.scan_for_leaks()
                    node.flush_log()
                elif node.qemu.log:
                    say(f"QEMU of {node.name} said:\n{node.qemu.log.rstrip()}")
        finally:
            sound = check_logs(cluster)
            if ending := cluster.sim_ending():
                say(ending)
                sound = False
        return status or int(not sound)
