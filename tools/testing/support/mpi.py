# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""MPI programs on a cluster: ours in tools/testing/mpi, and the HPC Challenge."""

import re
from pathlib import Path

from vm.cache import CHECKOUT

from .fabric import growth
from .pool import SharedCluster
from .programs import host

HPCC_EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


def built(cluster: SharedCluster, name: str, compiler: str = "mpicc") -> Path:
    """Compiles one of our programs into the cluster's shared directory, once."""
    program = cluster.shared / name
    if not program.exists():
        host(compiler, "-O1", "-Wall", "-Werror", "-o", program,
             CHECKOUT / f"tools/testing/mpi/{name}.c")
    return program


def hpcc(cluster: SharedCluster, launcher: str = "mpirun", size: int = 160) -> None:
    """Runs hpcc with a rank on each node. It must verify, with its data through every port."""
    ranks = len(cluster.nodes)
    settings = HPCC_EXAMPLE.read_text()
    for name, value in {"Ns": size, "Ps": ranks // 2}.items():
        settings = re.sub(rf"(?m)^\d+(?= +{name}$)", str(value), settings)
    (cluster.shared / "hpccinf.txt").write_text(settings)
    report = cluster.shared / "hpccoutf.txt"
    report.unlink(missing_ok=True)
    sent = growth(cluster, "xmit_bytes")
    cluster[0].run(f"cd {cluster.shared}; {launcher} hpcc", timeout=600)
    summary = dict(re.findall(r"(?m)^(\w+)=(.*)$", report.read_text()))
    assert [summary[name] for name in ["Success", "CommWorldProcs", "MPIRandomAccess_Errors",
                                       "PTRANS_residual"]] == ["1", str(ranks), "0", "0"]
    assert min(sent()) > 10 << 20
