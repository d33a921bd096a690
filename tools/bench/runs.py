# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Booting each group's clusters, and repeating the group until its ratios are known."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import pytest

from support import release
from vm import session
from vm.cache import Failure, say
from vm.cluster import Cluster
from vm.options import Options

from . import targets
from .groups import Group
from .results import ReleasedResults, Results


class Repeats(NamedTuple):
    """`least` repeats, and up to `most` within `minutes` while a ratio needs them."""

    least: int = 1
    most: int = 1
    minutes: float = math.inf


class Run(NamedTuple):
    name: str
    group: Group
    results: Results
    repeats: Repeats

    def repeat(self, ours: list[Cluster], released: list[Cluster]) -> None:
        """Measures on our clusters and, if there are any, on the released ones in turns."""
        results, (least, most, minutes) = self.results, self.repeats
        earlier = targets.unsteady(results) | targets.undecided(results)
        end = time.monotonic() + 60 * minutes
        for done in range(max(least, most)):
            if done >= least:
                if targets.undecided(results) <= earlier:
                    released = []
                if time.monotonic() > end or not (released or targets.unsteady(results) - earlier):
                    return
            say(f"measuring {self.name}")
            self.group.measure(ours[0], results, *ours[1:])
            if released:
                say(f"measuring {self.name}, released")
                self.group.measure(released[0], ReleasedResults(results), *released[1:])


def as_released(group: Group) -> Group:
    """Returns a group that runs on the released model, module and provider."""
    def released(options: Options) -> Options:
        return dataclasses.replace(options, model=str(release.model()),
                                   module=release.module(options.kernel))

    return Group(group.measure, released(group.options),
                 f"{release.provider_mount()}\n{group.setup}",
                 group.beside and released(group.beside))


def is_released(group: Group) -> bool:
    """The released model has no topologies, no Portals objects and no other hosts."""
    options = group.options
    return bool(options.nodes) and not (options.topology or options.slingshot or group.needs_paging)


def with_clusters(wanted: list[tuple[Options, str]], work: Callable[..., None],
                  *booted: Cluster) -> int:
    """Boots clusters, runs their set-up commands, calls `work` with them, and returns a status."""
    if not wanted:
        work(*booted)
        return 0
    (options, setup), *others = wanted

    def go_on(cluster: Cluster) -> int:
        for node in cluster.nodes:
            node.run(setup)
        return with_clusters(others, work, *booted, cluster)

    return session.with_cluster(options, go_on, console=False)


def measure(runs: list[Run], compare: bool) -> int:
    """Does the runs, with one boot for neighbours that need the same clusters. With `compare`, the
    released commit's clusters are up too, and each side is idle while the other is measured."""
    status = 0
    for ours, neighbours in itertools.groupby(runs, lambda run: run.group.clusters()):
        sharing = list(neighbours)
        group = sharing[0].group

        def work(*clusters: Cluster) -> None:
            for run in sharing:
                run.repeat(list(clusters[:len(ours)]), list(clusters[len(ours):]))

        try:
            released = as_released(group).clusters() if compare and is_released(group) else []
            status |= with_clusters(ours + released, work)
        except (Failure, pytest.fail.Exception) as error:
            say(str(error))
            status = 1
    return status
