# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The Debian root in which everything is built and from which guests run."""

import os
import shlex
import shutil
from pathlib import Path

from . import cache, host, step

SUITE = "trixie"
BACKPORTS = f"{SUITE}-backports"


def packages() -> list[str]:
    lines = (cache.DATA / "packages.txt").read_text().splitlines()
    return sorted(word for line in lines for word in line.partition("#")[0].split())


def add_backports(names: list[str]) -> str:
    """Returns a script that installs packages from the backports of the root's own archive."""
    return f"""
        sed -n '1s/ {SUITE} / {BACKPORTS} /p' /etc/apt/sources.list \\
            >/etc/apt/sources.list.d/backports.list
        apt-get --error-on=any update
        for name in {" ".join(names)}; do
            apt-cache show "$name" >/dev/null 2>&1 && continue
            echo "Debian's {BACKPORTS} no longer has $name, which this project is written for."
            exit 1
        done
        apt-get install -y --no-install-recommends -t {BACKPORTS} {" ".join(names)}
    """


def bootstrap(path: Path) -> None:
    host.check_can_bootstrap()
    cache.say(f"building the Debian root in {path}, once")
    tree = path / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    stable = [name for name in packages() if "/" not in name]
    backports = [name.partition("/")[0] for name in packages() if "/" in name]
    mirror = os.environ.get("CXIVM_MIRROR", "").split()

    def mmdebstrap(target: str) -> list[str]:
        return ["mmdebstrap", "--verbose", "--mode=unshare", "--variant=apt",
                '--aptopt=Acquire::Retries "3"', "--include=" + ",".join(stable),
                f'--customize-hook=chroot "$1" sh -ec {shlex.quote(add_backports(backports))}',
                SUITE, target, *mirror]

    if os.geteuid():
        # Through an archive, so that the files are the user's own and can be deleted.
        argv = ["bash", "-o", "pipefail", "-c",
                f"TMPDIR=${{TMPDIR:-/var/tmp}} {shlex.join(mmdebstrap('-'))} | "
                "tar -xp --anchored --exclude='./dev/*'"]
    else:
        argv = ["unshare", "--pid", "--mount-proc", "--kill-child", *mmdebstrap(str(tree))]
    step.run("building the Debian root", argv, tree)


def ensure() -> Path:
    return cache.entry("root", [SUITE, *packages()], bootstrap) / "tree"
