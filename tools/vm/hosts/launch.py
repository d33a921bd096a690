# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Reaching the hosts. This runs outside the sandbox, where the user's ssh and srun are."""

import contextlib
import json
import os
import select
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import cache, sandbox
from ..cache import Failure
from ..step import DIE_WITH_PARENT
from . import check

# Tells the head in its sandbox the descriptors of its connections, in the order of the hosts.
CONNECTIONS = "CXIVM_CONNECTIONS"
SSH = ["ssh"]
SRUN = ["srun", "--nodes=1", "--ntasks=1", "--overlap", "--cpu-bind=none", "--unbuffered",
        "--nodelist"]
REACH_SECONDS = 20
END_SECONDS = 6
# The variables that describe this process's own sandbox or role.
OWN = {"CXI_BUILD", "CXIVM_SUPERVISED", sandbox.LAYER_PACKAGES}


def allocation() -> list[str]:
    """Returns the hosts of the Slurm allocation that we are in, or none."""
    if "SLURM_JOB_NODELIST" not in os.environ:
        return []
    return subprocess.check_output(["scontrol", "show", "hostnames"], text=True).split()


class Session:
    """The launcher that reaches one host, with its input and output on a socket."""

    def __init__(self, launcher: Sequence[str], host: str, script: str) -> None:
        self.launcher, self.host = launcher[0], host
        self.connection, theirs = socket.socketpair()
        # Ctrl-C must reach only the head, which then ends the hosts' work in order.
        with theirs:
            self.process = subprocess.Popen(
                [*DIE_WITH_PARENT, *launcher, host, "sh"], stdin=theirs.fileno(),
                stdout=theirs.fileno(), stderr=subprocess.PIPE, start_new_session=True)
        assert self.process.stderr
        with self.process.stderr as messages:
            self.printer = subprocess.Popen(["sed", "--unbuffered", f"s/^/{host}: /"],
                                            stdin=messages, stdout=2, start_new_session=True)
        # On the input, the script is the same for a launcher that joins its words as ssh does, and
        # for one that runs them.
        with contextlib.suppress(OSError):
            self.connection.sendall(os.fsencode(script))

    def wait_for_check(self, deadline: float) -> None:
        """Fails, naming the host, unless that says by the `deadline` that it has all it needs."""
        seen = b""
        while not (check.GREETING in seen and seen.endswith(b"\n")):
            if not select.select([self.connection], [], [], max(deadline - time.monotonic(), 0))[0]:
                raise Failure(f"cannot reach host {self.host}: no answer through {self.launcher} "
                              f"in {REACH_SECONDS} s")
            data = b""
            with contextlib.suppress(ConnectionResetError):
                data = self.connection.recv(4096)
            if not data:
                self.end(deadline)
                raise Failure(f"cannot reach host {self.host}, or run python3 there: "
                              f"{self.launcher} ended with status {self.process.returncode}")
            seen += data
        if problem := json.loads(seen.partition(check.GREETING)[2]):
            raise Failure(f"host {self.host} {problem}")

    def end(self, deadline: float) -> None:
        """Waits until the `deadline` for the launcher, and its last messages, and then kills it."""
        self.connection.close()
        for process in [self.process, self.printer]:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0.2))
            process.kill()
            process.wait()


def mark(directory: Path, marks: contextlib.ExitStack) -> str:
    """Returns the name of a new file that shows a host to share `directory`, if we can write it."""
    if not os.access(directory, os.W_OK):
        return ""
    return Path(marks.enter_context(
        tempfile.NamedTemporaryFile(prefix=".cxivm-", dir=directory)).name).name


@contextlib.contextmanager
def reaching(hosts: Sequence[str], launcher: list[str] | None, words: list[str],
             shares: list[Path]) -> Iterator[None]:
    """Connects to the hosts and checks them. In the block, `connections` has the connections.

    Each host's worker is to have the command line `words`.
    """
    launcher = launcher or (SRUN if "SLURM_JOB_ID" in os.environ else SSH)
    if not shutil.which(launcher[0]):
        raise Failure(f"there is no program {launcher[0]} to reach the hosts with")
    sessions: list[Session] = []
    patience = 0
    try:
        with contextlib.ExitStack() as marks:
            request = {
                "checkout": str(cache.CHECKOUT), "version": check.version(str(cache.CHECKOUT)),
                "directory": os.getcwd(), "words": words,
                "directories": {str(path): mark(path, marks) for path in shares},
                "variables": {name: value for name, value in os.environ.items()
                              if sandbox.INHERITED.fullmatch(name) and name not in OWN}}
            argv = ["exec", "python3", "-c", Path(check.__file__).read_text(), json.dumps(request)]
            for host in hosts:
                sessions.append(Session(launcher, host, shlex.join(argv) + "\n"))
            deadline = time.monotonic() + REACH_SECONDS
            for session in sessions:
                session.wait_for_check(deadline)
                session.connection.set_inheritable(True)
        os.environ[CONNECTIONS] = json.dumps([each.connection.fileno() for each in sessions])
        patience = END_SECONDS
        yield
    finally:
        for session in sessions:
            session.connection.close()
        deadline = time.monotonic() + patience
        for session in sessions:
            session.end(deadline)


def connections() -> list[int]:
    """Returns the descriptors of the connections that `reaching` has made."""
    return list(json.loads(os.environ[CONNECTIONS]))
