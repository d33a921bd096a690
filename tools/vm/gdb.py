# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""gdb on a guest's kernel, through QEMU, with the module's symbols and source."""

import contextlib
import signal
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from . import build, cache, kernels
from .agent import Agent
from .cluster import Cluster
from .step import DIE_WITH_PARENT

PROBE_SOURCE = "src/driver.rs"
LIST_SECTIONS = ["sh", "-c", "! cd /sys/module/cxiverbs/sections 2>/dev/null || grep -r ."]
AUTOPROBE = "/sys/bus/pci/drivers_autoprobe"


def command(agent: Agent, kernel: kernels.Kernel, socket: Path) -> list[str]:
    """Returns gdb's command line for a guest's kernel, with the loaded module's symbols."""
    steps = ["set architecture i386:x86-64", "set pagination off", "set confirm off",
             "set auto-load python-scripts off", "set auto-load gdb-scripts off"]
    if (kernel.tree / "vmlinux").exists():
        steps.append(f'file "{kernel.tree}/vmlinux"')
    listing = agent.spawn(LIST_SECTIONS, 0, "list the module's sections", None).wait().stdout
    if sections := [line.replace(":", " ") for line in listing.split()]:
        steps.append(f"add-symbol-file -readnow {build.module_symbols(kernel)} -s "
                     + " -s ".join(sections))
    return ["gdb", "--quiet", f"--directory={cache.CHECKOUT}",
            *(f"--eval-command={step}" for step in [*steps, f"target remote {socket}"])]


def probe_line() -> int:
    """Returns the line number of the first `let` in the driver's probe, for a breakpoint."""
    lines = (cache.CHECKOUT / PROBE_SOURCE).read_text().splitlines()
    start = next(number for number, line in enumerate(lines) if "fn probe" in line)
    return next(number + 1 for number, line in enumerate(lines)
                if number > start and line.lstrip().startswith("let "))


@contextlib.contextmanager
def debug_from_probe(cluster: Cluster) -> Iterator[None]:
    """Loads the module on node0, and runs gdb on our terminal with a breakpoint in the probe."""
    def resume_after_gdb() -> None:
        """Lets the guest run on once gdb has exited."""
        debugger.wait()
        with contextlib.suppress(OSError, ValueError):
            node.monitor.execute("cont")

    node, attached = cluster[0], cluster.directory / "gdb-attached"
    load = cluster.options.load and cluster.options.nics
    cluster.ready_seconds = None
    if load:
        # The module has addresses only once it is loaded, so probing has to wait.
        node.run(f"echo 0 >{AUTOPROBE}; modprobe cxiverbs; echo 1 >{AUTOPROBE}")
    argv = command(node.agent, kernels.get(cluster.options.kernel), node.directory / "gdb")
    steps = [f"tbreak {PROBE_SOURCE}:{probe_line()}"] * bool(load) + [f"shell touch {attached}"]
    argv += [f"--eval-command={step}" for step in steps + ["continue"] * bool(load)]
    with subprocess.Popen([*DIE_WITH_PARENT, *argv]) as debugger:
        try:
            # Ctrl-C is for gdb.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            node.qemu.wait_until(lambda: attached.exists() or debugger.poll() is not None)
            threading.Thread(target=resume_after_gdb, daemon=True).start()
            node.start("for device in /sys/bus/pci/devices/*; do "
                       "echo ${device##*/} >/sys/bus/pci/drivers_probe; done").wait(None)
            yield
        finally:
            debugger.terminate()
