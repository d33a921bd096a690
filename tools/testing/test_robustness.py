# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Teardown at any moment and a failing device, under traffic and behind an IOMMU.

The victim is always node1. Its peer on node0 must get an error, and carry on.
"""

import contextlib
import random
import re
import time

import pytest

from support.device import (
    DEVICE, DRIVER, RECOVERED, inject, logs, pci_address, pinned_pages, resources)
from support.fixtures import on_each_kernel
from support.programs import client_server
from support.waiting import eventually

pytestmark = pytest.mark.cluster(iommu=True)

FAILED = "the device has failed"
# Any read of these counters is an admin command.
ADMIN_COMMAND = f"sleep 0.05; cat {DEVICE}/ports/1/hw_counters/tx_messages"


@contextlib.contextmanager
def traffic(pair, victim_survives=True, peer_case="loses_its_peer"):
    """Keeps checked traffic going both ways, which the block must break. Yields the victim."""
    ends = [node.start(["cxi-test-survivor", case], user=1000, interactive=True)
            for node, case in zip(pair, [peer_case, "loses_its_device"])]
    for end, other in zip(ends, reversed(ends)):
        other.wait_for(r"^address .*\n")
        end.send(re.search(r"address (.*\n)", other.stdout)[1].encode())
    for end in ends:
        end.wait_for("^connected")
    for end in ends:
        end.send(b"\n")
    for end in ends:
        end.wait_for("^running")
    yield ends[1]
    for end in ends if victim_survives else ends[:1]:
        assert "\nok loses_its" in end.wait().stdout


@contextlib.contextmanager
def unharmed(pair):
    """Checks that both nodes hold after the block what they held before it."""
    before = [resources(node) for node in pair]
    yield
    pair[1].run(["cxivm-port", "active"])
    assert [resources(node) for node in pair] == before


def pingpong(pair):
    _, client = client_server(*pair, "ibv_rc_pingpong -c -e -n 5 -r 5")
    assert "5 iters in" in client.stdout


def tear_down(pair, how, delay):
    node = pair[1]
    address = pci_address(node)
    with traffic(pair, victim_survives=how in ["unbind", "remove"]) as victim:
        time.sleep(delay)
        if how == "sigkill":
            victim.kill()
            victim.wait(check=False)
        elif how == "unbind":
            node.run(f"echo {address} >{DRIVER}/unbind")
        elif how == "remove":
            node.run(f"echo 1 >{DRIVER}/{address}/remove")
        elif how == "reboot":
            pair.reboot(node)
        else:
            node.kill()
    if how == "sigkill":
        eventually("the context goes", lambda: not node.run("rdma resource show ctx").stdout)
    elif how == "unbind":
        node.run(f"echo {address} >{DRIVER}/bind")
    elif how == "remove":
        node.run("echo 1 >/sys/bus/pci/rescan")
    elif how == "power":
        pair.reboot(node)


def tear_down_often(pair, ways):
    chance = random.Random(len(ways))
    for how in chance.sample(ways, len(ways)):
        with unharmed(pair):
            tear_down(pair, how, chance.random() / 5)
    pingpong(pair)


def test_teardown_under_traffic(debug_pair):
    tear_down_often(debug_pair, ["sigkill", "unbind", "remove"])


@pytest.mark.soak
def test_teardown_at_length(debug_pair):
    tear_down_often(debug_pair, ["sigkill", "unbind", "remove"] * 60)
    for node in debug_pair:
        node.scan_for_leaks()


@pytest.mark.soak
def test_suspend_and_resume_under_traffic(pair):
    node = pair[1]
    service = node.run("cxictl service create --vni 42 --uid 1001").stdout.strip()
    with unharmed(pair), traffic(pair):
        # The NIC is suspended first. Then virtio-fs, which cannot be, has the kernel resume it.
        with logs(node, "virtio-fs: suspend/resume not yet supported"):
            node.run("echo 0 >/sys/power/pm_async; ! echo freeze >/sys/power/state")
    node.run(f"cxictl service delete {service}")
    pingpong(pair)


# The debug kernel takes five times as long to boot.
def test_a_guest_goes_down_under_traffic(pair):
    tear_down_often(pair, ["reboot", "power"])


@pytest.mark.soak
def test_a_guest_goes_down_often(debug_pair):
    tear_down_often(debug_pair, ["reboot", "power"] * 10)
    debug_pair[0].scan_for_leaks()


@pytest.mark.kernel_log(FAILED)
@pytest.mark.parametrize("fault, reason", [
    ("fatal", "fatal error"),
    ("all-ones", "does not answer"),
    ("admin-wrong", "a wrong reply"),
    ("admin-missing", "no reply in time"),
    ("admin-late 5500", "no reply in time"),
    ("bad-events", "corrupt"),
])
def test_a_failed_device_recovers(debug_pair, fault, reason):
    node = debug_pair[1]
    with unharmed(debug_pair), logs(node, RECOVERED):
        with traffic(debug_pair), logs(node, f"{FAILED}.*{reason}"):
            inject(node, fault)
            if fault.startswith("admin"):
                node.run(ADMIN_COMMAND, check=False)
        inject(node, "clear")


@pytest.mark.kernel_log(FAILED)
def test_a_device_cannot_keep_a_region_by_calling_it_busy(debug_pair):
    node = debug_pair[1]
    with unharmed(debug_pair), logs(node, RECOVERED):
        with traffic(debug_pair, victim_survives=False) as victim:
            inject(node, "regions-busy")
            with logs(node, f"{FAILED}.*MdDestroy refused"):
                victim.kill()
            inject(node, "clear")


@pytest.mark.kernel_log(FAILED)
def test_a_service_outlasts_a_recovery(debug_pair):
    node = debug_pair[1]
    service = node.run("cxictl service create --vni 77 --uid 1000").stdout.strip()
    with logs(node, RECOVERED):
        inject(node, "fatal")
    node.run("cxivm-port active")
    program = "SLINGSHOT_VNIS=77 ibv_rc_pingpong -c -n 5 -r 5"
    assert "5 iters in" in client_server(node, node, program, user=1000)[1].stdout
    assert node.run(program, user=1001, check=False).returncode
    node.run(f"cxictl service delete {service}")


@pytest.mark.parametrize("fault", ["admin-late 300", "bad-notifications", "lose-interrupts 3"])
def test_a_lesser_fault_changes_nothing(debug_pair, fault):
    with unharmed(debug_pair):
        inject(debug_pair[1], fault)
        pingpong(debug_pair)


@pytest.mark.kernel_log("interface version", "probe with driver cxiverbs failed")
def test_another_major_version_is_refused(debug_pair):
    node = debug_pair[1]
    address = pci_address(node)
    node.run(f"echo {address} >{DRIVER}/unbind")
    inject(node, "version 2 5")
    with logs(node, r"has interface version 2\.5, but this driver needs 1\.0"):
        node.run(f"! echo {address} >{DRIVER}/bind")
    inject(node, "version 1 7")
    node.run(f"echo {address} >{DRIVER}/bind; cxivm-port active")
    inject(node, "clear")


def test_sysfs_names_the_model(debug_pair):
    files = debug_pair[1].run(f"cd {DEVICE}; cat hca_type hw_rev board_id device/revision").stdout
    *shown, pci_revision = files.split()
    assert shown == ["CXI", "1", "1af4:10fc"] and pci_revision == "0x01"


def test_debugfs_lists_ptes_and_queues(debug_pair):
    def listing(name):
        lines = debug_pair[1].run(f"cat /sys/kernel/debug/cxiverbs-*/{name}").stdout.splitlines()
        return [dict(zip(words[::2], words[1::2])) for words in map(str.split, lines)]

    with traffic(debug_pair, victim_survives=False) as victim:
        qpn = victim.stdout.split()[3]
        [pte] = [pte for pte in listing("ptes") if pte["endpoint"] == qpn]
        assert (pte["transport"], pte["state"], pte["vni"]) == ("Rc", "ReadyToSend", "1")
        assert pte["receives"] == "4"
        kinds = [queue["kind"] for queue in listing("command_queues") if queue["pte"] == pte["pte"]]
        assert sorted(kinds) == ["Target", "Transmit"]
        assert pte["eq"] in [queue["eq"] for queue in listing("event_queues")]
        victim.kill()
    eventually("the PTE goes", lambda: pte["pte"] not in [pte["pte"] for pte in listing("ptes")])


@pytest.mark.kernel_log(FAILED)
@pytest.mark.cluster(iommu=False)
@on_each_kernel
def test_the_model_is_killed(pair, kernel):
    with traffic(pair, peer_case="loses_its_device"):
        # QEMU can abort if it talks to the model before it has seen that the socket is closed.
        for node in pair:
            node.monitor.execute("stop")
        pair.kill_sim()
        time.sleep(0.5)
        for node in pair:
            node.monitor.execute("cont")
    for node in pair:
        node.run(f"rmmod cxiverbs; test ! -e {DEVICE}")
        assert pinned_pages(node) == 0
