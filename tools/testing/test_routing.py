# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""OpenSM and the diagnostics on fabrics of many switches, from one guest with several NICs."""

import re
import time

import pytest

from support.fabric import each, fields, growth, sim, status
from support.programs import client_server, wait_for_listener
from support.topology import (IBSIM_EXAMPLES, SITE, cables_of_file, cables_of_graph, graph,
                              manager_log, port_counters, route, start_manager)
from support.waiting import eventually

TREE = pytest.mark.cluster(sm=True, nics=3, topology="fat-tree:leaves=4,spines=2,hosts=2")
DRAGONFLY = pytest.mark.cluster(sm=True, nics=3, topology="dragonfly:groups=4,switches=2,hosts=2")
TORUS = pytest.mark.cluster(sm=True, nics=3, topology="torus:3x5")
RING = pytest.mark.cluster(sm=True, nics=5, topology="ring:5")
SOAK = pytest.mark.soak
PAYLOAD = 4 << 20


def write(node, server="", client="", check=True):
    """WRITEs PAYLOAD bytes from NIC 0 to NIC 2, and returns whether that succeeded."""
    command = f"ib_write_bw -F -s {PAYLOAD // 16} -n 16 -u 12"
    return not client_server(node, node, f"{command} -d cxi_2 {server}",
                             f"{command} -d cxi_0 {client} node0", check=check)[1].returncode


def lids(cluster):
    return {node["description"]: node["lid"] for node in graph(cluster)["nodes"]}


def path(cluster):
    """Returns the links from NIC 0 to NIC 2."""
    source, _, destination = each(cluster, "lid")
    return route(cluster[0], source, destination)


def records(node, query):
    """Returns the fields of each record that saquery prints."""
    return [fields(text) for text in re.split(r"(?m)^\w.*dump.*", node.run(query).stdout)[1:]]


@pytest.mark.parametrize("name", [
    pytest.param("fat-tree", marks=TREE), pytest.param("dragonfly", marks=[DRAGONFLY, SOAK]),
    pytest.param("torus", marks=[TORUS, SOAK]),
    pytest.param("site", marks=[pytest.mark.cluster(topology=SITE), SOAK]),
    *(pytest.param(file.name, marks=[pytest.mark.cluster(topology=file), SOAK])
      for file in IBSIM_EXAMPLES)])
def test_ibnetdiscover_finds_the_graph(node, cluster, name):
    loaded, found = graph(cluster), node.run("ibnetdiscover").stdout
    nodes = {it["guid"]: (it["ports"], it["description"]) for it in loaded["nodes"]}
    cables = cables_of_graph(loaded, "guid")
    if name == "site":
        # An adapter is behind the router, which forwards nothing.
        hidden = "0x0002c90300004000"
        del nodes[hidden]
        cables = {ends: rate for ends, rate in cables.items() if (hidden, 1) not in ends}
    assert nodes == {f"0x{guid}": (int(ports), description) for ports, guid, description
                     in re.findall(r'(?m)^\w+\t(\d+) "\w-(\w+)"\s+# "(.*)"', found)}
    assert cables == cables_of_file(re.sub(r'"[SHR]-(\w{16})"', r'"0x\1"', found))


@pytest.mark.parametrize("engine", [
    pytest.param("minhop", marks=TREE), pytest.param("updn", marks=[TREE, SOAK]),
    pytest.param("ftree", marks=TREE), pytest.param("dfsssp", marks=[TORUS, SOAK]),
    pytest.param("nue", marks=[DRAGONFLY, SOAK])])
def test_traffic_takes_the_ports_that_ibtracert_names(node, cluster, engine):
    start_manager(node, f"--qos --routing_engine {engine},no_fallback")
    assert f"{engine} tables configured on all switches" in manager_log(node)
    links = path(cluster)
    assert len(links) >= 3
    before = port_counters(node, "--counters")
    write(node)
    after = port_counters(node, "--counters")
    assert len(after) == 2 * len(graph(cluster)["links"])
    for end, counter in enumerate(["PortXmitData", "PortRcvData"]):
        carried = {port: 4 * (after[port][counter] - before[port][counter]) for port in after}
        named = [carried.pop(link[end]) for link in links]
        # The rest is ACKs and management.
        assert all(PAYLOAD < count < PAYLOAD * 1.05 for count in named)
        assert max(carried.values()) < PAYLOAD * 0.05


@TREE
@pytest.mark.parametrize("fault, counters", [
    ("--corrupt", {"SymbolErrorCounter", "PortRcvErrors"}), ("--loss", {"PortXmitDiscards"})])
