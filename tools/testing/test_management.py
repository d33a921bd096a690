# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""OpenSM on four nodes: the diagnostics report the truth, and the fabric survives its changes."""

import re

import pytest

from support.device import DRIVER, pci_address
from support.fabric import PCAP, captured, each, fields, growth, reaches, sim, status
from support.programs import client_server, host
from support.waiting import eventually

pytestmark = captured

BROADCAST_MLID = 0xc000
# A query, and what its output has how many times.
SA_QUERIES = [
    ("NR", r"node_guid\.+0x02435849", 5),
    ("PIR", r"LinkState:\.+Active", 9),
    ("LR", r"FromPort\.", 8),
    ("SWIR", r"LinearFDBCap\.+0xC000", 1),
    ("PR --slid {lids[1]} --dlid {lids[2]}", r"dgid\.+fe80::243:5849:0:301", 1),
    ("MCMR --mlid 0xc000 --smkey 1", r"(?i)PortGid\.+fe80::243:5849:0:[1-4]01", 4),
    ("PKTR --smkey 1", r"PKey Table:\s+0xffff", 5),
    ("GIR", r"GUID 0\.+0x02435849", 5),
    ("LFTR", r"(?m)^\s+[1-5]\s+[0-4]$", 5),
    ("MFTR", r"0xc000\s+0x001e", 1),
]
PARTITIONS = """\
Default=0x7fff, ipoib : ALL=full;
Red=0x0011, ipoib : {0}=full, {1}=full;
Blue=0x0022, ipoib : {2}=full, {3}=limited, {1}=limited;
"""


def test_the_subnet_is_up(fabric):
    assert each(fabric, "state") == ["Active"] * 4
    assert len({status(fabric)["switch"]["lid"], *each(fabric, "lid")} - {0}) == 5
    log = fabric[0].run("cat /var/log/opensm.log").stdout
    assert "SUBNET UP" in log
    assert re.findall(r".*ERR \w+:.*", log.partition("SUBNET UP")[0]) == []


def test_a_fresh_fabric_has_no_errors(fabric):
    assert "5 nodes checked, 0 bad nodes found" in fabric[1].run("ibqueryerrors").stdout


def test_ibstat(fabric):
    nic, manager = status(fabric)["nics"][2], each(fabric, "lid")[0]
    lines = {line.strip() for line in fabric[2].run("ibstat").stdout.splitlines()}
    assert lines >= {"State: Active", "Physical state: LinkUp", "Rate: 200", f"SM lid: {manager}",
                     f"Base lid: {nic['lid']}", f"Port GUID: {nic['port_guid']}",
                     f"Node GUID: {nic['node_guid']}", "Link layer: InfiniBand", "CA type: CXI",
                     "Firmware version: 1.6.0"}


def test_discovery(fabric):
    fabric[3].run("printf 'the fourth' >/sys/class/infiniband/cxi_0/node_desc")
    topology = fabric[1].run("ibnetdiscover").stdout
    links = fabric[1].run("iblinkinfo --line").stdout
    for nic in status(fabric)["nics"]:
        port, guid, lid = nic["switch_port"], nic["node_guid"][2:], nic["lid"]
        assert re.search(rf'^\[{port}\]\s+"H-{guid}"\[1\].* lid {lid} 4xHDR$', topology, re.M)
        assert re.search(rf'switch" +\d+ +{port}\[ +\] ==\( 4X +53.125 Gbps Active/  LinkUp\)==> +'
                         rf'{nic["port_guid"]} +{lid} +1\[', links)
    assert set(re.findall(r'# "(.*?)"', topology)) == {
        "cxi-sim switch", "node0 cxiverbs", "node1 cxiverbs", "node2 cxiverbs", "the fourth"}


