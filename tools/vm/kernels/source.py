# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Debian's source of Linux. It comes from the source package, which the archive keeps longest."""

import functools
import shutil
from pathlib import Path

from .. import cache, pins, root, step
from ..archive import Gone
from ..cache import Failure

APPLY_SERIES = """
    sed 's/#.*//' debian/patches/series | while read -r name; do
        [ -z "$name" ] || patch -p1 --force --no-backup-if-mismatch -i "debian/patches/$name"
    done
    rm -r debian
"""


def unpack(fetched: pins.Fetched) -> Path:
    """Returns the tree of a downloaded source package, with Debian's patches applied."""

    def extract_and_patch(path: Path) -> None:
        title = f"unpacking Linux {fetched.version}"
        cache.say(title)
        shutil.rmtree(path)
        path.mkdir()
        tar = ["tar", "--extract", "--no-same-owner", "--file"]
        step.run(title, [*tar, fetched.directory / "orig", "--strip-components=1"], path)
        step.run(title, [*tar, fetched.directory / "debian"], path)
        step.run(title, ["sh", "-ec", APPLY_SERIES], path)

    return cache.entry("linux", [fetched.directory.name], extract_and_patch)


@functools.cache
def default() -> Path:
    """Returns Linux's source tree, fetched once: the pinned release, or the series' newest."""
    try:
        return unpack(pins.choose("linux-source", "the source of Linux", pins.linux_sources))
    except Gone as gone:
        raise Failure(f"{gone}. {pins.SNAPSHOT_ADVICE}") from None


def of_version(version: str) -> Path:
    """Returns the source from which Debian built one version of its kernel."""
    def find(path: Path) -> None:
        """Fetches and unpacks that version, and links `path`/tree to it."""
        pin = pins.pinned("linux-source")
        releases = [pin] if version == pin.version else pins.linux_sources()
        found = pins.first_available(each for each in releases if each.version == version)
        if not found:
            raise Gone(f"{root.BACKPORTS} does not have the source of Linux {version}")
        (path / "tree").unlink(missing_ok=True)
        (path / "tree").symlink_to(unpack(pins.fetch(found)))

    link = cache.entry("linux-version", [version], find) / "tree"
    if not link.exists():
        find(link.parent)
    return link.resolve()
