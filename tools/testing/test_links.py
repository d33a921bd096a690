# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Unmodified programs between guests, over links that delay, limit, lose and corrupt."""

import json
import re
import time
from pathlib import Path

import pytest

from support.fabric import fields, growth, sim, status
from support.mpi import built
from support.programs import PERFTEST_PORT, cases, client_server, wait_for_listener
from support.storage import check_fio, fio, nvme_disk
from support.waiting import eventually

# Three guests with a manager: the link of node1 is impaired, and that of node2 never is.
pytestmark = pytest.mark.cluster(nodes=3)


@pytest.fixture
def impair(fabric):
    """Sets the link of node1, for this test."""
    yield lambda options: sim(fabric, "link", "set", "1", *options.split())
    sim(fabric, "link", "clear", "1")


def perftest(server, client, command):
    """Returns the numbers of the result's row."""
    output = client_server(server, client, f"{command} -F", timeout=120)[1].stdout
    return [float(word) for word in re.findall(r"(?m)^ \d+ .*", output)[-1].split()]


def statistics(node):
    [port] = json.loads(node.run("rdma --json statistic show link cxi_0/1").stdout)
    return port


@pytest.mark.parametrize("fault", [
    "--loss 1%", pytest.param("--corrupt 1%", marks=pytest.mark.soak)])
@pytest.mark.parametrize("program", [
    "ibv_rc_pingpong -c -e -s 20000", "ibv_srq_pingpong -c -e -s 20000", "ibv_xsrq_pingpong -e",
    "cxidv_ru_pingpong -s 20000", "cxidv_rma -s 20000"])
def test_pingpongs_under_loss(fabric, impair, program, fault):
    again = growth(fabric, "tx_retransmissions")
    command = f"{program} -n 300"
    impair(fault)
    results = client_server(fabric[0], fabric[1], command, timeout=120, check=False)
    first, second = sorted(results, key=lambda result: result.returncode != 0)
    assert re.search("300 iters in|all data correct|success", first.stdout), results
    assert first.returncode == 0 and "invalid data" not in first.stdout + second.stdout
    # One end has had every message. If its very last ACK is lost, it has gone before the retry.
    assert second.returncode == 0 or "transport retry counter exceeded" in second.stderr, second
    assert sum(again()) > 0


@pytest.mark.parametrize("case", [case for case in cases("cxi-test-verbs")
                                  if re.match("exchange_(rc|xrc|ru)", case)])
def test_every_operation_on_a_slow_and_lossy_link(fabric, impair, case):
    impair("--delay 1ms --rate 1Gbit --loss 0.2%")
    for result in client_server(fabric[0], fabric[1], f"CXI_TEST_PEER=listen cxi-test-verbs {case}",
                                f"CXI_TEST_PEER=node0 cxi-test-verbs {case}", port=18600):
        assert result.stdout == f"ok {case}\n"


def test_mpi_under_loss(fabric, impair):
    built(fabric, "exchange")
    again = growth(fabric, "tx_retransmissions")
    impair("--loss 1%")
    result = fabric[0].run(f"cd {fabric.shared}; mpirun --host node0,node1 ./exchange", 300)
    assert result.stdout == "240\n" and sum(again()) > 100


def test_nvme_under_loss(fabric, impair):
    with nvme_disk(fabric[0], fabric[1]) as disk:
        again = growth(fabric, "tx_retransmissions")
        impair("--loss 1%")
        check_fio(fabric[1].run(fio(disk, "--size=8M"), 300), 8 << 20)
        assert sum(again()) > 100
        impair("--loss 0")


@pytest.mark.alone
def test_total_loss_fails_after_the_timeouts(fabric, impair):
    command = "ib_write_bw -F --run_infinitely -D 1 --qp-timeout 16"
    wait_for_listener(fabric[0], fabric[0].start(command), PERFTEST_PORT)
    sent = growth(fabric, "tx_messages")
    client = fabric[1].start(f"{command} node0")
    eventually("it writes", lambda: sent()[1] > 100)
    timeouts = growth(fabric, "tx_ack_timeouts")
    impair("--loss 100%")
    start = time.monotonic()
    client.wait_until(lambda: "Failed status 12" in client.stderr, 30, "did not fail")
    # perftest asks for 7 retries.
    assert time.monotonic() - start == pytest.approx(8 * 4.096e-6 * 2**16, rel=0.1)
    assert timeouts()[1] == 8


