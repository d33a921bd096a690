# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Open MPI, and a program of our own, over libfabric's cxi provider as HPE built it."""

import re

import pytest

from support.device import resources
from support.fabric import growth, sim
from support.jobs import cxictl, restore_services
from support.mpi import built, hpcc
from support.programs import run_case
from support.slingshot import native_cases
from support.waiting import eventually

pytestmark = pytest.mark.cluster(slingshot=True)

MODES = ["hardware", "software", "hybrid"]
RULES = ["expected", "unexpected", "order", "wildcards", "probe", "cancel", "synchronous",
         "truncation", "put_and_get", "atomics"]
FOUR = pytest.param(4, marks=[pytest.mark.soak, pytest.mark.cluster(nodes=4)])
LIMITED = "cxictl run --vni 42 --max-les 300 --"
WARN = "FI_LOG_LEVEL=warn FI_LOG_PROV=cxi"
ARRIVED = "10000 messages arrived in order\n"


def mpirun(mode="hardware", **settings):
    """Returns the launcher for a match mode, with more FI_CXI_* variables."""
    variables = {"rx_match_mode": mode} | settings
    return "mpirun" + "".join(f" -x FI_CXI_{name.upper()}={value}"
                              for name, value in variables.items())


def flood(pair, launcher, arguments, check=True):
    """Returns the result, with the provider's warnings, and how the receiver's counters grew."""
    names = ["flow_control", "software_matching", "dropped", "unexpected"]
    grown = {name: growth(pair, f"portals_{name}") for name in names}
    result = pair[0].run(f"{WARN} {launcher} {built(pair, 'flood')} {arguments}", 300, check=check)
    return result, {name: since()[0] for name, since in grown.items()}


@pytest.fixture
def lossy(pair):
    again = growth(pair, "tx_retransmissions")
    sim(pair, "link", "set", "1", "--loss", "1%")
    yield
    sim(pair, "link", "clear", "1")
    assert min(again()) > 0


@pytest.fixture(params=[pytest.param("clean", marks=pytest.mark.soak), "lossy"])
def link(request):
    if request.param == "lossy":
        request.getfixturevalue("lossy")


def test_a_user_finds_the_provider(pair):
    listing = pair[0].run("env -i $(which fi_info) -p cxi", user=1000).stdout
    assert "domain: cxi0" in listing and "protocol: FI_PROTO_CXI\n" in listing


@pytest.mark.usefixtures("native_programs")
@pytest.mark.parametrize("case", native_cases("provider"))
def test_provider(pair, case):
    run_case(pair[0], "cxi-test-native-provider", case, user=1000)


def check_rules(pair, launcher, user=0):
    before, received = [resources(node) for node in pair], growth(pair, "rcv_bytes")
    unexpected = growth(pair, "portals_unexpected")
    result = pair[0].run(f"{launcher} {built(pair, 'matching')}", 300, user)
    assert (result.stdout.split(), result.stderr) == (RULES, "")
    assert min(received()) > 4 << 20 and min(unexpected()) > 30
    eventually("the job's objects are freed", lambda: [resources(node) for node in pair] == before)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("nodes", [2, FOUR])
def test_matching_rules(pair, nodes, mode):
    # The provider's default mode is tested with no variable at all.
    check_rules(pair, "mpirun" if mode == "hardware" else mpirun(mode), user=1000)


def test_windows_over_the_provider(pair):
    received = growth(pair, "rcv_bytes")
    result = pair[0].run("UCX_TLS=self mpirun --mca pml ^ucx --mca osc rdma "
                         f"{built(pair, 'matching')} put_and_get", 120)
    assert result.stdout == "put_and_get\n" and min(received()) > 1 << 20


@pytest.mark.usefixtures("lossy")
def test_a_rendezvous_that_software_drives(pair):
    check_rules(pair, mpirun(rdzv_proto="alt_read"))


@pytest.mark.parametrize("mode", [MODES[0], *(pytest.param(mode, marks=pytest.mark.soak)
                                              for mode in MODES[1:])])
@pytest.mark.parametrize("nodes", [2, FOUR])
def test_hpc_challenge(pair, nodes, mode):
    unexpected = growth(pair, "portals_unexpected")
    hpcc(pair, mpirun(mode))
    assert min(unexpected()) > 0


