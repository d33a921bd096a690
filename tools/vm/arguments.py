# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Parsing and checking cxivm's command line."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from . import build, kernels
from .hosts import launch
from .options import MAX_CPUS, MAX_NICS, MAX_PORTS
from .qemu import MAX_APPEND
from .shares import MAX_SHARES

ACTIONS = {
    "run": "build what is stale, boot, run CMD as root on every node, power off",
    "shell": "build what is stale, boot, and give a shell on node0",
    "up": "build what is stale, and boot a cluster that stays up",
    "on": "run CMD, or else a shell, on a node of a cluster that is up, or on all",
    "gdb": "debug the kernel and the module of a node that is up",
    "status": "show the clusters that are up, and which nodes have died",
    "down": "end a cluster, and remove what it left",
    "exec": "run CMD in the build root, without a guest",
    "build": "build what is stale",
    "kernel": "build a guests' kernel, and print its directory in the build root",
}
BOOTING = ["run", "shell", "up"]
DEFAULT_CLUSTER = "default"


def number(low: int, high: int) -> Callable[[str], int]:
    """Returns an argparse type for a decimal number from `low` to `high`."""

    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)
    return parse


def real_path(text: str) -> Path:
    """Resolves a path, since the root lacks the host's symbolic links."""
    return Path(os.path.realpath(os.path.expanduser(text)))


def kernel_choice(text: str) -> str:
    """Parses --kernel: the name of a kernel, or a directory."""
    if text.strip().lower() in kernels.NAMES:
        return text.strip().lower()
    if not (text and real_path(text).is_dir()):
        raise argparse.ArgumentTypeError(f"invalid choice: {text!r} (choose from "
                                         f"{', '.join(kernels.NAMES)}, or name a directory)")
    return str(real_path(text))


def topology_choice(text: str) -> Path | str:
    """Parses --topology: a shape, whose parameters the model checks, or a file."""
    name, colon, _ = text.strip().lower().partition(":")
    is_shape = re.fullmatch(r"fat[-_]?tree|dragonfly|torus|ring", name.strip())
    if is_shape and (colon or not real_path(text).exists()):
        return text
    if not real_path(text).is_file():
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a file nor a shape (fat-tree:..., dragonfly:..., torus:...)")
    return real_path(text)


def package_names(text: str) -> list[str]:
    """Parses --packages: Debian packages, separated by commas or spaces."""
    names = text.lower().replace(",", " ").split()
    for name in names:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
            raise argparse.ArgumentTypeError(f"{name!r} is not the name of a Debian package")
    return names


def kernel_words(text: str) -> str:
    """Checks --append: words for the kernel's command line."""
    if text.count('"') % 2:
        raise argparse.ArgumentTypeError("a quote is not closed")
    if "--" in re.sub(r'"[^"]*"', "_", text).split():
        raise argparse.ArgumentTypeError("-- would end the kernel's words before cxivm's own")
    if len(os.fsencode(text)) > MAX_APPEND:
        raise argparse.ArgumentTypeError(f"at most {MAX_APPEND} bytes fit")
    return text


def host_names(text: str) -> tuple[str, ...]:
    """Parses --hosts: names, separated by commas or spaces."""
    names = text.replace(",", " ").split()
    if not names:
        raise argparse.ArgumentTypeError("no host is named")
    for index, name in enumerate(names):
        if not re.fullmatch(r"[\w][\w.:@%-]*", name, re.ASCII):
            raise argparse.ArgumentTypeError(f"{name!r} is not the name of a host")
        if name.lower() in map(str.lower, names[:index]):
            raise argparse.ArgumentTypeError(f"{name} is named twice")
    return tuple(names)


def launcher_words(text: str) -> list[str]:
    """Parses --launcher: a command, with quotes as for a shell."""
    try:
        words = shlex.split(text)
    except ValueError:
        raise argparse.ArgumentTypeError("a quote is not closed") from None
    if not words:
        raise argparse.ArgumentTypeError("no command is named")
    return words


