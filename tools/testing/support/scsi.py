# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A disk of the kernel's SCSI target, which one node serves to another by SRP or by iSER."""

import contextlib
from collections.abc import Iterator

from vm.node import Node

from .device import DEVICE
from .storage import BACKING_FILE, ipoib_address
from .waiting import eventually

TARGET = "/sys/kernel/config/target"
STORE = f"{TARGET}/core/fileio_0/disk"
IQN = "iqn.2014-08.org.example:cxiverbs"


@contextlib.contextmanager
def exported(server: Node, module: str, group: str) -> Iterator[None]:
    """Makes 64 MiB of memory LUN 0 of a target portal group."""
    server.run(f"""
        modprobe -a target_core_file {module}
        truncate -s 64M {BACKING_FILE}
        mkdir -p {STORE} {group}/lun/lun_0
        echo fd_dev_name={BACKING_FILE},fd_dev_size={64 << 20},fd_buffered_io=1 >{STORE}/control
        echo 1 >{STORE}/enable
        ln -s {STORE} {group}/lun/lun_0/disk""")
    try:
        yield
    finally:
        server.run(f"""
            echo 0 >{group}/enable
            shopt -s nullglob
            rm {group}/acls/*/lun_0/disk {group}/lun/lun_0/disk {BACKING_FILE}
            for acl in {group}/acls/*; do rmdir $acl/lun_0 $acl; done
            rmdir {group}/np/* {group}/lun/lun_0 {group} $(dirname {group}) {STORE}""")


def block_device(client: Node) -> str:
    find = "ls /dev/sd?"
    eventually("the disk appears", lambda: not client.run(find, check=False).returncode)
    return client.run(find).stdout.strip()


@contextlib.contextmanager
def srp_disk(server: Node, client: Node) -> Iterator[str]:
    """Finds the target through the subnet manager, and yields the client's block device."""
    target, initiator = (node.run(f"tr -d ':\\n' <{DEVICE}/ports/1/gids/0").stdout
                         for node in [server, client])
    group = f"{TARGET}/srpt/0x{target}/tpgt_1"
    with exported(server, "ib_srpt", group):
        acl = f"{group}/acls/0x{initiator[16:]:0>32}"
        server.run(f"mkdir -p {acl}/lun_0; ln -s {group}/lun/lun_0 {acl}/lun_0/disk\n"
                   f"echo 1 >{group}/enable")
        client.run("""
            modprobe -a ib_srp sd_mod
            ibsrpdm -c | tee /dev/stderr >/sys/class/infiniband_srp/srp-cxi_0-1/add_target""")
        try:
            yield block_device(client)
        finally:
            client.run("rmmod ib_srp")


@contextlib.contextmanager
def iser_disk(server: Node, client: Node) -> Iterator[str]:
    """Logs in with open-iscsi, and yields the client's block device."""
    group, portal = f"{TARGET}/iscsi/{IQN}/tpgt_1", f"{ipoib_address(server)}:3260"
    iscsiadm = f"iscsiadm -m node -T {IQN} -p {portal} -I iser"
    with exported(server, "ib_isert", group):
        server.run(f"""
            cd {group}
            mkdir np/{portal}; echo 1 >np/{portal}/iser
            echo 0 >attrib/authentication; echo 0 >attrib/demo_mode_write_protect
            echo 1 >attrib/generate_node_acls; echo 1 >enable""")
        client.run(f"""
            modprobe -a ib_iser sd_mod
            echo InitiatorName={IQN}.client >/etc/iscsi/initiatorname.iscsi
            iscsid
            {iscsiadm} -o new
            {iscsiadm} --login""")
        try:
            assert client.run("iscsiadm -m session").stdout.startswith("iser: ")
            yield block_device(client)
        finally:
            client.run(f"{iscsiadm} --logout; iscsiadm -k 0")
