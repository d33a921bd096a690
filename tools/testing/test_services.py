# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Services as an administrator and a job meet them: through cxictl, and stock programs."""

import re

import pytest

from support.jobs import counters, cxictl, job_services, restore_services
from support.programs import client_server, wait_for_listener
from support.waiting import eventually

ADMIT = "cxi-test-admit"
REFUSED = "Operation not permitted"


@pytest.fixture(autouse=True)
def clean_services(cluster):
    yield
    for node in cluster:
        restore_services(node)


def create(node, options):
    return int(node.run(f"cxictl service create {options}").stdout)


def admit(node, prefix="", user=1000):
    return node.run(f"{prefix} {ADMIT}", user=user, check=False).stdout.removesuffix("\nok admit\n")


def refusal(node, arguments, user=0):
    result = node.run(f"cxictl {arguments}", user=user, check=False)
    assert result.returncode and not result.stdout, result
    return result.stderr


def test_a_service_outlives_its_command(node):
    number = create(node, "--vni '0x2a - 44, 50' --uid 1000 --tc bulk-data --max-mrs 9")
    [shown] = cxictl(node, f"service show {number}")
    assert shown["vnis"] == [{"first": 42, "last": 44}, {"first": 50, "last": 50}]
    assert shown["members"] == [{"type": "uid", "id": 1000}]
    assert shown["traffic_classes"] == ["bulk-data"]
    assert shown["resources"]["mrs"] == {"used": 0, "limit": 9}
    listing = node.run("cat /sys/kernel/debug/cxiverbs-*/services").stdout
    assert f"service {number} enabled classes 0x4 vnis 42-44 50-50 members uid:1000" in listing

    assert admit(node, "SLINGSHOT_VNIS=50") == f"service {number} vni 50"
    node.run(f"cxictl service disable {number}")
    assert REFUSED in admit(node, "SLINGSHOT_VNIS=50")
    node.run(f"cxictl service enable {number}")
    by_id = f"SLINGSHOT_DEVICES=cxi0 SLINGSHOT_SVC_IDS={number}"
    assert admit(node, by_id) == f"service {number} vni 42"
    node.run(f"cxictl service delete {number}")
    assert f"no service {number}" in refusal(node, f"service show {number}")

    create(node, "--vni 42 --uid 1000")
    assert REFUSED in admit(node, by_id)


def test_a_vni_is_shared_only_on_purpose(node):
    first = create(node, "--vni 40-42 --uid 1000")
    for vni, owner in ((42, first), (1, 1)):
        message = refusal(node, f"service create --vni {vni} --uid 1001")
        assert f"VNI {vni} belongs to service {owner}" in message
    second = create(node, "--vni 42 --uid 1001 --share-vni")
    assert admit(node, "SLINGSHOT_VNIS=42", user=1000) == f"service {first} vni 42"
    assert admit(node, "SLINGSHOT_VNIS=42", user=1001) == f"service {second} vni 42"


def test_a_non_member_is_refused(node):
    number = create(node, "--vni 42 --uid 1000")
    before = counters(node)["service_not_member"]
    for user in (1001, 0):
        assert REFUSED in admit(node, "SLINGSHOT_VNIS=42", user)
    assert REFUSED in admit(node, f"SLINGSHOT_DEVICES=cxi0 SLINGSHOT_SVC_IDS={number}", 1001)
    assert REFUSED in admit(node, "SLINGSHOT_VNIS=42 unshare --map-user=1000", 1001)
    assert counters(node)["service_not_member"] == before + 4
    assert admit(node, "SLINGSHOT_VNIS=42 unshare -r") == f"service {number} vni 42"
    assert [entry["id"] for entry in cxictl(node, "service list", user=1000)] == [1, number]
    assert [entry["id"] for entry in cxictl(node, "service list", user=1001)] == [1]


def test_members_by_group(node):
    admitted = f"service {create(node, '--vni 42 --gid 77')} vni 42"
    become = "SLINGSHOT_VNIS=42 setpriv --reuid 1000"
    assert admit(node, f"{become} --regid 77 --clear-groups", 0) == admitted
    assert admit(node, f"{become} --regid 5 --groups 6,77", 0) == admitted
    assert REFUSED in admit(node, f"{become} --regid 5 --groups 6,78", 0)
    assert REFUSED in admit(node, "SLINGSHOT_VNIS=42 unshare --map-user=1000 --map-group=77")


