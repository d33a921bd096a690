# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The head's view of a cluster whose guests and model run on other hosts."""

import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path
from types import TracebackType

from ..agent import Agent
from ..cache import Failure, say
from ..cluster import Cluster
from ..node import Node
from ..options import Options
from . import ethernet, launch
from .channel import CHUNK, Channel
from .model import Job

POLL_SECONDS = 0.1
START_SECONDS = 25
# How long the other ranks' last words are waited for, once one has ended.
LAST_WORDS_SECONDS = 0.5


def keep_output(channel: Channel, argv: list[str], path: Path) -> threading.Thread:
    """Runs a program on a host, and returns the thread that appends its output to a file here."""
    def copy(stream: socket.socket) -> None:
        """Copies until the program has ended."""
        with contextlib.suppress(OSError), stream, open(path, "ab", buffering=0) as file:
            while data := stream.recv(CHUNK):
                file.write(data)

    thread = threading.Thread(target=copy, args=[channel.open("run", argv)], daemon=True)
    thread.start()
    return thread


def forward(channel: Channel, directory: Path, name: str) -> None:
    """Makes the socket `name` in `directory` lead to the one of that name on a host."""
    def accept() -> None:
        """Joins each client to a connection of its own."""
        while True:
            channel.join(listener.accept()[0], "connect", name)

    listener = socket.create_server(str(directory / name), family=socket.AF_UNIX)
    threading.Thread(target=accept, daemon=True).start()


class RemoteNode(Node):
    """A guest that a host's worker runs. Its agent and its logs come through the channel."""

    channel: Channel

    def power_on(self) -> None:
        """Has the worker start the guest, without waiting for it to boot."""
        for name, copy in [("console", self.console), ("qemu.log", self.directory / "qemu.log")]:
            keep_output(self.channel, ["tail", "-f", "-c+1", f"{self.name}/{name}"], copy)
        forward(self.channel, self.cluster, f"{self.name}/gdb")
        self.agent = Agent(self.name, self.channel.open("guest", self.index),
                           self.cluster / "sim/control.sock")
        self.running.callback(self.agent.close)


class HostsCluster(Cluster):
    """A cluster on the hosts of `options.hosts`. It ends as a whole if a host or a rank does."""

    node_type = RemoteNode

    def __init__(self, options: Options, directory: Path | None = None) -> None:
        super().__init__(options, directory)
        self.channels: dict[str, Channel] = {}
        self.daemons: dict[str, threading.Thread] = {}
        self.closing = False

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> bool:
        self.closing = True
        if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128:
            say(f"{signal.Signals(error.code - 128).name}: ending the cluster on "
                + ", ".join(self.options.hosts))
        return bool(super().__exit__(kind, error, traceback))

    def fail(self, why: str) -> None:
        """Records the first reason for which the cluster cannot go on, and cuts every guest off."""
        if not self.closing and not self.failure:
            self.failure = why
            for channel in self.channels.values():
                channel.close()

    def listen(self, host: str) -> None:
        """Runs in a thread of its own, and passes on what a host sends, until it has gone."""
        self.fail(f"host {host} {self.channels[host].receive()}")

    def watch(self, job: Job) -> None:
        """Runs in a thread of its own, until a rank or a daemon has ended."""
        def ended() -> str | None:
            """Returns what has ended, if anything has."""
            gone = [host for host, daemon in self.daemons.items() if not daemon.is_alive()]
            return job.trouble() or next((
                f"MPI's daemon on host {host} has ended\n"
                + (self.directory / f"daemon-{host}.log").read_text()[-2000:]
                for host in gone), None)

        while not self.closing and not ended():
            time.sleep(POLL_SECONDS)
        time.sleep(LAST_WORDS_SECONDS)
        with contextlib.suppress(OSError):
            self.fail((ended() or "").rstrip())

    def start_workers(self) -> None:
        """Has each host start its worker, and waits while they build what their caches lack."""
        for host, connection in zip(self.options.hosts, launch.connections()):
            with contextlib.suppress(OSError):
                os.write(connection, b"\n")
            self.channels[host] = Channel(connection, connection)
        for host in self.channels:
            threading.Thread(target=self.listen, args=[host], daemon=True).start()
        while not all(channel.heard for channel in self.channels.values()):
            if self.failure:
                raise Failure("the cluster did not start")
            time.sleep(POLL_SECONDS)

    def start_fabric(self, show: bool = False) -> None:
        """Starts the workers, joins their management networks, and starts the model."""
        self.start_workers()
        self.start_switch()
        for channel in self.channels.values():
            ethernet.plug(self.directory / "switch", channel.open("ethernet"))
        self.control.parent.mkdir(mode=0o700)
        job = self.sim = Job(self.options, self.control.parent, show)
        self.callback(job.stop)
        for number, (host, channel) in enumerate(self.channels.items()):
            self.daemons[host] = keep_output(channel, job.daemon_command(number),
                                             self.directory / f"daemon-{host}.log")
        threading.Thread(target=self.watch, args=[job], daemon=True).start()
        deadline = time.monotonic() + START_SECONDS
        while not job.serving:
            if time.monotonic() > deadline:
                self.fail(f"MPI did not start on {', '.join(sorted(job.waiting))}: the hosts must "
                          f"reach each other and this machine by TCP\n{job.log}".rstrip())
            if self.failure:
                raise Failure("the cluster did not start")
            time.sleep(POLL_SECONDS)
        forward(self.channels[self.options.hosts[0]], self.directory, "sim/control.sock")
        for node in self.nodes:
            assert isinstance(node, RemoteNode)
            node.host = job.places[node.index * self.options.nics]
            node.channel = self.channels[node.host]

    def sim_exit_message(self) -> str | None:
        """Returns why the cluster has ended, if it has."""
        return self.failure
