# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The Debian root in which everything is built and from which guests run."""

import os
import shlex
import shutil
from pathlib import Path

from . import cache, host, step

SUITE = "trixie"
BACKPORTS = f"{SUITE}-backports"
# An interrupted bootstrap starts again, so nothing needs syncing. man(1) works without its index.
FAST_INSTALL_OPTIONS = [
    "--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/locale/*/*",
    '--essential-hook=echo man-db man-db/auto-update boolean false | chroot "$1" '
    "debconf-set-selections"]


def packages() -> list[str]:
    """Returns the Debian packages of the root."""
    lines = (cache.DATA / "packages.txt").read_text().splitlines()
    return sorted(word for line in lines for word in line.partition("#")[0].split())


def bootstrap(path: Path) -> None:
    """Installs Debian into `path`/tree with mmdebstrap."""
    host.check_can_bootstrap()
    cache.say(f"building the Debian root in {path}, once")
    tree = path / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    mirror = os.environ.get("CXIVM_MIRROR", "").split()

    def mmdebstrap(target: str) -> list[str]:
        """Returns the command that writes the root to a directory, or as a tar file to `-`."""
        return ["mmdebstrap", "--verbose", "--mode=unshare", "--variant=apt",
                '--aptopt=Acquire::Retries "3"', *FAST_INSTALL_OPTIONS,
                "--include=" + ",".join(packages()), SUITE, target, *mirror]

    if os.geteuid():
        # Through an archive, so that the files are the user's own and can be deleted.
        argv = ["bash", "-o", "pipefail", "-c",
                f"TMPDIR=${{TMPDIR:-/var/tmp}} {shlex.join(mmdebstrap('-'))} | "
                "tar -xp --anchored --exclude='./dev/*'"]
    else:
        argv = ["unshare", "--pid", "--mount-proc", "--kill-child", *mmdebstrap(str(tree))]
    step.run("building the Debian root", argv, tree)


def ensure() -> Path:
    """Returns the root's directory, and builds it if the cache lacks it."""
    return cache.entry("root", [SUITE, *packages()], bootstrap) / "tree"
