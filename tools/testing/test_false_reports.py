# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A device that lies in its events, notifications and admin replies, behind an IOMMU."""

import re

import pytest

from support import consumer
from support.device import DEVICE, DRIVER, RECOVERED, inject, logs, pci_address, resources
from support.programs import client_server

FAILED = "the device has failed"
pytestmark = [pytest.mark.cluster(iommu=True), pytest.mark.kernel_log(FAILED)]
# Each is answered from across the link, through QP0 or QP1.
MANAGEMENT = ["smpquery -t 100 -D nodeinfo 0,1", "perfquery -t 100 1"]


@pytest.mark.parametrize("query", MANAGEMENT, ids=["qp0", "qp1"])
@pytest.mark.parametrize("fault", ["long-write", "null-event"])
def test_an_impossible_event_stops_the_device(debug_pair, fault, query):
    node = debug_pair[1]
    node.run(query)
    with logs(node, RECOVERED), logs(node, f"{FAILED}.*corrupt"):
        inject(node, fault)
        node.run(query, check=False)
    node.run(f"cxivm-port active; {query}")


def fuzz(pair, reports, one_in, seeds):
    """Gives each seed a new binding. Returns how many completions the consumer has checked."""
    node = pair[1]
    address, before, seen = pci_address(node), resources(node), len(node.log)
    consumer.load(node)
    for seed in seeds:
        inject(node, f"fuzz {reports} --one-in {one_in} --seed {seed}")
        rebind = f"echo {address} >{DRIVER}/unbind; echo {address} >{DRIVER}/bind"
        # Anything may fail here. The verdict is in the kernel's log.
        node.run(f"""set +e
            {rebind if reports == "replies" and seed % 2 == 0 else ""}
            for _ in 1 2 3; do {"; ".join(MANAGEMENT)}; ibv_devinfo -v; done &
            echo fuzz >{consumer.RUN}
            wait""", 300)
        inject(node, "clear")
        node.run(f"test ! -e {DRIVER}/{address} || echo {address} >{DRIVER}/unbind\n"
                 f"echo {address} >{DRIVER}/bind; cxivm-port active; test -e {DEVICE}", 120)

    node.flush_log()
    log = node.log[seen:]
    lines = consumer.reports(log)
    assert [line for line in lines if not line.startswith("checked")] == []
    assert resources(node) == before
    assert "5 iters in" in client_server(*pair, "ibv_rc_pingpong -c -e -n 5 -r 5")[1].stdout
    checked = sum(int(line.split()[1]) for line in lines)
    stops = len(re.findall(FAILED, log))
    print(f"{len(seeds)} seeds: {checked} completions checked, the device stopped {stops} times")
    # A damaged reply may stop the device before the consumer has a QP.
    assert stops and (reports == "replies" or checked > 10 * len(seeds))


# The core logs each of its own calls that fails, under the name "infiniband".
@pytest.mark.kernel_log(
    "recovery failed", "probe with driver cxiverbs failed", r"\] infiniband cxi_\d: ")
@pytest.mark.parametrize("seeds", [range(1, 3), pytest.param(
    range(3, 103), marks=[pytest.mark.soak, pytest.mark.timeout(3600)])], ids=["short", "long"])
@pytest.mark.parametrize("reports, one_in", [("events", 8), ("replies", 8)])
def test_damaged_reports_do_no_harm(debug_pair, reports, one_in, seeds):
    fuzz(debug_pair, reports, one_in, seeds)
