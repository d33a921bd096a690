# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Generated bad input, and long mixed traffic. The long forms print their figures."""

import os
import re
import statistics
import time
from pathlib import Path

import pytest

from support.device import logs_nothing, resources

SEED = os.environ.get("CXI_TEST_SEED", "1")
# What the kernel holds, and cannot take back when memory runs short.
GUEST_MEMORY = ("SUnreclaim", "VmallocUsed", "PageTables", "AnonPages")


def kibibytes(text, names):
    return sum(int(re.search(rf"^{name}:\s+(\d+)", text, re.MULTILINE)[1]) for name in names)


def feed_bad_input(node, cases):
    before = resources(node)
    with logs_nothing(node):
        print(node.run(f"CXI_TEST_SEED={SEED} CXI_TEST_CASES={cases} cxi-test-fuzz",
                       timeout=200 + cases / 20).stdout)
    assert resources(node) == before


def start_traffic(node, seconds):
    return node.start(f"CXI_TEST_SEED={SEED} CXI_TEST_SECONDS={seconds} cxi-test-soak")


def test_bad_input(debug_node):
    feed_bad_input(debug_node, 2000)


def test_mixed_traffic(debug_node):
    before = resources(debug_node)
    start_traffic(debug_node, 5).wait(200)
    assert resources(debug_node) == before


@pytest.mark.soak
def test_bad_input_amid_mixed_traffic(debug_node):
    before = resources(debug_node)
    traffic = start_traffic(debug_node, 60)
    bad_input = debug_node.start(f"CXI_TEST_SEED={SEED} cxi-test-fuzz")
    print(traffic.wait(400).stdout, bad_input.wait(400).stdout)
    assert resources(debug_node) == before


@pytest.mark.soak
@pytest.mark.timeout(6000)
def test_bad_input_at_length(debug_node):
    feed_bad_input(debug_node, 100_000)
    debug_node.scan_for_leaks()


@pytest.mark.soak
@pytest.mark.timeout(2400)
@pytest.mark.cluster(cpus=4)
def test_mixed_traffic_at_length(debug_node, cluster):
    seconds = 20 * 60
    before = resources(debug_node)
    traffic = start_traffic(debug_node, seconds)
    samples = {"guest": [], "model": []}
    end = time.monotonic() + seconds - 20
    while time.monotonic() < end and traffic.returncode is None:
        time.sleep(10)
        meminfo = debug_node.run(["cat", "/proc/meminfo"], timeout=300).stdout
        samples["guest"].append(kibibytes(meminfo, GUEST_MEMORY))
        samples["model"].append(
            kibibytes(Path(f"/proc/{cluster.sim.pid}/status").read_text(), ["RssAnon"]))
    print(traffic.wait(300).stdout)

    # The first quarter is for caches, and KASAN's quarantine, to fill.
    growth = {}
    for name, sizes in samples.items():
        quarter = len(sizes) // 4
        early, late = (statistics.median(part) for part in (sizes[quarter:2 * quarter],
                                                            sizes[-quarter:]))
        print(f"{name}: {early:.0f} KiB in the second quarter, {late:.0f} KiB in the last")
        growth[name] = late / early
    assert max(growth.values()) < 1.05
    assert resources(debug_node) == before
    debug_node.scan_for_leaks()
