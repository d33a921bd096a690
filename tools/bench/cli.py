# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The command line of `make bench`."""

import argparse
import dataclasses
import itertools
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from support import release
from vm import build, session
from vm.cache import Failure, say
from vm.cluster import Cluster
from vm.options import Options

from . import plot, targets
from .groups import GROUPS, INCLUDED, SWEEP, Group
from .report import summary, tables
from .results import RELEASED, Results


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=(
        "Measures this device beside rxe and siw, and prints medians, half their range, and "
        "ratios. The machine should be doing nothing else. Under `make bench`, a FILE outside "
        "the checkout is lost."))
    parser.add_argument("groups", nargs="*", metavar="GROUP",
                        help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--repeat", type=int, metavar="N", help="times to measure (3)")
    parser.add_argument("--most", type=int, metavar="N",
                        help="go on up to N times while a ratio's spread is 15%% or more "
                             "(15, unless --repeat is given); not with --released")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"), metavar="FILE",
                        help="where to write every sample (%(default)s)")
    parser.add_argument("--plot", type=Path, metavar="FILE",
                        help="also plot latency and bandwidth against size, as .svg or .png")
    parser.add_argument("--released", action="store_true",
                        help="also measure the released model, module and provider, in turns")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(sorted(unknown))}")
    arguments.groups += [part for name in arguments.groups for part in INCLUDED.get(name, [])]
    if arguments.most is None:
        arguments.most = 15 if arguments.repeat is None else arguments.repeat
    if arguments.repeat is None:
        arguments.repeat = 3
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    return arguments


def machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[0]}, {SWEEP.options.accel}"


class Run(NamedTuple):
    """The repeats of a group: `least`, and up to `most` while one of its ratios is unsteady."""

    name: str
    group: Group
    results: Results
    least: int = 1
    most: int = 1

    def repeat(self, cluster: Cluster, *beside: Cluster) -> None:
        earlier = targets.unsteady(self.results)
        for done in range(max(self.least, self.most)):
            if done >= self.least and targets.unsteady(self.results) <= earlier:
                return
            say(f"measuring {self.name}")
            self.group.measure(cluster, self.results, *beside)


def with_clusters(group: Group, work: Callable[..., None], *booted: Cluster) -> int:
    """Boots the group's clusters, calls `work` with them, and returns their status."""
    def go_on(cluster: Cluster) -> int:
        for node in cluster.nodes:
            node.run(group.setup)
        if group.beside and not booted:
            return with_clusters(dataclasses.replace(group, options=group.beside), work, cluster)
        work(*booted, cluster)
        return 0

    return session.with_cluster(group.options, go_on, console=False)


def measure(runs: list[Run]) -> int:
    """Does the runs, with one boot for neighbours that need the same clusters."""
    status = 0
    for _, neighbours in itertools.groupby(
            runs, lambda run: (run.group.options, run.group.setup, run.group.beside)):
        sharing = list(neighbours)

        def work(*clusters: Cluster) -> None:
            for run in sharing:
                run.repeat(*clusters)

        try:
            status |= with_clusters(sharing[0].group, work)
        except (Failure, pytest.fail.Exception) as error:
            say(str(error))
            status = 1
    return status


def as_released(group: Group) -> Group:
    """Returns a group that runs on the released model, module and provider."""
    def released(options: Options) -> Options:
        return dataclasses.replace(options, model=str(release.model()),
                                   module=release.module(options.kernel))

    return Group(group.measure, released(group.options),
                 f"{release.provider_mount()}\n{group.setup}",
                 group.beside and released(group.beside))


def main() -> int:
    arguments = parse()
    build.parts(["module", "siw", "provider", "sim", "bench"])
    results, released, sweep = Results(), Results(), Results()
    runs = []
    for name, group in GROUPS.items():
        if name in (arguments.groups or GROUPS):
            # The released model has no topologies, no Portals objects and no other hosts.
            new = group.options.topology or group.options.slingshot or not group.options.nodes
            if arguments.released and not new:
                runs += [Run(name, group, results),
                         Run(f"{name}, released", as_released(group), released)] * arguments.repeat
            else:
                runs.append(Run(name, group, results, arguments.repeat, arguments.most))
    status = measure([Run("sizes", SWEEP, sweep)] * bool(arguments.plot) + runs)
    results.add_subject(RELEASED, released)

    report = {"machine": machine(), **summary(results)}
    sys.stdout.write(f"{report['machine']}. The peers run on the guest's CPU, the model on the "
                     f"host's.\n\n{tables(report)}")
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(report, indent=2, ensure_ascii=False) + "\n")
    if arguments.plot and not status:
        arguments.plot.parent.mkdir(parents=True, exist_ok=True)
        plot.draw(sweep, arguments.plot)
    return status
