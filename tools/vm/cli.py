# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The command line. Every action first enters the root, and does its work there."""

import argparse
import dataclasses
import functools
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from . import build, cache, kernel, rdma_core, sandbox, session
from .cache import Failure
from .options import MAX_CPUS, MAX_NICS, MAX_PORTS, Options

TIMED_OUT = 124
PATH_OPTIONS = ["--share", "--pcap"]
# What a make that calls cxivm would otherwise pass on to the builds here.
MAKE_VARIABLES = ["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR", "LIBDIR", "PREFIX"]


def number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)
    return parse


def with_real_paths(options: list[str]) -> list[str]:
    """Resolves the paths in valid `options`, since the root lacks the host's symbolic links."""
    words: list[str] = []
    for option in options:
        words += option.split("=", 1) if option.partition("=")[0] in PATH_OPTIONS else [option]
    return [os.path.realpath(word) if before in PATH_OPTIONS else word
            for before, word in zip(["", *words], words)]


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--nodes", type=number(1, MAX_PORTS), metavar="N", help="guests (1)")
    add("--cpus", type=number(1, MAX_CPUS), metavar="N", help="CPUs of each guest (1)")
    add("--memory", type=number(512, 1 << 20), metavar="MIB", help="memory of each guest (2048)")
    add("--nics", type=number(0, MAX_NICS), metavar="N", help="NICs of each guest (1)")
    add("--iommu", action="store_true", help="put the NICs behind an emulated IOMMU")
    add("--sm", action="store_true", help="run OpenSM and IPoIB in place of static LIDs")
    add("--no-load", dest="load", action="store_false", help="do not load the module")
    add("--timeout", type=number(1, 1 << 24), metavar="S",
        help="fail if booting and the command take longer than this")
    add("--accel", choices=["tcg", "kvm"], help="how QEMU runs guests ($CXIVM_ACCEL, or tcg)")
    add("--pin", action="store_true", help="pin each virtual CPU to a core")
    add("--append", metavar="WORDS", help="add to the kernel's command line")
    add("--console", action="store_true", help="show the kernels' messages as they come")
    add("--trace", action="store_true", help="show what the model does")
    add("--pcap", type=Path, metavar="FILE", help="capture management traffic")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cxivm", description="Builds cxiverbs and its environment, and boots guests.")
    actions = parser.add_subparsers(dest="action", required=True)
    run, shell, execute, make, tree = (
        actions.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in [
            ("run", "build what is stale, boot, run CMD as root on every node, power off"),
            ("shell", "build what is stale, boot, and give a shell on node0"),
            ("exec", "run CMD in the build root, without a guest"),
            ("build", "build what is stale"),
            ("kernel", "build a guests' kernel, and print its directory in the build root")])
    for action in [run, shell]:
        add_cluster_options(action)
    for action in [run, shell, make, tree]:
        action.add_argument("--kernel", choices=list(kernel.FRAGMENTS), default="fast")
    for action in [run, shell, execute]:
        action.add_argument("--share", action="append", type=Path, default=[], metavar="DIR",
                            help="have DIR there too, writable, at the same path")
        action.add_argument("--no-build", action="store_true", help="use what was built last")
    for action in [run, execute]:
        action.usage = "%(prog)s [OPTIONS] -- CMD..."
    make.add_argument("parts", nargs="*", metavar="PART", help=", ".join(build.PARTS) + " (all)")
    parser.set_defaults(share=[])

    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:split], argparse.Namespace(command=words[split + 1:]))
    has_command = any(arguments.command[:1])
    if has_command != (arguments.action in ["run", "exec"]):
        parser.error(f"{arguments.action} takes no command" if has_command else
                     f"{arguments.action} needs a command, after --")
    if arguments.action == "build" and (unknown := set(arguments.parts) - set(build.PARTS)):
        make.error(f"no part is called {min(unknown)}")
    if arguments.action in ["run", "shell"]:
        if (arguments.nodes or 1) * (arguments.nics or 1) > MAX_PORTS:
            parser.error(f"the switch has {MAX_PORTS} ports, too few for these nodes and NICs")
        if arguments.sm and (arguments.nics == 0 or not arguments.load):
            parser.error("--sm needs a NIC and the module")
        if arguments.pcap:
            arguments.share.append(Path(os.path.realpath(arguments.pcap)).parent)
    arguments.words = with_real_paths(words[:split]) + words[split:]
    return arguments


def time_out(seconds: int, *_: object) -> None:
    cache.say(f"timed out after {seconds} s")
    sys.exit(TIMED_OUT)


def boot(arguments: argparse.Namespace, shares: list[Path]) -> int:
    sim = ["--trace"] * arguments.trace
    if arguments.pcap:
        sim += ["--pcap", str(arguments.pcap)]
    given = {field.name: value for field in dataclasses.fields(Options)
             if (value := getattr(arguments, field.name, None)) is not None}
    options = Options(**given, shares=tuple(shares), sim=tuple(sim))
    if options.accel not in ["tcg", "kvm"]:
        raise Failure(f"CXIVM_ACCEL is {options.accel!r}, neither tcg nor kvm")

    build.guest(options.kernel)
    if not arguments.no_build:
        build.parts(build.PARTS, options.kernel)
    if arguments.timeout:
        signal.signal(signal.SIGALRM, functools.partial(time_out, arguments.timeout))
        signal.alarm(arguments.timeout)
    if arguments.action == "shell":
        return session.hold(options, session.shell, arguments.console)
    return session.hold(options, lambda cluster: session.run(cluster, arguments.command),
                        arguments.console)


def execute(arguments: argparse.Namespace, umask: int) -> int:
    command = arguments.command
    os.environ.update(rdma_core.ensure(), KERNEL_SRC=str(kernel.source()))
    if not arguments.no_build:
        build.parts(["provider", *(part for part, name in build.CRATES.items()
                                   if name in " ".join(command).split())])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.umask(umask)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        cache.say(f"{command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126


def main() -> int:
    arguments = parse()
    for name in MAKE_VARIABLES:
        os.environ.pop(name, None)
    # Every user of a guest must be able to read what is built and set up.
    umask = os.umask(0o022)
    for ending in [signal.SIGHUP, signal.SIGINT, signal.SIGTERM]:
        signal.signal(ending, lambda caught, _: sys.exit(128 + caught))
    try:
        shares = sorted({sandbox.check_share(path) for path in [Path.cwd(), *arguments.share]})
        if not sandbox.entered():
            again = ["python3", str(cache.CHECKOUT / "tools/cxivm"), *arguments.words]
            sandbox.enter(again, shares, umask)
        if arguments.action == "exec":
            return execute(arguments, umask)
        if arguments.action == "build":
            build.parts(arguments.parts or build.PARTS, arguments.kernel)
            return 0
        if arguments.action == "kernel":
            print(kernel.ensure(arguments.kernel))
            return 0
        return boot(arguments, shares)
    except (Failure, OSError) as error:
        cache.say(str(error))
        return 1
