# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The command line's actions. Most first enter the root, and do their work there."""

import dataclasses
import functools
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from . import (
    build, cache, gdb, host, kernels, layer, rdma_core, root, sandbox, session, signals, slingshot,
    step)
from .arguments import BOOTING, parse
from .cache import Failure
from .hosts import launch, worker
from .hosts.check import WORKER
from .kernels import source
from .named import commands, serve
from .named.record import Record
from .options import Options

TIMED_OUT = 124
# What a make that calls cxivm would otherwise pass on to the builds here.
MAKE_VARIABLES = ["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR", "LIBDIR", "PREFIX"]
# Set for the second `cxivm up`, inside the supervisor's sandbox, which boots the cluster.
SUPERVISED = "CXIVM_SUPERVISED"
# The time allowed for stopping a cluster, after the time that its command has to exit.
POWER_OFF_SECONDS = 15


def exit_from_signal(status: int, message: str = "") -> NoReturn:
    """Exits from a signal handler, and ignores further signals so that cleaning up finishes."""
    for number in signals.TERMINATING:
        signal.signal(number, signal.SIG_IGN)
    cache.note_terminating()
    if message:
        cache.say(message)
    sys.exit(status)


def shared_directories(arguments: Namespace) -> list[Path]:
    """Returns the host's directories that the root and guests must see. Creates that of --logs."""
    paths = [Path.cwd(), *arguments.share]
    if arguments.pcap:
        paths.append(arguments.pcap.parent)
    if arguments.logs:
        try:
            arguments.logs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Failure(f"cannot keep logs in {arguments.logs}: {error.strerror}") from None
        paths.append(arguments.logs)
    return sorted(set(map(sandbox.check_share, paths)))


def enter(arguments: Namespace, shares: list[Path], umask: int,
          packages: sandbox.Layer | None = None) -> int:
    """Runs cxivm again with the same arguments, inside the root, and returns its status."""
    grace = signals.GRACE_SECONDS + POWER_OFF_SECONDS * (arguments.action in BOOTING)
    return sandbox.enter(["python3", str(cache.CHECKOUT / "tools/cxivm"), *arguments.words],
                         shares + kernels.directories(arguments.kernel), umask, grace, packages,
                         [arguments.topology] if isinstance(arguments.topology, Path) else [])


def start(arguments: Namespace, shares: list[Path], umask: int) -> int:
    """Reaches any --hosts, and does the action in the root."""
    proceed = run_in_root if sandbox.entered() and arguments.action != "up" else enter
    if not arguments.hosts:
        return proceed(arguments, shares, umask)
    with launch.reaching(arguments.hosts, arguments.launcher, arguments.words, shares):
        return proceed(arguments, shares, umask)


def up(arguments: Namespace, shares: list[Path], umask: int) -> int:
    """Does `cxivm up` on the host: starts the process that keeps the cluster running.

    With --gdb, this process then becomes `cxivm gdb`.
    """
    # These may ask for a password, and the supervisor has no terminal.
    host.check_can_enter()
    root.ensure()
    os.environ[SUPERVISED] = "1"
    status = commands.up(arguments.name, functools.partial(start, arguments, shares, umask))
    if arguments.gdb and not status:
        os.execv(sys.executable, [sys.executable, sys.argv[0], "gdb", "--name", arguments.name])
    return status


def build_for(arguments: Namespace) -> None:
    """Builds what `exec` or an action that boots guests needs.

    For `exec`, also sets KERNEL_SRC, RDMA_CORE_SRC and RDMA_CORE_BUILD in the environment.
    """
    if arguments.slingshot:
        slingshot.view()
    if arguments.action == "exec":
        step.together(rdma_core.ensure, source.default, build.qemu)
        os.environ.update(rdma_core.ensure(), KERNEL_SRC=str(source.default()))
        words = " ".join(arguments.command).split()
        parts = ["provider", *(part for part, name in build.CRATES.items() if name in words)]
        build.parts([] if arguments.no_build else parts)
    else:
        build.guest(arguments.kernel)
        parts = build.PARTS + ["sim-mpi"] * bool(arguments.hosts)
        build.parts([] if arguments.no_build else parts, arguments.kernel)
    build.index_libraries()


