# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Measurements, the targets that they are held to, and their tables."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import Any

OURS = "cxiverbs"
RELEASED = "released"
PEERS = ["rxe", "siw"]


class Results:
    """Samples, by measure and by what was measured. A measure's name ends with its unit."""

    def __init__(self) -> None:
        self.samples: dict[str, dict[str, list[float]]] = {}

    def add(self, measure: str, value: float, subject: str = OURS) -> None:
        self.samples.setdefault(measure, {}).setdefault(subject, []).append(value)

    def add_subject(self, subject: str, other: "Results") -> None:
        """Adds what `other` has for this device, under another name."""
        for measure in self.samples.keys() & other.samples.keys():
            self.samples[measure][subject] = other.samples[measure][OURS]

    def median(self, measure: str, subject: str = OURS) -> float:
        return statistics.median(self.samples[measure][subject])

    def to_peers(self, measure: str, better: Callable[[list[float]], float]) -> float:
        return self.median(measure) / better([self.median(measure, peer) for peer in PEERS])

    def to_other(self, measure: str, subject: str) -> float:
        return self.median(measure) / self.median(measure, subject)

    def to_measure(self, measure: str, other: str) -> float:
        return self.median(measure) / self.median(other)


@dataclasses.dataclass(frozen=True)
class Target:
    name: str
    figure: Callable[[Results], float]
    at_most: float = float("inf")
    at_least: float = 0


def latency(measure: str, at_most: float) -> Target:
    return Target(f"{measure.partition(' (')[0]} / better peer",
                  lambda results: results.to_peers(measure, min), at_most=at_most)


def rate(measure: str, at_least: float) -> Target:
    return Target(f"{measure.partition(' (')[0]} / better peer",
                  lambda results: results.to_peers(measure, max), at_least=at_least)


def against_release(measure: str) -> Target:
    """Returns the target that a measure is at most 15% worse than the released commit's."""
    target = Target(f"{measure} / released", lambda results: results.to_other(measure, RELEASED))
    if measure.endswith("/s)"):
        return dataclasses.replace(target, at_least=0.85)
    return dataclasses.replace(target, at_most=1.15)


