# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Finding trouble in what a guest's kernel printed on its console."""

import re

REPORT = re.compile(
    r"WARNING:|\bBUG\b|Oops|Kernel panic|panicked at|general protection fault|Call Trace:"
    r"|UBSAN:|CFI failure|refcount_t:|DMA-API: .*device driver|DMAR: .*fault"
    r"|kmemleak: .*(suspected memory leak|disabled)|unreferenced object"
    r"|INFO: (task .* blocked|trying to register|.* detected .*stall)")
# A line starts with its syslog level, of which 4 is a warning.
COMPLAINT = re.compile(r"^<[0-4]>.*(cxiverbs|cxi_\d)")
# The module is external. And the RDMA core opens a port to the subnet manager just before it can
# answer, so it may drop a request, which the manager repeats.
HARMLESS = re.compile(r"taints kernel|Unable to find port agent")


def reports(log: str) -> list[str]:
    """Returns the lines that show a warning, an oops, a leak or a lock report."""
    return [line for line in log.splitlines() if REPORT.search(line)]


def complaints(log: str) -> list[str]:
    """Returns the driver's own warnings and errors, apart from the harmless ones."""
    return [line for line in log.splitlines()
            if COMPLAINT.search(line) and not HARMLESS.search(line)]


def excerpt(log: str, line: str, length: int = 100) -> str:
    """Returns the part of the log that starts just before `line`."""
    lines = log.splitlines()
    start = max(lines.index(line) - 3, 0)
    return "\n".join(lines[start:start + length])
