# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A run's results as JSON and as tables."""

import statistics
from typing import Any

from .results import OURS, PEERS, Results
from .targets import evaluate


def summary(results: Results) -> dict[str, Any]:
    """Returns the results as they are written in JSON, without targets that were not measured."""
    targets = []
    for found in evaluate(results):
        target = found.target
        bound = {"at_least": target.at_least} if target.at_least else {"at_most": target.at_most}
        targets.append({"name": target.name, "figure": found.figure, "spread": found.spread,
                        "repeats": found.repeats, **bound, "met": target.is_met(found.figure)})
    measures = {
        measure: {subject: {"median": statistics.median(samples), "samples": samples}
                  for subject, samples in subjects.items()}
        for measure, subjects in results.samples.items()}
    return {"measures": measures, "targets": targets}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[list[str]]) -> str:
    """Lays out rows under their heading, as reStructuredText."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    rule = ["=" * width for width in widths]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n"
                   for row in [rule, rows[0], rule, *rows[1:], rule])


def tables(report: dict[str, Any]) -> str:
    def cell(entry: dict[str, Any] | None) -> str:
        if not entry:
            return ""
        median, samples = entry["median"], entry["samples"]
        spread = (max(samples) - min(samples)) / 2 / median if median else 0
        return number(median) + (f" ±{spread:.0%}" if len(samples) > 1 else "")

    measures = [["Measure", OURS, *PEERS, "Compare with"]]
    for measure, subjects in report["measures"].items():
        others = [f"{name} {cell(entry)}" for name, entry in subjects.items()
                  if name not in [OURS, *PEERS]]
        measures.append([measure, *(cell(subjects.get(name)) for name in [OURS, *PEERS]),
                         ", ".join(others)])
    targets = [["Target", "Figure", "Spread", "Repeats", "Wanted", "Met"]]
    for target in report["targets"]:
        wanted = f"≥ {target['at_least']}" if "at_least" in target else f"≤ {target['at_most']}"
        targets.append([target["name"], number(target["figure"]), f"{target['spread']:.0%}",
                        str(target["repeats"]), wanted, "yes" if target["met"] else "no"])
    return "\n".join(table(rows) for rows in [measures, targets] if rows[1:])
