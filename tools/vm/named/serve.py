# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The server inside a named cluster's sandbox.

It relays each `cxivm on` to a node's agent, and publishes the cluster's state.
"""

import contextlib
import os
import signal
import socket
import threading
import time
from typing import Any

from .. import cache, frames, kernel_log
from ..agent import Agent
from ..cache import Failure
from ..cluster import Cluster
from ..frames import Frame, Kind
from ..node import Node
from .record import Record

POLL_SECONDS = 0.2
KEPT_REPORTS = 20


def last_build() -> int:
    """Returns when a part of the checkout was last built."""
    times = [0]
    for stamp in cache.build_directory().glob("*.stamp"):
        with contextlib.suppress(FileNotFoundError):
            times.append(stamp.stat().st_mtime_ns)
    return max(times)


class Client:
    """One connection of `cxivm on`. Its channels are renumbered, since clients share an agent."""

    def __init__(self, agent: Agent, stream: socket.socket) -> None:
        self.agent, self.connection = agent, frames.Connection(stream)
        self.channels: dict[int, int] = {}
        self.ended: set[int] = set()

    def open_channel(self, client_channel: int) -> None:
        """Opens a channel at the agent, whose frames go to one of the client's channels."""

        def to_client(frame: Frame) -> None:
            """Passes a frame from the agent to the client, under the client's channel number."""
            if frame.kind == Kind.EXIT:
                self.ended.add(frame.channel)
            self.connection.send(frame._replace(channel=client_channel))

        self.channels[client_channel] = self.agent.open_channel(to_client)

    def relay(self) -> None:
        """Passes the client's frames to the agent until it disconnects, and then cleans up."""
        agent = self.agent
        agent.notice_receivers.append(self.connection.send)
        for frame in self.connection.receive():
            if frame.kind == Kind.SPAWN:
                self.open_channel(frame.channel)
            if frame.channel in self.channels:
                agent.connection.send(frame._replace(channel=self.channels[frame.channel]))
        agent.notice_receivers.remove(self.connection.send)
        for channel in self.channels.values():
            del agent.receivers[channel]
            # Hang up on a command that still runs. What an ended one left running goes on.
            if channel not in self.ended:
                agent.connection.send(Frame(Kind.SIGNAL, channel, signal.SIGHUP))
            agent.connection.send(Frame(Kind.INPUT, channel))
            agent.connection.send(Frame(Kind.CREDIT, channel, frames.WINDOW))
        self.connection.close()


class Server:
    """Accepts `cxivm on` connections for one node, and collects its kernel's bug reports."""

    def __init__(self, node: Node, record: Record) -> None:
        self.node, self.built = node, last_build()
        self.clients: set[Client] = set()
        self.reports: list[str] = []
        self.console_offset = 0
        self.listener = socket.create_server(str(record.socket_of(node.name)),
                                             family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        """Runs in a thread of its own, and starts another for each client.

        If something has been built since the last client, first drops the guest's file caches.
        """
        while True:
            client = Client(self.node.agent, self.listener.accept()[0])
            self.clients.add(client)
            if (built := last_build()) != self.built:
                self.built = built
                # The guest caches its root, and so the module and programs of an earlier build.
                with contextlib.suppress(Failure):
                    self.node.run(["sh", "-c", "echo 3 >/proc/sys/vm/drop_caches"])
            threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client: Client) -> None:
        """Relays one client's frames, and then forgets the client."""
        client.relay()
        self.clients.discard(client)

    def poll(self) -> dict[str, Any]:
        """Returns the node's state and kernel bug reports. Disconnects a dead node's clients."""
        node = self.node
        node.agent.show_notices()
        for client in [] if node.alive else list(self.clients):
            client.connection.close()
        with contextlib.suppress(FileNotFoundError), open(node.console, "rb") as console:
            console.seek(self.console_offset)
            lines = b"".join(console.read().rpartition(b"\n")[:2])
            self.console_offset += len(lines)
            self.reports += kernel_log.reports(lines.decode(errors="replace"))
            del self.reports[KEPT_REPORTS:]
        return {"name": node.name, "state": "up" if node.alive else "dead",
                "reports": list(self.reports)} | ({"host": node.host} if node.host else {})


def serve(cluster: Cluster, record: Record) -> int:
    """Accepts `cxivm on` for each node of a named cluster, and keeps its state file current.

    Cancels the --timeout. Runs until a signal ends us, the cluster's directory is deleted, or one
    of several hosts fails.
    """
    signal.alarm(0)
    servers = [Server(node, record) for node in cluster.nodes]
    published: dict[str, Any] = {}
    while record.lock.exists() and not cluster.failure:
        state = {
            "state": "up", "kernel": cluster.options.kernel, "checkout": str(cache.CHECKOUT),
            "directory": os.getcwd(), "shares": list(map(str, cluster.options.shares)),
            "model": cluster.sim and ("up" if cluster.sim.poll() is None else "dead"),
            "nodes": [server.poll() for server in servers],
        }
        if state != published:
            record.publish(published := state)
        time.sleep(POLL_SECONDS)
    return 0
