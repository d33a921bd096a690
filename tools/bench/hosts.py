# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What a cut link costs, beside bare MPI over the same TCP. There are no guests."""

import json
import os
import tempfile
import time
from pathlib import Path

from support.programs import host
from support.sim import Bench
from vm import build
from vm.cache import CHECKOUT
from vm.cluster import Cluster

from . import process
from .results import OURS, Results

# Two ranks that talk by TCP, in a network of their own.
MPIRUN = ["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "sh",
          "mpirun", "--allow-run-as-root", "-n", "2", "--oversubscribe", "--mca", "pml", "ob1",
          "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo",
          "--mca", "mpi_yield_when_idle", "0", "--prtemca", "prte_allowed_exit_without_sync", "1"]


def measure(_: Cluster, results: Results) -> None:
    build.parts(["sim-mpi"])
    host("cargo", "build", "--release", "--locked", "--example", "cut",
         cwd=CHECKOUT / "tools/sim-mpi")
    program = Path(os.environ["CARGO_TARGET_DIR"], "release/examples/cut")
    figures = json.loads(host("timeout", "300", *MPIRUN, program).stdout)
    for key, name, subjects in [
            ("latency", "Cut link: READ 8 B, one way (µs)", [OURS, "MPI"]),
            ("bandwidth", "Cut link: WRITE 1 MiB (MiB/s)", [OURS, "MPI"]),
            ("memory", "Rank beside a stopped one, after 5 s (MiB)", ["after 1 s", OURS])]:
        for subject, value in zip(subjects, figures[key]):
            results.add(name, value, subject)

    with tempfile.TemporaryDirectory() as directory, Bench(Path(directory)) as bench:
        job = bench.start(*MPIRUN, "cxi-sim", "serve", "--dir", directory, "--hosts", "a,b")
        bench.callback(job.stop, grace=5)
        job.wait_until(lambda: job.log.count("\nready") == 2)
        time.sleep(1)
        ranks = list(map(int, host("pgrep", "--parent", str(job.pid)).stdout.split()))
        results.add("Idle rank (% CPU)", max(map(process.cpu_share, ranks)))
        results.add("Idle rank (MiB)", max(map(process.resident, ranks)))
