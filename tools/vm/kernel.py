# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The guests' kernels, built from Debian's source with a few patches. Runs inside the root."""

import os
import subprocess
from pathlib import Path

from . import cache, debian, step

SERIES = "7.3"
FRAGMENTS = {"fast": ["guest.config"], "debug": ["guest.config", "debug.config"]}
MAKE_FLAGS = {"fast": [], "debug": ["LLVM=-19"]}
IMAGE = "arch/x86/boot/bzImage"
JOBS = f"-j{len(os.sched_getaffinity(0))}"


def patches() -> list[Path]:
    """Returns the fixes to the kernel's own code, in the order in which they apply."""
    return sorted((cache.DATA / "patches").glob("*.patch"))


def source() -> Path:
    def unpack(path: Path) -> None:
        archive = f"/usr/src/linux-source-{SERIES}.tar.xz"
        cache.say(f"unpacking Linux {SERIES}")
        step.run("unpacking Linux",
                 ["tar", "-xf", archive, "--strip-components=1", "--no-same-owner"], path)
        for patch in patches():
            command = ["patch", "--strip=1", "--force", "--fuzz=0", f"--input={patch}"]
            # A later release of the series may have its own fix. If not, the fault's test fails.
            if subprocess.run([*command, "--dry-run"], cwd=path, capture_output=True).returncode:
                cache.say(f"leaving out {patch.name}, which does not fit this release of Linux")
            else:
                step.run(f"applying {patch.name}", command, path)

    inputs = [debian.versions(f"linux-source-{SERIES}"), *map(Path.read_text, patches())]
    return cache.entry("linux", inputs, unpack)


def ensure(flavour: str) -> Path:
    """Returns the build directory of the `fast` or `debug` kernel."""
    lines = [line for name in FRAGMENTS[flavour]
             for line in (cache.DATA / name).read_text().splitlines() if "CONFIG_" in line]

    def build(path: Path) -> None:
        make = ["make", "-C", str(source()), f"O={path}", JOBS, *MAKE_FLAGS[flavour]]
        title = f"building the {flavour} kernel"
        cache.say(f"{title}, once")
        step.run(title, [*make, "tinyconfig"])
        with open(path / ".config", "a") as config:
            config.write("\n".join(lines) + "\n")
        step.run(title, [*make, "olddefconfig"])
        settled = (path / ".config").read_text().splitlines()
        lost = [line for line in lines if line.startswith("CONFIG_") and line not in settled]
        if lost:
            raise cache.Failure(f"the {flavour} kernel cannot have " + ", ".join(lost))
        step.run(title, [*make, "bzImage", "modules"])

    tools = debian.versions(f"linux-source-{SERIES}", "gcc-14", "clang-19", "rustc", "bindgen")
    inputs = [tools, *MAKE_FLAGS[flavour], *lines, *map(Path.read_text, patches())]
    return cache.entry(f"kernel-{flavour}", inputs, build)


def release(flavour: str) -> str:
    return (ensure(flavour) / "include/config/kernel.release").read_text().strip()
