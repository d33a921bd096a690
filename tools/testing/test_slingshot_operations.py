# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The data and the events of each operation, and isolation, through HPE's libcxi.

The programs run on node0. Its two NICs are on different leaves, with a spine between them.
"""

import pytest

from support.device import resources
from support.fabric import growth, sim
from support.jobs import restore_services
from support.programs import run_case
from support.slingshot import native_cases
from support.waiting import eventually

pytestmark = [
    pytest.mark.cluster(slingshot=True, nics=2, topology="fat-tree:leaves=4,spines=2,hosts=1"),
    pytest.mark.usefixtures("native_programs"),
]
OPERATIONS = "cxi-test-native-operations"


def run_all_operations(node, devices):
    result = node.run(f"{OPERATIONS} -- {devices}", timeout=600, user=1000)
    assert result.stdout.count("ok ") == len(native_cases("operations"))


@pytest.mark.parametrize("case", native_cases("operations"))
def test_operation(pair, case):
    run_case(pair[0], OPERATIONS, case, user=1000)


def test_every_operation_under_loss(pair):
    again = growth(pair, "tx_retransmissions")
    sim(pair, "link", "set", "1", "--loss", "1%")
    try:
        run_all_operations(pair[0], "0 1")
    finally:
        sim(pair, "link", "clear", "1")
    assert min(again()[:2]) > 10


def test_every_operation_within_one_nic(pair):
    before = resources(pair[0])
    run_all_operations(pair[0], "0 0")
    eventually("all that they held is released", lambda: resources(pair[0]) == before)


@pytest.mark.parametrize("case", native_cases("isolation"))
def test_isolation(pair, case):
    try:
        run_case(pair[0], "cxi-test-native-isolation", case)
    except Exception:
        restore_services(pair[0])
        raise