def test_the_manager_hears_of_a_changed_port(fabric):
    """Only trap 144 tells it: its light sweep looks at switches alone."""
    lid = each(fabric, "lid")[2]
    describe = "printf '%s' >/sys/class/infiniband/cxi_0/node_desc"
    for description in ["renamed", "node2 cxiverbs"]:
        fabric[2].run(describe % description)
        eventually("the new description", lambda: f"..{description}\n"
                   in fabric[1].run(f"saquery NR {lid}").stdout)

    def has_manager():
        return bool(int(fields(fabric[1].run(f"saquery PIR {lid}").stdout)["CapMask"], 16) & 2)

    assert not has_manager()
    holder = fabric[2].start("sleep 1000 </dev/infiniband/issm0")
    eventually("the new capability", has_manager)
    holder.kill()
    eventually("the old capabilities", lambda: not has_manager())


def test_smpquery(fabric):
    state, node = status(fabric), fabric[1]
    nic, switch = state["nics"][2], state["switch"]
    by_lid, by_route, by_both = [
        fields(node.run(f"smpquery {how}").stdout)
        for how in [f"nodeinfo {nic['lid']}", "-D nodeinfo 0,1,3",
                    f"-c nodeinfo {switch['lid']} 0,3"]]
    assert by_lid == by_route == by_both and by_lid["PortGuid"] == nic["port_guid"]

    port = fields(node.run(f"smpquery portinfo {nic['lid']} 1").stdout)
    assert [port[name] for name in ["Lid", "SMLid", "LinkState", "NeighborMTU"]] == [
        str(nic["lid"]), str(switch["sm_lid"]), "Active", "4096"]
    info = fields(node.run(f"smpquery switchinfo {switch['lid']}").stdout)
    assert int(info["LinearFdbTop"]) == max(switch["lid"], *each(fabric, "lid"))
    tables = node.run(f"for table in pkeys sl2vl vlarb; do smpquery $table {nic['lid']}; done")
    assert re.search(r"0: 0xffff 0x0000.*\| 6\| 7\| 0\|.*High priority", tables.stdout, re.S)
    assert "SMINFO_MASTER" in node.run("sminfo").stdout


def test_the_driver_refuses_bad_requests(fabric):
    node, lid = fabric[1], each(fabric, "lid")[2]
    for attribute, modifier, refusal in [(0x12, 0, 0x0c), (0x15, 2, 0x1c), (0x16, 1, 0x1c)]:
        dump = node.run(f"smpdump {lid} {attribute} {modifier}").stdout
        assert f"SMP status: {refusal:#x}" in dump

    node.run(f"ibportstate {lid} 1 mkey 0x5ec mkeyprot 2")
    try:
        assert node.run(f"smpquery -t 200 nodeinfo {lid}", check=False).returncode
        assert int(fields(node.run(f"smpquery -y 0x5ec portinfo {lid} 1").stdout)["MkeyViolations"])
    finally:
        node.run(f"ibportstate -y 0x5ec {lid} 1 mkey 0 mkeyprot 0")
    node.run(f"smpquery nodeinfo {lid}")


def test_counters(fabric):
    lids, switch = each(fabric, "lid"), status(fabric)["switch"]["lid"]
    ends = [(f"{lids[2]} 1", "PortXmitData"), (f"{switch} 3", "PortRcvData"),
            (f"{switch} 2", "PortXmitData"), (f"{lids[1]} 1", "PortRcvData")]
    fabric[0].run("".join(f"perfquery -R {end}; perfquery -Rx {end}\n" for end, _ in ends))
    sysfs = "cat /sys/class/infiniband/cxi_0/ports/1/counters/port_xmit_data"
    client_server(fabric[1], fabric[2], "ib_write_bw -F -s 65536 -n 100")

    words = 100 * 16 * (4096 + 24) // 4
    counts = [int(fields(fabric[0].run(f"perfquery {wide} {end}").stdout)[name])
              for end, name in ends for wide in ["", "-x"]]
    for count in [*counts, int(fabric[2].run(sysfs).stdout)]:
        assert words <= count < words * 1.05


