# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The targets that measurements are held to."""

import contextlib
import dataclasses
import random
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .results import RELEASED, Results

RESAMPLES = 400
# A ratio is steady when its spread is below this.
STEADY = 0.15


@dataclasses.dataclass(frozen=True)
class Target:
    name: str
    figure: Callable[[Results], float]
    at_most: float = float("inf")
    at_least: float = 0

    def is_met(self, figure: float) -> bool:
        return self.at_least <= figure <= self.at_most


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
SEND = "Two guests: ib_send_lat 8 B (µs)"
TARGETS = [
    latency("ib_read_lat 8 B (µs)", 0.1),
    latency("SEND ping-pong 8 B, one thread (µs)", 0.1),
    latency("ib_send_lat 8 B (µs)", 2),
    latency("ib_write_lat 8 B (µs)", 2),
    Target("MPI all-reduce / over TCP",
           lambda r: r.to_other("MPI all-reduce 8 B, four nodes (µs)", "TCP"), at_most=1),
    rate("ib_write_bw 8 B (M/s)", 150),
    rate("ib_write_bw 64 KiB (MiB/s)", 50),
    rate("ib_read_bw 64 KiB (MiB/s)", 50),
    Target("ib_write_bw 1 MiB / host's memcpy",
           lambda r: r.to_other("ib_write_bw 1 MiB (MiB/s)", "memcpy"), at_least=0.8),
    Target("The same with huge pages / host's memcpy",
           lambda r: r.to_other("ib_write_bw 1 MiB, huge pages (MiB/s)", "memcpy"), at_least=0.9),
    Target("ib_read_lat 8 B / bare doorbell",
           lambda r: r.to_other("ib_read_lat 8 B (µs)", "bare doorbell"), at_most=2),
    Target("READ beside idle objects / alone",
           lambda r: r.to_other("READ beside 4,000 QPs and 60,000 MRs (µs)", "alone"),
           at_most=1.25),
    Target("READ p99 beside 1 GiB writes / typical alone",
           lambda r: r.to_other("READ p99 beside 1 GiB writes (µs)", "alone"), at_most=25),
    Target("Registering 1 GiB / rxe",
           lambda r: r.to_other("Registering 1 GiB (ms)", "rxe"), at_most=0.9),
    Target("Registering 4 KiB / rxe",
           lambda r: r.to_other("Registering 4 KiB (µs)", "rxe"), at_most=1),
    Target("Creating and connecting a QP / rxe",
           lambda r: r.to_other("Creating and connecting a QP (µs)", "rxe"), at_most=1),
    Target("Registering 1 GiB / 4 x 256 MiB",
           lambda r: r.to_measure("Registering 1 GiB (ms)", "Registering 256 MiB (ms)") / 4,
           at_most=LINEAR),
    Target("Second 2,000 QPs / first",
           lambda r: r.to_measure("Second 2,000 QPs (s)", "First 2,000 QPs (s)"), at_most=LINEAR),
    Target("Second 30,000 MRs / first",
           lambda r: r.to_measure("Second 30,000 MRs (s)", "First 30,000 MRs (s)"), at_most=LINEAR),
    Target("Two guests: ib_send_lat / loopback", lambda r: r.to_other(SEND, "loopback"),
           at_most=1.5),
    Target("NetPIPE 8 B / ib_send_lat on loopback",
           lambda r: r.median("Two guests: NetPIPE 8 B (µs)") / r.median(SEND, "loopback"),
           at_most=2.5),
    Target("NetPIPE 1 MiB / ib_write_bw",
           lambda r: r.to_measure("Two guests: NetPIPE 1 MiB (MiB/s)",
                                  "Two guests: ib_write_bw 1 MiB (MiB/s)"), at_least=0.6),
    Target("qperf rc_lat / tcp_lat on virtio-net",
           lambda r: r.to_other("Two guests: qperf rc_lat (µs)", "tcp_lat"), at_most=0.3),
    Target("TCP over connected IPoIB / virtio-net",
           lambda r: r.median("Two guests: TCP over connected IPoIB (MiB/s)")
           / r.median("Two guests: TCP over IPoIB (MiB/s)", "virtio-net"), at_least=4),
    Target("NVMe 4 KiB reads / over TCP on virtio-net",
           lambda r: r.to_other("Two guests: NVMe 4 KiB reads (/s)", "TCP"), at_least=3),
    Target("Model alone: two threads / one",
           lambda r: r.to_other("Model alone: two streams on two threads (MiB/s)", "one thread"),
           at_least=1.7),
    Target("Model alone: packet by packet / memcpy",
           lambda r: r.to_other("Model alone: WRITE 1 MiB, packet by packet (MiB/s)", "memcpy"),
           at_least=0.25),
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


class Estimate(NamedTuple):
    """A target's figure, and the ends of that figure's 90% confidence interval."""

    target: Target
    figure: float
    low: float
    high: float
    repeats: int

    @property
    def spread(self) -> float:
        return (self.high - self.low) / 2 / self.figure if self.figure else 0


def estimates(targets: Iterable[Target], results: Results) -> Iterator[Estimate]:
    """Yields an estimate for each target that was measured.

    Its figure is the median of the repeats' own figures, so that both sides of a ratio are from
    the same seconds. The interval is by the bootstrap.
    """
    repeats = results.repeats()
    for target in targets:
        figures = []
        for repeat in repeats:
            with contextlib.suppress(KeyError):
                figures.append(target.figure(repeat))
        if figures:
            chance = random.Random(0)
            medians = [statistics.median(chance.choices(figures, k=len(figures)))
                       for _ in range(RESAMPLES)]
            low, *_, high = statistics.quantiles(medians, n=20)
            yield Estimate(target, statistics.median(figures), low, high, len(figures))


def evaluate(results: Results) -> list[Estimate]:
    return list(estimates([*TARGETS, *map(against_release, results.samples)], results))


def unsteady(results: Results) -> set[str]:
    """Returns the names of the ratios that need more repeats."""
    return {found.target.name for found in estimates(TARGETS, results)
            if " / " in found.target.name and found.spread >= STEADY}


def undecided(results: Results) -> set[str]:
    """Returns the names of the comparisons with the release whose interval holds their limit."""
    return {target.name for target, _, low, high, _
            in estimates(map(against_release, results.samples), results)
            if target.is_met(low) != target.is_met(high)}
