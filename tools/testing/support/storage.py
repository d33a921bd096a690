# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""An NVMe disk and an NFS export that one node serves to another over RDMA."""

import contextlib
import json
from collections.abc import Iterator

from vm.node import Node

from .programs import Result
from .waiting import eventually

BACKING_FILE = "/dev/shm/disk"
NAME = "nqn.2014-08.org.example:cxiverbs"
SUBSYSTEM = f"/sys/kernel/config/nvmet/subsystems/{NAME}"
PORT = "/sys/kernel/config/nvmet/ports/1"


def ipoib_address(node: Node) -> str:
    return f"10.1.0.{node.index + 1}"


def nvme_address(server: Node, transport: str) -> str:
    """Returns the server's address on IPoIB for `rdma`, and on virtio-net for `tcp`."""
    return ipoib_address(server) if transport == "rdma" else f"10.0.0.{server.index + 1}"


def nvme_connect(server: Node, client: Node, transport: str = "rdma") -> str:
    """Connects to the server's disk, and returns the client's block device."""
    client.run(f"nvme connect -t {transport} -a {nvme_address(server, transport)} -s 4420"
               f" -n {NAME} --reconnect-delay 1 --keep-alive-tmo 10 --queue-size 32")
    find = "ls /dev/nvme*n[0-9]"
    eventually("the namespace appears", lambda: not client.run(find, check=False).returncode)
    return client.run(find).stdout.strip()


@contextlib.contextmanager
def nvme_disk(server: Node, client: Node, srq: bool = False,
              transport: str = "rdma") -> Iterator[str]:
    """Serves 64 MiB of memory, and yields the client's block device."""
    options = f"use_srq={int(srq)} srq_size=256" if transport == "rdma" else ""
    server.run(f"""
        modprobe nvmet-{transport} {options}
        truncate -s 64M {BACKING_FILE}
        mkdir -p {SUBSYSTEM}/namespaces/1 {PORT}
        echo 1 >{SUBSYSTEM}/attr_allow_any_host
        cd {SUBSYSTEM}/namespaces/1
        echo {BACKING_FILE} >device_path; echo 1 >buffered_io; echo 1 >enable
        cd {PORT}
        echo {transport} >addr_trtype; echo ipv4 >addr_adrfam
        echo {nvme_address(server, transport)} >addr_traddr; echo 4420 >addr_trsvcid
        ln -s {SUBSYSTEM} subsystems/""")
    try:
        client.run(f"modprobe nvme-{transport}")
        yield nvme_connect(server, client, transport)
    finally:
        client.run(f"nvme disconnect -n {NAME}")
        server.run(f"""
            rm {PORT}/subsystems/* {BACKING_FILE}
            rmdir {PORT} {SUBSYSTEM}/namespaces/1 {SUBSYSTEM}
            rmmod nvmet-{transport}""")


@contextlib.contextmanager
def nfs_export(server: Node, client: Node) -> Iterator[str]:
    """Serves /run/export, and yields the client's mount command, without its directory."""
    server.run("""
        modprobe -a nfsd rpcrdma
        mkdir -p /run/export
        mount -t tmpfs export /run/export
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=0 10.1.0.0/24:/run/export
        rpc.mountd --no-nfs-version 3
        echo 10 >/proc/fs/nfsd/nfsv4gracetime
        echo -3 >/proc/fs/nfsd/versions
        echo rdma 20049 >/proc/fs/nfsd/portlist
        echo 2 >/proc/fs/nfsd/threads""")
    try:
        client.run("modprobe -a nfsv4 rpcrdma; mkdir -p /run/nfs")
        yield f"mount -t nfs -o vers=4.0,proto=rdma,port=20049 {ipoib_address(server)}:/"
    finally:
        server.run("echo 0 >/proc/fs/nfsd/threads; exportfs -ua; umount -l /run/export")


def fio(disk: str, options: str) -> str:
    """Returns the command that writes blocks of many sizes, and then verifies them."""
    return f"""fio --name=verify --filename={disk} --direct=1 --ioengine=libaio --iodepth=8 \\
        --rw=randwrite --bsrange=4k-512k --verify=crc32c --verify_fatal=1 --verify_state_save=0 \\
        --output-format=json {options}"""


def check_fio(result: Result, size: int) -> None:
    """Checks that the command of `fio` has written and verified `size` bytes."""
    [job] = json.loads(result.stdout)["jobs"]
    assert (job["error"], job["write"]["io_bytes"], job["read"]["io_bytes"]) == (0, size, size)