@pytest.mark.parametrize("program, trips", [("ib_send_lat", 1), ("ib_read_lat", 2)])
@pytest.mark.alone
def test_perftest_sees_the_delay(fabric, impair, program, trips):
    impair("--delay 10ms")
    typical = perftest(fabric[0], fabric[1], f"{program} -s 8 -n 60")[4]
    assert typical == pytest.approx(trips * 10000, rel=0.1)


@pytest.mark.parametrize("program, rate", [("ib_write_bw", 200), ("ib_read_bw", 2000)])
@pytest.mark.alone
def test_perftest_sees_the_rate(fabric, impair, program, rate):
    waited = growth(fabric, "xmit_wait")
    impair(f"--rate {rate}mbit")
    average = perftest(fabric[0], fabric[1], f"{program} -N -s 1048576 -n {rate // 4}")[3]
    assert average * 2**20 * 8 / 1e6 == pytest.approx(rate, rel=0.1)
    assert program == "ib_read_bw" or waited()[1] > 1e6


@pytest.mark.alone
def test_a_flood_on_a_slow_link_costs_no_memory_and_slows_nothing_else(fabric, impair):
    def resident():
        text = Path(f"/proc/{fabric.sim.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", text)[1])

    def bandwidth():
        command = "ib_write_bw -N -s 1048576 -n 2000 -p 19000"
        output = client_server(fabric[2], fabric[0], f"{command} -F", port=19000)[1].stdout
        return float(re.findall(r"(?m)^ \d+ .*", output)[-1].split()[3])

    alone = max(bandwidth() for _ in range(3))
    impair("--rate 1mbit")
    # Both ends of this one sleep, and so leave the cores to the others. It has 64 MiB posted.
    flood = "ib_send_bw -F -e -c UC -s 1048576 -t 64 -r 128 -n 1000"
    arrived = growth(fabric, "rcv_bytes")
    wait_for_listener(fabric[1], fabric[1].start(flood), PERFTEST_PORT)
    before = resident()
    fabric[0].start(f"{flood} node1")
    eventually("the flood arrives", lambda: arrived()[1] > 100_000)
    beside = max(bandwidth() for _ in range(3))
    print(f"alone {alone} MiB/s, beside {beside} MiB/s, growth {resident() - before} KiB")
    assert resident() - before < 1024 and beside > alone / 2


def test_operators_see_the_counters(fabric, impair):
    def counters(*port):
        return fields(fabric[1].run(["perfquery", *port]).stdout)

    switch_port = [str(status(fabric)["switch"]["lid"]), "2"]
    for port in [[], switch_port]:
        fabric[1].run(["perfquery", "-R", *port])
    before = [statistics(node) for node in [fabric[0], fabric[1]]]
    impair("--loss 1% --corrupt 1% --rate 1Gbit")
    perftest(fabric[0], fabric[1], "ib_write_bw -s 1048576 -n 8")
    impair("--loss 0 --corrupt 0 --rate unlimited")
    sim(fabric, "link", "drop", "1", "ack")
    perftest(fabric[0], fabric[1], "ib_write_bw -s 8 -n 5 -t 1")

    own, switch = counters(), counters(*switch_port)
    assert all(int(count) > 0 for count in [
        own["PortXmitDiscards"], own["PortXmitWait"], switch["PortRcvErrors"]])
    for node, earlier, names in [
            (fabric[0], before[0], ["rx_sequence_errors", "rx_duplicates"]),
            (fabric[1], before[1], ["tx_retransmissions", "tx_sequence_errors"]),
            (fabric[1], before[1], ["tx_ack_timeouts"])]:
        now = statistics(node)
        assert all(now[name] > earlier[name] for name in names), now
    for port in [[], switch_port]:
        fabric[1].run(["perfquery", "-R", *port])
    assert counters()["PortXmitWait"] == "0"


def test_a_guest_sets_a_link_and_management_crosses_it(fabric, impair):
    fabric[2].run("cxi-sim link set nic1 --delay 100 ms --loss '0 %'")
    assert "\nlink 1: delay 100ms\n" in fabric[2].run("cxi-sim status").stdout
    lid = status(fabric)["nics"][1]["lid"]
    query = f"smpquery -t {{}} nodedesc {lid}"
    assert fabric[0].run(query.format(2000), check=False).returncode == 0
    impair("--loss 100%")
    assert fabric[0].run(query.format(300), check=False).returncode != 0
