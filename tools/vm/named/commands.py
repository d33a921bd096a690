# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What `up`, `on`, `status` and `down` do on the host."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from .. import cache, foreground, output
from ..agent import Agent
from ..cache import Failure, say
from . import record
from .record import Record

DOWN_SECONDS = 30


def become_supervisor(cluster: Record, claimed: int, enter: Callable[[], int]) -> NoReturn:
    """Becomes the daemon of a named cluster: detaches, creates its directory, and calls `enter`.

    It writes a byte to the descriptor `claimed` once the record is its own.
    """
    status = 1
    try:
        os.setsid()
        for number in [signal.SIGINT, signal.SIGTERM]:
            signal.signal(number, signal.SIG_DFL)
        cluster.create()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in [1, 2]:
            os.dup2(os.open(cluster.log, os.O_WRONLY | os.O_APPEND), stream)
        os.write(claimed, b"y")
        # Close inherited pipes, or whoever ran `cxivm up` might wait for their end for ever.
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if int(name) > 2 and os.get_inheritable(int(name)):
                    os.close(int(name))
        status = enter()
    except (Failure, OSError) as error:
        say(str(error))
    finally:
        os._exit(status)


def up(name: str, enter: Callable[[], int]) -> int:
    """Forks a daemon that runs a named cluster by `enter`, and waits until the cluster is up."""
    cluster = Record(name)
    claim, claimed = os.pipe()
    if not (supervisor := os.fork()):
        become_supervisor(cluster, claimed, enter)
    os.close(claimed)
    if not os.read(claim, 1):
        return 1
    try:
        with output.following(cluster.log):
            while not cluster.state_file.exists():
                if (ended := os.waitpid(supervisor, os.WNOHANG))[0]:
                    return max(os.waitstatus_to_exitcode(ended[1]), 1)
                time.sleep(0.05)
    finally:
        if not cluster.state_file.exists():
            stop_supervisor(cluster)
    say(f"cluster {name} is up: try {cluster.command_hint('on all')[:-1]} -- ibv_devinfo`, "
        f"and end it with {cluster.command_hint('down')}")
    return 0


def stop_supervisor(cluster: Record) -> None:
    """Ends a named cluster by signalling the daemon that runs it, and removes its directory."""
    for number in [signal.SIGTERM, signal.SIGKILL]:
        if (supervisor := cluster.supervisor()) is None:
            break
        if supervisor <= 0:
            raise Failure(f"cluster {cluster.name} runs where we cannot signal it, such as in "
                          "another container: end it from there")
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, number)
        deadline = time.monotonic() + DOWN_SECONDS
        while cluster.supervisor() == supervisor and time.monotonic() < deadline:
            time.sleep(0.02)
    cluster.remove()


def down(name: str) -> int:
    """Does `cxivm down`: shows what the kernels reported, and ends the cluster."""
    cluster = Record(name)
    if not cluster.path.exists():
        say(not_found_message(name))
        return 0
    for node in cluster.state()["nodes"]:
        for report in node["reports"][:1]:
            say(f"the kernel of {node['name']} had reported: {report}")
    stop_supervisor(cluster)
    return 0


def not_found_message(name: str) -> str:
    """Returns the message for a cluster that does not exist, naming those that do."""
    others = ", ".join(record.names())
    return f"no cluster is called {name}" + f"; there are: {others}" * bool(others)


def require_up(name: str) -> tuple[Record, dict[str, Any]]:
    """Returns a named cluster's `Record` and state. Fails, saying why, unless it is up."""
    cluster = Record(name)
    if not cluster.path.exists():
        raise Failure(f"{not_found_message(name)}. Start it with {cluster.command_hint('up')}")
    state = cluster.state()
    if state["state"] == "starting":
        raise Failure(f"cluster {name} is still starting")
    if state["state"] != "up":
        raise Failure(f"cluster {name} has crashed: see {cluster.log}, and remove it with "
                      f"{cluster.command_hint('down')}")
    return cluster, state


def connect(name: str, node: str) -> list[Agent]:
    """Connects to the agent of one node of a named cluster, or to those of `all`."""
    cluster, state = require_up(name)
    nodes = [each for each in state["nodes"] if node in ["all", each["name"]]]
    if not nodes:
        raise Failure(f"cluster {name} has no {node}: its last is {state['nodes'][-1]['name']}")
    if dead := [each["name"] for each in nodes if each["state"] != "up"]:
        raise Failure(f"{', '.join(dead)} died: see {cluster.command_hint('status')}")
    return [Agent(each["name"], cluster.connect(each["name"])) for each in nodes]


def on(name: str, node: str, argv: list[str]) -> int:
    """Does `cxivm on`: runs a command, or else a shell, on one node or on all."""
    agents = connect(name, node)
    shared = any(Path.cwd().is_relative_to(share) for share in require_up(name)[1]["shares"])
    terminal = (node != "all" and os.isatty(0) and os.isatty(1) and os.isatty(2)
                and not foreground.in_background())
    command = foreground.Command(agents, argv or ["bash"], os.getcwd() * shared, terminal)
    status = command.wait(with_input=True).status
    for agent in agents:
        agent.connection.flush()
    return status


def describe(state: dict[str, Any]) -> Iterator[str]:
    """Yields the lines that `cxivm status` prints for one cluster."""
    cluster = Record(state["name"])
    if state["state"] == "up":
        yield f"{cluster.name}: up, {state['kernel']} kernel, in {state['directory']}"
    elif state["state"] == "starting":
        yield f"{cluster.name}: starting"
    else:
        yield f"{cluster.name}: crashed; see {cluster.log}, then run {cluster.command_hint('down')}"
    if state.get("model"):
        yield f"  model: {'up' if state['model'] == 'up' else 'died'}"
    for node in state["nodes"]:
        place = f" on {node['host']}" if "host" in node else ""
        yield f"  {node['name']}: {'up' if node['state'] == 'up' else 'died'}{place}"
        for report in node["reports"][:1]:
            yield f"    its kernel reported: {report}"


def status(name: str | None, as_json: bool) -> int:
    """Does `cxivm status`, for one cluster or for all."""
    states = [Record(each).state() for each in record.names() if name in [None, each]]
    if as_json:
        text = json.dumps({"clusters": states}, indent=2)
    else:
        text = "\n".join(line for state in states for line in describe(state))
    if text or not name:
        cache.write_all(1, os.fsencode(text or "no cluster is up") + b"\n")
    if name and not states:
        raise Failure(not_found_message(name))
    return 0
