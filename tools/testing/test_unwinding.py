# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A failed allocation or a refused admin command, at any step, leaves nothing behind.

The C program compares the device's objects and the pinned memory; kmemleak finds the rest.
"""

import pytest

from support.programs import cases, run_case

PROGRAM = "cxi-test-unwind"
CASES = cases(PROGRAM)
HOUR = 3600
# What the core, and a failed probe, say about it.
pytestmark = pytest.mark.kernel_log(
    r"\] (cxiverbs [\da-f:.]+|infiniband cxi_\d|debugfs|kobject): (?!the device has failed)",
    # Without the limits of its first two services, the device must not run.
    r"the device has failed \(AccountSet refused")


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("commands_in")])
def test_device_refusal(node, case):
    run_case(node, PROGRAM, case)


def test_device_refusal_in_probe(node):
    print(run_case(node, PROGRAM, "probe_commands", timeout=300).stdout)


@pytest.mark.parametrize("chosen", [
    pytest.param([*(case for case in CASES if case.startswith("allocations_in")),
                  "probe_allocations_sampled"], id="calls"),
    pytest.param(["probe_commands", "probe_own_allocations"], id="probe", marks=pytest.mark.soak),
    # Each receive of QP0 and QP1 repeats the same steps, so the core is told to post its fewest.
    pytest.param(["probe_allocations"], id="core", marks=[
        pytest.mark.soak, pytest.mark.cluster(append="ib_core.recv_queue_size=64")]),
])
def test_allocation_failure(debug_node, cluster, chosen):
    # The kernel's DMA checks turn themselves off when one of their own allocations fails.
    cluster.discard()
    for case in chosen:
        print(case, run_case(debug_node, PROGRAM, case, timeout=2 * HOUR).stdout)
    debug_node.scan_for_leaks()
