# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A named cluster's directory in the cache: its lock, its log, its sockets and its state."""

import fcntl
import json
import os
import shutil
import socket
import struct
from pathlib import Path
from typing import Any

from .. import cache
from ..cache import Failure

# struct flock: type, whence, start, length, pid.
FLOCK = struct.Struct("hhqqi4x")


def directory() -> Path:
    """Returns the directory of the cache in which each named cluster has a subdirectory."""
    path = cache.directory() / "clusters"
    path.mkdir(exist_ok=True)
    return path


def names() -> list[str]:
    """Returns the names of the clusters that have a directory in the cache, running or not."""
    return sorted(path.name for path in directory().iterdir() if path.is_dir())


class Record:
    """The files through which other cxivm processes find and use a named cluster."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, directory() / name
        self.lock, self.log = self.path / "lock", self.path / "log"
        self.state_file = self.path / "state.json"

    def command_hint(self, action: str) -> str:
        """Returns the cxivm command that does `action` to this cluster, for a message."""
        return f"`cxivm {action}{f' --name {self.name}' * (self.name != 'default')}`"

    def create(self) -> None:
        """Creates the cluster's directory afresh, locked until we exit. Fails if it is running."""
        with cache.locked(directory(), "a cluster's record"):
            if self.supervisor() is not None:
                raise Failure(f"cluster {self.name} is up already: end it with "
                              f"{self.command_hint('down')}, or give this one another --name")
            shutil.rmtree(self.path, ignore_errors=True)
            self.path.mkdir(mode=0o700)
            fcntl.lockf(os.open(self.lock, os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX)
            self.log.touch()

    def remove(self) -> None:
        """Removes the cluster's directory, unless the cluster is running."""
        with cache.locked(directory(), "a cluster's record"):
            if self.supervisor() is None and self.path.exists():
                shutil.rmtree(self.path)

    def supervisor(self) -> int | None:
        """Returns the pid of the daemon that runs the cluster, or None if there is none.

        The pid is 0 or less if the daemon is in another pid namespace.
        """
        try:
            with open(self.lock, "rb") as lock:
                found = fcntl.fcntl(lock, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        except FileNotFoundError:
            return None
        kind, *_, pid = FLOCK.unpack(found)
        return None if kind == fcntl.F_UNLCK else int(pid)

    def publish(self, state: dict[str, Any]) -> None:
        """Replaces the state file in one step, so that no reader sees half of it."""
        new = self.state_file.with_suffix(".new")
        new.write_text(json.dumps(state))
        new.rename(self.state_file)

    def state(self) -> dict[str, Any]:
        """Returns what `status --json` shows of the cluster."""
        state: dict[str, Any] = {"name": self.name, "state": "starting", "pid": self.supervisor(),
                                 "log": str(self.log), "nodes": []}
        try:
            state |= json.loads(self.state_file.read_text())
        except (FileNotFoundError, ValueError):
            pass
        if state["pid"] is None:
            state |= {"state": "crashed", "model": state.get("model") and "dead",
                      "nodes": [node | {"state": "dead"} for node in state["nodes"]]}
        return state

    def socket_of(self, node: str) -> Path:
        """Returns the socket through which `cxivm on` reaches a node."""
        return self.path / f"{node}.sock"

    def connect(self, node: str) -> socket.socket:
        """Connects to a node's socket."""
        # The cache's path may be longer than a socket's address can be.
        descriptor = os.open(self.socket_of(node), os.O_PATH)
        try:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(f"/proc/self/fd/{descriptor}")
            return connection
        finally:
            os.close(descriptor)