def test_members_by_network_namespace(node):
    inside = "SLINGSHOT_VNIS=42 nsenter --net=/run/netns/job -S 1000 -G 1000"
    node.run("ip netns add job")
    try:
        number = create(node, "--vni 42 --netns job")
        assert admit(node, inside, 0) == f"service {number} vni 42"
        assert REFUSED in admit(node, "SLINGSHOT_VNIS=42")
        # Its successor has its name, and is likely to have its address and inode number.
        node.run("ip netns delete job; sleep 0.5; ip netns add job")
        assert REFUSED in admit(node, inside, 0)
    finally:
        node.run("ip netns delete job")


@pytest.fixture
def cgroups(node):
    """Makes the cgroups job1, job1/step and job2, and returns the directory that has them."""
    top = "/sys/fs/cgroup"
    node.run(f"mountpoint -q {top} || mount -t cgroup2 none {top}\n"
             f"mkdir -p {top}/job1/step {top}/job2")
    yield top
    node.run(f"rmdir {top}/job1/step {top}/job1 {top}/job2")


def test_members_by_cgroup(node, cgroups):
    def admit_in(cgroup):
        return admit(node, f"echo $$ >{cgroups}/{cgroup}/cgroup.procs; "
                           "SLINGSHOT_VNIS=42 setpriv --reuid 1000", 0)

    number = create(node, "--vni 42 --cgroup /job1")
    inode = int(node.run(f"stat -c %i {cgroups}/job1").stdout)
    assert job_services(node)[0]["members"] == [{"type": "cgroup", "id": inode}]
    assert admit_in("job1") == admit_in("job1/step") == f"service {number} vni 42"
    assert REFUSED in admit_in("job2") and REFUSED in admit(node, "SLINGSHOT_VNIS=42")
    node.run(f"cd {cgroups}; rmdir job1/step job1; mkdir -p job1/step")
    assert REFUSED in admit_in("job1")
    for name, cause in (("/job3", "no cgroup '/job3'"), ("/etc", "no cgroup"), ("''", "missing")):
        assert cause in refusal(node, f"service create --vni 43 --cgroup {name}")


def test_two_runs_of_one_user_in_their_own_cgroups(node, cgroups):
    def run(cgroup, command):
        return f"cxictl run --vni auto --uid 1000 --cgroup {cgroups}/{cgroup} -- {command}"

    first = node.start(run("job1", f"sh -c '{ADMIT}; exec sleep 100'"))
    first.wait_for(r"service \d+ vni 2\n")
    assert admit(node, run("job2", ""), 0).endswith("vni 3")
    other = "env -u SLINGSHOT_SVC_IDS -u SLINGSHOT_DEVICES SLINGSHOT_VNIS=2"
    assert REFUSED in admit(node, run("job2", other), 0)
    first.kill()
    first.wait(check=False)
    eventually("its cgroup is empty", lambda: not node.run(f"cat {cgroups}/job1/*.procs").stdout)


def test_auto_chooses_the_lowest_free_vni(node):
    create(node, "--vni 2-4,6 --uid 1000")
    chosen = [cxictl(node, "service create --vni auto --uid 1000")[0]["vnis"] for _ in range(2)]
    assert chosen == [[{"first": 5, "last": 5}], [{"first": 7, "last": 7}]]
    create(node, "--vni 8-65535 --uid 1000")
    assert "every VNI belongs" in refusal(node, "service create --vni auto --uid 1000")


def test_runs_that_start_together_get_different_vnis(node):
    run = "cxictl run --vni auto --uid 1000 -- sh -c 'echo $SLINGSHOT_VNIS; exec sleep 100'"
    runs = node.start(f"for _ in 1 2 3 4 5 6; do {run} & done; wait")
    runs.wait_for(r"(\d+\n){6}")
    assert sorted(runs.stdout.split()) == list("234567")
    assert [entry["holders"] for entry in job_services(node)] == [1] * 6
    runs.kill()
    runs.wait(check=False)
    eventually("their services go", lambda: not job_services(node))