@pytest.mark.usefixtures("link")
def test_too_few_list_entries_start_flow_control(pair):
    result, grown = flood(pair, f"{mpirun()} {LIMITED}", "unexpected 10000")
    assert result.stdout == ARRIVED and "Flow control UX LE resources" in result.stderr
    assert grown["flow_control"] >= 10000 // 300 and grown["software_matching"] == 0
    assert grown["dropped"] > 0 and grown["unexpected"] >= 10000


@pytest.mark.usefixtures("link")
@pytest.mark.soak
def test_in_hybrid_mode_they_start_software_matching(pair):
    result, grown = flood(pair, f"{mpirun('hybrid')} {LIMITED}", "unexpected 10000")
    assert result.stdout == ARRIVED
    assert grown["software_matching"] == 1 and grown["unexpected"] >= 10000


@pytest.mark.soak
def test_too_many_posted_receives_need_hybrid_mode(pair):
    result, _ = flood(pair, f"{mpirun()} {LIMITED}", "posted 10000", check=False)
    assert result.returncode and "=[hybrid|software] is required" in result.stderr
    result, grown = flood(pair, f"{mpirun('hybrid')} {LIMITED}", "posted 10000")
    assert result.stdout == ARRIVED and grown["software_matching"] == 1


@pytest.mark.parametrize("launcher, warning", [
    (mpirun(oflow_buf_size=65536), "Flow control overflow no match"),
    pytest.param(mpirun("software", req_buf_size=65536), "Flow control request list full",
                 marks=pytest.mark.soak),
    pytest.param(mpirun(default_cq_size=256, disable_eq_hugetlb=1), "Flow control EQ full",
                 marks=pytest.mark.soak),
], ids=["overflow_buffers", "request_buffers", "events"])
@pytest.mark.usefixtures("lossy")
def test_flow_control_for_lack_of(pair, launcher, warning):
    """The receiver is busy elsewhere until its PTE has disabled itself."""
    disabled, resume = growth(pair, "portals_flow_control"), pair.shared / "resume"
    resume.unlink(missing_ok=True)
    job = pair[0].start(f"{WARN} {launcher} {built(pair, 'flood')} unexpected 10000 100 {resume}")
    eventually("flow control starts", lambda: disabled()[0] > 0)
    resume.touch()
    result = job.wait(300)
    assert result.stdout == ARRIVED and warning in result.stderr


@pytest.mark.soak
def test_two_jobs_side_by_side(pair):
    """Their ranks have the same NIDs and PIDs, so only the VNI tells their messages apart."""
    def go_on():
        for job in jobs:
            rounds = job.stdout.count("\n")
            job.wait_until(lambda: job.stdout.count("\n") > rounds, 120, "go on")

    exchange, stop = built(pair, "exchange"), pair.shared / "stop"
    launcher = "mpirun --mca mpi_yield_when_idle 1"
    try:
        for node in pair:
            node.run("cxictl service disable 1; cxictl service create --vni 42 --uid 1000")
        jobs = [pair[0].start(f"{launcher} {exchange} {stop}", 1000),
                pair[0].start(f"{launcher} cxictl run --vni 43 -- {exchange} {stop}")]
        go_on()
        # Their endpoints stay open, but polling ranks would make each start below take a minute.
        for node in pair:
            node.run("pkill -STOP -x exchange")

        # The first job's user asks for the second's service, and for its VNI in the user's own.
        own, other = cxictl(pair[0], "service list")[-2:]
        assert [it["vnis"][0]["first"] for it in [own, other]] == [42, 43]
        for service in [other, own]:
            result = pair[0].run(
                f"SLINGSHOT_VNIS=43 SLINGSHOT_DEVICES=cxi0 SLINGSHOT_SVC_IDS={service['id']} "
                f"{launcher} {exchange}", 120, 1000, check=False)
            assert result.returncode and not result.stdout
        # Ranks in two more VNIs send to the NID and PID that both jobs have on the other node.
        refused = growth(pair, "rx_vni_mismatch")
        stray = pair[0].start(f"{launcher} sh -c 'exec cxictl run "
                              f"--vni $((44 + OMPI_COMM_WORLD_RANK)) -- {exchange}'")
        eventually("the NICs refuse it", lambda: sum(refused()) > 0)
        stray.kill()
        assert not stray.wait(check=False).stdout

        for node in pair:
            node.run("pkill -CONT -x exchange")
        go_on()
        stop.touch()
        for job in jobs:
            assert re.search(r"(?m)^\d+\n\Z", job.wait(120).stdout)
    finally:
        stop.touch()
        for node in pair:
            restore_services(node)