def boot(arguments: Namespace, shares: list[Path]) -> int:
    """Boots the cluster of `run`, `shell` or `up`, does that action, and returns its status."""
    sim = ["--trace"] * arguments.trace
    if arguments.pcap:
        sim += ["--pcap", str(arguments.pcap), "--snaplen", str(arguments.snaplen or 0)]
        sim += ["--pcap-data"] * arguments.pcap_data
    given = {field.name: value for field in dataclasses.fields(Options)
             if (value := getattr(arguments, field.name, None)) is not None}
    options = Options(**given, shares=tuple(shares), sim=tuple(sim))
    if options.accel not in ["tcg", "kvm"]:
        raise Failure(f"CXIVM_ACCEL is {options.accel!r}, neither tcg nor kvm")
    if WORKER in os.environ:
        return worker.serve(options)

    if arguments.timeout:
        message = f"timed out after {arguments.timeout} s"
        signal.signal(signal.SIGALRM, lambda *_: exit_from_signal(TIMED_OUT, message))
        signal.alarm(arguments.timeout)
    if arguments.action == "up":
        record = Record(arguments.name)
        return session.with_cluster(options, lambda cluster: serve.serve(cluster, record),
                                    arguments.console, record.path)
    if arguments.action == "shell":
        return session.with_cluster(options, session.shell, arguments.console)
    return session.with_cluster(options, lambda cluster: session.run(cluster, arguments.command),
                                arguments.console, debug=arguments.gdb)


def execute(command: list[str], umask: int) -> int:
    """Replaces this process with `command`. If it cannot, returns the status that a shell would."""
    for ignored_by_python in [signal.SIGPIPE, signal.SIGXFSZ]:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.umask(umask)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        cache.say(f"{command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126


def run_in_root(arguments: Namespace, shares: list[Path], umask: int) -> int:
    """Does the part of an action that runs inside the build root."""
    if arguments.action == "build":
        build.parts(arguments.parts or build.PARTS, arguments.kernel)
        return 0
    if arguments.action == "kernel":
        print(kernels.get(arguments.kernel, to_boot=False).tree, flush=True)
        return 0
    if arguments.action == "gdb":
        [agent] = commands.connect(arguments.name, arguments.node)
        socket = Record(arguments.name).path / arguments.node / "gdb"
        argv = gdb.command(agent, kernels.get(arguments.kernel), socket)
        return execute(argv + arguments.command, umask)
    # A layer's packages may change the compilers, so everything is built before entering it.
    build_for(arguments)
    if layer.missing(arguments.packages):
        return enter(arguments, shares, umask, layer.ensure(arguments.packages))
    os.environ.pop(SUPERVISED, None)
    if arguments.action == "exec":
        os.environ.update(slingshot.exec_variables() if arguments.slingshot else {})
        return execute(arguments.command, umask)
    return boot(arguments, shares)


def dispatch(arguments: Namespace, umask: int) -> int:
    """Does the action, on the host or by entering the build root, and returns its status."""
    if arguments.action == "on":
        return commands.on(arguments.name, arguments.node, arguments.command)
    if arguments.action == "status":
        return commands.status(arguments.name, arguments.json)
    if arguments.action == "down":
        return commands.down(arguments.name)
    if arguments.action == "gdb":
        state = commands.require_up(arguments.name)[1]
        if state["checkout"] != str(cache.CHECKOUT):
            raise Failure(f"cluster {arguments.name} has the module of {state['checkout']}: "
                          "use that checkout's cxivm")
        arguments.kernel = state["kernel"]
    shares = shared_directories(arguments)
    if {SUPERVISED, WORKER, launch.CONNECTIONS} & set(os.environ):
        return (run_in_root if sandbox.entered() else enter)(arguments, shares, umask)
    return (up if arguments.action == "up" else start)(arguments, shares, umask)


def main() -> int:
    """Runs cxivm, and returns its exit status."""
    # Fill any closed standard stream with /dev/null, or a file of ours would get its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    arguments = parse()
    for name in MAKE_VARIABLES:
        os.environ.pop(name, None)
    # Every user of a guest must be able to read what is built and set up.
    umask = os.umask(0o022)
    for number in signals.TERMINATING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: exit_from_signal(128 + caught))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals.FORWARDED)
    try:
        return dispatch(arguments, umask)
    except (Failure, OSError) as error:
        cache.say(str(error))
        return 1
    except step.Cancelled:
        return 1
