# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""One cluster on several hosts, which are network namespaces reached by ssh."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.cxivm import CXIVM, FROM_A_HOST
from support.fabric import growth, reaches, sim, status
from support.hosts import HEAD, NAMES, spread
from support.jobs import counters
from support.mpi import hpcc
from support.programs import client_server, host
from support.storage import check_fio, fio, nvme_disk
from support.waiting import eventually
from vm.cache import CHECKOUT

TWO = NAMES[:2]
OVER_UCX = "mpirun --mca pml ucx --mca btl self,tcp --mca mtl ^ofi"
END_SECONDS = 30


def bytes_sent(network, name):
    return int(re.search(r"eth0:(?: +\d+){8} +(\d+)", network.run(name, "cat /proc/net/dev"))[1])


def shared_objects(network, name):
    """The sockets, the writable shared mappings and the directories of sockets of a host."""
    found = set()
    for pid, comm in network.processes(name).items():
        process = Path(f"/proc/{pid}")
        with contextlib.suppress(OSError):
            rows = map(str.split, (process / "maps").read_text().splitlines())
            found |= {(row[3], row[4]) for row in rows if row[1] == "rw-s"}
            found |= {link for link in map(os.readlink, process.glob("fd/*")) if "socket" in link}
            if comm.startswith(("cxi-sim", "qemu")):
                found |= {(process / "root" / each).stat().st_dev
                          for each in ["run", "tmp", "dev/shm"]}
    return found


def check_isolation(server, client):
    before = counters(server)
    perftest = "cxictl run --vni {} --uid 1000 -- ib_write_bw -F -n 20 {}".format
    result = client_server(server, client, perftest(42, ""), perftest(43, server.name),
                           check=False)[1]
    assert result.returncode and "Failed status 12" in result.stderr, result
    assert counters(server)["rx_vni_mismatch"] > before["rx_vni_mismatch"]
    client_server(server, client, perftest(42, ""), perftest(42, server.name))


@pytest.mark.boots
def test_two_hosts_are_one_cluster(network):
    pcap = network.shared / "management.pcap"
    with spread(network, TWO, "--sm", f"--pcap={pcap}") as pair:
        assert [node.host for node in pair] == [nic["host"] for nic in status(pair)["nics"]] == TWO
        assert pair[0].run("rsh node1 hostname").stdout == "node1\n"
        assert reaches(pair[0], "node1-ib")
        assert "node1" in pair[0].run("ibhosts").stdout
        gdb = [*FROM_A_HOST, "gdb", "--name", pair.name, "node1", "--", "-batch", "-ex"]
        assert re.search(r"(?m)^rip +0x", host(*gdb, "info registers rip").stdout)

        before, received = bytes_sent(network, "beta"), growth(pair, "rcv_bytes")
        client_server(*pair, "ibv_rc_pingpong -c -s 1048576 -n 10")
        assert min(bytes_sent(network, "beta") - before, *received()) > 10 << 20
        alpha, beta = (shared_objects(network, name) for name in TWO)
        assert alpha and beta and not alpha & beta
        check_isolation(*pair)

        pair[1].run("cxi-sim link set switch1/2 --delay 20ms")
        assert "delay 20ms" in sim(pair, "status")
        times = re.findall(r"time=([\d.]+)", pair[0].run("ping -c 2 node1-ib").stdout)
        assert min(map(float, times)) > 40
        sim(pair, "link", "down", "1")
        assert [nic["state"] for nic in status(pair)["nics"]] == ["Active", "Down"]
        sim(pair, "link", "up", "1")
        assert reaches(pair[0], "node1-ib")
        lids = {str(nic["lid"]) for nic in status(pair)["nics"]}
    senders = host("tshark", "-r", pcap, "-T", "fields", "-e", "infiniband.lrh.slid").stdout
    assert lids <= set(senders.split())


@pytest.mark.soak
@pytest.mark.boots
@pytest.mark.parametrize("count, lossy, options", [
    (2, False, []), (3, False, ["--topology=fat-tree:leaves=2,spines=2,hosts=2"]), (2, True, [])],
    ids=["two", "three", "lossy"])