def test_limits_change_while_a_job_runs(node):
    number = create(node, "--vni 42 --uid 1000 --max-mrs 9")
    pingpong = "SLINGSHOT_VNIS=42 ibv_rc_pingpong -e -n 10 -r 100 -p"
    job = node.start(f"{pingpong} 18601", user=1000)
    wait_for_listener(node, job, 18601)

    node.run(f"cxictl service set {number} --max-les 50")
    resources = job_services(node)[0]["resources"]
    assert (resources["les"], resources["mrs"]["limit"]) == ({"used": 100, "limit": 50}, 9)
    assert "create QP" in node.run(f"{pingpong} 18602", user=1000, check=False).stderr

    node.run(f"cxictl service set {number} --max-les 200 --max-mrs unlimited")
    node.run(f"{pingpong} 18601 localhost", user=1000)
    job.wait()
    [service] = job_services(node)
    assert service["resources"]["mrs"]["limit"] is None
    assert service["counters"]["driver_refusals"] == 1
    assert "needs CAP_NET_ADMIN" in refusal(node, f"service set {number} --max-les 999", user=1000)
    assert "cannot be changed" in refusal(node, "service set 0 --max-les 999")


def test_each_service_counts_its_own_bytes_and_refusals(node):
    busy, idle = create(node, "--vni 42 --uid 1000"), create(node, "--vni 43 --uid 1001")
    job = "SLINGSHOT_VNIS=42 setpriv --reuid 1000 ibv_rc_pingpong -e -s 1000 -n 20"
    client_server(node, node, job)
    assert REFUSED in admit(node, "SLINGSHOT_VNIS=43")
    counted = {entry["id"]: entry["counters"] for entry in cxictl(node, "service counters")}
    nothing = dict.fromkeys(counted[busy], 0)
    assert counted[busy] == nothing | {"tx_bytes": 40000, "rx_bytes": 40000}
    assert counted[idle] == nothing | {"refusals": 1, "driver_refusals": 1}
    assert re.search(r"(?m)^tx_bytes +40000$", node.run(f"cxictl service show {busy}").stdout)

    # Its successor gets its account on the device.
    node.run(f"cxictl service delete {busy}")
    successor = create(node, "--vni 42 --uid 1000")
    assert cxictl(node, f"service show {successor}")[0]["counters"] == nothing


def test_only_an_administrator_changes_services(node):
    number = create(node, "--vni 42 --uid 1000")
    for arguments in ("service create --vni 43 --uid 1000", f"service disable {number}",
                      f"service enable {number}", f"service delete {number}"):
        assert "needs CAP_NET_ADMIN" in refusal(node, arguments, user=1000)
    for prefix, user in (("unshare -rn", 1000), ("setpriv --bounding-set -net_admin", 0)):
        result = node.run(f"{prefix} cxictl run --vni 43 -- true", user=user, check=False)
        assert result.returncode == 125 and "needs CAP_NET_ADMIN" in result.stderr
    assert [(entry["id"], entry["enabled"]) for entry in job_services(node)] == [(number, True)]


def test_without_the_default_service(node):
    assert admit(node) == "service 1 vni 1"
    node.run("cxictl service disable 1")
    assert REFUSED in admit(node)
    assert REFUSED in admit(node, "SLINGSHOT_VNIS=1")
    assert "PORT_ACTIVE" in node.run("ibv_devinfo", user=1000).stdout
    assert admit(node, "cxictl run --vni 42 --uid 1000 --", 0).endswith("vni 42")
    assert "only disabled" in refusal(node, "service delete 1")
    assert "cannot be changed" in refusal(node, "service disable 0")


