# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Loading the module, using it and unloading it, again and again, on the debug kernel."""

import pytest

from support.programs import client_server


@pytest.mark.parametrize("rounds", [3, pytest.param(100, marks=pytest.mark.soak)])
def test_load_traffic_unload(debug_node, rounds):
    for _ in range(rounds):
        debug_node.run("rmmod cxiverbs; test ! -e /sys/class/infiniband/cxi_0\n"
                       "insmod $CXI_MODULE; cxivm-port active", timeout=120)
        _, result = client_server(debug_node, debug_node, "ibv_rc_pingpong -c -e -n 20 -r 20")
        assert "20 iters in" in result.stdout
    debug_node.run("rmmod cxiverbs")
    debug_node.scan_for_leaks()
    debug_node.run("insmod $CXI_MODULE; cxivm-port active", timeout=120)