def test_ibqueryerrors(fabric):
    node = fabric[1]
    node.run("ibqueryerrors --clear-errors", check=False)
    # The switch has no port 9, so it drops this and counts it where it came in.
    assert node.run("smpquery -t 100 -D nodeinfo 0,1,9", check=False).returncode
    report = node.run("ibqueryerrors --threshold-file /dev/null", check=False).stdout
    assert re.search(r"port 2: \[VL15Dropped == \d+\]", report) and "1 bad nodes" in report


def test_ibping(fabric):
    fabric[2].start("ibping -S")
    ping = f"ibping -f -t 500 -c %d {each(fabric, 'lid')[2]}"
    eventually("an answer", lambda: " 1 received" in fabric[1].run(ping % 1, check=False).stdout)
    assert "20 packets transmitted, 20 received" in fabric[1].run(ping % 20).stdout


def test_routes(fabric):
    lids, switch = each(fabric, "lid"), status(fabric)["switch"]["lid"]
    table = re.findall(r"^0x(\w{4}) (\d{3}) ", fabric[1].run(f"ibroute {switch}").stdout, re.M)
    assert {int(port): int(lid, 16) for lid, port in table} == dict(enumerate([switch, *lids]))
    multicast = fabric[1].run(f"ibroute -M {switch}").stdout
    assert re.search(rf"^{BROADCAST_MLID:#x} +x x x x $", multicast, re.M)
    trace = fabric[0].run(f"ibtracert {lids[1]} {lids[3]}").stdout
    assert re.search(rf"^\[1\] -> switch port .*\[2\] lid {switch}-.*\n"
                     rf"\[4\] -> ca port .*\[1\] lid {lids[3]}-", trace, re.M)


@pytest.mark.parametrize("query", SA_QUERIES, ids=lambda query: query[0].split()[0])
def test_saquery(fabric, query):
    words, pattern, count = query
    records = fabric[3].run("saquery " + words.format(lids=each(fabric, "lid"))).stdout
    assert len(re.findall(pattern, records)) == count, records


def test_a_link_goes_down_and_comes_back(fabric):
    node, switch = fabric[2], status(fabric)["switch"]["lid"]
    events = node.start("stdbuf -oL ibv_asyncwatch")
    events.wait_for("async event FD")
    downed = growth(fabric, "link_downed")

    node.run("cxi-sim link down 2")
    events.wait_for("IBV_EVENT_PORT_ERR")
    assert "State: Down" in node.run("ibstat").stdout
    assert fields(fabric[1].run(f"smpquery portinfo {switch} 3").stdout)["LinkState"] == "Down"
    assert not reaches(fabric[1], "node2-ib", 1)

    node.run("cxi-sim link up 2")
    events.wait_for("IBV_EVENT_PORT_ACTIVE")
    assert reaches(fabric[1], "node2-ib")
    assert downed() == [0, 0, 1, 0]
    assert "num:128" in fabric[0].run("cat /var/log/opensm.log").stdout


def test_the_managers_own_link_goes_down_and_comes_back(fabric):
    sim(fabric, "link", "down", "0")
    assert reaches(fabric[1], "node2-ib")
    sim(fabric, "link", "up", "0")
    assert reaches(fabric[3], "node0-ib")


def test_a_switch_port_is_disabled_and_enabled(fabric):
    port = f"ibportstate {status(fabric)['switch']['lid']} 4"
    fabric[1].run(f"{port} disable")
    assert each(fabric, "state")[3] == "Down"
    fabric[1].run(f"{port} enable")
    assert reaches(fabric[1], "node3-ib")


def test_a_port_that_disabled_itself_is_enabled_by_binding(fabric):
    node = fabric[3]
    address = pci_address(node)
    node.run("ibportstate -D 0 1 disable")
    assert each(fabric, "state")[3] == "Down"
    node.run(f"echo {address} >{DRIVER}/unbind; echo {address} >{DRIVER}/bind; cxivm-port ipoib")
    # IPoIB has a new QP. The others learn that from its ARP request, or when their entry expires.
    assert reaches(node, "node1-ib") and reaches(fabric[1], "node3-ib")


