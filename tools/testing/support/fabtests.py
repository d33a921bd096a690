# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""libfabric's own tests, built from Debian's source against HPE's libfabric."""

import re
from pathlib import Path

from vm import cache, debian, root, slingshot, step


def directory() -> Path:
    """Returns where fabtests is installed, and builds it if the cache lacks it."""
    def build(path: Path) -> None:
        debian.unpack_source("libfabric", root.SUITE, path / "src")
        for command in [["./autogen.sh"],
                        ["./configure", f"--prefix={path}", "--disable-efa", "--disable-lpp",
                         f"--with-libfabric={slingshot.view()}"],
                        ["make", step.JOBS, "install"]]:
            step.run("building fabtests", command, path / "src/fabtests")

    return cache.entry("fabtests", [debian.versions("libfabric1"), str(slingshot.view())], build)


def commands(group: str) -> list[str]:
    """Returns the commands of one of the groups in fabtests' runfabtests.sh."""
    script = (directory() / "bin/runfabtests.sh").read_text()
    listing = script.partition(f"\n{group}_tests=(")[2].partition("\n)")[0]
    return re.findall(r'"(.*)"', listing)
