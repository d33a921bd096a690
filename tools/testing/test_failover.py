# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Jobs on two guests outlive the cables, the switches and the managers of a fat tree."""

import pytest

from support.fabric import each, sim, status
from support.mpi import built
from support.programs import wait_for_listener
from support.topology import manager_log, route, start_manager
from support.waiting import eventually

pytestmark = pytest.mark.cluster(nodes=2, topology="fat-tree:leaves=3,spines=2,hosts=2")

GROUP, GROUP_PORT = "239.1.2.3", 5000
EXCHANGE_PORT = 18600


@pytest.mark.soak
def test_mpi_and_multicast_survive(fabric):
    """Each uplink and each spine fails in turn, so every route and multicast tree is hit."""
    first, second = fabric
    built(fabric, "exchange")
    # A fault during a sweep costs OpenSM its retries, which must take less time than UCX's.
    prompt = "--timeout 1000 --retries 2"
    start_manager(first, f"{prompt} --priority 9")
    start_manager(second, prompt, sminfo_polling_timeout=500, polling_retry_number=2)
    assert "Entering STANDBY" in manager_log(second)
    member = second.start(f"socat -u UDP4-RECV:{GROUP_PORT},ip-add-membership={GROUP}:10.1.0.2 -")
    job = first.start(f"cd {fabric.shared}; mpirun -n 2 ./exchange stop")

    def check_traffic(label):
        def arrives():
            first.run(f"echo '{label}' | socat -u - "
                      f"UDP4-DATAGRAM:{GROUP}:{GROUP_PORT},ip-multicast-if=10.1.0.1")
            return label in member.stdout

        rounds = job.stdout.count("\n")
        job.wait_until(lambda: job.stdout.count("\n") > rounds + 1, 120, f"go on after {label}")
        eventually(f"multicast after {label}", arrives)

    def is_whole():
        return first.run("iblinkinfo --line").stdout.count("Active/") == 2 * 12

    def fail(kind, name, when=""):
        sim(fabric, kind, "down", name)
        check_traffic(f"{name} down{when}")
        sim(fabric, kind, "up", name)
        eventually("the manager has every link active", is_whole)

    check_traffic("the start")
    for kind, name in [("link", "leaf1/3"), ("link", "leaf1/4"), ("switch", "spine0"),
                       ("switch", "spine1")]:
        fail(kind, name)

    first.run("kill -KILL $(cat /run/opensm.pid); rm /run/opensm.pid")
    check_traffic("the death of the master")
    eventually("the standby takes over", lambda: "SUBNET UP" in manager_log(second))
    assert {switch["sm_lid"] for switch in status(fabric)["switches"]} == {each(fabric, "lid")[1]}
    for spine in ["spine0", "spine1"]:
        fail("switch", spine, " under the new master")

    (fabric.shared / "stop").touch()
    assert int(job.wait().stdout.split()[-1]) > 0
    second.run("cxivm-sm stop")
    start_manager(first)


def test_a_qp_migrates_without_a_manager(fabric):
    first, second = fabric
    start_manager(first, "--lmc 1")
    first.run("cxivm-sm stop")
    one, other = each(fabric, "lid")
    primary, alternate = [
        {frozenset(link) for ends in [(one, other), (other, one)]
         for link in route(first, *(lid + bits for lid in ends))} for bits in [0, 1]]
    server = first.start("cxi-test-migrate -- listen 0 1", 1000)
    wait_for_listener(first, server, EXCHANGE_PORT)
    client = second.start("cxi-test-migrate -- node0 0 1", 1000)
    for end in server, client:
        end.wait_for("armed")
    sim(fabric, "link", "down", "{}/{}".format(*min(min(primary - alternate, key=sorted))))
    for end in server, client:
        assert end.wait().stdout.endswith("ok migrates\n")
    fabric.discard()
