# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Malformed input to libcxi's interface, and a NIC that goes away under its traffic."""

import contextlib
import os
import re

import pytest

from support.device import DRIVER, RECOVERED, inject, logs, logs_nothing, pci_address, resources
from support.jobs import cxictl
from support.waiting import eventually

pytestmark = [pytest.mark.cluster(slingshot=True, nics=2, iommu=True),
              pytest.mark.usefixtures("native_programs")]
SEED = int(os.environ.get("CXI_TEST_SEED", "1"))


@contextlib.contextmanager
def leaving_nothing(node):
    """Checks that the device's objects, the pinned pages and the services end as they began."""
    def held():
        services = [(entry["device"], entry["id"], entry["resources"])
                    for entry in cxictl(node, "service list")]
        return resources(node), sorted(services, key=str), node.run(
            "ls /dev/cxi*; find /sys/class/cxi_user/*/clients -mindepth 1").stdout

    before = held()
    yield
    # A file is released a moment after its process has ended.
    with contextlib.suppress(pytest.fail.Exception):
        eventually("all is released", lambda: held() == before)
    assert held() == before


@contextlib.contextmanager
def traffic(node):
    """Keeps traffic going between the node's NICs. The block must take the first, and return it."""
    with leaving_nothing(node):
        survivor = node.start(["cxi-test-native-survivor"], user=1000, interactive=True)
        survivor.wait_for("^running")
        yield survivor
        node.run(["cxivm-port", "active"])
        if survivor.returncode is None:
            survivor.send(b"\n")
            assert "\nok loses_its_device" in survivor.wait().stdout


def tear_down(node, how):
    address = pci_address(node)
    with traffic(node) as survivor:
        if how == "sigkill":
            survivor.kill()
            survivor.wait(check=False)
        elif how == "unbind":
            node.run(f"echo {address} >{DRIVER}/unbind; test ! -e /dev/cxi0\n"
                     f"echo {address} >{DRIVER}/bind")
        elif how == "remove":
            node.run(f"echo 1 >{DRIVER}/{address}/remove; test ! -e /dev/cxi0\n"
                     "echo 1 >/sys/bus/pci/rescan")
        else:
            with logs(node, RECOVERED):
                with logs(node, "the device has failed"):
                    inject(node, how)
                inject(node, "clear")


def feed_malformed_input(node, cases, seed):
    with leaving_nothing(node), logs_nothing(node):
        output = node.run(f"CXI_TEST_SEED={seed} CXI_TEST_CASES={cases} cxi-test-native-fuzz",
                          timeout=200 + cases / 200).stdout
    print(output)
    assert sum(map(int, re.findall(r"(\d+) (?:accepted|refused)", output))) >= cases


@pytest.mark.kernel_log("the device has failed")
@pytest.mark.parametrize("how", ["sigkill", "unbind"])
def test_teardown_under_traffic(debug_node, how):
    tear_down(debug_node, how)


def scan_for_leaks(node):
    """Only the debug kernel has kmemleak. What it finds fails the test through the kernel's log."""
    if node.options.kernel == "debug":
        node.scan_for_leaks()


def test_malformed_input_beside_a_verbs_job(debug_node):
    feed_malformed_input(debug_node, 20_000, SEED)
    scan_for_leaks(debug_node)


@pytest.mark.soak
@pytest.mark.kernel_log("the device has failed")
def test_teardown_at_length(debug_node):
    for how in ["sigkill", "unbind", "remove", "fatal", "all-ones"] * 10:
        tear_down(debug_node, how)
    scan_for_leaks(debug_node)


@pytest.mark.soak
def test_malformed_input_at_length(debug_node):
    feed_malformed_input(debug_node, 1_000_000, SEED + 1)
    scan_for_leaks(debug_node)
