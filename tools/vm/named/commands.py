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
    status = 1
    try:
        os.setsid()
        for number in [signal.SIGINT, signal.SIGTERM]:
            signal.signal(number, signal.SIG_DFL)
        cluster.claim()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in [1, 2]:
            os.dup2(os.open(cluster.log, os.O_WRONLY | os.O_APPEND), stream)
        os.write(claimed, b"y")
        # Our caller's caller may wait for the end of a pipe that it gave us.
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
    """Leaves a supervisor that calls `enter`, and waits until the cluster can be used."""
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
            end(cluster)
    say(f"cluster {name} is up: try {cluster.hint('on all')[:-1]} -- ibv_devinfo`, "
        f"and end it with {cluster.hint('down')}")
    return 0


def end(cluster: Record) -> None:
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
    cluster = Record(name)
    if not cluster.path.exists():
        say(absent(name))
        return 0
    for node in cluster.state()["nodes"]:
        for report in node["reports"][:1]:
            say(f"the kernel of {node['name']} had reported: {report}")
    end(cluster)
    return 0


def absent(name: str) -> str:
    others = ", ".join(record.names())
    return f"no cluster is called {name}" + f"; there are: {others}" * bool(others)


def usable(name: str) -> tuple[Record, dict[str, Any]]:
    """Returns a cluster that is up, and its state."""
    cluster = Record(name)
    if not cluster.path.exists():
        raise Failure(f"{absent(name)}. Start it with {cluster.hint('up')}")
    state = cluster.state()
    if state["state"] == "starting":
        raise Failure(f"cluster {name} is still starting")
    if state["state"] != "up":
        raise Failure(f"cluster {name} has crashed: see {cluster.log}, and remove it with "
                      f"{cluster.hint('down')}")
    return cluster, state


def connect(name: str, node: str) -> list[Agent]:
    """Connects to one node, or to `all`."""
    cluster, state = usable(name)
    nodes = [each for each in state["nodes"] if node in ["all", each["name"]]]
    if not nodes:
        raise Failure(f"cluster {name} has no {node}: its last is {state['nodes'][-1]['name']}")
    if dead := [each["name"] for each in nodes if each["state"] != "up"]:
        raise Failure(f"{', '.join(dead)} died: see {cluster.hint('status')}")
    return [Agent(each["name"], cluster.connect(each["name"])) for each in nodes]


def on(name: str, node: str, argv: list[str]) -> int:
    agents = connect(name, node)
    shared = any(Path.cwd().is_relative_to(share) for share in usable(name)[1]["shares"])
    terminal = (node != "all" and os.isatty(0) and os.isatty(1) and os.isatty(2)
                and not foreground.in_background())
    command = foreground.Command(agents, argv or ["bash"], os.getcwd() * shared, terminal)
    status = command.wait(with_input=True).status
    for agent in agents:
        agent.connection.flush()
    return status


def describe(state: dict[str, Any]) -> Iterator[str]:
    cluster = Record(state["name"])
    if state["state"] == "up":
        yield f"{cluster.name}: up, {state['kernel']} kernel, in {state['directory']}"
    elif state["state"] == "starting":
        yield f"{cluster.name}: starting"
    else:
        yield f"{cluster.name}: crashed; see {cluster.log}, then run {cluster.hint('down')}"
    if state.get("model"):
        yield f"  model: {'up' if state['model'] == 'up' else 'died'}"
    for node in state["nodes"]:
        yield f"  {node['name']}: {'up' if node['state'] == 'up' else 'died'}"
        for report in node["reports"][:1]:
            yield f"    its kernel reported: {report}"


def status(name: str | None, as_json: bool) -> int:
    states = [Record(each).state() for each in record.names() if name in [None, each]]
    if as_json:
        text = json.dumps({"clusters": states}, indent=2)
    else:
        text = "\n".join(line for state in states for line in describe(state))
    if text or not name:
        cache.write_all(1, os.fsencode(text or "no cluster is up") + b"\n")
    if name and not states:
        raise Failure(absent(name))
    return 0
