# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What a cluster is made of."""

import dataclasses
import os
from pathlib import Path

MAX_PORTS = 64
MAX_CPUS = 8
MAX_NICS = 8


@dataclasses.dataclass(frozen=True)
class Options:
    """The settings of a cluster. Most are the options of `cxivm run` with the same names."""

    nodes: int = 1
    cpus: int = 1
    memory: int = 2048  # MiB
    nics: int = 1
    kernel: str = "stock"  # or fast, debug, or a directory
    topology: Path | str | None = None  # a file or a shape
    iommu: bool = False
    sm: bool = False
    slingshot: bool = False
    load: bool = True
    pin: bool = False
    accel: str = os.environ.get("CXIVM_ACCEL", "tcg")
    shares: tuple[Path, ...] = ()
    sim: tuple[str, ...] = ()  # further arguments for `cxi-sim serve`
    model: str = "cxi-sim"  # another build of the model, to run in its place
    module: Path | None = None  # another build of the module, to load in its place
    image: Path | None = None  # a variant of the kernel, to boot in its place
    append: str = ""  # further words for the kernel's command line
    logs: Path | None = None  # one of the shares, in which logs are kept
    hosts: tuple[str, ...] = ()
    cores: Path | None = None  # one of the shares, for core files; else the working directory

    def log_file(self, name: str) -> Path | None:
        """Returns the file in which to keep the log called `name`, if logs are kept."""
        return self.logs and self.logs / f"{name}.log"
