# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The kernel's storage protocols over the fabric: node0 serves, and node1 is its client."""

import pytest

from support.device import DEVICE, RECOVERED, inject, logs
from support.fixtures import on_each_kernel
from support.scsi import iser_disk, srp_disk
from support.storage import BACKING_FILE, check_fio, fio, nfs_export, nvme_connect, nvme_disk
from support.waiting import eventually
from vm.cache import CHECKOUT

# These tests restart the manager and reset a NIC, so they have a fabric of their own.
pytestmark = pytest.mark.cluster(nodes=2)


def bytes_moved(node):
    counters = f"{DEVICE}/ports/1/hw_counters"
    return sum(map(int, node.run(f"cat {counters}/tx_bytes {counters}/rx_bytes").stdout.split()))


@pytest.fixture
def disk(fabric):
    with nvme_disk(fabric[0], fabric[1]) as path:
        yield path


def test_nvme_with_shared_receives(fabric):
    with nvme_disk(fabric[0], fabric[1], srq=True) as disk:
        assert "nvmet_rdma" in fabric[0].run("rdma resource show srq").stdout
        check_fio(fabric[1].run(fio(disk, "--size=8M"), 120), 8 << 20)


def test_nvme_passes_verification(fabric, disk):
    before = bytes_moved(fabric[0])
    check_fio(fabric[1].run(fio(disk, "--size=32M"), 120), 32 << 20)
    assert bytes_moved(fabric[0]) - before >= 64 << 20
    sums = [node.run(f"head -c 4M {path} | md5sum").stdout
            for node, path in [(fabric[0], BACKING_FILE), (fabric[1], disk)]]
    assert sums[0] == sums[1]


@pytest.mark.parametrize("protocol", [srp_disk, iser_disk])
def test_scsi_passes_verification(fabric, protocol):
    with protocol(fabric[0], fabric[1]) as disk:
        before = bytes_moved(fabric[0])
        check_fio(fabric[1].run(fio(disk, "--size=16M"), 120), 16 << 20)
        assert bytes_moved(fabric[0]) - before >= 32 << 20
        sums = [node.run(f"head -c 4M {path} | md5sum").stdout
                for node, path in [(fabric[0], BACKING_FILE), (fabric[1], disk)]]
        assert sums[0] == sums[1]


def start_slow_fio(fabric, disk):
    """Starts 16 MiB of writes that take some seconds, and waits until they are under way."""
    before = bytes_moved(fabric[0])
    writer = fabric[1].start(fio(disk, "--size=16M --rate=,3M"))
    eventually("fio writes", lambda: bytes_moved(fabric[0]) - before > 1 << 20)
    return writer


def test_nvme_loses_no_write_to_a_link_flap_or_a_new_manager(fabric, disk):
    writer = start_slow_fio(fabric, disk)
    with logs(fabric[1], "nvme.*Successfully reconnected"):
        with logs(fabric[1], "nvme.*Reconnecting"):
            fabric[1].run("cxi-sim link down 1")
        fabric[0].run("cxivm-sm stop; cxi-sim link up 1; cxivm-sm start")
    check_fio(writer.wait(120), 16 << 20)


@pytest.mark.kernel_log("the device has failed")
@on_each_kernel
def test_nvme_is_drained_from_a_dead_device(fabric, disk, kernel):
    """The device flushes nothing here: without the driver's flush, its removal would hang."""
    client = fabric[1]
    writer = start_slow_fio(fabric, disk)
    with logs(client, RECOVERED):
        inject(client, "fatal")
    client.run("cxivm-port ipoib")
    # NVMe deletes a controller that has not let go of the device by then, and reconnects any other.
    if client.run(f"test -e {disk}", check=False).returncode:
        assert writer.wait(check=False).returncode
        writer = client.start(fio(nvme_connect(fabric[0], client), "--size=16M"))
    check_fio(writer.wait(120), 16 << 20)


def test_nfs_copies_a_tree(fabric):
    server, client = fabric[0], fabric[1]
    with nfs_export(server, client) as mount:
        before = bytes_moved(server)
        client.run(f"""
            mkdir -p /run/tree/a/b
            for size in 0 1 900 4096 4097 70000 1048577 6000000; do
                head -c $size /dev/urandom >/run/tree/a/$size
                head -c $size /dev/urandom >/run/tree/a/b/$size
            done
            {mount} /run/nfs
            grep -q proto=rdma /proc/mounts
            cp -r /run/tree /run/nfs
            umount /run/nfs
            {mount} /run/nfs""", 120)
        sums = [node.run(f"cd {path}/tree; find . -type f | sort | xargs md5sum").stdout
                for node, path in [(client, "/run"), (server, "/run/export"), (client, "/run/nfs")]]
        assert len(sums[0].splitlines()) == 16
        assert sums[0] == sums[1] == sums[2]
        assert bytes_moved(server) - before > 28_000_000
        client.run("umount /run/nfs; rm -r /run/tree")


def run_programs(fabric, mount):
    """Runs programs from a file system, each in pages that another has just been executed from."""
    client, rounds = fabric[1], 5
    client.run(f"""
        mkdir /run/programs
        {mount} /run/programs
        cp /usr/bin/busybox /usr/bin/bash /usr/bin/dash /run/programs""")
    try:
        before = bytes_moved(client)
        result = client.run(f"""
            cd /run/programs
            sync
            for round in $(seq {rounds}); do
                for shell in bash dash 'busybox sh'; do
                    ./$shell -c 'echo $((6 * 7))' || echo $shell ended with $?
                    dd if=${{shell% *}} iflag=nocache count=0 status=none
                done
            done""", 120)
        assert result.stdout == "42\n" * 3 * rounds
        assert bytes_moved(client) - before > rounds << 20
    finally:
        client.run("umount /run/programs; rmdir /run/programs")


@on_each_kernel
@pytest.mark.soak
def test_programs_run_from_nfs(fabric, kernel):
    with nfs_export(fabric[0], fabric[1]) as mount:
        run_programs(fabric, mount)


# Only the stock kernel has a file system for disks.
def test_programs_run_from_nvme(fabric, disk):
    fabric[1].run(f"busybox mke2fs -b 4096 {disk} 8192")
    run_programs(fabric, f"mount {disk}")


def test_rds_carries_messages_both_ways(fabric, cluster):
    """It comes last, so that no other test needs new guests."""
    # RDS keeps its connections for good, and its module cannot safely be removed with one open.
    cluster.discard()
    rds = f"modprobe rds_rdma; python3 {CHECKOUT}/tools/testing/guest/rds.py"
    before = bytes_moved(fabric[0])
    echo = fabric[0].start(f"{rds} node0-ib", interactive=True)
    echo.wait_for("bound")
    sent = int(fabric[1].run(f"{rds} node1-ib node0-ib").stdout.split()[-1])
    assert bytes_moved(fabric[0]) - before > 2 * sent > 2 << 20
    assert "rds_rdma" in fabric[0].run("rdma resource show cm_id").stdout
    echo.send(b"")
    echo.wait()