# With work that grows as the count's square, the second half would take three times the first.
LINEAR = 1.5
TARGETS = [
    latency("ib_read_lat 8 B (µs)", 0.1),
    latency("SEND ping-pong 8 B, one thread (µs)", 0.1),
    latency("ib_send_lat 8 B (µs)", 2),
    latency("ib_write_lat 8 B (µs)", 2),
    Target("MPI all-reduce / over TCP",
           lambda r: r.to_other("MPI all-reduce 8 B, four nodes (µs)", "TCP"), at_most=1),
    rate("ib_write_bw 8 B (M/s)", 30),
    rate("ib_write_bw 64 KiB (MiB/s)", 50),
    rate("ib_read_bw 64 KiB (MiB/s)", 50),
    Target("ib_write_bw 1 MiB / host's memcpy",
           lambda r: r.to_other("ib_write_bw 1 MiB (MiB/s)", "memcpy"), at_least=0.7),
    Target("READ beside idle objects / alone",
           lambda r: r.to_other("READ beside 4,000 QPs and 60,000 MRs (µs)", "alone"),
           at_most=1.25),
    Target("READ p99 beside 1 GiB writes / typical alone",
           lambda r: r.to_other("READ p99 beside 1 GiB writes (µs)", "alone"), at_most=25),
    Target("Registering 1 GiB / rxe",
           lambda r: r.to_other("Registering 1 GiB (ms)", "rxe"), at_most=1),
    Target("Registering 1 GiB / 4 x 256 MiB",
           lambda r: r.to_measure("Registering 1 GiB (ms)", "Registering 256 MiB (ms)") / 4,
           at_most=LINEAR),
    Target("Second 2,000 QPs / first",
           lambda r: r.to_measure("Second 2,000 QPs (s)", "First 2,000 QPs (s)"), at_most=LINEAR),
    Target("Second 30,000 MRs / first",
           lambda r: r.to_measure("Second 30,000 MRs (s)", "First 30,000 MRs (s)"), at_most=LINEAR),
    Target("ib_write_bw on demand / pinned",
           lambda r: r.to_other("On demand: ib_write_bw 1 MiB (MiB/s)", "pinned"), at_least=0.9),
    Target("On demand, 64 GiB / 4 KiB",
           lambda r: r.to_other("On demand: registering 64 GiB (µs)", "4 KiB"), at_most=2),
    Target("Idle model, % of a core", lambda r: r.median("Idle model, 8 NICs (% CPU)"), at_most=1),
    Target("Idle model, MiB", lambda r: r.median("Idle model, 8 NICs (MiB)"), at_most=64),
    Target("OpenSM on 2,000 adapters / on ibsim",
           lambda r: r.to_other("OpenSM brings up 2,000 adapters (s)", "ibsim"), at_most=1),
    Target("2,000 adapters, % of a core",
           lambda r: r.median("Idle model, 2,000 adapters (% CPU)"), at_most=1),
    Target("2,000 adapters, MiB",
           lambda r: r.median("Idle model, 2,000 adapters (MiB)"), at_most=64),
    Target("Memory for 10,000 adapters / for 2,000",
           lambda r: r.to_measure("Unrouted model, 10,000 adapters (MiB)",
                                  "Unrouted model, 2,000 adapters (MiB)"), at_most=5),
    Target("READ across five switches / across one",
           lambda r: r.to_other("READ across five switches (µs)", "one switch"), at_most=1.5),
    Target("Stream across a cut link / bare MPI",
           lambda r: r.to_other("Cut link: WRITE 1 MiB (MiB/s)", "MPI"), at_least=0.7),
    Target("Latency across a cut link / bare MPI",
           lambda r: r.to_other("Cut link: READ 8 B, one way (µs)", "MPI"), at_most=1.5),
    Target("Memory beside a stopped rank / at first",
           lambda r: r.to_other("Rank beside a stopped one, after 5 s (MiB)", "after 1 s"),
           at_most=1.01),
    Target("Idle rank, % of a core", lambda r: r.median("Idle rank (% CPU)"), at_most=2),
    Target("cxi_read_lat / ib_read_lat",
           lambda r: r.to_other("cxi_read_lat 8 B (µs)", "verbs"), at_most=1.5),
    Target("ib_write_bw / cxi_write_bw",
           lambda r: 1 / r.to_other("cxi_write_bw 64 KiB (MiB/s)", "verbs"), at_most=1.5),
    Target("Idle Portals queues, % of a core",
           lambda r: r.median("Idle model, Portals queues open (% CPU)"), at_most=2),
    Target("NetPIPE 8 B, cxi provider / UCX",
           lambda r: r.to_other("cxi provider: NetPIPE 8 B (µs)", "UCX"), at_most=1),
    Target("NetPIPE 1 MiB, cxi provider / UCX",
           lambda r: r.to_other("cxi provider: NetPIPE 1 MiB (MiB/s)", "UCX"), at_least=1),
    Target("Behind 10,000 entries / behind 1,000",
           lambda r: r.to_other("A message behind 10,000 entries (µs)", "1,000"), at_most=10),
    Target("Another job's READ / one such message",
           lambda r: r.to_measure("Another job's READ beside those (µs)",
                                  "A message behind 10,000 entries (µs)"), at_most=1),
]


def summary(results: Results) -> dict[str, Any]:
    """Returns the results as they are written in JSON, without targets that were not measured."""
    targets = []
    for target in [*TARGETS, *map(against_release, results.samples)]:
        try:
            figure = target.figure(results)
        except KeyError:
            continue
        bound = {"at_least": target.at_least} if target.at_least else {"at_most": target.at_most}
        targets.append({"name": target.name, "figure": figure, **bound,
                        "met": target.at_least <= figure <= target.at_most})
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
    targets = [["Target", "Figure", "Wanted", "Met"]]
    for target in report["targets"]:
        wanted = f"≥ {target['at_least']}" if "at_least" in target else f"≤ {target['at_most']}"
        targets.append([target["name"], number(target["figure"]), wanted,
                        "yes" if target["met"] else "no"])
    return "\n".join(table(rows) for rows in [measures, targets] if rows[1:])
