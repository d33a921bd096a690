# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The command line of `make bench`."""

import argparse
import json
import math
import os
import re
import sys
from pathlib import Path

from vm import build

from . import plot
from .groups import GROUPS, INCLUDED, SWEEP
from .report import summary, tables
from .results import Results
from .runs import Repeats, Run, measure


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=(
        "Measures this device beside rxe and siw, and prints medians, half their range, and "
        "ratios. The machine should be doing nothing else. Under `make bench`, a FILE outside "
        "the checkout is lost."))
    parser.add_argument("groups", nargs="*", metavar="GROUP",
                        help=f"of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--repeat", type=int, metavar="N", help="times to measure (3)")
    parser.add_argument("--most", type=int, metavar="N",
                        help="go on up to N times while a ratio's spread is 15%% or more, or "
                             "one against the release is too near its limit to tell (15, unless "
                             "--repeat is given)")
    parser.add_argument("--minutes", type=float, default=math.inf, metavar="M",
                        help="do not go on so once a group has taken M minutes")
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
    if not arguments.minutes >= 0:
        parser.error("--minutes must be a number that is not negative")
    return arguments


def machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[0]}, {SWEEP.options.accel}"


def main() -> int:
    arguments = parse()
    build.guest()
    build.parts(build.PARTS)
    results, sweep = Results(), Results()
    repeats = Repeats(arguments.repeat, arguments.most, arguments.minutes)
    runs = [Run(name, group, results, repeats) for name, group in GROUPS.items()
            if name in (arguments.groups or GROUPS)]
    status = measure([Run("sizes", SWEEP, sweep, Repeats())] * bool(arguments.plot), False)
    status |= measure(runs, arguments.released)

    report = {"machine": machine(), **summary(results)}
    sys.stdout.write(f"{report['machine']}. The peers run on the guest's CPU, the model on the "
                     f"host's.\n\n{tables(report)}")
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(report, indent=2, ensure_ascii=False) + "\n")
    if arguments.plot and not status:
        arguments.plot.parent.mkdir(parents=True, exist_ok=True)
        plot.draw(sweep, arguments.plot)
    return status