@pytest.mark.parametrize("settings, variable", [
    ("SLINGSHOT_VNIS=forty", "SLINGSHOT_VNIS"),
    ("SLINGSHOT_VNIS=0", "SLINGSHOT_VNIS"),
    ("SLINGSHOT_VNIS=65537", "SLINGSHOT_VNIS"),
    ("SLINGSHOT_VNIS=1,x", "SLINGSHOT_VNIS"),
    ("SLINGSHOT_VNIS=", "SLINGSHOT_VNIS"),
    ("SLINGSHOT_DEVICES=cxi0 SLINGSHOT_SVC_IDS=one", "SLINGSHOT_SVC_IDS"),
    ("SLINGSHOT_DEVICES=cxi0 SLINGSHOT_SVC_IDS=4294967297", "SLINGSHOT_SVC_IDS"),
    ("SLINGSHOT_DEVICES=cxi1,cxi0 SLINGSHOT_SVC_IDS=1", "SLINGSHOT_SVC_IDS"),
    ("SLINGSHOT_DEVICES=cxi7 SLINGSHOT_SVC_IDS=1", "SLINGSHOT_DEVICES"),
])
def test_a_malformed_variable_is_named(node, settings, variable):
    result = node.run(f"{settings} {ADMIT}", user=1000, check=False)
    assert result.returncode and variable in result.stderr and "vni 1" not in result.stdout


def test_cxictl_and_the_provider_read_vnis_alike(node):
    for typed in ("0x2A", "042", " 42 , 50", "42 - 45 50"):
        number = create(node, f"--vni '{typed}' --uid 1000")
        assert admit(node, f"SLINGSHOT_VNIS='{typed}'") == f"service {number} vni 42"
        node.run(f"cxictl service delete {number}")


def test_run_gives_the_command_its_service_and_nothing_else(node):
    script = f"id -u; id -G; ls /proc/$$/fd; grep ^CapEff /proc/$$/status; {ADMIT}; env"
    out = node.run(["setpriv", "--groups", "0,5", "cxictl", "run", "--vni", "50,42", "--uid",
                    "1000", "--", "sh", "-c", script]).stdout
    found = re.match(r"1000\n1000\n0\n1\n2\nCapEff:\t0+\nservice (\d+) vni 50\n", out)
    assert found, out
    assert set(re.findall("^SLINGSHOT_.*", out, re.MULTILINE)) == {
        "SLINGSHOT_VNIS=50,42", "SLINGSHOT_DEVICES=cxi0", f"SLINGSHOT_SVC_IDS={found[1]}"}
    assert job_services(node) == []


@pytest.mark.parametrize("command, status", [
    ("sh -c 'exit 7'", 7), ("sh -c 'kill -9 $$'", 137), ("/nowhere", 127), ("/etc/passwd", 126)])
def test_run_returns_the_commands_status(node, command, status):
    assert node.run(f"cxictl run --vni 42 -- {command}", check=False).returncode == status


def start_run(node, vnis="42,43", script="echo $PPID $$; exec sleep 100"):
    """Returns the run, and the process ids of its cxictl and its command."""
    run = node.start(["cxictl", "run", "--vni", vnis, "--uid", "1000", "--", "sh", "-c", script])
    run.wait_for(r"^\d+ \d+\n")
    return run, *run.stdout.split()


def test_runs_share_a_service_until_the_last_is_killed(node):
    runs = [start_run(node), start_run(node, vnis="43 0x2a")]
    [service] = job_services(node)
    assert (service["kind"], service["holders"]) == ("held", 2)
    assert "other VNIs, user" in refusal(node, "run --vni 42,43 --uid 1001 -- true")

    for (run, parent, command), holders in zip(runs, ([1], [])):
        node.run(f"kill -KILL {parent}")
        assert run.wait(check=False).returncode == 137
        eventually("the run lets go of the service",
                   lambda: [entry["holders"] for entry in job_services(node)] == holders)
        eventually("the command ends",
                   lambda: node.run(f"test -e /proc/{command}/exe", check=False).returncode)


def test_run_passes_signals_on(node):
    run, parent, _ = start_run(node, script="trap 'exit 9' TERM; echo $PPID $$; sleep 100 & wait")
    node.run(f"kill -TERM {parent}")
    assert run.wait(check=False).returncode == 9


def test_info_and_counters_agree_with_the_usual_tools(node):
    [info] = cxictl(node, "info", user=1000)
    devinfo = node.run("ibv_devinfo").stdout
    assert re.search(rf"node_guid:\s+{info['node_guid']}\n", devinfo)
    assert re.search(rf"port_lid:\s+{info['lid']}\n", devinfo)
    assert (info["device"], info["port_state"]) == ("cxi_0", "active")

    admit(node, "SLINGSHOT_VNIS=99")
    count = counters(node)["service_not_found"]
    assert count and f"service_not_found {count} " in node.run("rdma statistic show").stdout


