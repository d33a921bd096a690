# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The OSU benchmarks under MVAPICH, both from HPE's libfabric's package, over the cxi provider."""

import re

import pytest

from support.fabric import growth

pytestmark = pytest.mark.cluster(slingshot=True)

COLLECTIVES = ["allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "alltoallw",
               "bcast", "gather", "gatherv", "reduce", "reduce_scatter", "reduce_scatter_block",
               "scatter", "scatterv"]
VALIDATED = [
    *(f"pt2pt/osu_{name}" for name in ["latency", "bw", "bibw", "mbw_mr", "multi_lat",
                                       "latency_mp", "latency_mt"]),
    *(f"pt2pt/persistent/osu_{name}_persistent" for name in ["latency", "bw", "bibw"]),
    *(f"one-sided/osu_{name}_latency" for name in ["acc", "cas", "fop"]),
    *(f"collective/osu_{prefix}{name}" for prefix in ["", "i"] for name in COLLECTIVES),
]
# These have no option to validate.
OTHERS = [*(f"one-sided/osu_{name}" for name in [
    "put_latency", "put_bw", "put_bibw", "get_latency", "get_bw", "get_acc_latency"]),
    "collective/osu_barrier", "collective/osu_ibarrier"]
QUICK = ["pt2pt/osu_bibw", "one-sided/osu_acc_latency", "collective/osu_allreduce"]


@pytest.mark.parametrize("name", [
    pytest.param(name, marks=[pytest.mark.soak] * (name not in QUICK))
    for name in VALIDATED + OTHERS])
def test_benchmark(pair, name):
    options = "-i 3 -x 1" + " -c" * (name in VALIDATED) + " -t 2:2" * name.endswith("_mt")
    # OSU 7.5 crashes on a maximum without a minimum.
    options += " -m 4:65536" * (not re.search("barrier|cas|fop", name))
    portals, sent = growth(pair, "portals_unexpected"), growth(pair, "unicast_xmit_packets")
    output = pair[0].run("$CXI_SLINGSHOT/bin/mpiexec "
                         f"$CXI_SLINGSHOT/libexec/osu-micro-benchmarks/mpi/{name} {options}",
                         300).stdout
    rows = re.findall(r"(?m)^ *\d.*", output)
    assert rows and min(sent()) > len(rows) and sum(portals()) > 0, output
    if name in VALIDATED:
        assert all(re.search("Pass|passed", row) for row in rows), output
