# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The samples of a run, and ratios between them."""

import statistics
from collections import defaultdict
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

    def wants(self, subject: str) -> bool:
        """Returns whether a subject is worth the time that it takes to measure."""
        return True

    def median(self, measure: str, subject: str = OURS) -> float:
        return statistics.median(self.samples[measure][subject])

    def to_peers(self, measure: str, better: Callable[[list[float]], float]) -> float:
        return self.median(measure) / better([self.median(measure, peer) for peer in PEERS])

    def to_other(self, measure: str, subject: str) -> float:
        return self.median(measure) / self.median(measure, subject)

    def to_measure(self, measure: str, other: str) -> float:
        return self.median(measure) / self.median(other)

    def repeats(self) -> list["Results"]:
        """Returns what each repeat measured. Groups can differ in their number of repeats."""
        repeats: dict[int, Results] = defaultdict(Results)
        for measure, subjects in self.samples.items():
            for subject, samples in subjects.items():
                for index, sample in enumerate(samples):
                    repeats[index].add(measure, sample, subject)
        return list(repeats.values())


class ReleasedResults(Results):
    """Adds what the released commit gives to other results. It is not compared with the peers."""

    def __init__(self, results: Results) -> None:
        self.samples = results.samples

    def wants(self, subject: str) -> bool:
        return subject == OURS

    def add(self, measure: str, value: float, subject: str = OURS) -> None:
        if self.wants(subject):
            super().add(measure, value, RELEASED)