def test_ibqueryerrors_finds_the_lossy_link(node, cluster, fault, counters):
    link = path(cluster)[2]
    name = "{}/{}".format(*link[0])
    node.run("ibqueryerrors --clear-errors", check=False)
    assert port_counters(node) == {}
    sim(cluster, "link", "set", name, fault, "1%")
    write(node)
    sim(cluster, "link", "clear", name)
    found = port_counters(node)
    assert found.keys() <= set(link) and set().union(*found.values()) == counters


@TREE
def test_saquery_agrees_with_the_model(node, cluster):
    start_manager(node)
    model, lid = graph(cluster), lids(cluster)
    switches = [it["lid"] for it in model["nodes"] if it["kind"] == "switch"]
    assert sorted((int(it["lid"]), it["node_guid"], it["NodeDescription"])
                  for it in records(node, "saquery NR")) == sorted(
        (it["lid"], it["guid"], it["description"]) for it in model["nodes"])

    ends = [[(lid[end["id"]], end["port"]) for end in link["ends"]] for link in model["links"]]
    assert {(int(it["EndPortLid"]), int(it["PortNum"])) for it in records(node, "saquery PIR")
            if it["LinkState"] == "Active"} == {*sum(ends, []), *((it, 0) for it in switches)}
    assert sorted([int(it[name]) for name in ["FromLID", "FromPort", "ToLID", "ToPort"]]
                  for it in records(node, "saquery LR")) == sorted(
        [*a, *b] for pair in ends for a, b in [pair, reversed(pair)])
    assert sorted(int(it["LID"]) for it in records(node, "saquery SWIR")) == sorted(switches)

    paths = records(node, f"saquery PR --slid {lid['host0']}")
    assert {int(it["dlid"]) for it in paths} == set(lid.values())
    [to_host] = [it for it in paths if int(it["dlid"]) == lid["host7"]]
    # 200 Gbit/s and 4,096 bytes, exactly.
    assert (to_host["rate"], to_host["mtu"]) == ("0x91", "0x85")

    # The administrator answers from what OpenSM computed, and ibroute asks the switch.
    eventually("IPoIB has joined", lambda: len(
        records(node, "saquery MCMR --mlid 0xc000 --smkey 1")) == 3)
    members = records(node, "saquery MCMR --mlid 0xc000 --smkey 1")
    assert {it["PortGid"].rpartition(":")[2] for it in members} == {
        guid[-4:].lstrip("0") for guid in each(cluster, "port_guid")}
    for switch in switches:
        table = re.findall(r"(?m)^0x(\w{4}) (\d{3}) ", node.run(f"ibroute {switch}").stdout)
        recorded = re.findall(r"(?m)^\s+(\d+)\s+(\d+)$", node.run(f"saquery LFTR {switch}").stdout)
        assert len(table) == len(lid) and {(int(a, 16), int(b)) for a, b in table} == {
            (int(a), int(b)) for a, b in recorded if b != "255"}

    def masks_agree(switch):
        row = re.findall(r"(?m)^0xc000  *?((?:[x ] ){5})$", node.run(f"ibroute -M {switch}").stdout)
        mask = sum(1 << port for port, mark in enumerate("".join(row)[::2]) if mark == "x")
        recorded = re.findall(r"0xc000\s+(0x\w+)", node.run(f"saquery MFTR {switch}").stdout)
        return mask and [mask] == [int(it, 16) for it in recorded]

    for leaf in ["leaf0", "leaf1", "leaf2"]:
        eventually("the multicast tables agree", lambda: masks_agree(lid[leaf]))


@TREE
@pytest.mark.parametrize("change, back, shown, mark", [
    ("width 1", "width 255", "1X +53.125 Gbps", "narrow"),
    pytest.param("espeed 30 speed 2", "espeed 31 speed 15", "4X +5.0 Gbps", "slow", marks=SOAK)])
def test_a_link_comes_up_narrow_or_slow(node, cluster, change, back, shown, mark):
    port = f"ibportstate {lids(cluster)['leaf2']} 1"

    def retrain(settings, line):
        node.run(f"{port} {settings} && {port} reset")
        eventually("the link is active", lambda: re.search(
            rf'leaf2" +\d+ +1\[ +\] ==\( {line} Active', node.run("iblinkinfo --line").stdout))

    retrain(change, shown)
    assert [link["impairments"] for link in status(cluster)["links"]] == [[mark]]
    assert {"narrow": "Rate: 50\n", "slow": "Rate: 20\n"}[mark] in node.run("ibstat cxi_2").stdout
    retrain(back, "4X +53.125 Gbps")
    assert status(cluster)["links"] == []


