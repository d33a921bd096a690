# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""On-demand paging and dma-buf against the memory manager, with the C tests in c/paging."""

import json
import re

import pytest

from support import modules
from support.device import DRIVER, RECOVERED, inject, logs, pci_address, resources
from support.fabric import growth, sim
from support.programs import client_server, run_case
from support.waiting import eventually

PROGRAM = "cxi-test-paging"
CPU_LIST_FRACTION = "/proc/sys/vm/percpu_pagelist_high_fraction"
DMABUF = ["dmabuf_from_udmabuf", "dmabuf_that_moves_and_is_revoked"]
# The debug kernel has an IOMMU here, so a DMA after an invalidation is a fault in its log.
checked = pytest.mark.cluster(iommu=True)


def load_exporter(node):
    module = modules.built("exporter", node.options.kernel)
    node.run(f"test -e /dev/cxi-test-exporter || insmod {module}")


def vmstat(node, name):
    return int(node.run(["grep", "-w", name, "/proc/vmstat"]).stdout.split()[1])


def churn(node, case, rounds):
    before = {name: vmstat(node, name) for name in ["pswpout", "pswpin", "pgmigrate_success"]}
    # Compaction does not see the free pages on a CPU's own list, so that is kept short.
    node.run(f"mkswap -q /dev/ram0 && swapon /dev/ram0 && echo 10000 >{CPU_LIST_FRACTION}")
    try:
        output = node.run([PROGRAM, case, "--", str(rounds)], 600).stdout
    finally:
        node.run(f"swapoff /dev/ram0; echo 0 >{CPU_LIST_FRACTION}")
    print(output)
    assert output.endswith(f"ok {case}\n")
    assert [name for name, count in before.items() if vmstat(node, name) == count] == []


@checked
@pytest.mark.parametrize("case", [pytest.param("churn_explicit", marks=pytest.mark.soak),
                                  "churn_implicit"])
def test_traffic_while_the_address_space_changes(debug_node, case):
    churn(debug_node, case, 8)


@checked
@pytest.mark.soak
@pytest.mark.parametrize("case", ["churn_explicit", "churn_implicit"])
def test_churn_at_length(debug_node, case):
    for _ in range(10):
        churn(debug_node, case, 24)
    debug_node.scan_for_leaks()


@checked
def test_on_the_debug_kernel(debug_node):
    before = resources(debug_node)
    load_exporter(debug_node)
    for case in ["a_fault_stalls_only_its_qp", "a_region_goes_during_a_fault", *DMABUF]:
        run_case(debug_node, PROGRAM, case)
    for case in ["on_demand_advice", "on_demand_comes_and_goes_with_reregistration",
                 "dm_carries_traffic", "dm_stays_taken_while_it_is_mapped",
                 "tags_rendezvous_on_demand"]:
        run_case(debug_node, "cxi-test-offloads", case)
    debug_node.run("rdma statistic qp set link cxi_0/1 auto type on")
    run_case(debug_node, "cxi-test-offloads", "on_demand_rc")
    debug_node.run("rdma statistic qp set link cxi_0/1 auto off")
    assert resources(debug_node) == before


def workers_in_faults(node):
    return node.run("cat /proc/[0-9]*/wchan 2>/dev/null", check=False).stdout.count("userfault")


@checked
@pytest.mark.kernel_log("the device has failed")
@pytest.mark.parametrize("how", [
    "sigkill", "unbind", pytest.param("fatal", marks=pytest.mark.soak)])
def test_teardown_during_a_fault(debug_node, how):
    node = debug_node
    before, address = resources(node), pci_address(node)
    victim = node.start([PROGRAM, "stays_in_a_fault"], interactive=True)
    victim.wait_for("stalled")
    assert workers_in_faults(node) == 1
    if how == "sigkill":
        victim.kill()
        victim.wait(check=False)
    else:
        if how == "unbind":
            node.run(f"echo {address} >{DRIVER}/unbind; echo {address} >{DRIVER}/bind")
        else:
            with logs(node, RECOVERED):
                inject(node, "fatal")
        assert workers_in_faults(node) == 1
        victim.send(b"\n")
        assert victim.wait().stdout.endswith("ok stays_in_a_fault\n")
        node.run("cxivm-port active")
    eventually("the fault ends", lambda: not workers_in_faults(node))
    eventually("all is freed", lambda: resources(node) == before)
    run_case(node, "cxi-test-offloads", "on_demand_pins_nothing")


def test_a_sparse_region(node):
    print(run_case(node, PROGRAM, "a_sparse_terabyte_costs_only_the_pages_touched").stdout)


@pytest.mark.cluster(nics=2)
@pytest.mark.parametrize("case", DMABUF)
def test_dmabuf_under_loss(cluster, node, case):
    load_exporter(node)
    again = growth(cluster, "tx_retransmissions")
    sim(cluster, "link", "set", "1", "--loss", "0.3%")
    try:
        assert node.run(f"CXI_TEST_FAR=cxi_1 {PROGRAM} {case}", 120).stdout == f"ok {case}\n"
    finally:
        sim(cluster, "link", "clear", "1")
    assert sum(again()) > 0


def test_statistics_of_a_region(node):
    program = node.start([PROGRAM, "stays_to_be_counted"], interactive=True)
    program.wait_for("counted")
    regions = json.loads(node.run("rdma --json statistic show mr").stdout)
    program.send(b"\n")
    program.wait()
    assert [(each["page_faults"], each["page_prefetch"], each["page_invalidations"])
            for each in regions if "page_faults" in each] == [(3, 5, 2)]


@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_bw", "ib_send_bw -c UD -s 4096",
                                     "ib_send_bw -c XRC", "ib_write_bw -c XRC"])
def test_perftest(pair, program):
    faults = growth(pair, "page_faults")
    client = client_server(*pair, f"{program} -F --odp -n 200")[1]
    assert re.search(r"(?m)^ \d+ +200 ", client.stdout) and min(faults()) > 0


def test_ucx(pair):
    faults = growth(pair, "page_faults")
    client = pair[0].run("mpirun -n 2 -x UCX_REG_NONBLOCK_MEM_TYPES=host "
                         "ucx_perftest -t ucp_put_bw -s 262144 -n 200 -w 10 -B", 120)
    assert re.search(r"(?m)^Final: +200 ", client.stdout) and min(faults()) > 0
