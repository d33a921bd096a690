# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A kernel that the user has built, and what a guest needs of it."""

import subprocess
from pathlib import Path

from .. import cache
from ..cache import Failure
from .kernel import IMAGE, Kernel, read_config

BUILT_IN = """
    X86_64 RUST MODULES MULTIUSER PRINTK TTY UNIX98_PTYS SERIAL_8250_CONSOLE BINFMT_ELF
    BINFMT_SCRIPT DEVTMPFS PROC_FS SYSFS TMPFS TMPFS_XATTR FUTEX EPOLL EVENTFD FILE_LOCKING
    POSIX_TIMERS ACPI PCI_MSI NET UNIX INET INFINIBAND_ADDR_TRANS INFINIBAND_ON_DEMAND_PAGING
""".split()
BUILT_IN_OR_MODULE = """
    VIRTIO_PCI VIRTIO_CONSOLE VIRTIO_NET NET_9P_VIRTIO 9P_FS VIRTIO_FS OVERLAY_FS
    INFINIBAND INFINIBAND_USER_ACCESS INFINIBAND_USER_MAD
""".split()
# These mount the root. As modules they come in an initramfs.
FOR_THE_ROOT = ["VIRTIO_PCI", "NET_9P_VIRTIO", "9P_FS"]


def require(name: str, config: dict[str, str], built_in: list[str], either: list[str]) -> None:
    """Fails if a kernel's configuration lacks any of these options, and names those it lacks."""
    missing = [f"CONFIG_{option}=y" for option in built_in if config.get(option) != "y"]
    missing += [f"CONFIG_{option}" for option in either if option not in config]
    if missing:
        raise Failure(f"the kernel in {name} lacks {', '.join(missing)}. "
                      f"{cache.DATA / 'guest.config'} has all that a guest can use")


def load(tree: Path, to_boot: bool) -> Kernel:
    """Returns the kernel that was built in `tree`, having checked that it can be used."""
    if not (tree / ".config").exists():
        raise Failure(f"{tree} has no .config: name the directory in which a kernel was built")
    config = read_config(tree / ".config")
    if to_boot:
        modular = any(config.get(option) == "m" for option in FOR_THE_ROOT)
        require(str(tree), config, BUILT_IN + ["BLK_DEV_INITRD"] * modular, BUILT_IN_OR_MODULE)
        for product in [IMAGE, "modules.order"]:
            if not (tree / product).exists():
                raise Failure(f"{tree} has no {product}: run `make bzImage modules` there")
    check = subprocess.run([cache.CHECKOUT / "tools/packaging/check-kernel", tree],
                           capture_output=True, text=True, errors="replace")
    if check.returncode:
        raise Failure(check.stderr.strip().removeprefix("cxiverbs: "))
    rustc = subprocess.check_output(["rustc", "--version"], text=True).strip()
    if config.get("RUSTC_VERSION_TEXT") != rustc:
        raise Failure(f"the kernel in {tree} was built by {config.get('RUSTC_VERSION_TEXT')}, and "
                      f"its modules would be by {rustc}: build it under `cxivm exec`")
    flags = ("LLVM=-19",) if "CC_IS_CLANG" in config else ()
    return Kernel(f"tree-{cache.digest([str(tree)])}", tree, tree / IMAGE, flags)
