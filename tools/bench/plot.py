# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The plot of latency and bandwidth against message size."""

from pathlib import Path

from matplotlib.figure import Figure

from .groups import SIZES
from .results import OURS, PEERS, Results


def label(size: int) -> str:
    return next(f"{size >> shift}{unit}" for shift, unit in [(20, "M"), (10, "K"), (0, "")]
                if size >> shift)


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = [("latency", "ib_read_lat, typical (µs)"), ("bandwidth", "ib_write_bw (MiB/s)")]
    for number, (measure, title) in enumerate(panels):
        axes = figure.add_subplot(1, 2, number + 1)
        for subject, marker in zip([OURS, *PEERS], "os^"):
            axes.loglog(SIZES, [results.median(f"{measure} {size}", subject) for size in SIZES],
                        marker=marker, label=subject)
        axes.set(title=title, xlabel="message size (bytes)")
        axes.set_xticks(SIZES, list(map(label, SIZES)))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path)
