# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""One guest: starting it, running commands in it, and reading its kernel's log."""

import contextlib
import os
import shlex
import subprocess
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from . import build, kernels, mpi, qemu, shares, slingshot
from .agent import Agent, Process, Sink
from .cache import Failure
from .child import START_SECONDS, Child
from .options import Options

BOOT_SECONDS = 600
KMEMLEAK = "/sys/kernel/debug/kmemleak"


def srp_target_id(nic: int) -> int:
    """Returns the service id for an SRP target: the NIC's node GUID with its first byte cleared.

    ib_srpt would take the GUID itself as its service id, but those that begin with 0x02 are the
    connection manager's to assign.
    """
    return 0x0043_5849_0000_0000 + 256 * (nic + 1)


def etc_files(options: Options, index: int) -> dict[str, str]:
    """Returns the files that node `index` has in /etc, by their paths there."""
    nodes = range(options.nodes)
    hosts = ["127.0.0.1 localhost", *(f"10.0.0.{n + 1} node{n}" for n in nodes)]
    if options.sm:
        hosts += [f"10.1.0.{n + 1} node{n}-ib" for n in nodes]
    return mpi.etc_files(options) | {
        "hosts": "\n".join(hosts) + "\n",
        "modprobe.d/cxivm.conf":
            f"options ib_srpt srpt_service_guid={srp_target_id(index * options.nics):#x}\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "security/limits.d/cxivm.conf": "* - memlock unlimited\nroot - memlock unlimited\n",
    }


