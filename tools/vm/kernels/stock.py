# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Debian's own kernel, unmodified, and the tree that a Rust module for it is built against.

Debian's headers lack the metadata of the kernel's Rust crates. It is made again here, from the
same source and configuration and with the same compilers.
"""

import re
import shutil
from pathlib import Path

from .. import cache, debian, pins, step
from ..cache import Failure
from . import source
from .kernel import Kernel, read_config

# What only names a tool. The options that depend on a tool's version are compared as any other.
TOOL_NAMES = {"CC_VERSION_TEXT", "AS_VERSION", "LD_VERSION", "PAHOLE_VERSION"}
# The crates' machine code is in Debian's image already, and ours is thrown away: these skip
# optimising it, and leave the metadata as it would be. BTF is for the kernel's own modules.
METADATA_ONLY = ["KRUSTFLAGS=-Cdebuginfo=0 -Cno-prepopulate-passes", "CONFIG_DEBUG_INFO_BTF=",
                 "HOSTRUSTFLAGS=-Copt-level=0"]
# Optimising the macros' parser takes far longer than it saves. Kbuild has no variable for that.
PLAIN_SYN = "--eval=rust/host/libsyn.rlib: private cmd_rustc_procmacrolibrary += -Copt-level=0"
# An emulated CPU is slow to decompress, and so is depmod, which runs for each build of the driver.
UNPACK = r"""
    for part in base binary modules; do dpkg-deb --extract "$1/$part" .; done
    mv usr/lib/modules/* modules
    rm -r usr
    find modules -name '*.ko.xz' -print0 | xargs -0 -n 200 -P "$(nproc)" xz --decompress
    "$2/scripts/extract-vmlinux" modules/vmlinuz >vmlinux
"""


def is_headers(directory: Path) -> bool:
    """Says whether `directory` is of one of Debian's linux-headers packages."""
    return (directory / ".kernelvariables").exists()


def prepare(headers: Path) -> Kernel:
    """Returns the kernel of a linux-headers package, which has no image to boot.

    Builds the Rust metadata that a module for it needs, unless the cache has that.
    """
    release = (headers / "include/config/kernel.release").read_text().strip()
    package = re.search(r'"\s*Debian (\S+)"', (headers / "include/generated/package.h").read_text())
    if not package or not pins.in_series(package[1]):
        raise Failure(f"{headers} is not of Debian's Linux {pins.SERIES}")
    version = package[1]

    def build_rust_metadata(path: Path) -> None:
        title = f"building the Rust metadata of Linux {release}"
        make = ["make", "-C", str(source.of_version(version)), f"O={path}", step.JOBS,
                f"KERNELRELEASE={release}"]
        cache.say(f"{title}, once")
        for name in [".config", "Module.symvers"]:
            shutil.copy(headers / name, path)
        step.run(title, [*make, "olddefconfig"])
        theirs, ours = read_config(headers / ".config"), read_config(path / ".config")
        if changed := {name for name, _ in theirs.items() ^ ours.items()} - TOOL_NAMES:
            raise Failure(
                f"Linux {release} was built with other tools than the root has, so a module would "
                f"not fit it. These options differ: {', '.join(sorted(changed)[:10])}. Use "
                "--kernel fast, or pin a newer kernel in tools/vm/data/pins.toml")
        step.run(title, [*make, *METADATA_ONLY, PLAIN_SYN, "modules_prepare"])

    inputs = [version, release, debian.versions("gcc-14", "rustc", "bindgen", "pahole")]
    tree = cache.entry("kernel-stock", inputs, build_rust_metadata)
    return Kernel(f"debian-{release}", tree, None)


def ensure() -> Kernel:
    """Returns Debian's kernel, fetching it if need be. Raises Gone if the archive has none."""
    def unpack_headers(path: Path) -> None:
        step.run("unpacking Debian's kernel",
                 ["dpkg-deb", "--extract", packages.directory / "headers", path])

    def unpack_binaries(path: Path) -> None:
        shutil.rmtree(path / "modules", ignore_errors=True)
        step.run("unpacking Debian's kernel", ["sh", "-ec", UNPACK, "sh", packages.directory,
                                               source.of_version(packages.version)], path)

    packages = pins.choose("linux", "Linux", pins.linux_binaries)
    inputs = [packages.directory.name]
    [headers] = cache.entry("linux-headers", inputs, unpack_headers).glob("usr/src/*")
    prepared, binaries = step.together(
        lambda: prepare(headers).tree,
        lambda: cache.entry("linux-binaries", inputs, unpack_binaries))
    return Kernel("stock", prepared, binaries / "vmlinux", modules=binaries / "modules")


def siw(kernel: Kernel) -> Path:
    """Builds Soft-iWARP's module, which Debian's kernel lacks, once, and returns its path."""
    def compile_siw(path: Path) -> None:
        cache.say("building siw")
        step.run("building siw", [
            "make", "-C", kernel.tree, step.JOBS, "CONFIG_RDMA_SIW=m",
            f"M={(kernel.tree / 'source').resolve()}/drivers/infiniband/sw/siw", f"MO={path}"])
        step.run("building siw", ["strip", "--strip-debug", path / "siw.ko"])

    return cache.entry("siw", [kernel.tree.name], compile_siw) / "siw.ko"
