# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Running programs for a test: on the host, as a server and its client, and case by case."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import pytest

from vm import build
from vm.agent import Process
from vm.cache import CHECKOUT
from vm.node import Node

Result = subprocess.CompletedProcess[str]
PERFTEST_PORT = 18515


def host(*argv: str | Path, cwd: Path = CHECKOUT, check: bool = True,
         stdin: str = "") -> Result:
    """Runs a program in the build root."""
    result = subprocess.run(argv, cwd=cwd, input=stdin, capture_output=True, text=True,
                            errors="replace")
    if check and result.returncode:
        command = shlex.join(map(str, argv))[:300]
        pytest.fail(f"`{command}` ended with status {result.returncode}\n"
                    f"{result.stdout[-12000:]}{result.stderr[-12000:]}", pytrace=False)
    return result


def wait_for_listener(node: Node, server: Process, port: int, rdma_cm: bool = False) -> None:
    """Waits until `server` listens on a TCP port, or one of rdma_cm's."""
    if rdma_cm:
        probe = f"rdma resource show cm_id | grep -q 'state LISTEN.*:{port} '"
    else:
        probe = f"grep -qE ':{port:04X} 0+:0000 0A' /proc/net/tcp /proc/net/tcp6"
    for _ in range(100):
        script = f"for _ in 1 2 3 4 5 6; do {probe} && exit; sleep 0.1; done; exit 1"
        if not node.run(["busybox", "sh", "-c", script], check=False).returncode:
            return
        if server.returncode is not None:
            break
    pytest.fail(server.describe(f"did not listen on port {port}"), pytrace=False)


def client_server(server_node: Node, client_node: Node, server: str, client: str | None = None,
                  port: int = PERFTEST_PORT, rdma_cm: bool = False, timeout: float = 60,
                  user: int = 0, check: bool = True) -> tuple[Result, Result]:
    """Runs a server and then its client, and returns their results in that order.

    The client's command is by default the server's, followed by the name of the server's node.
    """
    serving = server_node.start(server, user)
    wait_for_listener(server_node, serving, port, rdma_cm)
    try:
        result = client_node.run(client or f"{server} {server_node.name}", timeout, user, check)
    except Exception as error:
        error.add_note(serving.describe("printed:"))
        raise
    return serving.wait(timeout, check), result


def cases(program: str) -> list[str]:
    """Returns the names of a C test program's cases."""
    build.parts(["tests"])
    return host(program, "--list").stdout.split()


def run_case(node: Node, program: str, case: str, arguments: Sequence[str] = (),
             timeout: float = 60, user: int = 0) -> Result:
    """Runs one case of a C test program, which must say that the case passed."""
    result = node.run([program, *arguments, case], timeout, user)
    assert re.search(rf"^ok (\d+ )?(- )?{re.escape(case)}$", result.stdout, re.MULTILINE), result
    return result
