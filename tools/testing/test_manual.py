# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The commands of the getting-started page do what it shows."""

import re

import pytest

from support.programs import host
from vm.cache import CHECKOUT

PAGE = (CHECKOUT / "Documentation/getting-started.rst").read_text()
EXAMPLES = re.findall(r"^   \$ (.*)\n((?:   [^$].*\n)*)", PAGE, re.MULTILINE)
TOUR = ["PORT_ACTIVE", "1000 iters in", "RDMA_Write BW Test", "RDMA_Read Latency Test"]


@pytest.mark.parametrize("command, shown", EXAMPLES, ids=[text[:40] for text, _ in EXAMPLES])
@pytest.mark.boots
def test_example(command, shown):
    output = " ".join(host("sh", "-c", f"{{ {command}; }} 2>&1").stdout.split())
    for line in shown.splitlines() + TOUR * (command == "make run"):
        assert " ".join(line.split()) in f"... {output}"


def test_the_layouts_page_is_what_the_source_declares():
    assert host("tools/docs/layouts").stdout == (
        CHECKOUT / "Documentation/device-layouts.rst").read_text()
