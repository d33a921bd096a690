# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The kernel modules that only the tests load."""

from pathlib import Path

from vm import build, kernels, step
from vm.cache import CHECKOUT

SAMPLE = "CXIVERBS_SAMPLE=1"


def sample(choice: str = "stock") -> Path:
    """Returns the module of the sample driver, built for a kernel."""
    kernel = kernels.get(choice)
    name = f"sample-{kernel.name}"
    build.refresh(name, ["Kbuild", "include", "samples", "src/os", "src/rdma"],
                  build.identity(kernel), lambda: step.run(
                      "building the sample", [*build.module_make(kernel, name), SAMPLE]))
    return build.output(name) / "rdma_loopback.ko"


def built(directory: str, choice: str = "stock") -> Path:
    """Returns the module in a directory of tools/testing, built for a kernel."""
    kernel, source = kernels.get(choice), f"tools/testing/{directory}"
    name = f"test-{directory}-{kernel.name}"
    build.refresh(name, [source], build.identity(kernel), lambda: step.run(
        f"building {source}", build.module_make(kernel, name, CHECKOUT / source)))
    [module] = build.output(name).glob("*.ko")
    return module
