# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Lending one cluster to test after test, for as long as it stays sound."""

import dataclasses
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vm import build, kernel_log
from vm.cache import Failure
from vm.cluster import Cluster
from vm.options import Options

PORT_STATES = "for f in /sys/class/infiniband/cxi_*/ports/1/state; do read -r s <$f; echo $s; done"


class SharedCluster(Cluster):
    """A cluster with a directory, `shared`, that the test and every guest can write."""

    def __init__(self, options: Options) -> None:
        shared = tempfile.TemporaryDirectory(prefix="shared-")
        self.shared = Path(shared.name)
        self.shared.chmod(0o777)
        super().__init__(dataclasses.replace(
            options, shares=(*options.shares, self.shared), cores=self.shared))
        self.enter_context(shared)
        self.reusable = True
        self.seen = [0] * options.nodes

    def discard(self) -> None:
        """Keeps later tests from getting this cluster."""
        self.reusable = False

    def kill_sim(self) -> None:
        """Kills the model, as the test intends."""
        assert self.sim
        self.sim.stop()
        self.sim = None
        self.discard()

    def settle(self) -> None:
        """Ends what a test left running, and notes whether the next can use the cluster."""
        options = self.options
        for node in self.nodes:
            if not node.alive:
                self.discard()
                continue
            if not node.agent.processes:
                continue
            for process in list(node.agent.processes.values()):
                if process.returncode is None:
                    process.kill()
                    process.wait(check=False)
            if options.load and options.nics and self.reusable:
                states = node.run(["sh", "-c", PORT_STATES], check=False).stdout
                self.reusable = states.count("ACTIVE") == options.nics
            node.flush_log()
            node.agent.forget_processes()

    def troubles(self, expected: Sequence[str]) -> list[str]:
        """Returns what has gone wrong since the last call, in the kernels or the model."""
        found = []
        try:
            self.settle()
        except Failure as failure:
            found.append(str(failure))
        for node in self.nodes:
            whole = node.log
            log, self.seen[node.index] = whole[self.seen[node.index]:], len(whole)
            lines = [line for line in kernel_log.reports(log) + kernel_log.driver_warnings(log)
                     if not any(re.search(pattern, line) for pattern in expected)]
            if lines:
                found.append(f"{node.name} logged:\n{kernel_log.excerpt(log, lines[0])}")
            elif not node.alive and not node.killed:
                found.append(f"{node.name} died:\n{log[-2000:]}{node.qemu.log}")
        if message := self.sim_exit_message():
            found.append(message)
        if found:
            self.discard()
        return found


class Pool:
    """At most one cluster."""

    def __init__(self) -> None:
        self.current: tuple[Options, SharedCluster] | None = None
        self.unbootable: dict[Options, str] = {}

    def get(self, options: Options) -> SharedCluster:
        if self.current and self.current[0] == options and self.current[1].reusable:
            return self.current[1]
        self.close()
        if options in self.unbootable:
            raise Failure(self.unbootable[options])
        cluster = SharedCluster(options)
        self.current = (options, cluster)
        try:
            build.guest(options.kernel)
            if options.nics:
                build.parts(build.PARTS, options.kernel)
            cluster.start_fabric()
            cluster.boot()
        except Failure as failure:
            cluster.discard()
            logs = [f"{node.name}:\n{node.log[-3000:]}" for node in cluster.nodes]
            self.unbootable[options] = "\n".join([str(failure), *logs])
            raise Failure(self.unbootable[options]) from None
        return cluster

    def close(self) -> None:
        if self.current:
            self.current[1].close()
            self.current = None
