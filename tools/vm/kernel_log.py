# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Finding trouble in what a guest's kernel printed on its console.

Each line starts with its syslog priority and a time. The kernel's own have a priority below 8, of
which 4 is a warning; what a process writes to /dev/kmsg has a higher one.
"""

import re

TIME = r"\[[ \d.]+\] "
REPORT = re.compile(
    rf"^<[0-4]>{TIME}(WARNING:|(watchdog: )?BUG\b|kernel BUG|Oops|Kernel panic|UBSAN:|CFI failure"
    r"|(rust_kernel: )?panicked at|refcount_t:|DMA-API: .*device driver|DMAR: .*fault"
    r"|(rcu: )?INFO: (task .* blocked|trying to register|.* detected .*stall)"
    r"|irq \d+: nobody cared|bad: scheduling)"
    rf"|^<[0-7]>{TIME}kmemleak: (\d+ new suspected memory leak"
    r"|Kernel memory leak detector disabled)")
# Lines that start with a process's name, of up to 15 bytes. A process can call itself "BUG", so
# these are not reports.
NAMES_A_PROCESS = re.compile(
    rf"^<\d>{TIME}.{{0,15}}($|\[\d+\]| \(\d+\)| invoked oom-killer"
    r"|: page allocation (failure|stall)|: vmalloc error|\) total-vm|,pid=| (Not t|T)ainted)")
DRIVER_WARNING = re.compile(r"^<[0-4]>.*(cxiverbs|cxi_\d)")
# Any external module taints the kernel. And the RDMA core opens a port to the subnet manager just
# before it can answer, so it may drop a request, which the manager repeats.
HARMLESS = re.compile(r"taints kernel|Unable to find port agent")


def reports(log: str) -> list[str]:
    """Returns the lines that show a warning, an oops, a leak or a lock report."""
    return [line for line in log.splitlines()
            if REPORT.search(line) and not NAMES_A_PROCESS.search(line)]


def driver_warnings(log: str) -> list[str]:
    """Returns the driver's own warnings and errors, apart from the harmless ones."""
    return [line for line in log.splitlines()
            if DRIVER_WARNING.search(line) and not HARMLESS.search(line)]


def excerpt(log: str, line: str, length: int = 100) -> str:
    """Returns the part of the log that starts just before `line`."""
    lines = log.splitlines()
    start = max(lines.index(line) - 3, 0)
    return "\n".join(lines[start:start + length])
