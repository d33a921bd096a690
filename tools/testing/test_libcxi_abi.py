# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The kernel's side of libcxi: sysfs, the network interface, and services in HPE's tools."""

import re

import pytest

from support.device import DRIVER, inject, pci_address
from support.jobs import cxictl, job_services, restore_services
from support.programs import wait_for_listener
from support.waiting import eventually
from vm.cache import CHECKOUT

pytestmark = pytest.mark.cluster(slingshot=True)

FUNCTION = "/sys/class/cxi/cxi0/device"
LISTED = """\
resource_limits: 1
restricted_members: 1
restricted_tcs: 1
limits:
  - {name: PTEs, max: 30, res: 3}
  - {name: TXQs, max: 7, res: 0}
  - {name: LEs, max: 500, res: 0}
  - {name: ACs, max: 2, res: 0}
members:
  - {type: uid, id: 1000}
  - {type: gid, id: 77}
vnis:
  vni: 42
  vni: 50
tcs:
  tc: LOW_LATENCY
"""


@pytest.fixture(autouse=True)
def clean_services(cluster):
    yield
    for node in cluster:
        restore_services(node)


def cxi_service_create(node, description, user=0):
    """Runs cxi_service create on a description in YAML."""
    return node.run(f"cxi_service create -y /dev/stdin <<END\n{description}\nEND",
                    user=user, check=False)


def read(node, path):
    return node.run(f"cat {path}", user=1000).stdout.strip()


def test_cxi_stat_agrees_with_verbs(pair):
    [info] = cxictl(pair[1], "info")
    result = pair[1].run("cxi_stat", user=1000)
    shown = dict(re.findall(r"(?m)^ *([\w /]+): (.*)", result.stdout))
    rate = read(pair[1], "/sys/class/infiniband/cxi_0/ports/1/rate")
    assert result.stderr == ""
    assert shown["Serial Number"] == info["node_guid"].replace(":", "")
    assert (shown["FW Version"], shown["PCIE slot"]) == (info["interface_version"], info["pci"])
    assert shown["Link speed"] == f"{int(rate.split()[0]) * 1000} Mb/s"
    assert read(pair[1], f"{FUNCTION}/properties/nid") == hex(info["lid"])
    assert len(read(pair[1], f"{FUNCTION}/properties/*").splitlines()) == 27


def test_the_interface_follows_the_port(pair):
    node, lid = pair[1], cxictl(pair[1], "info")[0]["lid"]
    assert read(node, "/sys/class/net/hsn0/address") == f"02:00:00:00:00:{lid:02x}"
    # Verbs software takes what it finds below the function for IPoIB's.
    assert node.run(f"test -e {FUNCTION}/net/hsn0", check=False).returncode
    for change, carrier in (("down", "0"), ("up", "1")):
        node.run(f"cxi-sim link {change} 1")
        eventually(f"the interface is {change}",
                   lambda: read(node, "/sys/class/net/hsn0/carrier") == carrier)
        assert read(node, f"{FUNCTION}/port/link") == change


def test_libfabric_finds_the_nic_with_no_variable(pair):
    shown = pair[0].run("fi_info -p cxi -v", user=1000).stdout
    assert "name: cxi0" in shown and "state: FI_LINK_UP" in shown


def test_cxictl_sees_what_cxi_service_creates(pair):
    node = pair[0]
    assert "not permitted" in cxi_service_create(node, LISTED, user=1000).stderr
    assert "Successfully created" in cxi_service_create(node, LISTED).stdout
    [service] = job_services(node)
    assert service["vnis"] == [{"first": 42, "last": 42}, {"first": 50, "last": 50}]
    assert service["members"] == [{"type": "uid", "id": 1000}, {"type": "gid", "id": 77}]
    assert service["traffic_classes"] == ["low-latency"]
    limits = {name: entry["limit"] for name, entry in service["resources"].items()}
    assert limits == {"ptes": 30, "txqs": 7, "les": 500, "contexts": 2,
                      **dict.fromkeys(["tgqs", "eqs", "cts", "tles"], 0),
                      **dict.fromkeys(["domains", "cmdqs", "mrs", "dm_pages"], None)}
    assert "already in use" in cxi_service_create(node, LISTED).stderr
    # It has no event queue, through verbs either.
    refused = node.run("SLINGSHOT_VNIS=42 ibv_rc_pingpong", user=1000, check=False)
    assert "create CQ" in refused.stderr

    for verb, enabled in (("disable", [False]), ("enable", [True]), ("delete", [])):
        node.run(f"cxi_service {verb} -s {service['id']}")
        assert [entry["enabled"] for entry in job_services(node)] == enabled


