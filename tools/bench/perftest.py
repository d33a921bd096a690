# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Running perftest on this device and on its peers."""

import dataclasses

from support.programs import client_server
from vm.node import Node

from .results import OURS

ADDRESS = "10.9.0.1"
ADD_PEERS = f"""
modprobe -a rdma_rxe siw
ip link add peers mtu 9000 type dummy
ip address add {ADDRESS}/24 dev peers
ip link set peers up
rdma link add rxe type rxe netdev peers
rdma link add siw type siw netdev peers
"""


@dataclasses.dataclass(frozen=True)
class Device:
    subject: str
    name: str
    flags: str = ""
    # The bytes and the messages of a run that takes about half a second.
    volume: int = 32 << 20
    messages: int = 5000


CXI = Device(OURS, "cxi_0", volume=8 << 30, messages=500000)
DEVICES = [CXI, Device("rxe", "rxe", "-x 1"), Device("siw", "siw", "-R")]


def row(server: Node, client: Node, device: Device, program: str, size: int,
        count: int) -> list[str]:
    """Returns the columns of perftest's result."""
    command = f"{program} -F -d {device.name} {device.flags} -s {size} -n {count}"
    target = server.name if device is CXI else ADDRESS
    result = client_server(server, client, command, f"{command} {target}",
                           rdma_cm="-R" in device.flags, timeout=40)[1]
    rows = map(str.split, result.stdout.splitlines())
    return next(columns for columns in rows if columns[:2] == [str(size), str(count)])


def latency(server: Node, client: Node, device: Device, program: str, size: int = 8) -> float:
    """Returns the typical latency in microseconds."""
    count = max(20, min(5000, device.volume // size))
    return float(row(server, client, device, program, size, count)[4])


def message_rate(server: Node, client: Node, device: Device, program: str, size: int) -> float:
    """Returns millions of messages a second."""
    count = max(20, min(device.messages, device.volume // size))
    # Finding the peak takes time in the square of the count.
    return float(row(server, client, device, f"{program} -N", size, count)[4])


def bandwidth(server: Node, client: Node, device: Device, program: str, size: int) -> float:
    """Returns MiB a second."""
    return message_rate(server, client, device, program, size) * 1e6 * size / 2**20
