# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The `fast` and `debug` kernels: small configurations of Debian's source, with a few patches."""

import os
import shutil
import subprocess
from pathlib import Path

from .. import cache, debian, step
from . import source
from .kernel import IMAGE, Kernel, read_config

FRAGMENTS = {"fast": ["guest.config"], "debug": ["guest.config", "debug.config"]}
MAKE_FLAGS = {"fast": (), "debug": ("LLVM=-19",)}
# Nobody reads the warnings about Linux's own code, and finding them takes a tenth of the time.
NO_WARNINGS = "KCFLAGS=-w"
# While this variable is set, IPoIB is the only module that is built. The others (NFS, NVMe, rxe,
# siw and what they need) take a fifth of the time.
IPOIB_ONLY = "CXIVM_IPOIB_ONLY"


def patches() -> list[Path]:
    """Returns the fixes to the kernel's own code, in the order in which they apply."""
    return sorted((cache.DATA / "patches").glob("*.patch"))


def patched_source() -> Path:
    """Returns a copy of Debian's source of Linux with our patches applied."""

    def apply(path: Path) -> None:
        shutil.rmtree(path)
        path.mkdir()
        # The copy is of links. That is safe, since patch replaces a file and does not write to it.
        step.run("copying Linux", ["cp", "--archive", "--link", *(
            child for child in plain.iterdir() if child.name != cache.FINISHED), path])
        for patch in patches():
            command = ["patch", "--strip=1", "--force", "--fuzz=0", f"--input={patch}"]
            # A later release of the series may have its own fix. If not, the fault's test fails.
            if subprocess.run([*command, "--dry-run"], cwd=path, capture_output=True).returncode:
                cache.say(f"leaving out {patch.name}, which does not fit this release of Linux")
            else:
                step.run(f"applying {patch.name}", command, path)

    plain = source.default()
    return cache.entry("linux-patched", [plain.name, *map(Path.read_text, patches())], apply)


def ensure(flavour: str) -> Kernel:
    """Returns the `fast` or the `debug` kernel, and builds it if the cache lacks it."""
    lines = [line for name in FRAGMENTS[flavour]
             for line in (cache.DATA / name).read_text().splitlines() if "CONFIG_" in line]

    def make(path: Path, *arguments: str) -> None:
        step.run(f"building the {flavour} kernel", [
            "make", "-C", patched_source(), f"O={path}", step.JOBS, *MAKE_FLAGS[flavour],
            *arguments])

    def compile_kernel(path: Path) -> None:
        """Builds the kernel, and of its modules only IPoIB."""
        cache.say(f"building the {flavour} kernel, once")
        make(path, "tinyconfig")
        with open(path / ".config", "a") as config:
            config.write("\n".join(lines) + "\n")
        make(path, "olddefconfig")
        settled = (path / ".config").read_text().splitlines()
        lost = [line for line in lines if line.startswith("CONFIG_") and line not in settled]
        if lost:
            raise cache.Failure(f"the {flavour} kernel cannot have " + ", ".join(lost))
        # This hides the options from the makefiles alone, so the image still suits those modules.
        left_out = [f"CONFIG_{name}=" for name, value in read_config(path / ".config").items()
                    if value == "m" and name != "INFINIBAND_IPOIB"]
        make(path, NO_WARNINGS, *left_out, "bzImage", "modules")

    tools = debian.versions("gcc-14", "clang-19", "rustc", "bindgen")
    inputs = [patched_source().name, tools, *MAKE_FLAGS[flavour], NO_WARNINGS, *lines]
    tree = cache.entry(f"kernel-{flavour}", inputs, compile_kernel)
    if not os.environ.get(IPOIB_ONLY):
        cache.once(tree, "all-modules", f"kernel-{flavour}",
                   lambda: make(tree, NO_WARNINGS, "modules"))
    return Kernel(flavour, tree, tree / IMAGE, MAKE_FLAGS[flavour])
