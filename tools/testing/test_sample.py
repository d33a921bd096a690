# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The sample driver, loaded beside cxiverbs."""

import pytest

from support import consumer, modules
from support.fixtures import on_each_kernel
from support.programs import client_server
from vm.cache import CHECKOUT

pytestmark = on_each_kernel
COUNT = f"python3 {CHECKOUT}/tools/testing/guest/loopback.py"


@pytest.fixture
def sample(node):
    node.run(f"insmod {modules.sample(node.options.kernel)}")
    yield
    node.run("! test -e /sys/module/rdma_loopback || rmmod rdma_loopback")


@pytest.mark.parametrize("case", ["errors", "reset", "absent"])
def test_case(node, kernel, sample, case):
    assert consumer.run_case(node, f"loopback_{case}") == []


def test_both_drivers_carry_traffic_and_unload(node, cluster, kernel, sample):
    links = node.run("rdma link").stdout
    assert "link loop0/1 state ACTIVE" in links and "link cxi_0/1" in links
    assert node.run(COUNT).stdout == "0\n"
    for case in ["loopback_send", "rc", "loopback_send"]:
        assert consumer.run_case(node, case) == []
    assert node.run(COUNT).stdout == "2\n"
    assert "5 iters in" in client_server(node, node, "ibv_rc_pingpong -d cxi_0 -c -n 5")[1].stdout

    assert node.run("rmmod rdma_loopback cxiverbs; rdma link").stdout == ""
    if kernel == "debug":
        node.scan_for_leaks()
    cluster.bring_up([node])
