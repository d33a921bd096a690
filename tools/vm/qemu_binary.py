# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Debian's QEMU from backports, unpacked into the cache. Runs inside the root."""

import functools
import subprocess
from pathlib import Path

from . import cache, pins, step
from .archive import Gone
from .cache import Failure

PROGRAM = "qemu-system-x86_64"
WRAPPER = """\
#!/bin/sh
QEMU_MODULE_DIR={usr}/lib/x86_64-linux-gnu/qemu exec {usr}/bin/{program} \\
    -L {usr}/share/qemu -L {usr}/share/seabios "$@"
"""


@functools.cache
def ensure() -> Path:
    """Fetches QEMU once, and returns a script that runs it with its own firmware and modules."""
    def unpack(path: Path) -> None:
        for part in pins.pinned("qemu").files:
            step.run("unpacking QEMU", ["dpkg-deb", "--extract", packages.directory / part, path])
        (path / PROGRAM).write_text(WRAPPER.format(usr=path / "usr", program=PROGRAM))
        (path / PROGRAM).chmod(0o755)
        trial = subprocess.run([path / PROGRAM, "--version"], capture_output=True, text=True)
        if trial.returncode:
            raise Failure(f"QEMU {packages.version} does not run in the root: "
                          f"{trial.stderr.strip()}\nAdd the package of that library to "
                          f"{cache.DATA / 'packages.txt'}")

    try:
        packages = pins.choose("qemu", "QEMU", pins.qemu_binaries)
    except Gone as gone:
        raise Failure(f"{gone}. {pins.SNAPSHOT_ADVICE}") from None
    return cache.entry("qemu", [packages.directory.name, WRAPPER], unpack) / PROGRAM
