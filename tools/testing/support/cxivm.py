# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Calling tools/cxivm as its users do, and seeing what it leaves."""

import contextlib
import json
import os
import pty
import select
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from vm.cache import CHECKOUT

from .programs import Result, host
from .waiting import PATIENCE_SECONDS

CXIVM = str(CHECKOUT / "tools/cxivm")
# Without this variable, cxivm makes a sandbox of its own, as it does on a host.
FROM_A_HOST = ["env", "-u", "CXI_BUILD", CXIVM]


def traces() -> set[str | Path]:
    """Returns the processes, mounts, sockets and run directories that exist."""
    processes = set()
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = status.read_text().rpartition(")")
            processes |= set() if rest.startswith(" Z") else {name}
    sockets = filter(Path.is_socket, Path("/tmp").rglob("*"))
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    return {*processes, *mounts, *sockets, *Path("/run").iterdir()}


@contextlib.contextmanager
def leaving_nothing() -> Iterator[None]:
    """Fails if the block leaves any trace. What an earlier test left dying may go meanwhile."""
    before = traces()
    yield
    deadline = time.monotonic() + 10
    while traces() - before and time.monotonic() < deadline:
        time.sleep(0.1)
    assert traces() - before == set()


@contextlib.contextmanager
def started(*argv: str | Path) -> Iterator[subprocess.Popen[str]]:
    """Runs a program with no input and its output on a pipe, until the block ends."""
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal(contextlib.ExitStack):
    """A program whose controlling terminal the test holds."""

    def __init__(self, *argv: str | Path) -> None:
        super().__init__()
        self.ours, theirs = pty.openpty()
        self.callback(os.close, self.ours)
        self.callback(os.close, theirs)
        self.process = self.enter_context(subprocess.Popen(
            ["setsid", "--ctty", *argv], stdin=theirs, stdout=theirs, stderr=theirs))
        self.callback(self.process.kill)

    def expect(self, text: str) -> str:
        """Reads up to `text`, and returns what was read."""
        seen = b""
        while text.encode() not in seen:
            if not select.select([self.ours], [], [], PATIENCE_SECONDS)[0]:
                pytest.fail(f"the terminal did not show {text!r} after {seen!r}")
            seen += os.read(self.ours, 1)
        return seen.decode(errors="replace")

    def type(self, text: str) -> None:
        os.write(self.ours, text.encode())


class NamedCluster:
    def __init__(self, name: str) -> None:
        self.name = name

    def cxivm(self, action: str, *words: str | Path, **options: Any) -> Result:
        return host(*FROM_A_HOST, action, "--name", self.name, *words, **options)

    def on(self, node: int | str, script: str, **options: Any) -> Result:
        return self.cxivm("on", str(node), "--", "bash", "-ec", script, **options)

    def status(self) -> Any:
        [state] = json.loads(self.cxivm("status", "--json").stdout)["clusters"]
        return state


@contextlib.contextmanager
def named_cluster(name: str, *options: str | Path, cwd: Path = CHECKOUT) -> Iterator[NamedCluster]:
    cluster = NamedCluster(name)
    try:
        cluster.cxivm("up", "--timeout=300", *options, cwd=cwd)
        yield cluster
    finally:
        cluster.cxivm("down")
