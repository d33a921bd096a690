# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The kernel module in tools/testing/kernel, which uses verbs as the kernel's consumers do."""

import re

import pytest

from vm.node import Node

from . import modules

NAME = "cxi_test_consumer"
RUN = f"/sys/module/{NAME}/parameters/run"


def load(node: Node) -> None:
    """Builds the module for the node's kernel, and loads it unless it is loaded."""
    node.run(f"test -e {RUN} || insmod {modules.built('kernel', node.options.kernel)}")


def reports(log: str) -> list[str]:
    """Returns what the module says in a part of the kernel's log."""
    return re.findall(rf"{NAME}: (.*?)\s*$", log, re.MULTILINE)


def run_case(node: Node, case: str, timeout: float = 120) -> list[str]:
    """Runs a case, which must pass, and returns what it reported."""
    load(node)
    seen = len(node.log)
    result = node.run(f"echo {case} >{RUN}", timeout, check=False)
    node.flush_log()
    lines = reports(node.log[seen:])
    if result.returncode:
        pytest.fail("\n".join([*lines, result.stderr]), pytrace=False)
    return lines
