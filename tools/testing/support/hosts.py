# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Hosts for `--hosts`: network namespaces with an sshd each, joined by veth to that of the head."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from vm import build
from vm.cache import CHECKOUT
from vm.child import Child
from vm.cluster import Cluster
from vm.named import commands
from vm.named.record import Record
from vm.options import Options

from .cxivm import FROM_A_HOST
from .programs import host
from .waiting import eventually

NAMES = ["alpha", "beta", "gamma"]
HEAD = "head"


def inside(name: str) -> list[str]:
    """Returns what goes before a command that is to run in a host's network."""
    return ["nsenter", f"--net=/run/netns/{name}"]


class Network(contextlib.ExitStack):
    """The hosts, and `shared`, a working directory that they all have."""

    def __init__(self) -> None:
        super().__init__()
        self.keys = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ssh-")))
        self.shared = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="shared-")))
        self.shared.chmod(0o777)
        self.servers: dict[str, Child] = {}

    def start(self) -> None:
        key = self.keys / "key"
        host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (self.keys / "known").write_text(f"* {key.with_suffix('.pub').read_text()}")
        (self.keys / "sshd").write_text(
            f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n")
        settings = [f"IdentityFile {key}", f"UserKnownHostsFile {self.keys}/known"]
        Path("/run/sshd").mkdir(exist_ok=True)
        self.callback(Path("/run/sshd").rmdir)
        for name in [HEAD, *NAMES]:
            host("ip", "netns", "add", name)
            self.callback(host, "ip", "netns", "delete", name)
            self.run(name, "ip link set lo up")
        self.run(HEAD, "ip link add lan type bridge; ip address add 192.0.2.1/24 dev lan\n"
                       "ip link set lan up")
        for number, name in enumerate(NAMES, 2):
            self.run(HEAD, f"ip link add {name} type veth peer eth0 netns {name}\n"
                           f"ip link set {name} master lan up")
            self.run(name, f"ip address add 192.0.2.{number}/24 dev eth0; ip link set eth0 up")
            settings += [f"Host {name}", f"HostName 192.0.2.{number}"]
            server = self.servers[name] = Child(
                [*inside(name), "unshare", "--mount", "--ipc", "/usr/sbin/sshd", "-D", "-e",
                 "-f", self.keys / "sshd"], self.keys / f"{name}.log")
            self.callback(server.stop)
            server.wait_until(lambda: "listening" in server.log)
        (self.keys / "ssh").write_text("\n".join(settings))

    def run(self, name: str, script: str) -> str:
        return host(*inside(name), "sh", "-ec", script).stdout

    @contextlib.contextmanager
    def changed(self, name: str, change: str, undo: str) -> Iterator[None]:
        """Runs a script in a host's network and with its mounts, and another afterwards."""
        enter = ["nsenter", f"--target={self.servers[name].pid}", "--net", "--mount", "sh", "-ec"]
        host(*enter, change)
        try:
            yield
        finally:
            host(*enter, undo)

    @contextlib.contextmanager
    def impaired(self, name: str, delay: str, loss: str) -> Iterator[None]:
        """Passes a host's frames through wirefilter, in its units. Not every kernel has netem."""
        hub = self.keys / "hub"
        with contextlib.ExitStack() as stack:
            self.run(HEAD, f"ip link add detour up type bridge; ip link set {name} master detour\n"
                           "ip tuntap add near mode tap; ip link set near master detour up\n"
                           "ip tuntap add far mode tap; ip link set far master lan up")
            stack.callback(self.run, HEAD, f"ip link set {name} master lan\n"
                           "for link in near far detour; do ip link delete $link; done")
            # Both programs end with their input.
            for argv in [["vde_switch", "--hub", "--tap", "near", "--sock", str(hub)],
                         ["wirefilter", "-v", f"{hub}:tap://far", "-d", delay, "-l", loss]]:
                program = stack.enter_context(subprocess.Popen(
                    [*inside(HEAD), *argv], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL))
                stack.callback(program.terminate)
                eventually("the hub listens", (hub / "ctl").exists)
            yield

    def processes(self, name: str) -> dict[int, str]:
        """Returns the names of the processes on a host, but for sshd's."""
        found = {}
        for pid in host("ip", "netns", "pids", name).stdout.split():
            with contextlib.suppress(OSError):
                found[int(pid)] = Path(f"/proc/{pid}/comm").read_text().strip()
        return {pid: comm for pid, comm in found.items() if not comm.startswith("sshd")}

    def cxivm(self, action: str, hosts: Sequence[str]) -> list[str]:
        """Returns the start of a command line that spreads a cluster over `hosts`."""
        return [*inside(HEAD), *FROM_A_HOST, action, "--no-build", "--timeout=600",
                "--hosts", ",".join(hosts), "--launcher", f"ssh -F {self.keys}/ssh"]


class Spread(Cluster):
    """A cluster that `cxivm up --hosts` has started, with what tests use of any cluster."""

    def __init__(self, network: Network, name: str) -> None:
        agents = commands.connect(name, "all")
        super().__init__(Options(nodes=len(agents)))
        self.name, self.shared = name, network.shared
        # The record's path is too long for a socket's address.
        self.control.parent.symlink_to(Record(name).path / "sim")
        for node, agent, state in zip(self.nodes, agents, Record(name).state()["nodes"]):
            node.agent, node.host = agent, state["host"]
            self.callback(agent.close)


@contextlib.contextmanager
def spread(network: Network, hosts: Sequence[str], *options: str) -> Iterator[Spread]:
    """Boots a cluster on `hosts`. Its kernels must report nothing."""
    name = f"hosts-{os.getpid()}"
    try:
        host(*network.cxivm("up", hosts), "--name", name, *options, cwd=network.shared)
        with Spread(network, name) as cluster:
            yield cluster
        state = Record(name).state()
        assert state["state"] == "up" and not any(node["reports"] for node in state["nodes"])
    finally:
        host(*FROM_A_HOST, "down", "--name", name)
    assert [network.processes(each) for each in NAMES] == [{}] * len(NAMES)


def install_unoptimised_ranks() -> None:
    """Installs cxi-sim-mpi from what the Rust tests have compiled. Optimising it takes minutes."""
    name = build.CRATES["sim-mpi"]
    host("cargo", "build", "--locked", "--workspace", f"--bin={name}", cwd=CHECKOUT / "tools")
    # Without the stamp, the next build that asks for this part replaces it.
    build.output("sim-mpi.stamp").unlink(missing_ok=True)
    build.install(Path(os.environ["CARGO_TARGET_DIR"], "debug", name), Path("/usr/local/bin", name))


@pytest.fixture(scope="module")
def network(pytestconfig: pytest.Config) -> Iterator[Network]:
    build.parts(build.PARTS)
    if pytestconfig.getoption("soak"):
        build.parts(["sim-mpi"])
    else:
        install_unoptimised_ranks()
    with Network() as made:
        made.start()
        yield made