def test_a_guest_leaves_and_joins_again(fabric):
    lids = each(fabric, "lid")
    fabric[3].kill()
    eventually("the manager forgets the node",
               lambda: fabric[1].run("saquery NR").stdout.count("NodeRecord dump") == 4)
    fabric.reboot(fabric[3])
    assert reaches(fabric[3], "node1-ib")
    assert each(fabric, "lid") == lids


def test_the_manager_restarts_with_partitions(fabric):
    (fabric.shared / "partitions").write_text(PARTITIONS.format(*each(fabric, "port_guid")))
    events = fabric[2].start("stdbuf -oL ibv_asyncwatch")
    events.wait_for("async event FD")
    assert reaches(fabric[1], "node2-ib")
    fabric[0].run("cxivm-sm stop")
    assert reaches(fabric[1], "node2-ib")
    fabric[0].run(f"cxivm-sm start --qos --Pconfig {fabric.shared}/partitions")
    events.wait_for("IBV_EVENT_PKEY_CHANGE")
    events.wait_for("IBV_EVENT_CLIENT_REREGISTER")
    tables = [{0x8011}, {0x8011, 0x22}, {0x8022}, {0x22}]
    eventually("the partitions are set",
               lambda: [set(pkeys) - {0xffff} for pkeys in each(fabric, "pkeys")] == tables)
    assert reaches(fabric[3], "node0-ib")

    def index(node, pkey):
        pkeys = fabric[node].run("cd /sys/class/infiniband/cxi_0/ports/1/pkeys; grep . *").stdout
        return re.search(rf"^(\d+):{pkey:#06x}", pkeys, re.M)[1]

    # Members of one partition; full and limited; two limited ones; members of different ones.
    for server, server_pkey, client, client_pkey, allowed in [
            (0, 0x8011, 1, 0x8011, True), (2, 0x8022, 3, 0x22, True),
            (1, 0x22, 3, 0x22, False), (2, 0x8022, 1, 0x8011, False)]:
        write = "ib_write_bw -F -s 4096 -n 5 -u 8 --pkey_index="
        violations, received = growth(fabric, "pkey_violations"), growth(fabric, "rx_bytes")
        _, result = client_server(
            fabric[server], fabric[client], write + index(server, server_pkey),
            f"{write}{index(client, client_pkey)} node{server}", check=False)
        assert (result.returncode == 0) == allowed, result
        assert (violations()[server] == 0) == allowed
        assert (received()[server] >= 4096) == allowed
    lid = each(fabric, "lid")[2]
    assert int(fields(fabric[0].run(f"smpquery portinfo {lid} 1").stdout)["PkeyViolations"])

    fabric[0].run("cxivm-sm stop; cxivm-sm start")
    eventually("the partitions are gone", lambda: each(fabric, "pkeys") == [[0xffff]] * 4)
    assert reaches(fabric[3], "node1-ib")


def test_wireshark_decodes_the_capture(fabric):
    fabric[1].run(f"perfquery {status(fabric)['switch']['lid']} 1")
    # The manager's questions to its own node never reach the switch.
    fabric[1].run(f"smpquery nodeinfo {each(fabric, 'lid')[0]}")
    columns = ["_ws.col.info", "infiniband.nodeinfo.nodeguid", "_ws.malformed"]
    output = host("tshark", "-r", PCAP, "-T", "fields", *(f"-e{name}" for name in columns)).stdout
    summaries, guids, malformed = zip(*(line.split("\t") for line in output.splitlines()))
    assert not any(malformed)
    assert set(guids) >= set(each(fabric, "node_guid"))
    for summary in ["SubnGet(NodeInfo)", "SubnSet(LinearForwardingTable)", "SubnGetResp(PortInfo)",
                    "SubnAdmSet(MCMemberRecord)", "PERF (PortCounters)"]:
        assert any(summary in line for line in summaries), summary