def cluster_name(text: str) -> str:
    """Parses --name, which becomes the name of a directory."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,39}", name):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not up to 40 letters, digits, dots, hyphens and underscores, "
            "starting with a letter or a digit")
    return name


def node_name(text: str) -> str:
    """Parses a node, given as node0, 0 or all."""
    if text.strip().lower() == "all":
        return "all"
    if not (match := re.fullmatch(r"(?:node)?([0-9]{1,9})", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a node: write node0, 0 or all")
    return f"node{int(match[1])}"


def add_cluster_options(parser: argparse.ArgumentParser, timed: str) -> None:
    """Adds the options of an action that boots. `timed` says what --timeout covers."""
    add = parser.add_argument
    add("--nodes", type=number(1, MAX_PORTS), metavar="N", help="guests (1, or one for each host)")
    add("--cpus", type=number(1, MAX_CPUS), metavar="N", help="CPUs of each guest (1)")
    add("--memory", type=number(512, 1 << 20), metavar="MIB", help="memory of each guest (2048)")
    add("--nics", type=number(0, MAX_NICS), metavar="N", help="NICs of each guest (1)")
    add("--topology", type=topology_choice, metavar="FILE|SHAPE",
        help="the fabric: ibnetdiscover's or ibsim's file, fat-tree:leaves=4,spines=2,hosts=4, "
             "dragonfly:groups=4,switches=3,hosts=2 or torus:4x4,hosts=1 (one switch)")
    add("--hosts", type=host_names, nargs="?", const=(), metavar="A,B",
        help="spread the nodes over these hosts, or over those of the Slurm allocation")
    add("--launcher", type=launcher_words, metavar="CMD",
        help="what reaches a host, as `CMD HOST sh` (ssh, or srun in a Slurm allocation)")
    add("--iommu", action="store_true", help="put the NICs behind an emulated IOMMU")
    add("--sm", action="store_true", help="run OpenSM and IPoIB in place of static LIDs")
    add("--no-load", dest="load", action="store_false", help="do not load the module")
    add("--timeout", type=number(1, 1 << 24), metavar="S", help=f"fail if {timed} longer than this")
    add("--accel", choices=["tcg", "kvm"], help="how QEMU runs guests ($CXIVM_ACCEL, or tcg)")
    add("--pin", action="store_true", help="pin each virtual CPU to a core")
    add("--append", type=kernel_words, metavar="WORDS", help="add to the kernel's command line")
    add("--console", action="store_true", help="show the kernels' messages as they come")
    add("--trace", action="store_true", help="show what the model does")
    add("--pcap", type=real_path, metavar="FILE", help="capture management traffic")
    add("--pcap-data", action="store_true", help="capture all other packets in that file too")
    add("--snaplen", type=number(0, 1 << 20), metavar="BYTES",
        help="keep only so much of each captured packet")
    add("--logs", type=real_path, metavar="DIR",
        help="keep each node's console, and the logs of the model and OpenSM")
    add("--gdb", action="store_true", help="debug node0's kernel, with the module's source")


def make_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the parser of the whole command line, and that of each action."""
    parser = argparse.ArgumentParser(
        prog="cxivm", description="Builds cxiverbs and its environment, and boots guests.")
    parser.set_defaults(share=[], packages=[], kernel="stock", logs=None, pcap=None, topology=None,
                        hosts=None)
    subparsers = parser.add_subparsers(dest="action", required=True)
    actions = {name: subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
               for name, text in ACTIONS.items()}
    for name in BOOTING:
        add_cluster_options(actions[name],
                            "booting takes" if name == "up" else "booting and the command take")
    for name in [*BOOTING, "build", "kernel"]:
        actions[name].add_argument("--kernel", type=kernel_choice, default="stock", metavar="K",
                                   help="stock (Debian's), fast, debug, or a kernel's directory")
    for name in [*BOOTING, "exec"]:
        add = actions[name].add_argument
        add("--share", action="append", type=real_path, default=[], metavar="DIR",
            help="have DIR there too, writable, at the same path")
        add("--packages", action="extend", type=package_names, default=[], metavar="A,B",
            help="have these Debian packages too")
        add("--slingshot", action="store_true",
            help="have HPE's libcxi, its tools, and libfabric with the cxi provider")
        add("--no-build", action="store_true", help="use what was built last")
    for name in ["up", "on", "gdb", "down"]:
        actions[name].add_argument("--name", type=cluster_name, default=DEFAULT_CLUSTER,
                                   help=f"which cluster ({DEFAULT_CLUSTER})")
    actions["status"].add_argument("--name", type=cluster_name, help="which cluster (all)")
    actions["status"].add_argument("--json", action="store_true", help="print JSON")
    actions["on"].add_argument("node", type=node_name, metavar="NODE", help="node0, 0, ... or all")
    actions["gdb"].add_argument("node", type=node_name, metavar="NODE", nargs="?", default="node0")
    actions["build"].add_argument("parts", nargs="*", metavar="PART",
                                  help=", ".join(build.PARTS) + " (all), and "
                                  + ", ".join(build.EXTRA_PARTS))
    actions["run"].usage = actions["exec"].usage = "%(prog)s [OPTIONS] -- CMD..."
    actions["on"].usage = "%(prog)s [--name NAME] NODE|all [-- CMD...]"
    actions["gdb"].usage = "%(prog)s [--name NAME] [NODE] [-- GDB-OPTION...]"
    return parser, actions


