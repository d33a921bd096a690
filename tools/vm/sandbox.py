# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Running commands inside the root, with bubblewrap."""

from pathlib import Path

from . import cache, root

# Where the cache appears inside the root, so that builds do not depend on its place on the host.
CACHE = Path("/var/cache/cxiverbs")


def inside(path: Path) -> Path:
    """Translates a path in the cache to the name that it has inside the root."""
    return CACHE / path.relative_to(cache.directory())


def command(argv: list[str], cwd: Path) -> list[str]:
    """Returns the command line that runs `argv` in the root. Its children end with it."""
    return [
        "bwrap", "--die-with-parent", "--unshare-pid", "--bind", str(root.ensure()), "/",
        "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp",
        "--bind", str(cache.directory()), str(CACHE), "--clearenv",
        "--setenv", "PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
        "--setenv", "HOME", "/root", "--chdir", str(cwd), "--", *argv]
