# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""`cxivm run` and `cxivm shell`: a cluster that lasts for one command."""

import contextlib
import os
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from pathlib import Path

from . import kernel_log
from .agent import Process
from .cache import say
from .cluster import Cluster
from .options import Options

# How long the other nodes may go on after one has failed. They are often waiting for it.
GRACE_SECONDS = 30


class Printer:
    """Copies a command's output to ours. With a prefix, it does so in whole lines."""

    lock = threading.Lock()

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix.encode()
        self.partial = [b"", b""]

    def __call__(self, stream: int, data: bytes) -> None:
        if self.prefix:
            *lines, self.partial[stream] = (self.partial[stream] + data).split(b"\n")
            data = b"".join(self.prefix + line + b"\n" for line in lines)
        with self.lock, contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(1 + stream, data):]

    def finish(self) -> None:
        for stream, rest in enumerate(self.partial):
            if rest:
                self(stream, b"\n")


@contextlib.contextmanager
def following(path: Path, prefix: str, start: int = 0) -> Iterator[None]:
    """Copies what is written to `path`, from the offset `start`, to our standard error."""
    def follow() -> None:
        printer = Printer(prefix)
        with open(path, "rb") as file:
            file.seek(start)
            while not done.wait(0.1):
                printer(1, file.read())
            printer(1, file.read())

    done = threading.Event()
    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def run(cluster: Cluster, argv: list[str]) -> int:
    """Runs `argv` on every node, and returns the status of the first that fails."""
    printers = [Printer(f"{node.name}: " if len(cluster) > 1 else "") for node in cluster.nodes]
    running = {node: node.start(argv, sink=printers[node.index]) for node in cluster.nodes}
    status, deadline = 0, float("inf")
    try:
        while running and time.monotonic() < deadline:
            time.sleep(0.05)
            for node, process in list(running.items()):
                if process.returncode is None and node.alive:
                    continue
                del running[node]
                if process.returncode is None:
                    say(f"{node.name} died\n{node.qemu.log}".rstrip())
                elif process.returncode and len(cluster) > 1:
                    say(f"the command ended with status {process.returncode} on {node.name}")
                if process.returncode != 0 and not status:
                    status, deadline = process.returncode or 1, time.monotonic() + GRACE_SECONDS
    finally:
        for printer in printers:
            printer.finish()
    for node in running:
        say(f"gave up waiting for {node.name}, {GRACE_SECONDS} s after the first failure")
    return status


def shell(cluster: Cluster) -> int:
    def forward_input(process: Process) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 4096):
                process.send(data)
        process.send(b"")

    with contextlib.ExitStack() as stack:
        argv = ["bash"]
        if os.isatty(0):
            columns, rows = os.get_terminal_size(0)
            argv = ["script", "-qec", f"stty cols {columns} rows {rows}; exec bash", "/dev/null"]
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0)
        process = cluster[0].start(argv, interactive=True, sink=Printer())
        threading.Thread(target=forward_input, args=[process], daemon=True).start()
        return process.wait(None, check=False).returncode


def check_logs(cluster: Cluster) -> bool:
    """Shows any report in the kernels' logs, and the driver's complaints. True if no report."""
    clean = True
    for node in cluster.nodes:
        log = node.log
        if reports := kernel_log.reports(log):
            say(f"the kernel of {node.name} reported:\n{kernel_log.excerpt(log, reports[0])}")
            clean = False
        for line in [] if reports else kernel_log.complaints(log)[:20]:
            print(f"{node.name}: {line}", file=sys.stderr)
    return clean


def hold(options: Options, work: Callable[[Cluster], int], console: bool) -> int:
    """Boots a cluster, does `work` with it, and checks that its kernels and model are sound."""
    with Cluster(options) as cluster, contextlib.ExitStack() as followers:
        for node in cluster.nodes if console else []:
            followers.enter_context(following(node.console, f"{node.name}: "))
        try:
            cluster.start_fabric()
            if options.sim or console:
                greeting = cluster.sim_log.stat().st_size
                followers.enter_context(following(cluster.sim_log, "cxi-sim: ", greeting))
            cluster.boot()
            status = work(cluster)
            for node in filter(lambda node: node.alive, cluster.nodes):
                if options.kernel == "debug":
                    node.scan_for_leaks()
                node.flush_log()
        finally:
            sound = check_logs(cluster)
            if ending := cluster.sim_ending():
                say(ending)
                sound = False
        return status or int(not sound)
