# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What the builds and the guests need to know of a kernel, wherever it came from."""

import dataclasses
import re
from pathlib import Path

IMAGE = "arch/x86/boot/bzImage"


def read_config(path: Path) -> dict[str, str]:
    """Returns the options that a kernel's configuration sets, without their prefix and quotes."""
    return dict(re.findall(r'^CONFIG_(\w+)="?(.*?)"?$', path.read_text(errors="replace"), re.M))


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel that modules are built for and, if it has an image, that guests can boot."""

    name: str  # part of the name of all that is built for it
    tree: Path  # what external modules are built against
    image: Path | None
    make_flags: tuple[str, ...] = ()
    modules: Path | None = None  # its modules, if they come installed and not from `tree`

    @property
    def release(self) -> str:
        """What `uname -r` prints on it."""
        return (self.tree / "include/config/kernel.release").read_text().strip()

    @property
    def config(self) -> dict[str, str]:
        """The options of its configuration, without the CONFIG_ prefix."""
        return read_config(self.tree / ".config")
