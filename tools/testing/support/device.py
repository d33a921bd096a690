# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Breaking a node's first NIC, and seeing it come back."""

import contextlib
import re
from collections.abc import Iterator

import pytest

from vm.node import Node

from .waiting import eventually

DEVICE = "/sys/class/infiniband/cxi_0"
DRIVER = "/sys/bus/pci/drivers/cxiverbs"
RECOVERED = "the device has recovered"
# What any kernel says when an emulated CPU loses its turn on the host and, within a rate limit,
# when it refuses a huge private mapping of any file.
UNRELATED = re.compile("hrtimer|clocksource|sched: DL|__vm_enough_memory")


def pci_address(node: Node) -> str:
    return node.run(["readlink", f"{DEVICE}/device"]).stdout.strip().rpartition("/")[2]


def inject(node: Node, fault: str) -> None:
    """Has the model commit a fault, named as for `cxi-sim fault`."""
    node.run(["cxi-sim", "fault", str(node.index * node.options.nics), *fault.split()])


@contextlib.contextmanager
def logs(node: Node, pattern: str) -> Iterator[None]:
    """After the block, waits for a message that the kernel had not logged before it."""
    seen = len(node.log)
    yield
    eventually(f"{node.name} logs {pattern!r}", lambda: re.search(pattern, node.log[seen:]))


@contextlib.contextmanager
def logs_nothing(node: Node) -> Iterator[None]:
    """Checks that the kernel logs nothing during the block, at any level."""
    before = node.run(["dmesg"]).stdout.splitlines()
    yield
    log = node.run(["dmesg"]).stdout.splitlines()
    new = log[log.index(before[-1]) + 1:]
    if logged := [line for line in new if not UNRELATED.search(line)]:
        pytest.fail("\n".join([f"{node.name} logged {len(logged)} lines:", *logged[:20]]))


def pinned_pages(node: Node) -> int:
    # Each CPU keeps its part of a count to itself for up to a second.
    script = "echo 1 >/proc/sys/vm/stat_refresh; grep nr_foll_pin /proc/vmstat"
    _, acquired, _, released = node.run(["busybox", "sh", "-ec", script]).stdout.split()
    return int(acquired) - int(released)


def resources(node: Node) -> dict[str, int]:
    """Returns the number of each kind of object on the NIC, and of pinned pages."""
    lines = node.run(["busybox", "sh", "-ec", f"""
        cd {DEVICE}/ports/1/hw_counters
        for name in *s_in_use; do read -r value <$name; echo $name $value; done
        """]).stdout.splitlines()
    found = {name: int(value) for name, value in map(str.split, lines)}
    return found | {"pinned": pinned_pages(node)}
