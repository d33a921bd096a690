# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The guests' kernels, built from Debian's source package."""

import os
import subprocess
from pathlib import Path

from . import cache, root, sandbox

SERIES = "7.3"
FRAGMENTS = {"fast": ["guest.config"], "debug": ["guest.config", "debug.config"]}
MAKE_FLAGS = {"fast": [], "debug": ["LLVM=-19"]}


def versions(*packages: str) -> str:
    admin = root.ensure() / "var/lib/dpkg"
    return subprocess.check_output(["dpkg-query", f"--admindir={admin}", "-W", *packages], text=True)


def source() -> Path:
    def unpack(path: Path) -> None:
        archive = f"/usr/src/linux-source-{SERIES}.tar.xz"
        subprocess.run(sandbox.command(
            ["tar", "-xf", archive, "--strip-components=1", "--no-same-owner"],
            sandbox.inside(path)), check=True)

    return cache.entry("linux", [versions(f"linux-source-{SERIES}")], unpack)


def ensure(flavour: str) -> Path:
    """Returns the build directory of the `fast` or `debug` kernel."""
    lines = [line for name in FRAGMENTS[flavour]
             for line in (cache.DATA / name).read_text().splitlines() if "CONFIG_" in line]
    tree = sandbox.inside(source())

    def build(path: Path) -> None:
        out = sandbox.inside(path)
        make = ["make", "-C", str(tree), f"O={out}", f"-j{os.cpu_count()}", *MAKE_FLAGS[flavour]]

        def run(*targets: str) -> None:
            subprocess.run(sandbox.command([*make, *targets], out), check=True)

        run("tinyconfig")
        with open(path / ".config", "a") as config:
            config.write("\n".join(lines) + "\n")
        run("olddefconfig")
        settled = (path / ".config").read_text().splitlines()
        lost = [line for line in lines if line.startswith("CONFIG_") and line not in settled]
        if lost:
            raise cache.Failure(f"the {flavour} kernel cannot have " + ", ".join(lost))
        run("bzImage", "modules")

    tools = versions(f"linux-source-{SERIES}", "gcc-14", "clang-19", "rustc", "bindgen")
    return cache.entry(f"kernel-{flavour}", [tools, *MAKE_FLAGS[flavour], *lines], build)
