# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Running cxi-sim by itself, without a cluster."""

import contextlib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from vm import build
from vm.child import Child

from .programs import Result, host


class Bench(contextlib.ExitStack):
    """Starts models and paused virtual machines, and ends them afterwards."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.sockets = directory / "it's a, dir"
        self.control = self.sockets / "control.sock"
        self.started = 0

    def start(self, *argv: str | Path) -> Child:
        self.started += 1
        child = Child(argv, self.directory / f"{self.started}.log")
        self.callback(child.stop)
        return child

    def serve(self, *options: str | Path) -> Child:
        sim = self.start("cxi-sim", "serve", "--dir", self.sockets, *options)
        sim.wait_until(lambda: "\nready" in sim.log)
        return sim

    def attach(self, sim: Child, nics: Iterable[int], memory: Sequence[str] = (),
               options: Sequence[str] = ()) -> Child:
        """Starts QEMU with the options that the model printed."""
        shared, *devices = [shlex.split(line) for line in re.findall(r"^  (-.*)", sim.log, re.M)]
        return self.start("qemu-system-x86_64", "-nodefaults", "-display", "none", "-S", *options,
                          *(memory or shared), *(word for nic in nics for word in devices[nic]))

    def ask(self, *words: str, check: bool = True) -> Result:
        return host("cxi-sim", "--control", self.control, *words, check=check)

    def nics(self, field: str) -> list[Any]:
        return [nic[field] for nic in json.loads(self.ask("status", "--json").stdout)["nics"]]


@pytest.fixture
def bench(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Bench]:
    build.parts(["sim"])
    with Bench(tmp_path_factory.mktemp("sim")) as started:
        yield started


def refusal(*words: str | Path) -> str:
    """Runs cxi-sim, which must fail, and returns its message."""
    result = host("cxi-sim", *words, check=False)
    assert result.returncode and not result.stdout
    return result.stderr