@pytest.mark.cluster(nics=2)
def test_several_nics(node):
    alone = int(node.run("cxictl -d cxi1 service create --vni 50 --uid 1001").stdout)
    assert "cxi_1: cannot create" in refusal(node, "service create --vni 50 --uid 1000")
    assert [entry["device"] for entry in job_services(node)] == ["cxi_1"]

    node.run("cxictl -d cxi_0 run --vni 60 -- true")
    ids = node.run("cxictl service create --vni 42 --uid 1000").stdout.strip()
    assert ids == f"{alone + 2},{alone + 1}"
    other = int(node.run("cxictl -d cxi_1 service create --vni 51 --uid 1001").stdout)
    assert "choose a NIC with --device" in refusal(node, f"service delete {other}")
    assert len(cxictl(node, f"service delete {ids}")) == 2

    out = node.run(f"cxictl run --vni 42 --uid 1000 -- {ADMIT}").stdout
    assert out.splitlines()[:2] == [f"service {alone + 3} vni 42"] * 2


@pytest.mark.cluster(nics=2)
@pytest.mark.parametrize("name", ["a:b", "a+b", "a b", "né", "a,b", "cxi0"])
def test_run_with_a_renamed_nic(node, name):
    node.run(["rdma", "dev", "set", "cxi_1", "name", name])
    try:
        out = node.run(f"cxictl run --vni 42 --uid 1000 -- {ADMIT}").stdout
    finally:
        node.run(["rdma", "dev", "set", name, "name", "cxi_1"])
    assert len(re.findall(r"^service \d+ vni 42$", out, re.MULTILINE)) == 2


def test_cxi0_is_the_first_nic_whatever_its_name(node):
    number = create(node, "--vni 42 --uid 1000")
    node.run("rdma dev set cxi_0 name ibp0s5")
    try:
        admitted = admit(node, f"SLINGSHOT_DEVICES=cxi0 SLINGSHOT_SVC_IDS={number}")
    finally:
        node.run("rdma dev set ibp0s5 name cxi_0")
    assert admitted == f"service {number} vni 42"


def perftest(vni, user, options):
    return f"cxictl run --vni {vni} --uid {user} -- ib_write_bw -F {options}"


def test_two_jobs_run_side_by_side(pair):
    # With events the other job leaves the CPU to the one under test. It runs until it is killed.
    other = "cxictl run --vni 43 --uid 1001 -- ibv_rc_pingpong -e -c -p 18600 -n 1000000000"
    running = [pair[0].start(other)]
    wait_for_listener(pair[0], running[0], 18600)
    running.append(pair[1].start(f"{other} node0"))
    eventually("the other job has its QP",
               lambda: [s["resources"]["ptes"]["used"] for s in job_services(pair[1])] == [1])

    before = counters(pair[0])
    _, client = client_server(*pair, perftest(42, 1000, "-n 200"))
    after = counters(pair[0])
    assert re.search(r"^ 65536\s+200\s", client.stdout, re.MULTILINE)
    assert after["rx_bytes"] - before["rx_bytes"] > 200 * 65536
    assert after["tx_messages"] > before["tx_messages"]
    assert after["rx_vni_mismatch"] == before["rx_vni_mismatch"]
    for process in running:
        assert process.returncode is None
    for process in running:
        process.kill()
        process.wait(check=False)


def test_ends_in_different_vnis_move_nothing(pair):
    before = [counters(node) for node in pair]
    _, client = client_server(*pair, perftest(42, 1000, ""), perftest(43, 1000, "node0"),
                              timeout=30, check=False)
    assert client.returncode and "Failed status 12" in client.stderr, client
    target, sender = ({name: value - old[name] for name, value in counters(node).items()}
                      for node, old in zip(pair, before))
    assert (sender["tx_vni_mismatch"], target["rx_vni_mismatch"]) == (1, 1)
    assert (sender["tx_bytes"], target["rx_bytes"]) == (0, 0)
