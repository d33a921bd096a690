# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A failed allocation or a refused admin command, at any step, leaves nothing behind.

The C program compares the device's objects and the pinned memory; kmemleak finds the rest.
"""

import pytest

from support.programs import cases, run_case

PROGRAM = "cxi-test-unwind"
CASES = cases(PROGRAM)
# What the core, and a failed probe, say about it.
pytestmark = pytest.mark.kernel_log(
    r"\] (cxiverbs [\da-f:.]+|infiniband cxi_\d|debugfs|kobject): (?!the device has failed)")


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("commands_in")])
def test_device_refusal(node, case):
    run_case(node, PROGRAM, case)


def test_device_refusal_in_probe(node):
    print(run_case(node, PROGRAM, "probe_commands", timeout=300).stdout)


# Most of probe's allocations are the kernel's own, and which of them a step hits varies. The IRQ
# core warns if it is one for /proc/irq.
@pytest.mark.parametrize("probe, seconds", [
    pytest.param([], 600, id="calls"),
    pytest.param(["probe_allocations_sampled"], 600, id="sampled", marks=pytest.mark.soak),
    pytest.param(["probe_commands", "probe_allocations_dense"], 7200, id="long",
                 marks=pytest.mark.soak),
])
def test_allocation_failure(debug_node, cluster, probe, seconds):
    # The kernel's DMA checks turn themselves off when one of their own allocations fails.
    cluster.discard()
    for case in [*(case for case in CASES if case.startswith("allocations_in")), *probe]:
        print(run_case(debug_node, PROGRAM, case, timeout=seconds).stdout)
    debug_node.scan_for_leaks()