class Node:
    """One guest of a cluster: its QEMU, the connection to its agent, and its console."""

    def __init__(self, options: Options, index: int, cluster: Path) -> None:
        self.options, self.index, self.cluster = options, index, cluster
        self.name = f"node{index}"
        self.directory = cluster / self.name
        self.running = contextlib.ExitStack()
        self.killed = False
        self.host: str | None = None  # one of --hosts
        self.console = options.log_file(f"{self.name}-console") or self.directory / "console"
        self.directory.mkdir()
        self.console.write_bytes(b"")
        if earlier := options.log_file(f"{self.name}-opensm"):
            earlier.unlink(missing_ok=True)

    def write_settings(self) -> None:
        """Writes the files that guest/init reads."""
        options, kernel = self.options, kernels.get(self.options.kernel)
        (self.directory / "modules").unlink(missing_ok=True)
        (self.directory / "modules").symlink_to(build.modules_prefix(kernel))
        for name, text in etc_files(options, self.index).items():
            path = self.directory / "etc" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        exported = mpi.variables(options) | {
            "NODE": str(self.index), "NODES": str(options.nodes), "NICS": str(options.nics),
            "TERM": os.environ.get("TERM", "dumb"),
            "CXI_MODULE": str(self.options.module or build.module_file(kernel)),
        }
        lines = [
            [f"address=10.0.0.{self.index + 1}/24"],
            ["export", *(f"{name}={value}" for name, value in exported.items())],
            *(["share", str(n), str(path)] for n, path in enumerate(options.shares)),
            ["ln", "-s", str(options.cores or Path.cwd()), "/run/cxivm/cores"],
            ["cd", os.getcwd()],
        ]
        if options.slingshot:
            slingshot.write_guest_libraries(self.directory / "etc")
            lines += [["export", *map("=".join, slingshot.variables().items())],
                      slingshot.guest_command()]
        if opensm_log := options.log_file(f"{self.name}-opensm"):
            lines.append(["ln", "-s", str(opensm_log), "/var/log/opensm.log"])
        (self.directory / "node").write_bytes(os.fsencode("\n".join(map(shlex.join, lines))))

    def power_on(self) -> None:
        """Starts the guest and connects to its agent, without waiting for it to boot."""
        self.start_qemu()
        self.connect()

    def start_qemu(self) -> None:
        """Starts the guest's file server and QEMU."""
        self.write_settings()
        first = self.index * self.options.nics
        nics = [self.cluster / f"sim/nic{first + n}.sock" for n in range(self.options.nics)]
        argv = qemu.command(self.options, self.index, self.directory, self.console, nics,
                            self.cluster / "switch")
        server = shares.serve(self.options.shares, self.directory)
        self.running.callback(server.stop)
        server.wait_until((self.directory / "shares.sock").exists)
        self.qemu = Child(argv, self.directory / "qemu.log")
        self.running.callback(self.qemu.stop)
        self.killed = False
        try:
            self.monitor = qemu.Monitor(self.qemu.connect(self.directory / "monitor"))
            self.running.callback(self.monitor.stream.close)
            self.pin()
        except ConnectionError:
            self.qemu.wait()
            raise Failure(f"QEMU did not start\n{self.qemu.log}".rstrip()) from None

    def pin(self) -> None:
        """Pins each virtual CPU to a core, if asked to or if there are as many cores as CPUs."""
        cores = sorted(os.sched_getaffinity(0))
        fits = self.options.nodes * self.options.cpus == len(cores) and not self.options.hosts
        if self.options.pin or fits:
            for cpu in self.monitor.execute("query-cpus-fast"):
                number = self.index * self.options.cpus + cpu["cpu-index"]
                os.sched_setaffinity(cpu["thread-id"], {cores[number % len(cores)]})

    def connect(self) -> None:
        """Connects to the agent's serial port."""
        self.agent = Agent(self.name, self.qemu.connect(self.directory / "agent"),
                           self.cluster / "sim/control.sock")
        self.running.callback(self.agent.close)

    def wait_for_boot(self) -> None:
        """Waits until the agent says that it is ready."""
        agent = self.agent
        with agent.changed:
            agent.changed.wait_for(lambda: agent.ready or not agent.alive, BOOT_SECONDS)
        if not agent.ready:
            raise Failure(f"{self.name} did not boot\n{self.log[-4000:]}{self.qemu_log}".rstrip())

    def kill(self) -> None:
        """Kills QEMU, which to the guest is a loss of power."""
        self.killed = True
        self.running.close()

    def reset(self) -> None:
        """Resets the virtual machine and waits for it to boot. It stays connected to the model."""
        self.monitor.execute("stop")
        self.agent.close()
        self.monitor.execute("set-action", reboot="reset")
        self.monitor.execute("system_reset")
        self.connect()
        self.monitor.execute("cont")
        self.wait_for_boot()
        self.monitor.execute("set-action", reboot="shutdown")

    @property
    def alive(self) -> bool:
        """Whether the guest is running: it has not been killed, and has not crashed."""
        return not self.killed and self.agent.alive

    def start(self, command: str | Sequence[str], user: int = 0, interactive: bool = False,
              sink: Sink | None = None) -> Process:
        """Starts a command in the guest: a list of words, or a string for `bash -e`.

        Its input is closed at once, unless it is `interactive`.
        """
        if isinstance(command, str):
            process = self.agent.spawn(["bash", "-ec", command], user, command, sink)
        else:
            process = self.agent.spawn(command, user, shlex.join(command), sink)
        if not interactive:
            process.send(b"")
        return process

    def run(self, command: str | Sequence[str], timeout: float = 60, user: int = 0,
            check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a command as `start` does, waits for it, and returns its result."""
        return self.start(command, user).wait(timeout, check)

    @property
    def log(self) -> str:
        """What the kernel has printed so far, down to the informational level."""
        return self.console.read_text(errors="replace")

    @property
    def qemu_log(self) -> str:
        """What QEMU has printed."""
        path = self.directory / "qemu.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def flush_log(self) -> None:
        """Waits until `log` has all that the kernel has logged."""
        mark = f"cxivm: mark {uuid.uuid4().hex[:8]}"
        self.run(["sh", "-c", f"echo '<2>{mark}' >/dev/kmsg"])
        deadline = time.monotonic() + START_SECONDS
        while mark not in self.log:
            if not self.alive or time.monotonic() > deadline:
                raise Failure(f"the console of {self.name} has stopped\n{self.qemu_log}".rstrip())
            time.sleep(0.01)

    def scan_for_leaks(self) -> None:
        """Runs kmemleak on the debug kernel, and copies its findings to the kernel's log."""
        # An object is reported once it is five seconds old, and unchanged since the last scan.
        self.run(f"echo scan >{KMEMLEAK}; sleep 5; echo scan >{KMEMLEAK}\n"
                 f"while read -r line; do echo \"<3>$line\" >/dev/kmsg; done <{KMEMLEAK}", 600)