def test_four_nodes_run_every_consumer(network, count, lossy, options):
    with contextlib.ExitStack() as stack:
        if lossy:
            stack.enter_context(network.impaired("beta", delay="2+1", loss="1"))
        cluster = stack.enter_context(
            spread(network, NAMES[:count], "--nodes=4", "--sm", "--slingshot", *options))
        assert {node.host for node in cluster} == set(NAMES[:count])
        near, far = cluster[0], cluster[3]
        assert near.host != far.host
        assert all(reaches(far, f"{node.name}-ib") for node in cluster)
        with nvme_disk(near, far) as disk:
            check_fio(far.run(fio(disk, "--size=16M"), 300), 16 << 20)
        check_isolation(near, far)
        for launcher, native in [(OVER_UCX, False), ("mpirun", True)]:
            unexpected = growth(cluster, "portals_unexpected")
            hpcc(cluster, launcher)
            assert (min(unexpected()) > 0) == native
        if lossy:
            pings = network.run("alpha", "ping -q -c 1000 -i 0.01 192.0.2.3")
            print(pings)
            assert int(re.search(r"(\d+) received", pings)[1]) < 1000
            assert float(re.search(r"= ([\d.]+)/", pings)[1]) > 2


@pytest.mark.boots
@pytest.mark.soak
def test_output_and_status_come_from_every_host(network):
    result = host(*network.cxivm("run", NAMES), "--no-load", "--", "sh", "-c",
                  "hostname; exit $((NODE / 2 * 7))", cwd=network.shared, check=False)
    assert result.returncode == 7, result
    assert sorted(result.stdout.splitlines()) == [f"node{n}: node{n}" for n in range(3)]


def check_end(network, start, errors, message):
    assert re.search(message, errors), errors
    eventually("no process is left", lambda: not any(map(network.processes, [HEAD, *NAMES])))
    assert time.monotonic() - start < END_SECONDS


@pytest.mark.boots
@pytest.mark.parametrize("change, undo, message", [
    pytest.param("ip link set eth0 down", "ip link set eth0 up", "cannot reach host beta",
                 marks=pytest.mark.soak),
    (f"mount --bind /etc/passwd {CHECKOUT}/tools/sim/src/lib.rs",
     f"umount {CHECKOUT}/tools/sim/src/lib.rs", "host beta has another version.*tools/sim/src"),
    (f"mount -t tmpfs none {CHECKOUT}", f"umount {CHECKOUT}", "host beta has no checkout at"),
    ("mount -t tmpfs none {0}", "umount {0}", "host beta does not share /tmp/shared"),
], ids=["unreachable", "version", "checkout", "directory"])
def test_a_host_that_lacks_something_is_named(network, change, undo, message):
    with network.changed("beta", change.format(network.shared), undo.format(network.shared)):
        start = time.monotonic()
        result = host(*network.cxivm("run", TWO), "--", "true", cwd=network.shared, check=False)
        assert result.returncode == 1
        check_end(network, start, result.stderr, message)
    assert not list(network.shared.glob(".cxivm*"))


@pytest.mark.boots
@pytest.mark.parametrize("event, status, message", [
    ("rank", 1, "cxi-sim on host beta was killed by SIGKILL"),
    pytest.param("interrupt", 130, "SIGINT: ending the cluster on alpha, beta",
                 marks=pytest.mark.soak),
    pytest.param("cable", 1, "host beta has not answered", marks=pytest.mark.soak)])
def test_a_run_ends_on_every_host(network, event, status, message):
    argv = [*network.cxivm("run", TWO), "--no-load", "--", "sh", "-c", "echo up; sleep 500"]
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(subprocess.Popen(
            argv, cwd=network.shared, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.PIPE))
        stack.callback(run.kill)
        assert run.stdout.readline().endswith(": up\n"), run.communicate()
        start = time.monotonic()
        if event == "rank":
            [pid] = [pid for pid, name in network.processes("beta").items() if "cxi-sim" in name]
            os.kill(pid, signal.SIGKILL)
        elif event == "interrupt":
            run.send_signal(signal.SIGINT)
        else:
            stack.enter_context(
                network.changed("beta", "ip link set eth0 down", "ip link set eth0 up"))
        errors = run.communicate(timeout=END_SECONDS)[1]
        assert run.returncode == status, errors
        check_end(network, start, errors, message)


@pytest.mark.parametrize("words, message", [
    (["--hosts", "a, A"], "A is named twice"), (["--hosts", "a;b"], "not the name of a host"),
    (["--hosts=-oProxyCommand=x"], "not the name of a host"), (["--hosts", ","], "no host"),
    (["--hosts", "a,b", "--nodes", "1"], "2 hosts need at least as many nodes"),
    (["--hosts"], "outside a Slurm allocation"), (["--launcher", "rsh"], "needs --hosts")])
def test_wrong_options_are_refused(words, message):
    result = host(CXIVM, "run", *words, "--", "true", check=False)
    assert result.returncode == 2 and message in result.stderr


def test_one_host_needs_no_mpi_and_listens_on_no_network(bench):
    assert "libmpi" not in host("ldd", "/usr/local/bin/cxi-sim").stdout
    model = bench.serve()
    assert f"pid={model.pid}," in host("ss", "-lpx").stdout
    assert f"pid={model.pid}," not in host("ss", "-aptu").stdout
