# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The kernels that a guest can boot, by the values of --kernel. Runs inside the root."""

import functools
from pathlib import Path

from .. import cache, pins, sandbox
from ..archive import Gone
from ..cache import Failure
from . import own, stock, tree
from .kernel import Kernel as Kernel

NAMES = ["stock", *own.FRAGMENTS]


def directories(choice: str) -> list[Path]:
    """Returns the host's directories to mount in the root when --kernel names a directory."""
    paths = [] if choice in NAMES else [Path(choice), Path(choice, "source").resolve()]
    return [sandbox.check_share(path) for path in paths if path.exists()]


@functools.cache
def get(choice: str, to_boot: bool = True) -> Kernel:
    """Returns `stock`, `fast`, `debug` or the kernel in a directory, building what it must."""
    if choice in own.FRAGMENTS:
        return own.ensure(choice)
    if choice == "stock":
        try:
            return stock.ensure()
        except Gone as gone:
            cache.say_once(f"{gone}: using the fast kernel, which is built from source. "
                           f"For Debian's own: {pins.SNAPSHOT_ADVICE}")
            return own.ensure("fast")
    if not stock.is_headers(Path(choice)):
        return tree.load(Path(choice), to_boot)
    if to_boot:
        raise Failure(f"{choice} has a kernel's headers, and no kernel to boot")
    return stock.prepare(Path(choice))
