# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""HPE's tools between two guests, and the test programs that are linked to its libcxi."""

import re
import shlex
from collections.abc import Sequence

import pytest

from vm import build, slingshot, step
from vm.cache import CHECKOUT
from vm.node import Node

SOURCES = "tools/testing/c"
FIRST_PORT = 20000
# Each run has a port of its own. The client starts once its server listens, or has had its time.
SERVER = "{tool} -p {port}"
CLIENT = """\
for _ in $(busybox seq 1000); do
    output=$({command} -p {port} {server} 2>&1) && break
    case $output in *'Connection refused'*) busybox sleep 0.05 ;; *) echo "$output"; exit 1 ;; esac
done
echo "$output"
echo {separator}"""
SEPARATOR = "END-OF-RUN"


@pytest.fixture(scope="session")
def native_programs() -> None:
    """Builds and installs cxi-test-native-*. Only a test that asks for this fetches libcxi."""
    libraries = slingshot.view() / "lib"
    build.parts(["tests"])
    build.refresh("native-tests", [SOURCES, "tools/provider", "uapi"], str(libraries),
                  lambda: step.run("building the tests of libcxi", [
                      "make", "-C", CHECKOUT / SOURCES, step.JOBS, f"O={build.output('tests')}",
                      f"C_INCLUDE_PATH={slingshot.view()}/include", f"LDFLAGS=-L{libraries}",
                      "install-native"]))


def native_cases(name: str) -> list[str]:
    """Returns the cases of cxi-test-native-`name`, from its source, since it may not be built."""
    return [case for file in sorted((CHECKOUT / SOURCES / "native" / name).glob("*.c"))
            for case in re.findall(r"^TEST\((\w+)\)", file.read_text(), re.MULTILINE)]


def run_tools(server: Node, client: Node, commands: Sequence[str], user: int = 0) -> list[str]:
    """Runs each command as the client of a server of the same tool, and returns what it printed.

    A server takes its options from its client. One shell on each node runs them all.
    """
    runs = list(enumerate(commands, FIRST_PORT))
    timeout = 60 + 10 * len(runs)
    serving = server.start("\n".join(
        SERVER.format(tool=shlex.split(command)[0], port=port) for port, command in runs), user)
    try:
        output = client.run("\n".join(
            CLIENT.format(command=command, port=port, server=server.name, separator=SEPARATOR)
            for port, command in runs), timeout, user).stdout
    except Exception as error:
        error.add_note(serving.describe("printed:")[-3000:])
        raise
    serving.wait(timeout)
    return output.split(SEPARATOR)[:-1]


def result_rows(output: str) -> list[list[float]]:
    """Returns the table that a tool printed. A row has a size, a count and what was measured."""
    return [[float(word) for word in line.split()]
            for line in re.findall(r"^ *\d+(?: +[\d.]+){3,}$", output, re.MULTILINE)]
