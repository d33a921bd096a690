# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The model as an MPI job, with a rank on each host."""

import os
import re
import shlex
import signal
from pathlib import Path

from ..model import Model
from ..options import Options
from .worker import DIRECTORY

HERE = Path(__file__).parent
# What mpirun calls the hosts, and their daemons call themselves. It would start the daemon of a
# host that it took for its own by itself, outside that host's worker.
ALIAS = "cxivm-host{}"
# A user's own variables go before these.
DEFAULTS = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_mpi_yield_when_idle": "0"}
RANK_ENDED = re.compile(r"^rank (\d+) ended with status (\d+)$", re.MULTILINE)


class Job(Model):
    """A running mpirun of `cxi-sim serve --hosts`."""

    def __init__(self, options: Options, directory: Path, show: bool) -> None:
        """mpirun leaves the command that starts each host's daemon in `directory`."""
        self.hosts, self.directory = options.hosts, directory
        self.waiting = set(self.hosts)
        # The name of each NIC's host.
        self.places: dict[int, str] = {}
        aliases = [ALIAS.format(number) for number in range(len(self.hosts))]
        mpirun = [
            "env", f"CXIVM_DAEMONS={directory}", "mpirun", "--allow-run-as-root",
            "--host", ",".join(aliases), "--map-by", "ppr:1:node", "--bind-to", "none",
            "--stdin", "none", "--leave-session-attached", "--prtemca", "plm", "ssh",
            "--prtemca", "plm_ssh_agent", "cxivm-daemon", "--prtemca", "plm_ssh_no_tree_spawn", "1",
            str(HERE / "bin/cxivm-rank")]
        os.environ.update(DEFAULTS | dict(os.environ), PATH=f"{os.environ['PATH']}:{HERE}/bin")
        super().__init__(options, DIRECTORY / "sim", show, mpirun, [
            f"--hosts={','.join(self.hosts)}", f"--nics-per-guest={options.nics}"])
        self.name = "cxi-sim"

    def notice(self, line: bytes) -> None:
        """Notes where the ranks have their NICs, and when all of them are ready."""
        if found := re.match(rb"and for NIC (\d+) on (\S+):$", line):
            self.places[int(found[1])] = found[2].decode()
        elif found := re.match(rb"ready on (\S+?)(: .*)?$", line):
            self.waiting.discard(found[1].decode())
            self.serving = not self.waiting

    def daemon_command(self, number: int) -> list[str]:
        """Waits for the command with which mpirun would have ssh start a host's daemon."""
        alias = ALIAS.format(number)
        self.wait_until((self.directory / alias).exists)
        script = f"hostname {shlex.quote(alias)}; {(self.directory / alias).read_text()}"
        return ["unshare", "--uts", "sh", "-c", script]

    def trouble(self) -> str | None:
        """Returns why the job is ending, if it is."""
        ended = [(self.hosts[int(rank)], int(status))
                 for rank, status in RANK_ENDED.findall(self.log)]
        # mpirun ends the other ranks with SIGTERM, on which they exit with 0.
        for host, status in sorted(ended, key=lambda each: (each[1] <= 128, not each[1])):
            if status > 128:
                return f"cxi-sim on host {host} was killed by {signal.Signals(status - 128).name}"
            said = [line for line in self.log.splitlines() if line.startswith("cxi-sim: ")]
            return "\n".join([f"cxi-sim on host {host} ended with status {status}", *said[-5:]])
        if self.poll() is not None:
            return f"mpirun ended with status {self.returncode}\n{self.log[-4000:]}"
        return None