def resolve_paths(options: list[str]) -> list[str]:
    """Returns the words of a command line that has been checked, with each path made absolute."""
    resolvers: dict[str, Callable[[str], object]] = {
        "--share": real_path, "--pcap": real_path, "--logs": real_path, "--kernel": kernel_choice,
        "--topology": topology_choice}
    words: list[str] = []
    for option in options:
        words += option.split("=", 1) if option.partition("=")[0] in resolvers else [option]
    return [str(resolvers.get(before, str)(word)) for before, word in zip(["", *words], words)]


def settle_hosts(arguments: argparse.Namespace, refuse: Callable[[str], object]) -> list[str]:
    """Checks --hosts and fills in its defaults. Returns them as words of a command line."""
    if arguments.hosts is None:
        if arguments.launcher:
            refuse("--launcher needs --hosts")
        return []
    hosts = arguments.hosts = arguments.hosts or tuple(launch.allocation())
    arguments.nodes = arguments.nodes or len(hosts)
    if not hosts:
        refuse("outside a Slurm allocation, --hosts needs names")
    if arguments.nodes < len(hosts):
        refuse(f"{len(hosts)} hosts need at least as many nodes")
    if arguments.nics == 0:
        refuse("--hosts needs a NIC")
    if arguments.gdb and arguments.action == "run":
        refuse("with --hosts, use `up --gdb`")
    return [f"--hosts={','.join(hosts)}", f"--nodes={arguments.nodes}"]


def parse() -> argparse.Namespace:
    """Parses and checks cxivm's command line.

    In the result, `command` is what follows `--`, and `words` is the command line to run again
    inside the root.
    """
    parser, actions = make_parsers()
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:split], argparse.Namespace(command=words[split + 1:]))
    action, refuse = arguments.action, actions[arguments.action].error
    needs_command = action in ["run", "exec"] or action == "on" and (
        arguments.node == "all" or arguments.command)
    if needs_command and not any(arguments.command[:1]):
        refuse(f"{action} needs a command, after --")
    if any(arguments.command[:1]) and not needs_command and action != "gdb":
        refuse(f"{action} takes no command")
    if action == "gdb" and arguments.node == "all":
        refuse("gdb takes one node")
    if action == "build" and (unknown := set(arguments.parts)
                              - {*build.PARTS, *build.EXTRA_PARTS}):
        refuse(f"no part is called {min(unknown)}")
    if len(set(arguments.share)) > MAX_SHARES:
        refuse(f"at most {MAX_SHARES} directories can be shared: share one that holds several")
    defaults = settle_hosts(arguments, refuse) if action in BOOTING else []
    if action in BOOTING:
        if (arguments.nodes or 1) * (arguments.nics or 1) > MAX_PORTS:
            limit = ("a topology may have {} NICs" if arguments.topology
                     else "the switch has {} ports")
            refuse(f"{limit.format(MAX_PORTS)}, too few for these nodes and NICs")
        if arguments.topology and arguments.nics == 0:
            refuse("--topology needs a NIC")
        if arguments.sm and (arguments.nics == 0 or not arguments.load):
            refuse("--sm needs a NIC and the module")
        if (arguments.pcap_data or arguments.snaplen) and not arguments.pcap:
            refuse("--pcap-data and --snaplen need --pcap")
        if arguments.gdb and action == "shell":
            refuse("gdb and a shell each need a terminal: use `up --gdb` in one, `on 0` in another")
    arguments.words = resolve_paths(words[:split]) + defaults + words[split:]
    return arguments
