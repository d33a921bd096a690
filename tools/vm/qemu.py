# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A guest's virtual machine: QEMU's command line and its monitor."""

import json
import re
import socket
from pathlib import Path
from typing import Any

from . import build, kernels
from .cache import Failure
from .kernels import initramfs
from .options import Options

# Few features, since each one that the guest finds is emulated slowly: AVX and fast strings most.
CPU = {"tcg": "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,+rdtscp,-svm", "kvm": "host"}
KERNEL_ARGUMENTS = [
    f"root=root rootfstype=9p rootflags={initramfs.ROOT_FLAGS} ro",
    "console=ttyS0 console_msg_format=syslog loglevel=5 printk.devkmsg=on log_buf_len=1M",
    # Powering off can hang after an oops.
    "oops=panic panic=-1 reboot=triple",
    # The host may keep a virtual CPU waiting for a long time.
    "no_timer_check tsc=reliable rcupdate.rcu_cpu_stall_timeout=120 nowatchdog",
    # TCG does not see the model write a page. Clearing the page first drops code translated there.
    "init_on_alloc=1",
    # gdb needs the kernel at its link address. A test guest needs no CPU mitigations.
    "nokaslr mitigations=off",
    "hugepages=64 8250.nr_uarts=1 kunit.filter_glob=none",
]
# The kernel takes 2,048 bytes, of which the words above and the paths need less than half.
MAX_APPEND = 1024


def escape(path: Path) -> str:
    """Returns a path as the value of a QEMU option, in which commas are doubled."""
    return str(path).replace(",", ",,")


def tsc_khz() -> int:
    """Returns the rate of the host's time-stamp counter, which Linux shows doubled as BogoMIPS."""
    bogomips = re.findall(r"bogomips\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return round(float(bogomips) * 500)


def command(options: Options, index: int, directory: Path, console: Path, nics: list[Path],
            switch: Path) -> list[str]:
    """Returns QEMU's command line for node `index`, whose files and sockets are in `directory`."""
    kernel, init = kernels.get(options.kernel), build.output("guest") / "init"
    # A guest reads the host's counter. If it measured the rate itself on a busy host, its clock
    # could run several times too fast.
    arguments = [*KERNEL_ARGUMENTS, f"tsc_early_khz={tsc_khz()}", options.append, f"init={init}"]
    argv = [
        "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
        "-name", f"node{index},debug-threads=on",
        "-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off,vmport=off,smm=off",
        "-object", f"memory-backend-memfd,id=ram,size={options.memory}M,share=on",
        "-accel", options.accel, "-cpu", CPU[options.accel],
        # With room for only one CPU, TCG would not make locked instructions atomic on the host.
        "-smp", f"{options.cpus},maxcpus={max(options.cpus, 2)}",
        "-kernel", str(options.image or kernel.image),
        "-chardev", f"file,id=console,path={escape(console)},append=on",
        "-serial", "chardev:console",
        "-qmp", f"unix:{directory}/monitor,server=on,wait=off",
        "-gdb", f"unix:{directory}/gdb,server=on,wait=off",
    ]
    if build.initramfs_file(kernel).exists():
        argv += ["-initrd", str(build.initramfs_file(kernel))]
        arguments.append(f"cxivm_init={init}")
    if options.iommu:
        argv += ["-device", "intel-iommu,caching-mode=on"]
        arguments.append("intel_iommu=on iommu.strict=1")
    argv += [
        "-chardev", f"socket,id=agent,path={directory}/agent,server=on,wait=off",
        "-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=agent",
        "-netdev", f"vde,id=net,sock={switch}",
        "-device", f"virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{index + 1:02x}",
        "-fsdev", "local,id=root,path=/,security_model=none,multidevs=remap,readonly=on",
        "-device", "virtio-9p-pci,fsdev=root,mount_tag=root",
        "-chardev", f"socket,id=shares,path={directory}/shares.sock",
        "-device", "vhost-user-fs-pci,chardev=shares,tag=shares",
    ]
    for path in nics:
        device = {"driver": "vfio-user-pci", "socket": {"type": "unix", "path": str(path)}}
        argv += ["-device", json.dumps(device)]
    return [*argv, "-append", " ".join([*arguments, "--", str(directory)])]


class Monitor:
    """A connection to QEMU's monitor, which speaks QMP."""

    def __init__(self, connection: socket.socket) -> None:
        with connection:
            self.stream = connection.makefile("rwb")
        self.execute("qmp_capabilities")

    def execute(self, name: str, **arguments: str) -> Any:
        """Runs a QMP command, and returns its result."""
        self.stream.write(json.dumps({"execute": name, "arguments": arguments}).encode())
        self.stream.flush()
        for line in self.stream:
            reply = json.loads(line)
            if "error" in reply:
                raise Failure(f"QEMU refused {name}: {reply['error']['desc']}")
            if "return" in reply:
                return reply["return"]
        raise ConnectionError
