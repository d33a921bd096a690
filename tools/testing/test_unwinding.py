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
    r"infiniband cxi_0: ", r"probe with driver cxiverbs failed with error -12")


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("commands_in")])
def test_device_refusal(node, case):
    run_case(node, PROGRAM, case)


def test_device_refusal_in_probe(node):
    run_case(node, PROGRAM, "probe_commands_all", timeout=300)


def test_allocation_failure(debug_node):
    for case in CASES:
        if case.startswith("allocations_in"):
            print(run_case(debug_node, PROGRAM, case, timeout=200).stdout)
    debug_node.scan_for_leaks()


@pytest.mark.parametrize("cases, seconds", [
    pytest.param(["probe_allocations_sampled"], 600, id="sampled"),
    pytest.param(["probe_commands_all", "probe_allocations_all"], 6 * 3600, id="all",
                 marks=pytest.mark.soak),
])
def test_failure_in_probe(debug_node, cases, seconds):
    for case in cases:
        print(run_case(debug_node, PROGRAM, case, timeout=seconds).stdout)
    debug_node.scan_for_leaks()
