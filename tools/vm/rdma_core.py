# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The source of the installed rdma-core, whose private headers the provider is built against."""

import shutil
from pathlib import Path

from . import cache, debian, root, step

CMAKE = ["cmake", "-GNinja", "-DNO_PYVERBS=1", "-DNO_MAN_PAGES=1"]


def configure(path: Path) -> None:
    """Fetches rdma-core's source, and generates the headers that a provider needs."""
    cache.say("fetching and configuring the source of rdma-core")
    debian.unpack_source("rdma-core", root.SUITE, path / "src")
    shutil.rmtree(path / "build", ignore_errors=True)
    step.run("configuring rdma-core", [*CMAKE, "-S", "src", "-B", "build"], path)
    step.run("configuring rdma-core", ["ninja", "-C", "build", "kern-abi"], path)


def ensure() -> dict[str, str]:
    """Fetches and configures rdma-core once; returns the variables that name its directories."""
    path = cache.entry("rdma-core", [debian.versions("libibverbs1")], configure)
    return {"RDMA_CORE_SRC": str(path / "src"), "RDMA_CORE_BUILD": str(path / "build")}
