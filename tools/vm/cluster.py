# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Guests, the model that joins their NICs, and the switch of their management network."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .child import Child
from .model import Model
from .node import Node
from .options import Options

READY_SECONDS = 300


class Cluster(contextlib.ExitStack):
    """Nodes, their model and their Ethernet switch.

    `start_fabric` and `boot` start them, and closing ends them all. Indexing gives a node.
    """

    node_type = Node

    def __init__(self, options: Options, directory: Path | None = None) -> None:
        """Its sockets and settings are in `directory`, or else in a temporary one."""
        super().__init__()
        self.options = options
        self.ready_seconds: float | None = READY_SECONDS
        self.directory = directory or Path(self.enter_context(
            tempfile.TemporaryDirectory(prefix="cxivm-", dir="/run")))
        self.nodes = [self.node_type(options, index, self.directory)
                      for index in range(options.nodes)]
        self.sim: Model | None = None
        # Why it cannot go on at all. One on a single host can, whatever has died.
        self.failure: str | None = None
        self.control = self.directory / "sim/control.sock"

    def __getitem__(self, index: int) -> Node:
        return self.nodes[index]

    def __len__(self) -> int:
        return len(self.nodes)

    def start_fabric(self, show: bool = False) -> None:
        """Starts the Ethernet switch and the model. With `show`, the model's output is printed."""
        self.start_switch()
        if self.options.nics:
            self.start_sim(show)

    def start_switch(self) -> None:
        """Starts the Ethernet switch."""
        switch = Child(["vde_switch", "--sock", self.directory / "switch", "--numports", "128"],
                       self.directory / "switch.log")
        self.callback(switch.stop)
        switch.wait_until((self.directory / "switch/ctl").exists)

    def power_on(self) -> None:
        """Starts every guest, and waits until each one's agent answers."""
        for node in self.nodes:
            self.callback(node.kill)
            node.power_on()
        for node in self.nodes:
            node.wait_for_boot()

    def boot(self) -> None:
        """Starts every guest and, as the options ask, loads the module and starts OpenSM."""
        self.power_on()
        self.bring_up(self.nodes)

    def start_sim(self, show: bool) -> None:
        """Starts the model, and waits until QEMU can connect to it."""
        self.control.parent.mkdir(mode=0o700)
        sim = self.sim = Model(self.options, self.control.parent, show)
        self.callback(sim.stop, grace=2)
        sim.wait_until(lambda: sim.serving)

    def sim_exit_message(self) -> str | None:
        """Returns a message with the model's status and output if it has exited, else None."""
        if self.sim and self.sim.poll() is not None:
            return f"cxi-sim ended with status {self.sim.returncode}\n{self.sim.log[-4000:]}"
        return None

    def bring_up(self, nodes: Sequence[Node]) -> None:
        """Loads the module on `nodes` and waits for their ports, and for OpenSM and IPoIB if the
        options ask for those."""
        if not (self.options.nics and self.options.load):
            return

        def script(node: Node) -> str:
            """Returns the shell commands that bring up one node. node0 also starts OpenSM."""
            if not self.options.sm:
                return "modprobe cxiverbs; cxivm-port active"
            manager = "" if node.index else "[ -e /run/opensm.pid ] || cxivm-sm start; "
            return f"modprobe cxiverbs; {manager}cxivm-port ipoib"

        for process in [node.start(["sh", "-ec", script(node)]) for node in nodes]:
            process.wait(self.ready_seconds)

    def reboot(self, node: Node) -> None:
        """Resets a node, or powers it on again if it was killed, and waits until it is usable."""
        if node.alive:
            node.reset()
        else:
            node.kill()
            node.power_on()
            node.wait_for_boot()
        self.bring_up([node])
