# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The server of a guest's shared directories.

They come by virtiofs with no cache in the guest, so that nodes see each other's writes and appends.
9p cannot do that and also map files.
"""

from pathlib import Path

from . import host
from .child import Child

MAX_SHARES = 256


def serve(shares: tuple[Path, ...], directory: Path) -> Child:
    """Starts virtiofsd for one guest at `directory`/shares.sock, with share N as subdirectory N."""
    top, socket = directory / "shares", directory / "shares.sock"
    top.mkdir(exist_ok=True)
    # The server of a guest that was killed may still be dying, with a lock on its pid file.
    for stale in [socket, directory / "shares.sock.pid"]:
        stale.unlink(missing_ok=True)
    argv: list[str | Path] = ["bwrap", "--die-with-parent", "--cap-add", "ALL",
                              "--dev-bind", "/", "/", "--tmpfs", top]
    for number, path in enumerate(shares):
        argv += ["--bind", path, top / str(number)]
    argv += ["/usr/libexec/virtiofsd", "--socket-path", socket, "--shared-dir", top,
             "--cache=never", "--allow-mmap", "--sandbox=chroot", "--log-level=error"]
    if host.has_one_id():
        argv += [f"--translate-{kind}=squash-guest:0:0:{2 ** 32 - 1}" for kind in ["uid", "gid"]]
    return Child(argv, directory / "shares.log", "virtiofsd")
