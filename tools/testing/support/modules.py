# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The tests' own kernel modules."""

from pathlib import Path

from vm import build, kernels, step
from vm.cache import CHECKOUT


def built(directory: str, choice: str = "stock") -> Path:
    """Returns the module in a directory of tools/testing, built for a kernel."""
    kernel, source = kernels.get(choice), f"tools/testing/{directory}"
    name = f"test-{directory}-{kernel.name}"
    build.refresh(name, [source], build.identity(kernel), lambda: step.run(
        f"building {source}", build.module_make(kernel, name, CHECKOUT / source)))
    [module] = build.output(name).glob("*.ko")
    return module