def test_a_range_of_vnis_for_a_network_namespace(pair):
    node = pair[0]
    node.run("ip netns add job")
    try:
        inode = int(node.run("stat -c %i /run/netns/job").stdout)
        created = cxi_service_create(node, f"""\
restricted_members: 1
members:
  - {{type: netns, id: {inode}}}
vnis: {{vni_min: 64, vni_max: 127}}""")
        assert f"netns={inode}" in created.stdout and ": 64-127" in created.stdout, created
        admit = "SLINGSHOT_VNIS=100 {} cxi-test-admit"
        assert "vni 100" in node.run(admit.format("nsenter --net=/run/netns/job")).stdout
        assert "not permitted" in node.run(admit.format(""), check=False).stdout
    finally:
        node.run("ip netns delete job")


def test_cxi_service_sees_what_cxictl_creates(pair):
    node = pair[0]
    options = "--vni 42-43 --uid 7,8,1000 --tc bulk-data --max-cmdqs 12"
    number = int(node.run(f"cxictl service create {options}").stdout)
    node.run(f"cxictl service set {number} --max-les 300")
    shown = node.run(f"cxi_service list -v -s {number}", user=1000).stdout
    for line in ("Members +: uid=1000 uid=7", "VNIs +: 42 43", "TCs +: BULK_DATA",
                 r"LEs +\| +300 ", r"TXQs +\| +12 "):
        assert re.search(line, shown), shown
    for user, ids in ((0, [0, 1, number]), (1000, [1, number]), (1001, [1])):
        listing = node.run("cxi_service list", user=user).stdout
        assert re.findall(r" ID: (\d+)", listing) == list(map(str, ids))
    node.run(f"cxi_service delete -s {number}")
    assert job_services(node) == []


def test_a_tool_runs_under_cxictl_run(pair):
    tool = "cxi_write_bw --svc-id $SLINGSHOT_SVC_IDS"
    run = "cxictl run --vni 42 --uid 1000 -- sh -c '{}'"
    server = pair[0].start(run.format(f"{tool} && cxictl service counters --json"))
    wait_for_listener(pair[0], server, 49194)
    pair[1].run(run.format(f"{tool} --iters 2 --list-size 5 --size 1000 node0"))
    received = re.findall(r'"rx_bytes": (\d+)', server.wait().stdout)
    assert int(received[-1]) >= 10000


def test_nothing_of_a_freed_or_removed_object_stays_in_reach(pair):
    script = CHECKOUT / "tools/testing/guest/native_removal.py"
    assert pair[1].run(["python3", str(script)]).stdout == "EIO\n"
    assert "Device: cxi0" in pair[1].run("cxi_stat", user=1000).stdout


def test_an_older_device_has_only_verbs(pair):
    node, address = pair[0], pci_address(pair[0])
    rebind = f"echo {address} >{DRIVER}/unbind; echo {address} >{DRIVER}/bind; cxivm-port active"
    inject(node, "version 1 3")
    try:
        node.run(rebind)
        assert node.run("find /dev /sys/class/net -name 'cxi0' -o -name 'hsn*'").stdout == ""
        node.run("cxictl run --vni 42 --max-les 9 -- cxi-test-admit")
    finally:
        inject(node, "clear")
        node.run(rebind)
    node.run("test -c /dev/cxi0 -a -e /sys/class/net/hsn0")
