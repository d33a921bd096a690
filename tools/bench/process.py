# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What the model's process costs the host."""

import re
import time
from pathlib import Path

IDLE_SECONDS = 3


def cpu_share(pid: int) -> float:
    """Returns the percentage of a core that a process uses in the next seconds."""
    def cpu_time() -> int:
        tasks = Path(f"/proc/{pid}").glob("task/*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in tasks)

    before, start = cpu_time(), time.monotonic_ns()
    time.sleep(IDLE_SECONDS)
    return 100 * (cpu_time() - before) / (time.monotonic_ns() - start)


def resident(pid: int) -> float:
    """Returns a process's memory in MiB, but for what it shares, which is the guests'."""
    sizes = re.findall(r"Rss(?:Anon|File):\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return sum(map(int, sizes)) / 1024
