# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What cxivm does in a host's sandbox: it starts and connects what the head asks for."""

import contextlib
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ..cache import say
from ..cluster import Cluster
from ..options import Options
from . import ethernet
from .channel import Channel
from .check import WORKER

# The same on every host, since all ranks have one command line. It is private to the sandbox.
DIRECTORY = Path("/run/cxivm-host")


class Worker:
    """Has a method for each request, which gives the socket of the request's stream."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def open(self, request: Any) -> AbstractContextManager[socket.socket]:
        """Serves a request: the name of a method, and its argument."""
        name, *arguments = request
        opened: AbstractContextManager[socket.socket] = getattr(self, name)(*arguments)
        return opened

    def connect(self, path: str) -> socket.socket:
        """Connects to a socket in the cluster's directory."""
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(DIRECTORY / path))
        return connection

    def ethernet(self) -> socket.socket:
        """Plugs a cable into this host's management network."""
        ours, theirs = socket.socketpair()
        ethernet.plug(DIRECTORY / "switch", theirs)
        return ours

    @contextlib.contextmanager
    def run(self, argv: list[str]) -> Iterator[socket.socket]:
        """Runs a program in the cluster's directory, and gives its output."""
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(argv, cwd=DIRECTORY, stdin=subprocess.DEVNULL,
                                       stdout=theirs.fileno(), stderr=theirs.fileno())
        with ours, process:
            yield ours

    @contextlib.contextmanager
    def guest(self, index: int) -> Iterator[socket.socket]:
        """Starts a guest, and gives the connection to its agent. The guest ends with that."""
        node = self.cluster[index]
        try:
            node.start_qemu()
            with node.qemu.connect(node.directory / "agent") as agent:
                yield agent
        finally:
            node.kill()


def serve(options: Options) -> int:
    """Serves the head until it has gone. The sandbox then ends all that has been started."""
    DIRECTORY.mkdir()
    cluster = Cluster(options, DIRECTORY)
    for node in cluster.nodes:
        # The head keeps any log.
        node.console = node.directory / "console"
        for path in [node.console, node.directory / "qemu.log"]:
            path.touch()
    cluster.start_switch()
    reading, writing = json.loads(os.environ[WORKER])
    if "answered" in (reason := Channel(reading, writing).receive(Worker(cluster).open)):
        say(f"the head {reason}")
    return 0
