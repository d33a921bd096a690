# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The samples of a run, and ratios of their medians."""

import random
import statistics
from collections.abc import Callable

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

    def resampled(self, chance: random.Random) -> "Results":
        """Returns as many repeats, drawn from these with replacement. What one repeat measured
        stays together."""
        drawn = Results()
        picks: dict[int, list[int]] = {}
        for measure, subjects in self.samples.items():
            for subject, samples in subjects.items():
                count = len(samples)
                for pick in picks.setdefault(count, chance.choices(range(count), k=count)):
                    drawn.add(measure, samples[pick], subject)
        return drawn
