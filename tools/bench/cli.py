# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The command line of `make bench`."""

import argparse
import dataclasses
import itertools
import json
import os
import re
import sys
from pathlib import Path

import pytest

from support import release
from vm import build, session
from vm.cache import Failure, say
from vm.cluster import Cluster

from . import plot
from .groups import GROUPS, SWEEP, Group
from .results import RELEASED, Results, summary, tables


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=(
        "Measures this device beside rxe and siw, and prints medians, half their range, and "
        "ratios. The machine should be doing nothing else. Under `make bench`, a FILE outside "
        "the checkout is lost."))
    parser.add_argument("groups", nargs="*", metavar="GROUP",
                        help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="times to measure (3)")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"), metavar="FILE",
                        help="where to write every sample (%(default)s)")
    parser.add_argument("--plot", type=Path, metavar="FILE",
                        help="also plot latency and bandwidth against size, as .svg or .png")
    parser.add_argument("--released", action="store_true",
                        help="also measure the released model, module and provider, in turns")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(sorted(unknown))}")
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    return arguments


def machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[0]}, {SWEEP.options.accel}"


def measure(runs: list[tuple[str, Group, Results]]) -> int:
    """Does the runs, with one boot for neighbours that need the same cluster."""
    status = 0
    boots = itertools.groupby(runs, lambda run: (run[1].options, run[1].setup))
    for (options, setup), sharing in boots:
        def work(cluster: Cluster) -> int:
            for node in cluster.nodes:
                node.run(setup)
            for name, group, results in sharing:
                say(f"measuring {name}")
                group.measure(cluster, results)
            return 0

        try:
            status |= session.with_cluster(options, work, console=False)
        except (Failure, pytest.fail.Exception) as error:
            say(str(error))
            status = 1
    return status


def as_released(group: Group) -> Group:
    """Returns a group that runs on the released model, module and provider."""
    options = dataclasses.replace(group.options, model=str(release.model()),
                                  module=release.module(group.options.kernel))
    return Group(group.measure, options, f"{release.provider_mount()}\n{group.setup}")


def main() -> int:
    arguments = parse()
    build.parts(["module", "siw", "provider", "sim", "bench"])
    results, released, sweep = Results(), Results(), Results()
    runs = []
    for name, group in GROUPS.items():
        if name in (arguments.groups or GROUPS):
            turn = [(name, group, results)]
            # The released model has no topologies, no Portals objects and no other hosts.
            new = group.options.topology or group.options.slingshot or not group.options.nodes
            if arguments.released and not new:
                turn.append((f"{name}, released", as_released(group), released))
            runs += turn * arguments.repeat
    status = measure([("sizes", SWEEP, sweep)] * bool(arguments.plot) + runs)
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
