# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The verbs of the kernel's consumers, through the cases of tools/testing/kernel."""

import re

import pytest

from support import consumer
from support.device import resources
from support.fixtures import on_each_kernel

# The pools of the device, less index 0 and what the manual promises to processes.
KERNEL_LIMITS = {
    "domains": 8191 - 4096 - 1024,
    "mds": 81919 - 65536 - 8192,
    "eqs": 8191 - 5120,
    "ptes": 8191 - 5120 - 1024,
    "les": 4194304 - 3670016,
}


@on_each_kernel
@pytest.mark.parametrize("case", [
    "rc", "uc", "ud", "atomics", "inline_data", "refusals", "discard", "discard_shared",
    "migration"])
def test_case(node, kernel, case):
    before = resources(node)
    assert consumer.run_case(node, case) == []
    assert resources(node) == before


def test_the_kernel_leaves_processes_their_part(node):
    before = resources(node)
    left = {name: limit - before[f"{name}_in_use"] for name, limit in KERNEL_LIMITS.items()}
    # The case starts with a PD, two regions, a CQ and an SRQ of 16.
    made = {"domains": left["domains"] - 1, "mds": left["mds"] - 2, "eqs": left["eqs"] - 1,
            "ptes": left["ptes"] - 1, "les": (left["les"] - 16) // 16384}
    assert consumer.run_case(node, "exhaust", 600) == [
        f"{name} {count}, then error -12" for name, count in made.items()]
    assert resources(node) == before


def test_unread_completions_do_not_slow_teardown(node):
    """1,000 QPs with 64 completions each. Searching the CQ for each QP reads 64 million events."""
    report = "\n".join(consumer.run_case(node, "time_teardown", 600))
    print(report)
    read, unread = map(int, re.fullmatch(r"read: (\d+) ms\nunread: (\d+) ms", report).groups())
    assert unread < 3 * read + 1000
