# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Guests, the model that joins their NICs, and the switch of their management network."""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .child import Child
from .node import Node
from .options import Options

READY_SECONDS = 300


class Cluster(contextlib.ExitStack):
    """A sequence of nodes. `start_fabric` and `boot` bring it up, and closing ends it all."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.directory = Path(self.enter_context(
            tempfile.TemporaryDirectory(prefix="cxivm-", dir="/run")))
        self.nodes = [Node(options, index, self.directory) for index in range(options.nodes)]
        self.sim: Child | None = None
        self.control = self.directory / "sim/control.sock"
        self.sim_log = self.directory / "sim.log"
        self.sim_log.touch()

    def __getitem__(self, index: int) -> Node:
        return self.nodes[index]

    def __len__(self) -> int:
        return len(self.nodes)

    def start_fabric(self) -> None:
        switch = Child(["vde_switch", "--sock", self.directory / "switch", "--numports", "128"],
                       self.directory / "switch.log")
        self.callback(switch.stop)
        if self.options.nics:
            self.start_sim()
        switch.wait_until((self.directory / "switch/ctl").exists)

    def boot(self) -> None:
        for node in self.nodes:
            self.callback(node.kill)
            node.power_on()
        for node in self.nodes:
            node.wait_for_boot()
        self.bring_up(self.nodes)

    def start_sim(self) -> None:
        options = self.options
        self.control.parent.mkdir(mode=0o700)
        sim = self.sim = Child([
            "cxi-sim", "serve", "--dir", self.control.parent,
            "--nics", str(options.nodes * options.nics),
            *([] if options.sm else ["--static-lids"]), *options.sim], self.sim_log)
        self.callback(sim.stop, grace=2)
        sim.wait_until(lambda: bool(re.search("^ready", sim.log, re.MULTILINE)))

    def sim_ending(self) -> str | None:
        """Says how the model ended, if it has."""
        if self.sim and self.sim.poll() is not None:
            return f"cxi-sim ended with status {self.sim.returncode}\n{self.sim.log[-4000:]}"
        return None

    def bring_up(self, nodes: Sequence[Node]) -> None:
        """Loads the module on `nodes`, and waits until their ports and IPoIB can be used."""
        if not (self.options.nics and self.options.load):
            return

        def script(node: Node) -> str:
            if not self.options.sm:
                return "modprobe cxiverbs; cxivm-port active"
            manager = "" if node.index else "[ -e /run/opensm.pid ] || cxivm-sm start; "
            return f"modprobe cxiverbs; {manager}cxivm-port ipoib"

        for process in [node.start(["sh", "-ec", script(node)]) for node in nodes]:
            process.wait(READY_SECONDS)

    def reboot(self, node: Node) -> None:
        """Resets a node, or powers it on again if it was killed, and waits until it is usable."""
        if node.alive:
            node.reset()
        else:
            node.kill()
            node.power_on()
            node.wait_for_boot()
        self.bring_up([node])
