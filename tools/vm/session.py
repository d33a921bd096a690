# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Booting a cluster, doing some work on it and checking it, for `run`, `shell` and `up`."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from . import foreground, gdb, kernel_log, output
from .cache import say
from .cluster import Cluster
from .hosts.cluster import HostsCluster
from .options import Options


def run(cluster: Cluster, argv: list[str]) -> int:
    """Runs `argv` on every node, and returns the status of the first that fails."""
    command = foreground.Command([node.agent for node in cluster.nodes], argv)
    status, terminated_by = command.wait(with_input=False)
    if terminated_by:
        raise SystemExit(128 + terminated_by)
    return status


def shell(cluster: Cluster) -> int:
    """Runs an interactive shell on node0, and returns its status."""
    terminal = os.isatty(0) and not foreground.in_background()
    command = foreground.Command([cluster[0].agent], ["bash"], terminal=terminal)
    status, terminated_by = command.wait(with_input=True)
    if terminated_by:
        raise SystemExit(128 + terminated_by)
    return status


def check_logs(cluster: Cluster) -> bool:
    """Prints the kernels' bug reports and the driver's warnings. True if there is no report."""
    clean = True
    for node in cluster.nodes:
        log = node.log
        if reports := kernel_log.reports(log):
            say(f"the kernel of {node.name} reported:\n{kernel_log.excerpt(log, reports[0])}")
            clean = False
        driver_warnings = [] if reports else kernel_log.driver_warnings(log)[:20]
        printer = output.Printer(f"{node.name}: ")
        printer.partial[1].extend("\n".join(driver_warnings).encode())
        printer.finish()
    return clean


def with_cluster(options: Options, work: Callable[[Cluster], int], console: bool,
                 directory: Path | None = None, debug: bool = False) -> int:
    """Boots a cluster, calls `work` with it, and powers it off.

    Returns the status of `work`, or 1 if that is 0 but a kernel reported a bug or the model exited.
    """
    kind = HostsCluster if options.hosts else Cluster
    with kind(options, directory) as cluster, contextlib.ExitStack() as attached:
        for node in cluster.nodes if console else []:
            attached.enter_context(output.following(node.console, f"{node.name}: "))
        try:
            cluster.start_fabric(show=bool(options.sim) or console)
            cluster.power_on()
            if debug:
                attached.enter_context(gdb.debug_from_probe(cluster))
            cluster.bring_up(cluster.nodes)
            status = work(cluster)
            for node in cluster.nodes:
                if node.alive:
                    if options.kernel == "debug":
                        node.scan_for_leaks()
                    node.flush_log()
                elif node.qemu_log:
                    say(f"QEMU of {node.name} said:\n{node.qemu_log.rstrip()}")
        finally:
            healthy = check_logs(cluster)
            if message := cluster.sim_exit_message():
                say(message)
                healthy = False
        return status or int(not healthy)