@TREE
@SOAK
def test_service_levels_are_counted_and_lane_15_drops(node, cluster):
    start_manager(node, "--qos", qos_swe_sl2vl="0,1,15,3,4,5,6,7,0,1,2,3,4,5,6,7")
    leaf, port = path(cluster)[1][0]

    def sent():
        return fields(node.run(f"perfquery --xmtsl {lids(cluster)[leaf]} {port}").stdout)

    before = sent()
    assert write(node, "--sl 3", "--sl 3")
    assert not write(node, "--sl 2", "--sl 2", check=False)
    grown = {name: 4 * (int(count) - int(before[name])) for name, count in sent().items()
             if re.fullmatch(r"XmtDataSL[1-9]\d*", name) and count != before[name]}
    assert grown == {"XmtDataSL3": pytest.approx(PAYLOAD, rel=0.05)}
    start_manager(node, "--qos")
    assert write(node, "--sl 2", "--sl 2")


@TREE
@pytest.mark.parametrize("enforce, trap", [("both", 259), pytest.param("off", 257, marks=SOAK)])
def test_a_bad_pkey_is_stopped_and_reported(node, cluster, enforce, trap):
    first, _, last = each(cluster, "port_guid")
    (file := cluster.shared / "partitions").write_text(
        f"Default=0x7fff, ipoib : ALL=full;\nRed=0x11 : {first}=full;\nBlue=0x22 : {last}=full;\n")
    start_manager(node, f"--Pconfig {file} --part_enforce {enforce}")
    assert each(cluster, "pkeys") == [[0xffff, 0x8011], [0xffff], [0xffff, 0x8022]]
    node.run("ibqueryerrors --clear-errors", check=False)
    violations = growth(cluster, "pkey_violations")
    assert not write(node, "--pkey_index 1", "--pkey_index 1", check=False)
    eventually("the trap", lambda: f"num:{trap} " in manager_log(node))
    stopped = [port for port, counters in port_counters(node).items()
               if "PortXmitConstraintErrors" in counters]
    expected = ([("leaf2", 1)], False) if trap == 259 else ([], True)
    assert (stopped, violations()[2] > 0) == expected
    assert write(node)
    start_manager(node)


@RING
@SOAK
def test_a_credit_loop_stalls_and_updn_does_not(node, cluster):
    ring = status(cluster)["switches"]
    for switch in ring:
        sim(cluster, "link", "set", f"{switch['id']}/2", "--rate", "20mbit")

    def start_load():
        """Has each NIC send to the one after the next, on a lane that management does not use."""
        ends = []
        for nic in range(5):
            command = "ib_send_bw -F -e -c UC -s 262144 -t 64 -r 64 -n 9999 --sl 1"
            command += f" -p {19000 + nic}"
            ends.append(node.start(f"{command} -d cxi_{(nic + 2) % 5}"))
            wait_for_listener(node, ends[-1], 19000 + nic)
            sent = growth(cluster, "xmit_bytes")
            ends.append(node.start(f"{command} -d cxi_{nic} node0"))
            eventually("it sends", lambda: sent()[nic] > 20_000)
        return ends

    def receivers():
        """Returns how many NICs get data in the next half second."""
        received = growth(cluster, "rcv_bytes")
        time.sleep(0.5)
        return sum(count > 20_000 for count in received())

    def total(counter):
        return sum(counters.get(counter, 0) for counters in port_counters(node).values())

    # 0x14 and above is no limit.
    start_manager(node, packet_life_time=0x14, head_of_queue_lifetime=0x14,
                  leaf_head_of_queue_lifetime=0x14)
    load = start_load()
    eventually("a stall", lambda: receivers() == 0)
    node.run("ibqueryerrors --clear-errors", check=False)
    assert [receivers() for _ in range(4)] == [0] * 4
    waiting = port_counters(node)
    assert all(waiting[switch["id"], 2]["PortXmitWait"] > 2e6 for switch in ring)
    assert total("PortXmitDiscards") == 0

    received = growth(cluster, "rcv_bytes")
    start_manager(node)
    eventually("every flow moves again", lambda: min(received()) > 200_000)
    details = [fields(node.run(f"perfquery --xmtdisc {it['lid']} 2").stdout) for it in ring]
    assert any(int(it["PortSwLifetimeLimitDiscards"]) for it in details)

    (roots := cluster.shared / "roots").write_text(ring[0]["guid"])
    start_manager(node, f"--routing_engine updn,no_fallback --root_guid_file {roots}")
    eventually("every flow moves", lambda: [receivers() for _ in range(4)] == [5] * 4)
    node.run("ibqueryerrors --clear-errors", check=False)
    assert [receivers() for _ in range(8)] == [5] * 8
    assert total("PortXmitDiscards") == 0 and all(end.returncode is None for end in load)
    cluster.discard()
