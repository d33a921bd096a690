# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The Debian root in which everything is built and from which guests run."""

import os
import shutil
import subprocess
from pathlib import Path

from . import cache

SUITE = "trixie"


def packages() -> list[str]:
    lines = (cache.DATA / "packages.txt").read_text().splitlines()
    return sorted(word for line in lines for word in line.partition("#")[0].split())


def bootstrap(path: Path) -> None:
    tree = path / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    stable = [name for name in packages() if "/" not in name]
    backports = [name.partition("/")[0] for name in packages() if "/" in name]
    subprocess.run([
        "mmdebstrap", "--variant=apt", "--include=" + ",".join(stable),
        "--customize-hook=sed -n 's/^deb \\(.*\\) trixie main/deb \\1 trixie-backports main\\n"
        "deb-src \\1 trixie main/p' \"$1/etc/apt/sources.list\" >\"$1/etc/apt/sources.list.d/more.list\"",
        "--customize-hook=chroot \"$1\" apt-get update",
        "--customize-hook=chroot \"$1\" apt-get install -y --no-install-recommends "
        f"-t {SUITE}-backports " + " ".join(backports),
        SUITE, os.fspath(tree)], check=True)


def ensure() -> Path:
    return cache.entry("root", [SUITE, *packages()], bootstrap) / "tree"
