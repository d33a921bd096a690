# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A guest's virtual machine: QEMU's command line and its monitor."""

import json
import socket
from pathlib import Path
from typing import Any

from . import build, kernel
from .cache import Failure
from .options import Options

# Few features, since each one that the guest finds is emulated slowly: AVX and fast strings most.
CPU = {"tcg": "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,+rdtscp,-svm", "kvm": "host"}
KERNEL_ARGUMENTS = [
    "root=root rootfstype=9p rootflags=trans=virtio,msize=512000,cache=loose ro",
    "console=ttyS0 console_msg_format=syslog loglevel=5 printk.devkmsg=on log_buf_len=1M",
    # Powering off can hang after an oops.
    "oops=panic panic=-1 reboot=triple",
    # The host may keep a virtual CPU waiting for a long time.
    "no_timer_check tsc=reliable rcupdate.rcu_cpu_stall_timeout=120",
    "hugepages=64 8250.nr_uarts=1 kunit.filter_glob=none",
]


def escape(path: Path) -> str:
    return str(path).replace(",", ",,")


def command(options: Options, index: int, directory: Path, nics: list[Path],
            switch: Path) -> list[str]:
    """Returns the command for node `index`, whose settings and sockets are in `directory`."""
    def export(tag: str, path: Path, more: str = "") -> list[str]:
        return ["-fsdev",
                f"local,id={tag},path={escape(path)},security_model=none,multidevs=remap{more}",
                "-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}"]

    arguments = [*KERNEL_ARGUMENTS, options.append, f"init={build.output('guest')}/init"]
    argv = [
        "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
        "-name", f"node{index},debug-threads=on",
        "-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off,vmport=off,smm=off",
        "-object", f"memory-backend-memfd,id=ram,size={options.memory}M,share=on",
        "-accel", options.accel, "-cpu", CPU[options.accel], "-smp", str(options.cpus),
        "-kernel", str(options.image or kernel.ensure(options.kernel) / kernel.IMAGE),
        "-chardev", f"file,id=console,path={directory}/console,append=on",
        "-serial", "chardev:console",
        "-qmp", f"unix:{directory}/monitor,server=on,wait=off",
    ]
    if options.iommu:
        argv += ["-device", "intel-iommu,caching-mode=on"]
        arguments.append("intel_iommu=on iommu.strict=1")
    argv += [
        "-chardev", f"socket,id=agent,path={directory}/agent,server=on,wait=off",
        "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=agent",
        "-netdev", f"vde,id=net,sock={switch}",
        "-device", f"virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{index + 1:02x}",
        *export("root", Path("/"), ",readonly=on"),
    ]
    for path in nics:
        device = {"driver": "vfio-user-pci", "socket": {"type": "unix", "path": str(path)}}
        argv += ["-device", json.dumps(device)]
    for number, path in enumerate(options.shares):
        argv += export(f"share{number}", path)
    return [*argv, "-append", " ".join([*arguments, "--", str(directory)])]


class Monitor:
    """A QMP session."""

    def __init__(self, connection: socket.socket) -> None:
        with connection:
            self.stream = connection.makefile("rwb")
        self.execute("qmp_capabilities")

    def execute(self, name: str, **arguments: str) -> Any:
        self.stream.write(json.dumps({"execute": name, "arguments": arguments}).encode())
        self.stream.flush()
        for line in self.stream:
            reply = json.loads(line)
            if "error" in reply:
                raise Failure(f"QEMU refused {name}: {reply['error']['desc']}")
            if "return" in reply:
                return reply["return"]
        raise ConnectionError
